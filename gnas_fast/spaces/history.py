"""Statistics of all that happened before a time: for nodes, and for pairs of nodes.

Attention averages over a window, so it can neither count nor tell whether two nodes have met.
These features can. Nothing in them is fitted, and all are compressed to about unit size.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import affinity
from gnas_fast.spaces.pair_table import PairTable, distinct

_MEMORIES = (0.0, 0.5, 0.8, 1.0)  # an event of lag k counts memory ** k
_TOTALS = 4  # the newest lag, the oldest, the number of active slices, and that of events
_WALKS = 3  # common neighbours, and weighted walks of two and of three steps
_SKETCH_STEPS = (3, 6, 12)
_RUN = 2**20  # events of small slices that are handled together
_MANY_SLICES = 64  # from which joining them anew for each time costs more than the statistics
WALK_MEMORIES = (0.6, 1.0)
FEATURE_STEPS = (1, 4)

Events = tuple[Array, Array]  # ends [2, events] or ids [events], and lags [events]

_joined_events: WeakKeyDictionary[TemporalGraph, dict[Relation, Events] | None] = (
    WeakKeyDictionary()
)


def activity_width(relations: Sequence[Sequence[str]], node_type: str) -> int:
    return len(_MEMORIES) * sum(target == node_type for _, _, target in relations) + _TOTALS


def meetings_width(relations: Sequence[Sequence[str]], ends: Sequence[str]) -> int:
    """Of the tallies of a pair and of its two ends."""
    direct = len(_MEMORIES) * sum((a, b) == tuple(ends) for a, _, b in relations) + _TOTALS
    return direct + sum(activity_width(relations, end) for end in ends)


def pair_width(relations: Sequence[Sequence[str]], ends: Sequence[str], featured_types: int) -> int:
    similarities = len(_SKETCH_STEPS) + featured_types * len(FEATURE_STEPS)
    return meetings_width(relations, ends) + len(WALK_MEMORIES) * _WALKS + similarities


class History:
    """The slices of `graph` before `time`. The graph must hold each relation's reverse."""

    def __init__(self, graph: TemporalGraph, time: int) -> None:
        self._graph, self._time = graph, time
        self._sizes = sizes = graph.num_nodes
        stops = accumulate(sizes.values())  # the types follow each other in one numbering
        self.spans = {c: slice(end - sizes[c], end) for c, end in zip(sizes, stops, strict=True)}

    @cached_property
    def activity(self) -> dict[str, Tensor]:
        """Per type, [nodes, activity_width]: a node's edges by relation, and their timing.

        The last column is log(1 + edges).
        """
        found = {}
        for name, size in self._sizes.items():
            relations = [r for r in self._graph.relations if r[2] == name]
            runs = ([(ends[1], lag) for ends, lag in run] for run in self._runs(relations))
            found[name] = torch.from_numpy(_tally(runs, len(relations), size))
        return found

    def meetings(self, ends: Sequence[str], sources: Array, directed: bool) -> PairTable:
        """The same tallies for each pair that has met, and that starts at one of `sources`."""
        relations = [r for r in self._graph.relations if r[::2] == tuple(ends)]
        asked, size = np.zeros(self._sizes[ends[0]], bool), self._sizes[ends[1]]
        asked[sources] = True

        def keyed(pairs: Array, lag: Array) -> Events:
            sides = [(*pairs, asked[pairs[0]])]
            if not directed:
                sides.append((*pairs[::-1], asked[pairs[1]] & (pairs[0] != pairs[1])))
            keys = [u[kept].astype(np.int64) * size + v[kept] for u, v, kept in sides]
            return np.hstack(keys), np.hstack([lag[kept] for *_, kept in sides])

        runs = [[keyed(*events) for events in run] for run in self._runs(relations)]
        met = distinct(np.hstack([np.empty(0, np.int64), *(x for run in runs for x, _ in run)]))
        numbered = ([(met.searchsorted(keys), lag) for keys, lag in run] for run in runs)
        return PairTable(met, size, _tally(numbered, len(relations), len(met)))

    def pairs(self, ends: Sequence[str], pairs: Tensor, features: Mapping[str, Tensor]) -> Tensor:
        """[pairs, pair_width] for node ids [2, pairs]. Within one type, order does not matter."""
        directed, size, ids = ends[0] != ends[1], self._sizes[ends[1]], pairs.numpy(force=True)
        source, target = ids if directed else np.sort(ids, 0)
        keys, position = np.unique(source * size + target, return_inverse=True)
        source, target = divmod(keys, size)
        first, second = (
            self.activity[ends[0]].numpy()[source],
            self.activity[ends[1]].numpy()[target],
        )
        if not directed:
            first, second = np.minimum(first, second), np.maximum(first, second)
        u, v = source + self.spans[ends[0]].start, target + self.spans[ends[1]].start
        matrices = [self.adjacency(memory) for memory in WALK_MEMORIES]
        sketch = [affinity.noise(size, seed) for seed, size in enumerate(self._sizes.values())]
        vectors = affinity.smoothed(matrices[-1], np.vstack(sketch), _SKETCH_STEPS)
        vectors += self.profiles(matrices[-1], features)
        columns = [self.meetings(ends, source, directed).at(source, target), first, second]
        columns += [affinity.walks(matrix, u, v) for matrix in matrices]
        columns += [3 * affinity.products(x, x, u, v)[:, None] for x in vectors]
        return torch.from_numpy(np.hstack(columns, dtype=np.float32)[position])

    def adjacency(self, memory: float, most: float = np.inf) -> Any:
        """All types and relations as one symmetric matrix, scaled by both ends' degrees.

        It holds the newest slices, as few as have `most` edges.
        """
        from scipy import sparse

        relations, total = self._graph.relations, sum(self._sizes.values())
        depth = self._time if memory == 1 else int(np.log(0.01) / np.log(memory)) + 1
        parts = [(np.empty(0), np.empty((2, 0), np.int32))]
        for run in self._runs(relations, depth, most):
            for (a, _, b), (ends, lag) in zip(relations, run, strict=True):
                shift = np.array([[self.spans[a].start], [self.spans[b].start]], np.int32)
                parts.append((memory**lag, ends + shift))
        weight, (source, target) = map(np.hstack, zip(*parts, strict=True))
        kept = source != target
        matrix = sparse.csr_array((weight[kept], (source[kept], target[kept])), (total, total))
        matrix.data = np.log1p(matrix.data)
        scale = (matrix.sum(1) + 1) ** -0.5
        matrix.data = scale.repeat(np.diff(matrix.indptr)) * matrix.data * scale[matrix.indices]
        return matrix.astype(np.float32)

    def profiles(self, matrix: Any, features: Mapping[str, Tensor]) -> list[Array]:
        """Unit vectors for all nodes, from each type's newest features in their neighbourhoods."""
        found = []
        for name, values in sorted(features.items()):
            x = (values if values.dim() == 2 else values[self._time - 1]).float().numpy(force=True)
            x = x @ affinity.noise(x.shape[1], 0) if x.shape[1] > affinity.WIDTH else x
            x = np.pad(
                x, ((self.spans[name].start, matrix.shape[0] - self.spans[name].stop), (0, 0))
            )
            found += affinity.smoothed(matrix, x, FEATURE_STEPS)
        return found

    def _runs(
        self, relations: Sequence[Relation], depth: int | None = None, most: float = np.inf
    ) -> Iterator[list[Events]]:
        """Each relation's events in runs of whole slices, from the newest to `depth` or `most`."""
        if self._time and most >= _RUN and (events := _get_joined_events(self._graph)) is not None:
            first_lag = len(self._graph) - self._time
            bounds = first_lag, first_lag + (self._time if depth is None else depth)
            views = []
            for ends, lags in (events[relation] for relation in relations):
                span = slice(*lags.searchsorted(np.array(bounds, lags.dtype)))
                views.append((ends[:, span], lags[span] - first_lag))
            yield views
            return
        slices, size = self._graph.slices[: self._time][::-1][:depth], 0
        run: list[list[tuple[Tensor, int]]] = [[] for _ in relations]
        for lag, part in enumerate(slices):
            for parts, relation in zip(run, relations, strict=True):
                if relation in part:
                    parts.append((part[relation].edge_index, lag))
                    size += part[relation].edge_index.shape[1]
            if size >= min(_RUN, most) or lag == len(slices) - 1:
                yield [_join_slices(parts) for parts in run]
                run, most, size = [[] for _ in relations], most - size, 0
                if most <= 0:
                    return


def _join_slices(parts: Sequence[tuple[Tensor, int]]) -> Events:
    """From each slice's `edge_index` and lag."""
    ends = [x for x, _ in parts] or [torch.empty(2, 0, dtype=torch.int32)]
    lags = np.array([lag for _, lag in parts], np.int32)
    whole = ends[0] if len(ends) == 1 else torch.cat(ends, 1)
    return whole.numpy(force=True), lags.repeat([x.shape[1] for x, _ in parts])


def _get_joined_events(graph: TemporalGraph) -> dict[Relation, Events] | None:
    """Each relation's events, newest first, if the graph has many slices that form one run."""
    if len(graph) < _MANY_SLICES:
        return None
    if graph not in _joined_events:
        events = None
        if graph.size - sum(graph.num_nodes.values()) < _RUN:
            slices = list(enumerate(reversed(graph.slices)))
            events = {
                r: _join_slices([(part[r].edge_index, lag) for lag, part in slices if r in part])
                for r in graph.relations
            }
        _joined_events[graph] = events
    return _joined_events[graph]


def _tally(runs: Iterable[Sequence[Events]], groups: int, size: int) -> Array:
    """[size, width]: each group's fading counts, then the timing of them all."""
    counts = np.zeros((groups, len(_MEMORIES), size))
    newest, oldest, active = np.full(size, np.inf), np.zeros(size), np.zeros(size)
    for run in runs:
        lags = [lag for _, lag in run if len(lag)]
        if not lags:
            continue
        low, high = min(lag[0] for lag in lags), max(lag[-1] for lag in lags)
        fading = np.array(_MEMORIES)[:, None] ** np.arange(low, high + 1)
        if low == high:  # one large slice needs no sort
            sums = np.stack([np.bincount(ids, minlength=size) for ids, _ in run])
            for column, weight in enumerate(fading[:, 0]):
                counts[:, column] += weight * sums
            ids, lag = np.flatnonzero(sums.any(0)), np.full(1, low)
        else:
            for group, (ids, lag) in zip(counts, run, strict=True):
                for total, weight in zip(group, fading, strict=True):
                    if weight[0]:
                        np.add.at(total, ids, weight[lag - low])
            keys = distinct(np.hstack([ids.astype(np.int64) << 32 | lag for ids, lag in run]))
            ids, lag = keys >> 32, keys & 0xFFFFFFFF
        np.minimum.at(newest, ids, 1.0 + lag)
        np.maximum.at(oldest, ids, 1.0 + lag)
        np.add.at(active, ids, 1.0)
    columns = [*counts.reshape(groups * len(_MEMORIES), size), 3 / newest, oldest, active]
    columns.append(counts[:, -1].sum(0))
    table = np.zeros((len(columns), size), np.float32)
    for out, x in zip(table, columns, strict=True):
        held = np.flatnonzero(x > 1e-30)  # smaller floats slow matrix products down
        out[held] = np.log1p(x[held])
    return np.ascontiguousarray(table.T)
