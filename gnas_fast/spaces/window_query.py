"""What a task on a temporal graph asks of a network."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.excerpts import excerpt
from gnas_fast.graph.temporal import Links, Slice
from gnas_fast.spaces.base import Query
from gnas_fast.spaces.history import History

PAIRS = "\0pairs"  # the key of the outputs that score a `PairQuery`'s pairs


@dataclass(frozen=True, eq=False)
class WindowQuery(Query):
    """Features are [nodes, width], or [slices, nodes, width] if they change over time."""

    graph: TemporalGraph
    backlog: bool = False  # whether a window's first slice also holds all earlier ones
    # Queries with this dictionary ask for the same nodes of one graph that never changes, a single
    # slice. A network may keep its index here for them all.
    shared: dict[Hashable, Any] | None = None
    past: History | None = None  # of this graph and time, where several queries can use one

    def about(self, nodes: Mapping[str, Tensor]) -> Self:
        shared: dict[Hashable, Any] | None = None if self.shared is None else {}
        return replace(self, nodes=nodes, shared=shared, past=self.history)

    def window(self, length: int) -> TemporalGraph:
        """The `length` slices before `time`, with empty ones where the graph has not begun."""
        slices = self.graph.slices
        parts = [merged(slices[span.start : span.stop]) for span in self._spans(length)]
        return self.graph.with_slices(parts)

    def window_into(
        self,
        length: int,
        nodes: Mapping[str, Tensor],
        places: Mapping[Relation, range],
        cap: int | None,
        draw: int,
    ) -> tuple[TemporalGraph, dict[str, Tensor]]:
        """The `excerpt` of the window that enters `nodes`, from each relation's places in it."""
        spans = self._spans(length)
        first, stop = spans[0].start, spans[-1].stop
        wanted = {
            relation: range(spans[span[0]].start, spans[span[-1]].stop)
            for relation, span in places.items()
            if relation in self.graph.relations
        }
        piece, ids = excerpt(self.graph, range(first, stop), nodes, wanted, cap, draw)
        parts = [merged(piece.slices[span.start - first : span.stop - first]) for span in spans]
        return piece.with_slices(parts), ids

    def _spans(self, length: int) -> list[range]:
        """The graph's slices that make up each of the window's."""
        if self.shared is not None:
            return [range(1)] * length
        spans = [range(max(t, 0), max(t + 1, 0)) for t in range(self.time - length, self.time)]
        return [range(spans[0].stop), *spans[1:]] if self.backlog else spans

    def recent(self, series: Tensor, length: int, nodes: Tensor | None = None) -> Tensor:
        """The `length` rows of `series` before `time`; the first stands in for earlier ones."""
        times = torch.arange(self.time - length, self.time, device=series.device).clamp(min=0)
        return series[times] if nodes is None else series[times[:, None], nodes]

    @cached_property
    def history(self) -> History:
        return self.past or History(self.graph, self.time)


@dataclass(frozen=True, eq=False, kw_only=True)
class PairQuery(WindowQuery):
    """A network may score these pairs itself. Otherwise a pair's score is an inner product."""

    ends: tuple[str, str]
    pairs: Tensor  # [2, pairs]: positions in `nodes`
    origin: tuple["PairQuery", Tensor] | None = None  # a query with these pairs, and their columns

    @property
    def ids(self) -> Tensor:
        return torch.stack([self.nodes[c][i] for c, i in zip(self.ends, self.pairs, strict=True)])

    @cached_property
    def pair_history(self) -> Tensor:
        if self.origin is not None:
            return self.origin[0].pair_history[self.origin[1]]
        return self.history.pairs(self.ends, self.ids, self.features).to(self.pairs.device)


@dataclass(frozen=True, eq=False, kw_only=True)
class FactQuery(PairQuery):
    """Pairs that come with what the task knows of their past."""

    facts: Tensor  # [pairs, width]


@dataclass(frozen=True, eq=False, kw_only=True)
class Queries(Query):
    """The same question at several times. The parts' output rows follow each other."""

    parts: Sequence[WindowQuery]

    def pieces(self) -> Sequence[WindowQuery]:
        return self.parts

    @classmethod
    def of(cls, parts: Sequence[WindowQuery]) -> Query:
        last = parts[-1]
        if len(parts) == 1:
            return last
        return cls(last.graph, last.features, last.nodes, last.time, parts=parts)


def merged(slices: Sequence[Slice]) -> Slice:
    """One slice with the edges of them all."""
    if len(slices) == 1:
        return slices[0]
    parts: dict[Relation, list[Links]] = {}
    for edges in slices:
        for relation, links in edges.items():
            parts.setdefault(relation, []).append(links)

    def joined(links: list[Links]) -> Links:
        edge_index = torch.cat([x for x, _ in links], 1)
        if all(weight is None for _, weight in links):
            return Links(edge_index, None)
        weights = [torch.ones_like(x[0]).float() if w is None else w for x, w in links]
        return Links(edge_index, torch.cat(weights))

    return {relation: joined(links) for relation, links in parts.items()}
