"""A heterogeneous graph that changes over time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.checks import (
    check_count,
    check_device,
    check_edges,
    check_ends,
    check_weights,
    describe,
    viewed,
)
from gnas_fast.graph.handles import Handled
from gnas_fast.memory import file_buffer

Relation = tuple[str, str, str]  # source type, name, target type
Metadata = tuple[Sequence[str], Sequence[Relation]]


class Links(NamedTuple):
    """The edges that one relation has in one slice."""

    edge_index: Tensor  # [2, E] int32
    weight: Tensor | None  # [E]


Slice = dict[Relation, Links]


class TemporalGraph(Handled):
    """A snapshot of time slices, oldest first, over one set of typed nodes.

    Each slice maps `(source type, relation, target type)` to an `edge_index`, and may leave
    relations out. `edge_weights` has the same layout; edges that it leaves out weigh 1.
    An `edge_index` that is a `numpy.memmap` of int32 is not copied, and its file must not change.
    """

    _mapped = False

    def __init__(
        self,
        num_nodes: Mapping[str, int],
        slices: Sequence[Mapping[Relation, Tensor]],
        edge_weights: Sequence[Mapping[Relation, Tensor]] | None = None,
    ) -> None:
        if not isinstance(num_nodes, Mapping) or not all(isinstance(c, str) for c in num_nodes):
            raise TypeError("num_nodes must map each node type's name to its number of nodes")
        counts = {c: check_count(f"num_nodes[{c!r}]", num_nodes[c]) for c in sorted(num_nodes)}
        weights = [{}] * len(slices) if edge_weights is None else edge_weights
        if len(weights) != len(slices):
            raise ValueError(f"edge_weights has {len(weights)} slices, not {len(slices)}")
        checked = [_check_slice(s, edges, weights[s], counts) for s, edges in enumerate(slices)]
        tensors = [(s, r, x.edge_index) for s, part in enumerate(checked) for r, x in part.items()]
        device = tensors[0][2].device if tensors else torch.get_default_device()
        for s, relation, edge_index in tensors:
            check_device(f"slices[{s}][{relation}]", edge_index, device)
        self._mapped = any(isinstance(x, np.memmap) for part in slices for x in part.values())
        self._fill(counts, checked, sorted({relation for _, relation, _ in tensors}), device)

    @classmethod
    def unchecked(cls, num_nodes: Mapping[str, int], slices: Sequence[Slice]) -> "TemporalGraph":
        """On the host, from edges that are in range by construction. They are not copied."""
        graph, relations = object.__new__(cls), sorted({r for part in slices for r in part})
        graph._fill(dict(num_nodes), list(slices), relations, torch.device("cpu"))
        return graph

    def _fill(
        self,
        num_nodes: dict[str, int],
        slices: list[Slice],
        relations: list[Relation],
        device: torch.device,
    ) -> None:
        if not slices:
            raise ValueError("slices is empty: a temporal graph needs at least one")
        super().__init__()
        self.num_nodes, self.slices, self.relations = num_nodes, slices, relations
        self.device = device
        self.plans: dict[Any, Any] = {}  # the attention's latest indices of this graph

    def with_slices(
        self, slices: list[Slice], device: torch.device | None = None
    ) -> "TemporalGraph":
        """The same nodes and relations with other slices, which are checked already."""
        graph = object.__new__(TemporalGraph)
        relations = sorted({*self.relations, *(r for part in slices for r in part)})
        graph._fill(self.num_nodes, slices, relations, device or self.device)
        return graph

    def metadata(self) -> tuple[list[str], list[Relation]]:
        """Node types and relations, each sorted. Masks and choices are indexed in this order."""
        return list(self.num_nodes), list(self.relations)

    @property
    def size(self) -> int:
        """Nodes plus edges, of all slices."""
        edges = sum(x.edge_index.shape[1] for part in self.slices for x in part.values())
        return sum(self.num_nodes.values()) + edges

    def __len__(self) -> int:
        return len(self.slices)

    def __getitem__(self, times: slice) -> "TemporalGraph":
        """A window, which shares its edges and its metadata with this graph."""
        if not isinstance(times, slice):
            raise TypeError("take a range of slices, as in graph[2:9]")
        return self.with_slices(self.slices[times])

    def to(self, device: torch.device | str) -> "TemporalGraph":
        device = torch.empty(0, device=device).device
        if device == self.device:
            return self

        def move(links: Links) -> Links:
            return Links._make(t if t is None else t.to(device) for t in links)

        return self.with_slices(
            [{r: move(x) for r, x in part.items()} for part in self.slices], device
        )

    def with_reverse_relations(self) -> "TemporalGraph":
        """Add `(b, "rev_name", a)` for each relation `(a, "name", b)`."""
        sizes = [x.edge_index.shape[1] for part in self.slices for x in part.values()]
        files = iter(
            file_buffer((2, sum(sizes)), torch.int32).split(sizes, 1) if self._mapped else ()
        )

        def flipped(x: Tensor) -> Tensor:
            return torch.stack([x[1], x[0]], out=next(files)) if self._mapped else x.flip(0)

        return self._adding(
            [
                {(b, f"rev_{n}", a): Links(flipped(x), w) for (a, n, b), (x, w) in part.items()}
                for part in self.slices
            ]
        )

    def with_self_relations(self) -> "TemporalGraph":
        """Add `(c, "self", c)`, which links each node to itself in every slice."""
        loops = {
            (c, "self", c): Links(torch.arange(n, device=self.device).int().expand(2, n), None)
            for c, n in self.num_nodes.items()
        }
        return self._adding([loops] * len(self))

    def _adding(self, extra: list[Slice]) -> "TemporalGraph":
        if taken := {r for part in extra for r in part} & set(self.relations):
            raise ValueError(f"the graph already has the relation {min(taken)}")
        return self.with_slices([old | new for old, new in zip(self.slices, extra, strict=True)])

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"plans": {}}

    def __repr__(self) -> str:
        return (
            f"TemporalGraph({self.num_nodes}, {len(self)} slices, {len(self.relations)} relations)"
        )


def _check_slice(s: int, edges: object, weights: Mapping, num_nodes: dict[str, int]) -> Slice:
    if not isinstance(edges, Mapping):
        raise TypeError(f"slices[{s}] must map relations to edges, not be {describe(edges)}")
    if stray := weights.keys() - edges.keys():
        raise ValueError(f"edge_weights[{s}] has {stray.pop()}, which slices[{s}] lacks")
    checked = {}
    for relation, edge_index in edges.items():
        name = f"slices[{s}][{relation!r}]"
        check_relation(name, relation, list(num_nodes))
        mapped = isinstance(edge_index, np.memmap)
        check = check_ends if mapped and edge_index.dtype == np.int32 else check_edges
        edge_index = viewed(edge_index) if mapped else edge_index
        ends = check(name, edge_index, num_nodes[relation[0]], num_nodes[relation[2]])
        weight = check_weights(f"edge_weights[{s}][{relation}]", weights.get(relation), ends)
        checked[relation] = Links(ends, weight)
    return checked


def check_relation(name: str, relation: object, types: Sequence[str]) -> None:
    if not (isinstance(relation, tuple) and [isinstance(p, str) for p in relation] == [True] * 3):
        raise TypeError(f"{name}: a relation is three names (source type, relation, target type)")
    for end in relation[::2]:
        if end not in types:
            raise ValueError(f"{name} names the node type {end!r}, which is not in {list(types)}")
