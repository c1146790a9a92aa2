"""The mixed operation on the C++ kernels in csrc/mixed/."""

from collections.abc import Sequence
from functools import cache

from torch import Tensor

from gnas_fast import native
from gnas_fast.ops.dispatch import Tensors
from gnas_fast.ops.mixed.dropout import kept_scale, threshold
from gnas_fast.ops.mixed.function import MixedCall, get_output_shape


def forward(call: MixedCall, tensors: Tensors, keep: bool) -> tuple[list[Tensor], list[Tensor]]:
    floats, channels = native.as_floats(tensors), tensors[4].shape[1]
    setup = native.choose(channels)
    library, arguments = setup.library, _arguments(call, floats, setup.threads, keep)
    saved = native.empty(native.size(library, "gnas_mixed_saved_size", arguments))
    y = native.empty(*get_output_shape(call.graph, call.candidates, channels))
    native.call(library, "gnas_mixed_forward", arguments, *map(native.address, (saved, y)))
    return [y.to(tensors[0].dtype)], [saved, setup.as_tensor()]


def backward(
    call: MixedCall,
    tensors: Tensors,
    saved: Sequence[Tensor],
    output_grads: Sequence[Tensor],
    needs: Sequence[bool],
) -> list[Tensor | None]:
    *floats, y_grad = native.as_floats([*tensors, *output_grads])
    grads = native.gradients_for(floats, needs)
    library, threads = native.Setup.from_tensor(saved[1])
    native.call(
        library,
        "gnas_mixed_backward",
        _arguments(call, floats, threads, True),
        *map(native.address, (saved[0], y_grad)),
        native.words(*grads),
    )
    return grads


def _arguments(call: MixedCall, floats: Tensors, threads: int, keep: bool) -> bytes:
    """`Call` in csrc/mixed/call.h. Addresses are not cached: torch can move a tensor's memory."""
    graph, candidates, dropout, key, constant_inputs, _ = call
    return native.words(
        *graph.adjacency,
        graph.num_inputs,
        graph.adjacency.input_row.shape[0],
        graph.num_outputs,
        graph.num_edges,
        candidates.table(native.CPU),
        len(candidates),
        candidates.num_inputs,
        candidates.num_outputs,
        floats[0].shape[-1],
        floats[4].shape[1],
        key,
        threshold(dropout),
        kept_scale(dropout),
        _flags(constant_inputs).buffer_info()[0] if any(constant_inputs) else None,
        threads,
        keep,
        *floats,
    )


_flags = cache(native.array)  # must outlive the call that reads it
