"""The attention on the C++ kernels in csrc/attention/."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gnas_fast import native
from gnas_fast.ops.attention.maps import fold_maps, unfold_gradients
from gnas_fast.ops.attention.plan import AttentionPlan
from gnas_fast.ops.dispatch import Tensors

_MAPS = slice(-6, -3)  # among a call's tensors: node_maps, relation_maps and prior


def forward(plan: AttentionPlan, tensors: Tensors, keep: bool) -> tuple[list[Tensor], list[Tensor]]:
    floats, channels = native.as_floats(tensors), tensors[0].shape[-1]
    folded = fold_maps(plan.group_prototypes, *floats[_MAPS])
    floats[_MAPS] = maps = native.as_floats([floats[_MAPS][0][:, 0], folded])
    setup = native.choose(channels)
    library, (arguments, _alive) = setup.library, _arguments(plan, floats, setup.threads)
    saved = native.empty(native.size(library, "gnas_attention_saved_size", arguments))
    outputs = [native.empty(*shape) for shape in plan.get_output_shapes(tensors[:-6])]
    native.call(
        library, "gnas_attention_forward", arguments, native.address(saved), native.words(*outputs)
    )
    return [y.to(tensors[0].dtype) for y in outputs], [saved, setup.as_tensor(), *maps]


def backward(
    plan: AttentionPlan,
    tensors: Tensors,
    saved: Sequence[Tensor],
    output_grads: Sequence[Tensor],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    floats, output_grads = native.as_floats(tensors), native.as_floats(output_grads)
    unfolded, needs_maps, types = floats[_MAPS], any(needs[_MAPS]), len(output_grads)
    floats[_MAPS] = saved[2:]
    grads: list[Any] = native.gradients_for(
        floats, [*needs[:types], needs_maps, needs_maps, *needs[-3:]]
    )
    library, threads = native.Setup.from_tensor(saved[1])
    (arguments, _alive), h_grads = _arguments(plan, floats, threads), native.array(grads[:types])
    native.call(
        library,
        "gnas_attention_backward",
        arguments,
        native.address(saved[0]),
        native.words(*output_grads),
        native.words(h_grads.buffer_info()[0], *grads[types:]),
    )
    folded_grads = grads[types : types + 2]
    grads[types : types + 2] = (
        unfold_gradients(plan.group_prototypes, *unfolded, *folded_grads)
        if needs_maps
        else [None] * 3
    )
    return [grad if need else None for grad, need in zip(grads, needs, strict=True)]


def _arguments(plan: AttentionPlan, floats: Tensors, threads: int) -> tuple[bytes, object]:
    """`Call` in csrc/attention/call.h, and the arrays that it points into."""
    index, blocks = plan.index, plan.blocks
    *h, query, send, update, norm, gate = floats
    rows, inputs = native.array([part.shape[:-1].numel() for part in h]), native.array(h)
    arguments = native.words(
        *index.tables,
        *index.targets,
        *index.senders,
        index.num_slots,
        index.num_entries,
        index.targets.task_type.shape[0],
        index.senders.task_ptr.shape[0] - 1,
        index.targets.entry.shape[0],
        blocks.window,
        blocks.window * len(blocks.relations),
        len(h),
        query.shape[0],
        *send.shape[::2],
        rows.buffer_info()[0],
        plan.whole and not plan.static,
        inputs.buffer_info()[0],
        query,
        send,
        update,
        norm,
        gate,
        threads,
    )
    return arguments, (rows, inputs)
