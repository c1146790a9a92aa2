"""What all networks on a temporal graph share: an encoder per node type, layers, then a head."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from gnas_fast.graph import Relation
from gnas_fast.spaces.base import Network, Outputs, Query
from gnas_fast.spaces.encoders import ActivityEncoder, Encoder, Inputs, new_embedding
from gnas_fast.spaces.heads import Head, head_for, level
from gnas_fast.spaces.history import activity_width
from gnas_fast.spaces.layered import LayeredNetwork, Rows, States, caps_for
from gnas_fast.spaces.window_query import WindowQuery

_KEPT_ENTRIES = 2**20


@dataclass(frozen=True, kw_only=True)
class WindowSpace:
    num_nodes: Mapping[str, int]
    in_channels: Mapping[str, int]  # of the types that have features
    relations: Sequence[Sequence[str]]  # the reverse ones too
    window: int
    channels: int = 8
    heads: int = 2
    predicts: str = "links"  # or another that `head_for` knows
    targets: Sequence[str] = ()  # the node type to predict on, or a link's two ends
    classes: int | None = None
    period: int = 1  # of a series: the data's window, even where the layers read a shorter one
    scales: Mapping[str, float] = field(default_factory=dict)  # of features in their own units
    history: bool = False  # whether the encoders and the head read statistics of the past
    embeddings: bool = True  # with `history`, the types without features can do without
    out_shift: float = 0.0  # of values: the head's outputs are in units of `out_scale` around it
    out_scale: float = 1.0
    out_range: Sequence[float] | None = None  # clamps those outputs, except in training
    # A factor per column, for the types whose constant features need any.
    feature_scales: Mapping[str, Sequence[float]] = field(default_factory=dict)
    head_options: Mapping[str, Any] = field(default_factory=dict)  # what else the head must know
    new_nodes: bool = False  # without `history`, whether nodes that have no embedding are served
    neighbours: Sequence[int] | None = None  # the most per node and relation, by hop from targets

    @property
    def metadata(self) -> tuple[list[str], list[Relation]]:
        return sorted(self.num_nodes), sorted((a, name, b) for a, name, b in self.relations)

    def network(self, architecture: Any) -> "WindowNetwork":
        raise NotImplementedError

    def head(self) -> Head:
        return head_for(self)


class WindowNetwork(LayeredNetwork):
    """A subclass gives the layers between the encoders and the head. Each hands on one state.

    The first layer reads rows `time · N + node`, or nodes if no feature changes over time.
    """

    space: WindowSpace

    def __init__(self, space: WindowSpace, depth: int) -> None:
        super().__init__()
        self.space, self.caps = space, caps_for(space.neighbours, depth)
        self.node_types = space.metadata[0]
        # Lists, not dictionaries, so that any text can name a type.
        self.encoders = nn.ModuleList(map(self._encoder, self.node_types))
        self.head = space.head()

    def plan_layers(self, query: WindowQuery) -> tuple[Sequence[Any], Rows]:
        """The `whole_hops`, where they cannot be shared."""
        raise NotImplementedError

    @property
    def plan_key(self) -> Hashable:
        return self.space.window, self.space.history, *self.caps

    def body(self) -> Network:
        return self.altered(head=Head())

    def whole_hops(self, query: Query) -> tuple[Sequence[Any], Rows]:
        assert isinstance(query, WindowQuery)
        shared = {} if query.shared is None else query.shared
        if (key := self.plan_key) not in shared:
            shared.clear()
            shared[key] = self.plan_layers(query)
        return shared[key]

    def last_rows(self, query: Query) -> Rows:
        assert isinstance(query, WindowQuery)
        self._check_fit(query)
        grids = self.row_grids(query)
        return {c: ids + (grids[c][0] - 1) * grids[c][1] for c, ids in query.nodes.items()}

    def read(self, query: Query, rows: Rows, sparse: bool = False) -> list[Inputs]:
        assert isinstance(query, WindowQuery)
        like, inputs = next(self.parameters()), []
        for name in self.node_types:
            own = rows[name].to(query.graph.device)
            ids = own % max(query.graph.num_nodes[name], 1)
            if _is_dear_to_keep(query, x := query.features.get(name), ids, like):
                inputs.append(Inputs(x, ids, sparse, by_node=True))
                continue
            x = self._features(query, name, own, ids)
            inputs.append(Inputs(x if x is None else x.to(like), ids.to(like.device), sparse))
        return inputs

    def plan_head(self, query: Query) -> Any:
        assert isinstance(query, WindowQuery)
        plan = self.head.plan(query)
        return plan and tuple(tensor.to(self.device) for tensor in plan)

    def enter(self, inputs: Sequence[Inputs]) -> States:
        parts = zip(self.node_types, self.encoders, inputs, strict=True)
        return {name: [encoder(own)] for name, encoder, own in parts}

    def leave(self, states: States, head: Any) -> Outputs:
        return self.head({name: x for name, (x,) in states.items()}, head)

    def _reads_activity(self, node_type: str) -> bool:
        return self.space.history and node_type not in self.space.in_channels

    def _encoder(self, node_type: str) -> nn.Module:
        space, active, embedding = self.space, self._reads_activity(node_type), None
        if space.embeddings if active else node_type not in space.in_channels:
            embedding = new_embedding(space.num_nodes[node_type], space.channels, space.new_nodes)
        if not active:
            scales = space.feature_scales.get(node_type, ())
            return Encoder(embedding, space.in_channels.get(node_type), space.channels, scales)
        width = activity_width(space.relations, node_type)
        return ActivityEncoder(embedding, width, space.channels)

    def _features(self, query: WindowQuery, name: str, rows: Tensor, ids: Tensor) -> Tensor | None:
        x = query.features.get(name)
        if self._reads_activity(name):
            return query.history.activity[name].index_select(0, ids.cpu())
        if x is None or x.dim() == 2:
            return x if x is None else x.index_select(0, ids)
        count = x.shape[1]
        if few := len(rows) < count:
            rows = rows // count * len(ids) + torch.arange(len(ids), device=ids.device)
        x = query.recent(x, self.space.window, ids if few else None).float()
        space = self.space
        is_relative = space.history and (space.predicts == "series" or name not in space.scales)
        unit = level(x) if is_relative else space.scales.get(name, 1.0)
        return (x / unit).flatten(0, 1).index_select(0, rows)

    def _check_fit(self, query: WindowQuery) -> None:
        space, counts = self.space, query.graph.num_nodes
        widths = {name: x.shape[-1] for name, x in query.features.items()}
        if widths != space.in_channels:
            raise ValueError(f"the network takes features {space.in_channels}, but got {widths}")
        relations = sorted(map(tuple, space.relations))
        if space.history and query.graph.relations != relations:
            raise ValueError(f"the network reads {relations}, but got {query.graph.relations}")
        closed = not (space.history or space.new_nodes)
        for name, count in space.num_nodes.items():
            if closed and name not in widths and counts.get(name, 0) > count:
                raise ValueError(
                    f"the network has embeddings for {count} nodes of type {name!r}, "
                    f"but the graph has {counts[name]}"
                )


def _is_dear_to_keep(query: Query, x: Tensor | None, ids: Tensor, like: Tensor) -> bool:
    """On a large graph, a copy of the features in each window's plan would outweigh all else."""
    if x is None or x.dim() != 2 or (x.device, x.dtype) != (like.device, like.dtype):
        return False
    return len(ids) * x.shape[1] > _KEPT_ENTRIES and query.graph.size > _KEPT_ENTRIES


def never_changes(query: Query) -> bool:
    """Whether every feature is the same at all times."""
    return all(x.dim() == 2 for x in query.features.values())
