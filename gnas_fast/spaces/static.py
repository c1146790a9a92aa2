"""What the spaces for static graphs share: how features enter and how outputs leave."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import Tensor

from gnas_fast.graph import Graph
from gnas_fast.graph.hops import hop_into
from gnas_fast.spaces.base import NODE, Outputs, Query
from gnas_fast.spaces.features import DenseRows, SparseRows, feature_rows
from gnas_fast.spaces.layered import Layer, LayeredNetwork, Rows, States, caps_for
from gnas_fast.spaces.scaling import clamp_to_range

NodeStep = Callable[[Sequence[Tensor], Any], Sequence[Tensor]]


@dataclass(frozen=True)
class StaticSpace:
    in_channels: int
    out_channels: int
    channels: int = 16
    dropout: float = 0.6
    _: KW_ONLY
    normalise: bool = False  # whether each node's features are scaled to length 1
    out_shift: float = 0.0  # these two give a regression's outputs the unit of its target
    out_scale: float = 1.0
    out_range: Sequence[float] | None = None  # clamps a regression's outputs, except in training
    feature_scales: Sequence[float] = ()  # a factor per feature column, or empty for none
    neighbours: Sequence[int] | None = None  # the most that a node reads, by hop from the targets

    def network(self, architecture: Any) -> "StaticNetwork":
        raise NotImplementedError

    def outputs(self, y: Tensor) -> Outputs:
        as_is = (self.out_shift, self.out_scale) == (0, 1)
        return {NODE: y if as_is else y * self.out_scale + self.out_shift}


class StaticNetwork(LayeredNetwork):
    """Each hop gives the first of the rows that it reads. The last state is the output."""

    space: StaticSpace
    feature_weight: Tensor
    embeds = False  # whether this is a body, whose outputs have no unit

    def __init__(self, space: StaticSpace, depth: int) -> None:
        super().__init__()
        self.space, self.caps = space, caps_for(space.neighbours, depth)

    def node_steps(self) -> Sequence[NodeStep]:
        raise NotImplementedError

    @property
    def rate(self) -> float:
        return self.space.dropout if self.training else 0.0

    @property
    def plan_key(self) -> Hashable:
        return StaticNetwork, *self.caps, self.space.normalise, tuple(self.space.feature_scales)

    def body(self) -> "StaticNetwork":
        return self.altered(caps=self.caps[:-1], embeds=True)

    def last_rows(self, query: Query) -> Rows:
        taken, given = self.space.in_channels, query.features[NODE].shape[1]
        if given != taken:
            raise ValueError(f"the network takes {taken} features, but x has {given}")
        return {NODE: query.nodes[NODE]}

    def row_grids(self, query: Query) -> Mapping[str, tuple[int, int]]:
        return {NODE: (1, len(query.features[NODE]))}

    def whole_hops(self, query: Query) -> tuple[Sequence[Any], Rows]:
        graph, rows = query.graph, query.nodes[NODE]
        assert isinstance(graph, Graph)
        hops: list[Graph] = []
        for _ in self.caps:
            if not hops or hops[0].num_outputs < len(rows):  # else nothing more is in reach
                read = graph.reach(rows)
                hop, rows = graph.restrict(rows, read), read
            hops.insert(0, hop)
        return hops, {NODE: rows}

    def hop(self, query: Query, layer: int, rows: Rows, draw: int) -> tuple[Any, Rows]:
        assert isinstance(query.graph, Graph)
        hop, read = hop_into(query.graph, rows[NODE], self.caps[layer], draw)
        return hop.to(self.device), {NODE: read}

    def read(self, query: Query, rows: Rows, sparse: bool = False) -> DenseRows | SparseRows:
        x, scales = query.features[NODE], self.space.feature_scales
        return feature_rows(x, rows[NODE], self.space.normalise, self.feature_weight, scales)

    def steps(self) -> Sequence[Layer]:
        def typed(step: NodeStep) -> Layer:
            return lambda states, hop: {NODE: step(states[NODE], hop)}

        return [typed(step) for step in self.node_steps()]

    def leave(self, states: States, head: Any) -> Outputs:
        y = states[NODE][-1]
        if self.embeds:
            return {NODE: y}
        out_range = None if self.training else self.space.out_range
        return {NODE: clamp_to_range(self.space.outputs(y)[NODE], out_range)}
