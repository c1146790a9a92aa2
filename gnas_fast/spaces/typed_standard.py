"""Hand-designed networks for temporal graphs with types.

They have the encoders and heads of the attention space, and ignore edge weights.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph, Relation, TemporalGraph
from gnas_fast.ops import AttentionPlan, Blocks
from gnas_fast.spaces.base import Outputs, Query
from gnas_fast.spaces.baseline_layers import GATConv, GCNConv, HGTConv, RelationalIndex, RGCNConv
from gnas_fast.spaces.htgnn import HTGNNLayer, RelationRows
from gnas_fast.spaces.layered import Layer, Rows, States
from gnas_fast.spaces.standard import Standard
from gnas_fast.spaces.window import WindowNetwork, WindowSpace, never_changes
from gnas_fast.spaces.window_query import WindowQuery

# One counts degrees, and the other weighs relations, over all of a window.
WHOLE_GRAPH_ONLY = ("gcn", "htgnn")


@dataclass(frozen=True)
class TypedStandard(Standard):
    """mlp, gcn, gat, rgcn, hgt or htgnn."""

    kind: ClassVar[str] = "typed standard"


@dataclass(frozen=True, kw_only=True)
class TypedStandardSpace(WindowSpace):
    layers: int = 2
    changing: bool = False  # whether some features change over time

    def network(self, architecture: TypedStandard) -> WindowNetwork:
        return HTGNN(self) if architecture.name == "htgnn" else Timeless(self, architecture.name)


@dataclass(frozen=True)
class _Hop:
    edges: Any
    asked: Mapping[str, Tensor] | None  # positions among the nodes read; None is all


class _BaselineNetwork(WindowNetwork):
    """Runs on the nodes that are asked for or have an edge in the window."""

    space: TypedStandardSpace

    def __init__(self, space: TypedStandardSpace, name: str) -> None:
        super().__init__(space, space.layers)
        self.name, self.cuttable = name, name not in WHOLE_GRAPH_ONLY
        if space.neighbours is not None and not self.cuttable:
            raise ValueError(f"{name} reads the whole window, so it takes no cap on neighbours")

    def index(self, edges: Mapping[Relation, Tensor], counts: Mapping[str, int]) -> Any:
        """`edges` are [3, E]: source, target and time."""
        raise NotImplementedError

    @property
    def plan_key(self) -> Hashable:
        return self.name, super().plan_key

    def row_grids(self, query: Query) -> Mapping[str, tuple[int, int]]:
        assert isinstance(query, WindowQuery)
        if never_changes(query) == self.space.changing:
            raise ValueError("features must change over time if and only if they did in training")
        return {name: (1, count) for name, count in query.graph.num_nodes.items()}

    def plan_layers(self, query: WindowQuery) -> tuple[Sequence[_Hop], Rows]:
        edges = self._edges(query.window(self.space.window))
        nothing = torch.empty(0, dtype=torch.int64, device=query.graph.device)
        kept = {
            name: torch.cat(
                [
                    query.nodes.get(name, nothing),
                    *(x[1] for r, x in edges.items() if r[2] == name),
                ]
            ).unique()
            for name in self.node_types
        }
        for (source, _, target), x in edges.items():  # a source is the reverse relation's target
            x[0], x[1] = (
                torch.searchsorted(kept[source], x[0]),
                torch.searchsorted(kept[target], x[1]),
            )
        asked = {name: torch.searchsorted(kept[name], ids) for name, ids in query.nodes.items()}
        index = self.index(edges, {name: len(ids) for name, ids in kept.items()})
        hops = [*[_Hop(index, None)] * (len(self.caps) - 1), _Hop(index, asked)]
        return hops, self._at_all_times(query, kept)

    def hop(self, query: Query, layer: int, rows: Rows, draw: int) -> tuple[_Hop, Rows]:
        assert isinstance(query, WindowQuery)
        length, device = self.space.window, self.device
        places = dict.fromkeys(query.graph.relations if self.name != "mlp" else (), range(length))
        window, kept = query.window_into(length, rows, places, self.caps[layer], draw)
        asked = {c: torch.searchsorted(kept[c], ids.cpu()).to(device) for c, ids in rows.items()}
        hop = _Hop(self.index(self._edges(window.to(device)), window.num_nodes), asked)
        return hop, kept if layer else self._at_all_times(query, kept)

    def _edges(self, window: TemporalGraph) -> dict[Relation, Tensor]:
        nothing = torch.empty(3, 0, dtype=torch.int64, device=window.device)
        parts = {relation: [nothing] for relation in self.space.metadata[1]}
        for time, part in enumerate(window.slices):
            for relation, (ends, _) in part.items():
                parts[relation].append(nn.functional.pad(ends.long(), (0, 0, 0, 1), value=time))
        return {relation: torch.cat(tensors, 1) for relation, tensors in parts.items()}

    def _at_all_times(self, query: WindowQuery, nodes: Rows) -> Rows:
        times = range(self.space.window if self.space.changing else 1)
        counts = query.graph.num_nodes
        return {c: torch.cat([t * counts[c] + ids for t in times]) for c, ids in nodes.items()}

    def by_time(self, states: States) -> Outputs:
        """[times, nodes, channels]; one time stands for all if no feature changes."""
        times = self.space.window if self.space.changing else 1
        return {name: x.view(times, len(x) // times, x.shape[1]) for name, (x,) in states.items()}


class Timeless(_BaselineNetwork):
    """A static model on the union of the window's slices. Changing features lie side by side."""

    def __init__(self, space: TypedStandardSpace, name: str) -> None:
        super().__init__(space, name)
        width, heads = space.channels, space.heads
        layers = {
            "mlp": lambda: nn.Linear(width, width),
            "gcn": lambda: GCNConv(width, width),
            "gat": lambda: GATConv(width, width // heads, heads),
            "rgcn": lambda: RGCNConv(width, len(space.relations)),
            "hgt": lambda: HGTConv(width, space.metadata, heads),
        }
        self.merge = nn.Linear(space.window * width, width) if space.changing else nn.Identity()
        self.layers = nn.ModuleList(layers[name]() for _ in range(space.layers))

    def index(self, edges: Mapping[Relation, Tensor], counts: Mapping[str, int]) -> tuple[Any, ...]:
        """The layers' arguments after the rows."""
        if self.name == "mlp":
            return ()
        distinct = [_remove_duplicates(x[:2], counts[b]) for (_, _, b), x in edges.items()]
        if self.name == "hgt":
            union = TemporalGraph(counts, [dict(zip(edges, distinct, strict=True))])
            return (AttentionPlan(union, Blocks(self.space.metadata, 1)),)
        first = dict(zip(counts, accumulate([0, *counts.values()]), strict=False))
        shifted = [
            x + x.new_tensor([[first[a]], [first[b]]])
            for (a, _, b), x in zip(edges, distinct, strict=True)
        ]
        node_count = sum(counts.values())
        if self.name == "rgcn":
            return (RelationalIndex.from_edges(shifted, node_count),)
        return (Graph(torch.cat(shifted, 1), node_count),)

    def steps(self) -> Sequence[Layer]:
        return [partial(self._step, depth) for depth in range(len(self.layers))]

    def _step(self, depth: int, states: States, hop: _Hop) -> States:
        if depth:
            parts = [states[name][0].relu() for name in self.node_types]
        else:
            parts = [
                self.merge(x.transpose(0, 1).flatten(1)) for x in self.by_time(states).values()
            ]
        if self.name == "hgt":
            typed = dict(zip(self.node_types, parts, strict=True))
            found = list(self.layers[depth](typed, *hop.edges).values())
        else:
            found = self.layers[depth](torch.cat(parts), *hop.edges).split([len(x) for x in parts])
        rows = dict(zip(self.node_types, found, strict=True))
        if hop.asked is None:
            return {name: [x] for name, x in rows.items()}
        return {name: [rows[name][ids]] for name, ids in hop.asked.items()}


def _remove_duplicates(edge_index: Tensor, target_count: int) -> Tensor:
    stride = max(target_count, 1)
    keys = (edge_index[0] * stride + edge_index[1]).unique()
    return torch.stack([keys // stride, keys % stride])


class HTGNN(_BaselineNetwork):
    """The heterogeneous temporal network of Fan et al. 2022; its output is the sum over time."""

    def __init__(self, space: TypedStandardSpace) -> None:
        super().__init__(space, "htgnn")
        self.layers = nn.ModuleList(HTGNNLayer(space) for _ in range(space.layers))

    def index(self, edges: Mapping[Relation, Tensor], counts: Mapping[str, int]) -> Any:
        return [RelationRows.of(x, counts[a], counts[b]) for (a, _, b), x in edges.items()]

    def steps(self) -> Sequence[Layer]:
        return [partial(self._step, depth) for depth in range(len(self.layers))]

    def _step(self, depth: int, states: States, hop: _Hop) -> States:
        if depth:
            h = {name: x for name, (x,) in states.items()}
        else:
            h = {c: x.expand(self.space.window, -1, -1) for c, x in self.by_time(states).items()}
        found = self.layers[depth](h, hop.edges, hop.asked)
        return {name: [x if hop.asked is None else x.sum(0)] for name, x in found.items()}
