"""The operators as `torch.library` operators, for `torch.compile`.

Eager calls go round these, whose dispatch would cost as much as a small graph's kernels. Graphs
and tables cross as handles, so a new graph of the same size compiles nothing. The forward pass
returns one more handle, which owns what the backward pass needs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph import Graph
from gnas_fast.graph.handles import owning_handle, resolve
from gnas_fast.ops.backends import backend_for
from gnas_fast.ops.dispatch import Call, Tensors, kernels, reference_gradients, run_reference


@dataclass
class TracedGraph:
    """What a compiled program knows of a `Graph` that it builds as it runs."""

    handle: Tensor
    num_inputs: int
    num_outputs: int
    device: torch.device


@dataclass
class _Pass:
    call: Call
    backend: str
    saved: Sequence[Tensor]


def run_traced(
    operator: str,
    constants: list[Tensor],
    numbers: list[float],
    tensors: Tensors,
    shapes: list[Sequence[int]],
) -> list[Tensor]:
    """Run the call that the operator's `function.restore(constants, numbers)` returns."""
    if torch.compiler._is_exporting_flag:  # torch 2.11 traces is_exporting() as always true
        raise NotImplementedError(
            "gnas_fast does not support torch.export: graphs are handles into this process"
        )
    present = [t is not None for t in tensors]
    given = [t for t in tensors if t is not None]
    sizes = [n for shape in shapes for n in shape]
    return _forward(operator, constants, numbers, given, present, sizes, len(shapes[0]))[:-1]


def _spread(given: Sequence[Any], present: Sequence[bool]) -> list[Any]:
    values = iter(given)
    return [next(values) if here else None for here in present]


def _fake_handle() -> Tensor:
    return torch.empty((), dtype=torch.int64, device="cpu")


def _fresh(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """An operator's results must be dense, and share memory with nothing."""
    return tensor.to(dtype, copy=tensor._is_view()).contiguous()


@torch.library.custom_op("gnas_fast::index_graph", mutates_args=())
def index_graph(
    edge_index: Tensor, sides: list[int], edge_weight: Tensor | None, self_loops: bool
) -> Tensor:
    num_nodes = sides[0] if len(sides) == 1 else (sides[0], sides[1])
    return owning_handle(Graph(edge_index, num_nodes, edge_weight, self_loops))


index_graph.register_fake(lambda *arguments: _fake_handle())


@torch.library.custom_op("gnas_fast::forward", mutates_args=())
def _forward(
    operator: str,
    constants: list[Tensor],
    numbers: list[float],
    given: list[Tensor],
    present: list[bool],
    sizes: list[int],
    rank: int,
) -> list[Tensor]:
    call = kernels(operator, "function").restore(constants, numbers)
    tensors, backend = _spread(given, present), backend_for(given[0])
    if backend == "reference":
        outputs, saved = [y.clone() for y in run_reference(call, tensors)], ()
    else:
        outputs, saved = kernels(operator, backend).forward(call, tensors, True)
    dense = [_fresh(y, y.dtype) for y in outputs]
    return [*dense, owning_handle(_Pass(call, backend, saved))]


@_forward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    *_, given, _, sizes, rank = arguments
    outputs = [given[0].new_empty(sizes[i : i + rank]) for i in range(0, len(sizes), rank)]
    return [*outputs, _fake_handle()]


@torch.library.custom_op("gnas_fast::backward", mutates_args=())
def _backward(
    handle: Tensor,
    given: list[Tensor],
    present: list[bool],
    output_grads: list[Tensor],
    needed: list[bool],
) -> list[Tensor]:
    done, tensors = resolve(handle), _spread(given, present)
    needs = [bool(need) for need in _spread(needed, present)]
    if done.backend == "reference":
        grads = reference_gradients(done.call, tensors, output_grads, needs)
        grads = [g if g is None else g.clone() for g in grads]
    else:
        module = kernels(done.call.operator, done.backend)
        grads = module.backward(done.call, tensors, done.saved, output_grads, needs)
    return [_fresh(g, tensors[i].dtype) for i, g in enumerate(grads) if g is not None and needs[i]]


@_backward.register_fake
def _(*arguments: Any) -> list[Tensor]:
    _, given, _, _, needed = arguments
    return [t.new_empty(t.shape) for t, need in zip(given, needed, strict=True) if need]


def _keep(ctx: Any, inputs: tuple, output: list[Tensor]) -> None:
    _, constants, numbers, given, ctx.present, _, _ = inputs
    ctx.needed = [t.requires_grad for t in given]
    ctx.no_grads = [None] * len(constants), None if numbers else []
    ctx.save_for_backward(output[-1], *given)


def _differentiate(ctx: Any, output_grads: list[Tensor]) -> tuple:
    handle, *given = ctx.saved_tensors
    grads = _backward(handle, given, ctx.present, output_grads[:-1], ctx.needed)
    return None, *ctx.no_grads, _spread(grads, ctx.needed), None, None, None


_forward.register_autograd(_differentiate, setup_context=_keep)
