"""Hand-designed networks for static graphs."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.graph.hops import Hop
from gnas_fast.nn.init import glorot
from gnas_fast.spaces.base import NODE, Query
from gnas_fast.spaces.baseline_layers import ARMAConv, GATConv, GCNConv, propagate_pagerank
from gnas_fast.spaces.dropout import dropout
from gnas_fast.spaces.features import DenseRows, SparseRows
from gnas_fast.spaces.layered import Rows, States
from gnas_fast.spaces.static import NodeStep, StaticNetwork, StaticSpace

_GAT_HEADS = 8
WHOLE_GRAPH_ONLY = ("arma", "appnp")  # their output layer takes several hops
_UNWEIGHTED = ("gat", "arma")  # these ignore edge weights


@dataclass(frozen=True)
class Standard:
    kind: ClassVar[str] = "standard"
    name: str  # mlp, gcn, gat, arma or appnp

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Standard":
        return cls(record["name"])

    def __str__(self) -> str:
        return f"{self.name.upper()}, designed by hand"


@dataclass(frozen=True)
class StandardSpace(StaticSpace):
    def network(self, architecture: Standard) -> "StandardNetwork":
        return StandardNetwork(self, architecture.name)


class _Hop(NamedTuple):
    graph: Graph | None = None  # None for the MLP
    output_rows: Tensor | None = None  # among the graph's outputs; None is all


class StandardNetwork(StaticNetwork):
    """Two layers. The first one's linear map is kept outside it, to exploit sparse features."""

    space: StandardSpace
    first: nn.Module
    second: nn.Module

    def __init__(self, space: StandardSpace, name: str) -> None:
        super().__init__(space, 2)
        self.name, self.cuttable = name, name not in WHOLE_GRAPH_ONLY
        if space.neighbours is not None and not self.cuttable:
            raise ValueError(f"{name} reads the whole graph, so it takes no cap on neighbours")
        width, out = space.channels, space.out_channels
        self.feature_weight = nn.Parameter(torch.empty(space.in_channels, width))
        glorot(self.feature_weight, space.in_channels, width)
        if name == "gcn":
            self.first, self.second = GCNConv(None, width), GCNConv(width, out)
        elif name == "gat":
            if width % _GAT_HEADS:
                raise ValueError(f"retrain_channels must be a multiple of {_GAT_HEADS} for gat")
            self.first = GATConv(None, width // _GAT_HEADS, _GAT_HEADS, space.dropout)
            self.second = GATConv(width, out, dropout=space.dropout)
        elif name in ("mlp", "appnp", "arma"):
            self.bias = nn.Parameter(torch.zeros(width))
            self.second = ARMAConv(width, out, 2, 2) if name == "arma" else nn.Linear(width, out)
        else:
            raise ValueError(f"there is no standard network named {name!r}")

    @property
    def plan_key(self) -> Hashable:
        return Standard.kind, self.name, super().plan_key

    def whole_hops(self, query: Query) -> tuple[Sequence[_Hop], Rows]:
        graph, nodes = query.graph, query.nodes[NODE]
        assert isinstance(graph, Graph)
        if self.name == "mlp":
            return [_Hop()] * len(self.caps), {NODE: nodes}
        if self.name in _UNWEIGHTED and graph.edges.weight is not None:
            graph = Graph(torch.stack(graph.edges[:2]), graph.num_outputs)
        if self.cuttable:
            hops, rows = super().whole_hops(replace(query, graph=graph))
            return [_Hop(hop) for hop in hops], rows
        hops = [*[_Hop(graph)] * (len(self.caps) - 1), _Hop(graph, nodes)]
        return hops, {NODE: torch.arange(graph.num_outputs)}

    def hop(self, query: Query, layer: int, rows: Rows, draw: int) -> tuple[_Hop, Rows]:
        if self.name == "mlp":
            return _Hop(), rows
        hop, read = super().hop(query, layer, rows, draw)
        if self.name in _UNWEIGHTED:  # a softmax needs no correction for sampling either
            hop = Hop(hop.edges._replace(weight=None))
        return _Hop(hop), read

    def enter(self, inputs: DenseRows | SparseRows) -> States:
        return {NODE: [inputs.project(self.feature_weight, self.rate)]}

    def node_steps(self) -> Sequence[NodeStep]:
        return self._hidden, self._output

    def _hidden(self, states: Sequence[Tensor], hop: _Hop) -> list[Tensor]:
        (h,) = states
        h = self.first(h, hop.graph) if self.name in ("gcn", "gat") else h + self.bias
        return [_select_outputs(nn.functional.elu(h) if self.name == "gat" else h.relu(), hop)]

    def _output(self, states: Sequence[Tensor], hop: _Hop) -> list[Tensor]:
        h = dropout(states[0], self.rate)
        y = self.second(h) if self.name in ("mlp", "appnp") else self.second(h, hop.graph)
        if self.name == "appnp":
            assert hop.graph is not None
            y = propagate_pagerank(y, hop.graph, steps=10, teleport=0.1)
        return [_select_outputs(y, hop)]


def _select_outputs(y: Tensor, hop: _Hop) -> Tensor:
    return y if hop.output_rows is None else y.index_select(0, hop.output_rows)
