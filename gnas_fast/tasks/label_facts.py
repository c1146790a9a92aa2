"""What earlier labels of edges say about a pair's label, as numbers for a network's head."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import affinity
from gnas_fast.spaces.history import meetings_width
from gnas_fast.spaces.pair_table import distinct, matches
from gnas_fast.spaces.window_query import WindowQuery

# The first weights of the rules: the source's bias, the target's, their factors, and the pair's.
START = (1.0, 1.0, 1.0, 0.5)
_MEMORIES = (1.0, 0.7, 0.01)  # a label that is k slices older than its group's newest counts m ** k
_SHRINK = 3.0  # a bias counts as if it also had so many labels of zero
_SWEEPS = 6
_RANK = 8
_RIDGE = 10.0
_FACTORED = 2**20  # the most numbers among the labels that factors are fitted to


def label_facts_width(relations: Sequence[Sequence[str]], ends: Sequence[str], outputs: int) -> int:
    groups = 6 if ends[0] == ends[1] else 3
    labels = outputs * (len(START) + 1 + groups * len(_MEMORIES)) + 2 * groups
    return labels + meetings_width(relations, ends)


class LabelFacts:
    """The labels `y` [events, outputs], centred on zero, of `pairs` [2, events] at `times`.

    For classes, `y` is one-hot less the classes' `shares`, and facts are logs of ratios to those.
    """

    def __init__(
        self,
        past: WindowQuery,
        ends: tuple[str, str],
        pairs: Array,
        times: Array,
        y: Array,
        shares: Array | None,
    ) -> None:
        self.past, self._ends, self._shares = past, ends, shares
        self._shape = past.graph.num_nodes[ends[0]], past.graph.num_nodes[ends[1]]
        self._pairs, self._times, self._y = pairs.astype(np.int64), times, y

    def of(self, pairs: Array) -> Array:
        """[pairs, width]"""
        (u, v), (sources, targets), width = pairs, self._pairs, self._shape[1]
        cells = sources * width + targets
        source_bias, target_bias, rest = self._biases
        rules = [source_bias[u], target_bias[v], self._factored(u, v)]
        asked = _Group(u * width + v, cells)
        rules.append(asked.sums(rest) / (asked.sums(np.ones((len(rest), 1))) + 1))
        newest = self._y[self._times == self._times.max(initial=0)]
        drift = np.broadcast_to(newest.sum(0) / (len(newest) + 10), rules[0].shape)
        groups = [_Group(u, sources), _Group(v, targets), asked]
        if self._ends[0] == self._ends[1]:  # each end in the other role, and the link's reverse
            groups += [_Group(u, targets), _Group(v, sources), _Group(v * width + u, cells)]
        means, sizes = [drift], []
        for group in groups:
            lag, size = group.lags(self._times), np.abs(self._y).mean(1, keepdims=True)
            for memory in _MEMORIES:
                weight = (memory**lag)[:, None]
                count = group.sums(weight, True)
                means.append(group.sums(weight * self._y[group.events], True) / (count + 0.5))
                if memory == 1:
                    sizes += [np.log1p(count), np.log1p(group.sums(size) / (count + 0.5))]
        if self._shares is None:
            columns = [*rules, *map(np.arcsinh, means)]
        else:
            columns = [np.log1p((x / self._shares).clip(min=-0.8)) for x in rules + means]
        history = self.past.history
        tallies = [
            history.activity[end].numpy()[x] for end, x in zip(self._ends, pairs, strict=True)
        ]
        meetings = history.meetings(self._ends, u, True).at(u, v)
        return np.hstack([*columns, *sizes, meetings, *tallies], dtype=np.float32)

    @cached_property
    def _biases(self) -> tuple[Array, Array, Array]:
        """What each source and each target adds to a label, and what is then left of the labels."""
        sums = [_summing(ids, size) for ids, size in zip(self._pairs, self._shape, strict=True)]
        counts = [x.sum(1)[:, None] + np.float32(_SHRINK) for x in sums]
        (u, v), source = self._pairs, np.zeros((self._shape[0], self._y.shape[1]), np.float32)
        for _ in range(_SWEEPS):
            target = sums[1] @ (self._y - source[u]) / counts[1]
            source = sums[0] @ (self._y - target[v]) / counts[0]
        return source, target, self._y - source[u] - target[v]

    @cached_property
    def _factors(self) -> tuple[Array, Array, float]:
        """[sources, rank] and [targets, rank, outputs], by alternating least squares; a unit."""
        from scipy import sparse

        outputs = self._y.shape[1]
        newest = slice(-(_FACTORED // outputs), None)
        rest, (u, v) = self._biases[2][newest], self._pairs[:, newest]
        unit = float(np.sqrt(np.square(rest).sum() / max(len(rest), 1))) or 1.0
        # A node with a single label or two has next to no factors.
        kept = (np.bincount(u)[u] > 2) & (np.bincount(v)[v] > 2)
        (sources, u), (targets, v) = (np.unique(x[kept], return_inverse=True) for x in (u, v))
        shape, rest = (len(sources), len(targets)), (rest[kept] / unit).clip(-5, 5)
        counts = sparse.csr_array((np.ones(len(u), np.float32), (u, v)), shape)
        labels = [sparse.csr_array((y, (u, v)), shape) for y in rest.T]

        def solved(counts: Any, other: Array, sums: Array) -> Array:
            squares = (other @ other.transpose(0, 2, 1)).reshape(len(other), _RANK**2)
            gram = (counts @ squares).reshape(-1, _RANK, _RANK)
            return np.linalg.solve(gram + _RIDGE * np.eye(_RANK, dtype=np.float32), sums)

        left = affinity.noise(len(sources), 0, _RANK)[:, :, None]
        for _ in range(_SWEEPS):
            right = solved(counts.T, left, np.stack([y.T @ left[:, :, 0] for y in labels], 2))
            sums = np.sum([y @ right[:, :, c] for c, y in enumerate(labels)], 0)
            left = solved(counts, right, sums[:, :, None])
        lefts = np.zeros((self._shape[0], _RANK), np.float32)
        rights = np.zeros((self._shape[1], _RANK, outputs), np.float32)
        lefts[sources], rights[targets] = left[:, :, 0], right
        return lefts, rights, unit

    def _factored(self, u: Array, v: Array) -> Array:
        left, right, unit = self._factors
        return unit * np.einsum("pr,pro->po", left[u], right[v])


def end_means(asked: Array, pairs: Array, y: Array) -> dict[str, Array]:
    """The mean `y` of the `pairs` that share each asked pair's source, or its target; else 0."""
    found = {}
    for end, group in zip(("source", "target"), map(_Group, asked, pairs), strict=True):
        found[end] = group.sums(y) / group.sums(np.ones_like(y[:, :1])).clip(min=1)
    return found


class _Group:
    """For each of the keys `asked`, the events whose `keys` equal it."""

    def __init__(self, asked: Array, keys: Array) -> None:
        wanted = distinct(asked)
        self.events, self._place = matches(keys, wanted)
        self._rows, self._sums = wanted.searchsorted(asked), _summing(self._place, len(wanted))

    def sums(self, x: Array, own: bool = False) -> Array:
        """Of rows for all events or, if `own`, for the group's."""
        return (self._sums @ (x if own else x[self.events]))[self._rows]

    def lags(self, times: Array) -> Array:
        times, newest = times[self.events], np.zeros(self._sums.shape[0], times.dtype)
        np.maximum.at(newest, self._place, times)
        return newest[self._place] - times


def _summing(ids: Array, size: int) -> Any:
    """The sparse [size, events] that sums events by id."""
    from scipy import sparse

    columns = np.ones(len(ids), np.float32), ids, np.arange(len(ids) + 1)
    return sparse.csc_array(columns, (size, len(ids)))
