"""Which rows and edges one attention call involves."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.graph.caching import cached_index
from gnas_fast.graph.checks import check_count, check_ids
from gnas_fast.graph.handles import Handled
from gnas_fast.graph.sorting import take
from gnas_fast.ops.attention.blocks import Blocks
from gnas_fast.ops.attention.index import AttentionIndex, LaneEdges, Rows, index_attention

PLANS_PER_GRAPH = 8


class AttentionPlan(Handled):
    """A graph indexed for one architecture and, optionally, for only some output rows.

    A row is a node at a time, numbered `t · N + v` within its type. `rows` maps each type to the
    rows wanted; a type left out wants none. `inputs` then holds the sorted rows that these depend
    on, or the nodes, if the input is `static`: the same at every time. A layer called with the
    plan maps `[len(inputs[c]), C]` to `[len(rows[c]), C]` for each type `c`.
    """

    operator = "attention"

    def __init__(
        self,
        graph: TemporalGraph,
        blocks: Blocks,
        rows: Mapping[str, Tensor] | None = None,
        static: bool = False,
    ) -> None:
        super().__init__()
        check_fit(graph, blocks)
        self.blocks, self.slices, self.static = blocks, graph.slices, static
        self.device = graph.device
        self.sizes = [graph.num_nodes[c] for c in blocks.types]
        self.offsets = [0, *accumulate(self.sizes)]  # types follow each other in one numbering
        check_count("window × nodes", blocks.window * self.offsets[-1])
        self.group_prototypes = blocks.group_prototypes.to(self.device)
        self.whole = rows is None
        self.rows = self._check_rows(rows)
        self.inputs = self._find_inputs()
        self.backend_tables: dict[Any, Any] = {}  # what a back end derives from the index

    def get_output_shapes(self, inputs: Sequence[Tensor]) -> list[tuple[int, ...]]:
        """Inputs of [T, N, C], which only a plan for all rows takes, give outputs of that shape."""
        pairs = zip(inputs, self.rows.values(), strict=True)
        return [h.shape if h.dim() == 3 else (rows.shape[0], h.shape[1]) for h, rows in pairs]

    def _check_rows(self, rows: Mapping[str, Tensor] | None) -> dict[str, Tensor]:
        counts = {c: self.blocks.window * self.sizes[i] for i, c in enumerate(self.blocks.types)}
        if rows is None:
            return {c: torch.arange(count, device=self.device) for c, count in counts.items()}
        if stray := rows.keys() - counts.keys():
            raise ValueError(f"rows has the unknown node type {stray.pop()!r}")
        nothing = torch.empty(0, dtype=torch.int64, device=self.device)
        return {
            c: check_ids(f"rows[{c!r}]", rows.get(c, nothing), count, self.device)
            for c, count in counts.items()
        }

    def _find_inputs(self) -> dict[str, Tensor]:
        if self.whole:
            ids = zip(self.rows.items(), self.sizes, strict=True)
            return {c: rows[:size] if self.static else rows for (c, rows), size in ids}
        needed = self._wanted.clone()
        needed[self._edges.lane // max(len(self.blocks.relations), 1), self._edges.source] = True
        parts = (needed.any(0, keepdim=True) if self.static else needed).split(self.sizes, 1)
        return {c: parts[i].flatten().nonzero()[:, 0] for i, c in enumerate(self.blocks.types)}

    @cached_index
    def _wanted(self) -> Tensor:
        """[T, all nodes], true at the output rows."""
        T = self.blocks.window
        parts = [
            rows.new_zeros(T * size, dtype=torch.bool).index_fill_(0, rows, True).view(T, size)
            for rows, size in zip(self.rows.values(), self.sizes, strict=True)
        ]
        return torch.cat(parts, 1)

    @cached_index
    def _edges(self) -> LaneEdges:
        """The edges that carry a message to some wanted row."""
        blocks, R = self.blocks, len(self.blocks.relations)
        nothing = torch.empty(0, dtype=torch.int32, device=self.device)
        ends, weights = [(nothing, nothing, nothing)], [nothing.float()]
        weighted = any(x.weight is not None for part in self.slices for x in part.values())
        reached: dict[tuple[int, ...], Tensor] = {}  # nodes wanted at any of these times
        for s, r in blocks.mask.any(0).nonzero().tolist():
            if (links := self.slices[s].get(blocks.relations[r])) is None:
                continue
            source = links.edge_index[0] + self.offsets[blocks.source_type[r]]
            target = links.edge_index[1] + self.offsets[blocks.target_type[r]]
            weight = links.weight
            if not self.whole:
                times = tuple(blocks.mask[:, s, r].nonzero()[:, 0].tolist())
                if times not in reached:
                    reached[times] = self._wanted[list(times)].view(torch.uint8).amax(0)
                kept = take(reached[times], target).nonzero()[:, 0]
                source, target = take(source, kept), take(target, kept)
                weight = None if weight is None else take(weight, kept)
            ends.append((source, target, torch.full_like(source, s * R + r)))
            if weighted:
                weights.append(
                    torch.ones_like(source).float() if weight is None else weight.float()
                )
        check_count("the number of edges in the window", sum(len(part[0]) for part in ends))
        source, target, lane = (torch.cat(column) for column in zip(*ends, strict=True))
        return LaneEdges(source, target, lane, torch.cat(weights) if weighted else None)

    @cached_index
    def index(self) -> AttentionIndex:
        rows = Rows(self.sizes, list(self.rows.values()), list(self.inputs.values()), self.static)
        index = index_attention(self.blocks, self._edges, rows)
        for scaffold in ("_edges", "_wanted"):
            self.__dict__.pop(scaffold, None)
        return index

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"backend_tables": {}}


def check_fit(graph: TemporalGraph, blocks: Any) -> None:
    if not isinstance(graph, TemporalGraph):
        raise TypeError(f"graph must be a TemporalGraph, not {type(graph).__name__}")
    if len(graph) != blocks.window:
        raise ValueError(f"the graph has {len(graph)} slices, but the window is {blocks.window}")
    if sorted(blocks.types) != list(graph.num_nodes):
        raise ValueError(
            f"the graph has the node types {list(graph.num_nodes)}, not {list(blocks.types)}"
        )
    for relation in graph.relations:
        if relation not in blocks.relations:
            raise ValueError(f"the graph has the relation {relation}, which the metadata lacks")


def whole_plan(graph: TemporalGraph, blocks: Blocks) -> AttentionPlan:
    """The plan for all rows. The graph keeps its latest few."""
    plan = graph.plans.get(blocks)
    if plan is None:
        plan = AttentionPlan(graph, blocks)
        graph.plans = dict([*graph.plans.items(), (blocks, plan)][-PLANS_PER_GRAPH:])
    return plan
