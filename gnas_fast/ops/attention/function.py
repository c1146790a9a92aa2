"""The attention's entry point."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.graph.handles import resolve
from gnas_fast.ops.attention.blocks import Blocks
from gnas_fast.ops.attention.plan import AttentionPlan, check_fit, whole_plan
from gnas_fast.ops.checks import check_floats
from gnas_fast.ops.dispatch import run
from gnas_fast.ops.tracing import run_traced

NORM_EPSILON = 1e-5


class AttentionWeights(NamedTuple):
    """An affine map is [C + 1, C]: it is applied as `x @ map[:-1] + map[-1]`."""

    node_maps: Tensor  # [K_N, 3, C + 1, C]: Q, K, V
    relation_maps: Tensor  # [K_R, 2, H, w, w]: A, M
    prior: Tensor  # [K_R, H]: p
    update: Tensor  # [types, C + 1, C]
    norm: Tensor | None  # [types, 2, C]: LayerNorm's weight and bias; None switches it off


def dhga(
    h: Mapping[str, Tensor],
    graph: TemporalGraph | AttentionPlan,
    weights: AttentionWeights,
    blocks: Blocks | None = None,
    *,
    gate: Tensor | None = None,
    node_mix: Tensor | None = None,
    relation_mix: Tensor | None = None,
) -> dict[str, Tensor]:
    """Attention across time slices, with one softmax over all blocks, and its update.

    `h` and the result map each node type to [T, N, C], or to a plan's rows. `blocks` defaults to
    the plan's, or to the full causal mask. `gate` [T, T, R] is added to each block's scores.
    With `node_mix` [G, K_N] or `relation_mix` [G, K_R], the blocks choose among the G rows of the
    mix, each of which weights the prototypes. Everything but the graph is differentiable.
    """
    shapes: dict[str, tuple[int, ...]]
    if isinstance(graph, AttentionPlan):
        if blocks not in (None, graph.blocks):
            raise ValueError("blocks differ from those that the plan was made for")
        blocks = graph.blocks
        shapes = {c: (len(rows),) for c, rows in graph.inputs.items()}
    else:
        if blocks is None and isinstance(graph, TemporalGraph):
            blocks = Blocks(graph.metadata(), len(graph))
        check_fit(graph, blocks)
        assert blocks is not None
        shapes = {c: (blocks.window, graph.num_nodes[c]) for c in blocks.types}
    weights = _mixed(_check(h, shapes, weights, blocks, gate, graph.device), node_mix, relation_mix)
    _check_choices(weights, blocks)
    rows = [h[c] for c in blocks.types]
    if any(part.dtype != rows[0].dtype for part in rows):  # autocast can mix them
        rows = [part.float() for part in rows]

    if torch.compiler.is_compiling():
        is_plan = isinstance(graph, AttentionPlan)
        constants = [graph.handle] if is_plan else [graph.handle, blocks.handle]
        sizes = (
            graph.get_output_shapes(rows)
            if isinstance(graph, AttentionPlan)
            else [x.shape for x in rows]
        )
        outputs = run_traced("attention", constants, [], [*rows, *weights, gate], [*sizes])
    else:
        plan = graph if isinstance(graph, AttentionPlan) else whole_plan(graph, blocks)
        outputs = list(run(plan, [*rows, *weights, gate]))
    return {c: outputs[blocks.types.index(c)] for c in h}


def restore(constants: list[Tensor], numbers: list[float]) -> AttentionPlan:
    """The call that a compiled program describes."""
    graph, *blocks = map(resolve, constants)
    return whole_plan(graph, blocks[0]) if blocks else graph


def _mixed(
    weights: AttentionWeights, node_mix: Tensor | None, relation_mix: Tensor | None
) -> AttentionWeights:
    def blend(name: str, mix: Tensor | None, prototypes: Tensor) -> Tensor:
        if mix is None:
            return prototypes
        check_floats(name, mix, (None, prototypes.shape[0]), prototypes.device)
        with torch.autocast(mix.device.type, enabled=False):
            blended = mix.to(prototypes.dtype) @ prototypes.flatten(1)
        return blended.unflatten(1, prototypes.shape[1:])

    return AttentionWeights(
        blend("node_mix", node_mix, weights.node_maps),
        blend("relation_mix", relation_mix, weights.relation_maps),
        blend("relation_mix", relation_mix, weights.prior),
        weights.update,
        weights.norm,
    )


def _check(
    h: Mapping[str, Tensor],
    shapes: Mapping[str, tuple[int, ...]],
    weights: AttentionWeights,
    blocks: Blocks,
    gate: Tensor | None,
    device: torch.device,
) -> AttentionWeights:
    """The weights, in float32 at least."""
    if not isinstance(h, Mapping) or sorted(h) != sorted(shapes):
        found = list(h) if isinstance(h, Mapping) else type(h).__name__
        raise ValueError(f"h must map the node types {list(shapes)} to tensors, not be {found}")
    check_floats(
        "weights.relation_maps", weights.relation_maps, (None, 2, None, None, None), device
    )
    prototypes, _, heads, width, _ = weights.relation_maps.shape
    C, types, T = heads * width, len(blocks.types), blocks.window
    if not C:
        raise ValueError("the weights need at least one channel")
    for name, shape in {
        "node_maps": (None, 3, C + 1, C),
        "relation_maps": (prototypes, 2, heads, width, width),
        "prior": (prototypes, heads),
        "update": (types, C + 1, C),
    }.items():
        check_floats(f"weights.{name}", getattr(weights, name), shape, device)
    if weights.norm is not None:
        check_floats("weights.norm", weights.norm, (types, 2, C), device)
    if gate is not None:
        check_floats("gate", gate, (T, T, len(blocks.relations)), device)
    first = h[blocks.types[0]]
    for c, rows in shapes.items():
        check_floats(f"h[{c!r}]", h[c], (*rows, C), device)
        if h[c].dtype != first.dtype and torch.float64 in (h[c].dtype, first.dtype):
            raise TypeError(
                f"h[{c!r}] is {h[c].dtype}, but h[{blocks.types[0]!r}] is {first.dtype}"
            )
    dtype = torch.promote_types(first.dtype, torch.float32)
    return AttentionWeights(*[t if t is None else t.to(dtype) for t in weights])  # type: ignore[arg-type]


def _check_choices(weights: AttentionWeights, blocks: Blocks) -> None:
    for name, needed, held in (
        ("node_choice", blocks.node_prototypes, weights.node_maps.shape[0]),
        ("relation_choice", blocks.relation_prototypes, weights.prior.shape[0]),
    ):
        if needed > held:
            raise ValueError(f"{name} holds {needed - 1}, but there are only {held} to choose from")
