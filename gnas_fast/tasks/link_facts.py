"""What the past says about a link from a source to a target, as numbers for a network's head."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import affinity
from gnas_fast.spaces.history import FEATURE_STEPS, WALK_MEMORIES, meetings_width
from gnas_fast.spaces.pair_table import distinct, entries, rows_of
from gnas_fast.spaces.window_query import WindowQuery

POPULARITY, PAIR_HISTORY = 0, 1  # the first columns: log(1 + earlier links)
START = (0.7, 1.5, 0.3, 0.3, 0.3, 0.3)  # the first weights of those, and of the walks after them
_MEMORIES = (1.0, 0.95, 0.99)  # slower than those of `History`, for pasts of many slices
_WALKED_EDGES = 4 * 10**6  # the newest, each counted both ways
_BAND = 8  # the strongest axes of the spectrum, which are a fact of their own
_CACHED = 4096  # pairs
_SOURCES = 1024  # whose walks are held at a time


def link_facts_width(relations: Sequence[Sequence[str]], ends: Sequence[str], featured: int) -> int:
    vectors = 3 + featured * len(FEATURE_STEPS)
    return len(START) + 3 * (len(_MEMORIES) - 1) + vectors + meetings_width(relations, ends)


class LinkFacts:
    """The past of one time. `seen` [2, events] are the target's links in it, `lags` slices old."""

    def __init__(
        self, past: WindowQuery, ends: tuple[str, str], seen: Array, lags: Array, directed: bool
    ) -> None:
        self.past, self.ends, self.directed = past, ends, directed
        self.shape = past.graph.num_nodes[ends[0]], past.graph.num_nodes[ends[1]]
        self.seen = seen if directed else np.hstack([seen, seen[::-1]])
        self._lags = lags if directed else np.tile(lags, 2)
        self._fading = (np.array(_MEMORIES)[:, None] ** np.arange(past.time)).clip(min=1e-9)
        self.links = [  # of each source and of each target, by memory
            [np.bincount(ids, x[self._lags], size).astype(np.float32) for x in self._fading]
            for ids, size in zip(self.seen, self.shape, strict=True)
        ]
        self.popularity = self.links[1][0]
        self.activity = [past.history.activity[end].numpy() for end in ends]
        self.known = np.flatnonzero(self.activity[1][:, -1])  # the targets that have any edge

    def around(self, sources: Array) -> Iterator["Surroundings"]:
        """For distinct, sorted `sources`, some at a time."""
        for start in range(0, len(sources), _SOURCES):
            yield Surroundings(self, sources[start : start + _SOURCES])

    def of(self, pairs: Array) -> Array:
        """[pairs, width], for pairs sorted by source."""
        parts = []
        for near in self.around(distinct(pairs[0])):
            u, v = pairs[:, slice(*pairs[0].searchsorted([near.sources[0], near.sources[-1] + 1]))]
            parts.append(near.facts(near.sources.searchsorted(u), v))
        return np.vstack(parts)

    def earlier(self, sources: Array) -> list[Any]:
        """By memory, sparse [sources, targets]: how many links each pair has had."""
        own = _starting_at(sources, self.seen, self.shape)
        links, lags = self.seen[:, own], self._lags[own]
        return [links_from(sources, links, self.shape, x[lags]) for x in self._fading]

    @cached_property
    def _matrices(self) -> list[Any]:
        return [self.past.history.adjacency(memory, _WALKED_EDGES) for memory in WALK_MEMORIES]

    @cached_property
    def walks(self) -> list[affinity.BoundedWalks]:
        targets = self.past.history.spans[self.ends[1]]
        return [affinity.BoundedWalks(matrix, targets) for matrix in self._matrices]

    @cached_property
    def vectors(self) -> list[tuple[Array, Array]]:
        """Vectors for sources and for targets, whose inner products are facts."""
        history, matrix = self.past.history, self._matrices[-1]
        sources, targets = (history.spans[end] for end in self.ends)
        left, right = affinity.spectrum(matrix[sources, targets])
        sized = right * np.float32(len(self.known) ** 0.5 / 4)  # to about unit size
        found = [(left[:, :_BAND].copy(), sized[:, :_BAND].copy()), (left, sized)]
        found.append((3 * left, affinity.unit(right)))
        profiles = history.profiles(matrix, self.past.features)
        return found + [(3 * x[sources], x[targets]) for x in profiles]


class Surroundings:
    """The facts of a few sources, with any targets."""

    def __init__(self, facts: LinkFacts, sources: Array) -> None:
        self._all, self.sources = facts, sources
        self.earlier, *self._faded = facts.earlier(sources)
        self.meetings = facts.past.history.meetings(facts.ends, sources, facts.directed)
        start = facts.past.history.spans[facts.ends[0]].start
        self.reaches = [x for walks in facts.walks for x in walks.reach(sources + start)]

    @cached_property
    def met(self) -> Any:
        """Sparse [sources, targets]: pairs that met in any relation, by how lately and often."""
        from scipy import sparse

        u, v = divmod(self.meetings.keys, self.meetings.targets)
        weight = self.meetings.values[:, -4] * self.meetings.values[:, -1]
        return sparse.csr_array((weight, (self.sources.searchsorted(u), v)), self.earlier.shape)

    def barred(self, links: Array | None) -> Array:
        """The sorted cells `row · targets + target` of `links`, and of each source with itself."""
        facts, rows = self._all, np.arange(len(self.sources))
        cells = [
            (rows * facts.shape[1] + self.sources) if facts.ends[0] == facts.ends[1] else rows[:0]
        ]
        if links is not None:
            cells.append(cells_of(links_from(self.sources, links, facts.shape)))
        return distinct(np.hstack(cells))

    def facts(self, row: Array, target: Array) -> Array:
        """[pairs, width]. `row` is sorted, and holds places in `sources`."""
        return np.vstack([part for _, part in self.facts_in_parts(row, target)])

    def facts_in_parts(self, row: Array, target: Array) -> Iterator[tuple[slice, Array]]:
        """The same for a few pairs at a time, which then stay in the processor's cache."""
        facts = self._all
        counts = facts.popularity[target], entries(self.earlier, row, target)
        rules = [np.log1p(x, dtype=np.float32) for x in counts]
        for steps, reach in enumerate(self.reaches):
            rules.append(affinity.compressed(entries(reach, row, target), 2 + steps % 2))
        faded = [entries(x, row, target) for x in self._faded]
        faded += [x[self.sources][row] for x in facts.links[0][1:]] + [
            x[target] for x in facts.links[1][1:]
        ]
        rules += [np.log1p(x) for x in faded]
        for start in range(0, len(row), _CACHED):
            these = slice(start, start + _CACHED)
            u, v = self.sources[row[these]], target[these]
            columns = [x[these] for x in rules]
            columns += [np.arcsinh(affinity.products(*x, u, v)) for x in facts.vectors]
            tallies = (
                self.meetings.at(u, v),
                facts.activity[0].take(u, 0),
                facts.activity[1].take(v, 0),
            )
            yield these, np.hstack([np.stack(columns, 1), *tallies])


def links_from(
    sources: Array, links: Array, shape: tuple[int, int], weights: Array | None = None
) -> Any:
    """Sparse [sources, targets]: how often each pair is among `links` [2, events]."""
    from scipy import sparse

    own, place = _starting_at(sources, links, shape), np.zeros(shape[0], np.int32)
    place[sources] = np.arange(len(sources))
    data = np.ones(len(own), np.float32) if weights is None else weights[own].astype(np.float32)
    return sparse.csr_array((data, (place[links[0, own]], links[1, own])), (len(sources), shape[1]))


def _starting_at(sources: Array, links: Array, shape: tuple[int, int]) -> Array:
    asked = np.zeros(shape[0], bool)
    asked[sources] = True
    return np.flatnonzero(asked[links[0]])


def cells_of(matrix: Any) -> Array:
    """Sorted `row · columns + column` of a sparse matrix's entries."""
    return distinct(rows_of(matrix) * matrix.shape[1] + matrix.indices)
