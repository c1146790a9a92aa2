"""The targets against which a source's links are ranked, in training and when held out."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces.pair_table import entries, matches

HELD_OUT_RIVALS = 100
_EVEN, _POPULAR, _NEAR = (
    8,
    8,
    2,
)  # draws per list in training; the last, from each way of being near

Rivals = tuple[Array, Array]  # [lists, draws]: targets, and their weights, which are 0 at blanks


class Candidates:
    """Lists of rivals. A list draws from the `known` targets but its row's sorted cells `barred`.

    `rows` is sorted, and has each list's row. A cell is `row · targets + target`.
    """

    def __init__(self, rows: Array, targets: int, known: Array, barred: Array, random: Any) -> None:
        self._rows, self._targets, self._known, self._barred = rows, targets, known, barred
        self._random = random

    def evenly(self, count: int) -> Rivals:
        """`count` distinct targets a list, all about as likely; or all, where there are fewer."""
        row, target = divmod(self._barred, self._targets)
        asked, place = matches(target, self._known)
        size, row = len(self._known), row[asked]
        free = size - np.bincount(row, minlength=self._rows[-1] + 1)
        # One draw from each of `count` equal runs of a row's free cells. No draw is rejected.
        bounds = free[self._rows, None] * np.arange(count + 1) // count
        width = np.diff(bounds)
        rank = bounds[:, :-1] + (self._random.random(width.shape) * width).astype(np.int64)
        rank += (free.cumsum() - free)[self._rows, None]
        free_before = row * size + place - np.arange(len(row))
        cell = rank + free_before.searchsorted(rank, "right")
        return self._known[cell % size], (width > 0) / np.float32(count)

    def telling(self, popularity: Array, near: Sequence[Any]) -> Rivals:
        """Draws that favour popular targets and those in the sparse `near` [rows, targets].

        Their weights undo that, so a weighted sum over them estimates the mean over all known
        targets. The few hard rivals that decide a top ten would hardly ever come up by chance.
        """
        size, rows = len(self._known), self._rows[:, None]
        popular = np.zeros(self._targets)
        popular[self._known] = popularity[self._known] + 0.1
        popular /= popular.sum()
        draws = [self._known[(self._spread(_EVEN) * size).astype(np.int64)]]
        draws.append(popular.cumsum().searchsorted(self._spread(_POPULAR), "right"))
        draws[-1] = draws[-1].clip(max=self._known[-1])
        near, masses = [matrix for matrix in near if matrix.nnz], []
        for matrix in near:
            sums = np.hstack([0, matrix.data.cumsum(dtype=np.float64)])
            first, stop = matrix.indptr[rows], matrix.indptr[rows + 1]
            masses.append(sums[stop] - sums[first])
            place = sums.searchsorted(sums[first] + masses[-1] * self._spread(_NEAR), "right") - 1
            draws.append(np.where(masses[-1] > 0, matrix.indices[np.minimum(place, stop - 1)], -1))
        target = np.hstack(draws)
        drawn, target = target >= 0, target.clip(min=0)
        row, expected = rows.repeat(target.shape[1]), _EVEN / size + _POPULAR * popular[target]
        for matrix, mass in zip(near, masses, strict=True):
            weight = entries(matrix, row, target.ravel()).reshape(target.shape)
            expected += _NEAR * weight / np.where(mass > 0, mass, np.inf)
        drawn.ravel()[matches(row * self._targets + target.ravel(), self._barred)[0]] = False
        return target, (drawn / (size * expected)).astype(np.float32)

    def _spread(self, count: int) -> Array:
        """Per list, a number from each of `count` equal parts of [0, 1)."""
        return (np.arange(count) + self._random.random((len(self._rows), count))) / count
