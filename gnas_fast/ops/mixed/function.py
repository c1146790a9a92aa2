"""The mixed operation's entry point."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnas_fast.graph import Graph
from gnas_fast.graph.checks import check_device, describe
from gnas_fast.graph.handles import resolve
from gnas_fast.graph.hops import Hop
from gnas_fast.ops.backends import backend_for
from gnas_fast.ops.checks import check_dropout, check_floats
from gnas_fast.ops.dispatch import kernels, run
from gnas_fast.ops.mixed.candidates import COEFFICIENTS, IDENTITY, Candidates
from gnas_fast.ops.mixed.sampled import calls_on
from gnas_fast.ops.tracing import TracedGraph, index_graph, run_traced


class MixedWeights(NamedTuple):
    """Stacked weights of the K candidates that pass messages, M of which aggregate by MLP."""

    project: Tensor | None  # [K, in, C]; None if x is projected already
    attention: Tensor  # [K, 3, C]: a_src, a_dst, a_out
    bias: Tensor  # [K, C]
    mlp_weight: Tensor | None = None  # [M, 2, C, C]: W1, W2
    mlp_bias: Tensor | None = None  # [M, C]


class MixedCall(NamedTuple):
    """Its tensors are x [rows, inputs, in], mix and the weights; its output [rows, outputs, C].

    A single input or output may lack its axis, since each view would cost an autograd node.
    """

    graph: Graph
    candidates: Candidates
    dropout: float
    key: Tensor | None  # an int64 scalar on the graph's device, if there is dropout
    constant_inputs: tuple[bool, ...] = ()  # by input; a back end may leave their gradients zero
    softmax: bool = False  # whether `mix` holds logits; never set for the cpu back end

    @property
    def operator(self) -> str:
        return "mixed"


def get_output_shape(
    graph: Graph | TracedGraph, candidates: Candidates, channels: int
) -> tuple[int, ...]:
    if candidates.num_outputs == 1:
        return graph.num_outputs, channels
    return graph.num_outputs, candidates.num_outputs, channels


def mixed_op(
    x: Tensor | Sequence[Tensor],
    graph: Graph | TracedGraph | Tensor,
    candidates: Candidates,
    weights: MixedWeights,
    mix: Tensor | None = None,
    dropout: float = 0.0,
    key: Tensor | None = None,
    softmax: bool = False,
) -> Tensor:
    """`Σ mix[k] · candidates[k](x)`, differentiable in `x`, `mix` and `weights`.

    `x` is [nodes, in]. Candidates that read several inputs take [nodes, inputs, in], or a list,
    which spares the backward pass those inputs that need no gradient. The result is [nodes, C], or
    [nodes, outputs, C] for several outputs. `graph` may be an `edge_index`, which is then indexed
    on each call. `mix` defaults to ones; with `softmax`, it holds logits. `dropout` drops edge
    coefficients, by a hash of `key`, the candidate and the edge; the key comes from torch's
    generator by default.
    """
    constant_inputs: tuple[bool, ...] = ()
    if not isinstance(x, Tensor):
        x, constant_inputs = _stacked(x), tuple(not part.requires_grad for part in x)
    graph = as_graph(graph, x.shape[0] if x.dim() else 0)
    device, count = graph.device, len(candidates)
    check_floats("weights.bias", weights.bias, (candidates.num_weights, None), device)
    channels = weights.bias.shape[1]
    width = channels if weights.project is None else weights.project.shape[-2]
    if x.dim() == 3 or candidates.num_inputs > 1:
        check_floats("x", x, (graph.num_inputs, candidates.num_inputs, width), device)
    else:
        check_floats("x", x, (graph.num_inputs, width), device)
    _check_weights(weights, candidates, width, channels, device)
    mix = torch.ones(count, device=device) if mix is None else mix
    check_floats("mix", mix, (count,), device)
    dropout = check_dropout(dropout)
    key = _dropout_key(key, device) if dropout else None

    is_traced = isinstance(graph, TracedGraph) or torch.compiler.is_compiling()
    if softmax and (is_traced or backend_for(x) != "triton"):  # Triton saves two launches
        mix, softmax = mix.softmax(0), False
    if not is_traced:
        _check_degrees(graph, candidates)
    tensors, options = (x, mix, *weights), (dropout, key, constant_inputs, softmax)
    if is_traced:
        constants = [graph.handle, candidates.handle, *([] if key is None else [key])]
        shape = get_output_shape(graph, candidates, channels)
        (y,) = run_traced("mixed", constants, [dropout], tensors, [shape])
    elif isinstance(graph, Hop) and graph.stands_for is not None:
        first, *others = (
            run(MixedCall(view, group, *options), (x, mix, *own))[0]
            for view, group, own in calls_on(graph, candidates, weights)
        )
        y = sum(others, first)
    else:
        assert isinstance(graph, Graph)
        (y,) = run(MixedCall(graph, candidates, *options), tensors)
    return y


def edge_coefficients(
    z: Tensor,
    graph: Graph | TracedGraph,
    candidates: Candidates,
    attention: Tensor,
    dropout: float,
    key: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """The edges in the user's order, loops last, and `e_uv` [E, candidates], by the reference."""
    if torch.compiler.is_compiling():  # the number of edges depends on the data
        eager = torch.compiler.disable(edge_coefficients)
        return eager(z, graph, candidates, attention, dropout, key)
    call = MixedCall(resolve(graph.handle), candidates, dropout, key)
    coefficients, edges = kernels("mixed", "reference").coefficients, call.graph.edges
    wide = z.to(torch.promote_types(z.dtype, torch.float32))
    with torch.autocast(z.device.type, enabled=False):
        e = [
            coefficients(call, k, wide[:, unit.input], attention[unit.weights].to(wide.dtype))
            for k, unit in enumerate(candidates.units)
        ]
    order = edges.id.argsort()
    return torch.stack(edges[:2]).long()[:, order], torch.stack(e, 1)[order].to(z.dtype)


def restore(constants: list[Tensor], numbers: list[float]) -> MixedCall:
    """The call that a compiled program describes. It may reuse the key's memory, hence the copy."""
    graph, candidates, key = *map(resolve, constants[:2]), constants[2:]
    _check_degrees(graph, candidates)
    return MixedCall(graph, candidates, numbers[0], key[0].clone() if key else None)


def _check_degrees(graph: Any, candidates: Candidates) -> None:
    gcn = COEFFICIENTS.index("gcn")
    if graph.has_negative_degree and any(unit.coefficient == gcn for unit in candidates.units):
        raise ValueError(
            "edge_weight sums to a negative value at some node, but the gcn coefficient takes the "
            "square root of that sum: use non-negative weights, or another coefficient"
        )


def as_graph(
    graph: Graph | TracedGraph | Tensor,
    num_nodes: int | tuple[int, int],
    edge_weight: Tensor | None = None,
    self_loops: bool = True,
) -> Graph | TracedGraph:
    """Index a plain `edge_index`. Nothing is cached, so no index can be stale."""
    if isinstance(graph, Graph | TracedGraph):
        return graph
    if not torch.compiler.is_compiling():
        return Graph(graph, num_nodes, edge_weight, self_loops)
    sides = list(num_nodes) if isinstance(num_nodes, tuple) else [num_nodes]
    handle = index_graph(graph, sides, edge_weight, self_loops)
    return TracedGraph(handle, sum(sides), sides[-1], graph.device)


def _stacked(inputs: Sequence[Tensor]) -> Tensor:
    if not (isinstance(inputs, list | tuple) and inputs and isinstance(inputs[0], Tensor)):
        raise TypeError(f"x must be a tensor or a list of tensors, not {describe(inputs)}")
    for i, part in enumerate(inputs):
        check_floats(f"x[{i}]", part, inputs[0].shape if i else (None, None), inputs[0].device)
    return torch.stack(inputs, 1)


def _check_weights(
    weights: MixedWeights, candidates: Candidates, width: int, channels: int, device: torch.device
) -> None:
    count, mlps = candidates.num_weights, candidates.num_mlps
    if not (width and channels):
        raise ValueError("x and the weights need at least one channel")
    if weights.project is not None:
        check_floats("weights.project", weights.project, (count, width, channels), device)
    check_floats("weights.attention", weights.attention, (count, 3, channels), device)
    if mlps or weights.mlp_weight is not None or weights.mlp_bias is not None:
        check_floats(
            "weights.mlp_weight", weights.mlp_weight, (mlps, 2, channels, channels), device
        )
        check_floats("weights.mlp_bias", weights.mlp_bias, (mlps, channels), device)
    if width != channels and any(unit.coefficient == IDENTITY for unit in candidates.units):
        raise ValueError(f"identity cannot turn {width} channels into {channels}")


def _dropout_key(key: Tensor | None, device: torch.device) -> Tensor:
    if key is None:
        return torch.randint(2**31, (), device=device)
    if not isinstance(key, Tensor) or key.dtype != torch.int64 or key.dim():
        raise TypeError(f"key must be an int64 scalar tensor, not {describe(key)}")
    check_device("key", key, device)
    return key.clone()  # the caller may advance it before the backward pass
