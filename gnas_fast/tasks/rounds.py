"""Which edges a task predicts together, and what it may read for them: by time, or by folds."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.graph.temporal import Links
from gnas_fast.spaces.pair_table import distinct, matches
from gnas_fast.tasks.windows import TARGETS, held_out

FOLDS = 10
TEST, VALIDATION = 0, 1  # the folds that are held out
_HELD_OUT_ROUNDS = 16  # at most, in validation and again in test
_TRAINING_ROUNDS = 32
_READ = 2 * 10**7  # events in the pasts of a split's rounds; a larger graph gets fewer rounds
_MIRROR = 0.5  # the fraction of shared pairs from which a relation mirrors the target

Chosen = slice | Array  # among the target's events, in the order of their slices


@dataclass(frozen=True, eq=False)
class Round:
    """The events `asked` are predicted from the slices of `graph` before `time`."""

    graph: TemporalGraph  # with reverse relations
    time: int
    asked: Chosen
    seen: Chosen  # the events that those slices hold
    readable: Chosen  # those of them whose labels may be read
    true: Chosen  # the events, `asked` among them, that must not serve as non-links


class ByTime:
    """Each round is a slice, predicted from those before it; or several, if they are tiny.

    `sizes` are the target's events per slice, and `counts` those of them that can be examples.
    Validation and test seek `useful` examples each, and a round `least`.
    """

    def __init__(
        self, graph: TemporalGraph, sizes: Array, counts: Array, useful: int, least: int
    ) -> None:
        self._graph, self._counts = graph, counts
        self._rounds = min(_HELD_OUT_ROUNDS, affordable_rounds(int(sizes.sum())))
        self._least = least * _HELD_OUT_ROUNDS / self._rounds
        self._starts = np.concatenate([[0], sizes.cumsum()])
        self._validation, self._test = held_out(counts.tolist(), useful)
        self.trained: Chosen = slice(self._starts[self._validation])  # no event here is held out
        self.untested: Chosen = slice(self._starts[self._test])

    def check(self) -> None:
        if self._test == len(self._counts):
            raise ValueError(
                f"only {np.count_nonzero(self._counts)} slices have something to predict, but "
                f"{TARGETS + 1} are needed (one each to read, train, validate and test on): cut "
                "time into narrower slices, or leave it out"
            )

    def now(self) -> Round:
        return self._round(len(self._counts), len(self._counts), len(self._counts))

    def held_out(self, role: int) -> Iterator[Round]:
        first, stop = (self._test, None) if role == TEST else (self._validation, self._test)
        for span in _evenly(self._spans(first, stop), self._rounds):
            yield self._round(*span, self._validation)

    def training(self, everything: bool, spread: bool) -> tuple[int, Iterator[Round]]:
        """How many rounds there are, and those, newest first; with `spread`, from all times."""
        first = int(np.flatnonzero(self._counts)[0]) + 1
        spans = self._spans(first, None if everything else self._validation)
        spans = _evenly(spans, _TRAINING_ROUNDS) if spread else spans[-_TRAINING_ROUNDS:]
        return len(spans), (self._round(start, stop, start) for start, stop in reversed(spans))

    def _spans(self, first: int, stop: int | None) -> list[tuple[int, int]]:
        held = self._counts[self._validation : self._test]
        held = held[held > 0]
        stride = min(math.ceil(self._least / held.mean()), math.ceil(len(held) / self._rounds))
        filled = (first + np.flatnonzero(self._counts[first:stop])).tolist()
        lasts = range(len(filled) - 1, -1, -stride)
        return [(filled[max(last - stride + 1, 0)], filled[last] + 1) for last in reversed(lasts)]

    def _round(self, time: int, stop: int, labelled: int) -> Round:
        asked = slice(*self._starts[[time, stop]])
        seen, readable = (slice(self._starts[end]) for end in (time, labelled))
        return Round(self._graph, time, asked, seen, readable, asked)


class ByFold:
    """The `target` links of a graph of one slice, dealt into ten folds at random.

    A pair of nodes is in one fold, however often and, within one type, whichever way it is listed.
    No round's graph holds the fold that it predicts.
    """

    def __init__(
        self, graph: TemporalGraph, target: Sequence[Relation], pairs: Array, seed: int
    ) -> None:
        self._graph, self._target, self._ends = graph, target, target[0][::2]
        self._cells = distinct(self._cells_of(pairs))
        order = torch.randperm(len(self._cells), generator=torch.Generator().manual_seed(seed))
        self._folds = np.empty(len(self._cells), np.int8)
        for fold, cells in enumerate(order.tensor_split(FOLDS)):
            self._folds[cells.numpy()] = fold
        self.folds = self.folds_of(pairs)
        self.trained: Chosen = self.folds > VALIDATION
        self.untested: Chosen = self.folds != TEST

    def check(self) -> None:
        if len(self._cells) < FOLDS:
            raise ValueError(f"target has {len(self._cells)} links, but splitting needs {FOLDS}")

    def folds_of(self, pairs: Array) -> Array:
        """Each pair's fold, or −1 if it is no link."""
        found = np.full(pairs.shape[1], -1, np.int8)
        asked, place = matches(self._cells_of(pairs), self._cells)
        found[asked] = self._folds[place]
        return found

    def links(self, folds: Collection[int]) -> Array:
        """[2, links]: the distinct pairs of these folds."""
        cells = self._cells[np.isin(self._folds, list(folds))]
        return np.stack(divmod(cells, self._graph.num_nodes[self._ends[1]]))

    def now(self, fold: int = -1) -> Round:
        """The whole graph, or all but one fold."""
        return self._round(fold, [fold], [])

    def held_out(self, role: int) -> Iterator[Round]:
        yield self._round(role, [TEST, VALIDATION], [TEST] * (role != TEST))

    def training(self, everything: bool, spread: bool) -> tuple[int, Iterator[Round]]:
        held = [] if everything else [TEST, VALIDATION]
        folds = range(len(held), FOLDS)
        return len(folds), (self._round(fold, [fold, *held], held) for fold in folds)

    def without(self, folds: Collection[int], mirrors: bool = False) -> TemporalGraph:
        """The graph, with reverse relations, less these folds of the target.

        With `mirrors`, a relation that repeats the target's pairs, either way, loses them too.
        """
        edges = dict(self._graph.slices[0])
        for relation, (ends, weight) in edges.items():
            between = {*relation[::2]} == {*self._ends}
            if relation in self._target or (mirrors and between and ends.shape[1]):
                pairs = ends.numpy(force=True)
                fold = self.folds_of(pairs if relation[::2] == self._ends else pairs[::-1])
                # Against the target's direction, containing most of its pairs is enough.
                is_reversed = relation[::2] != self._ends
                pair_count = min(len(fold), len(self._cells)) if is_reversed else len(fold)
                if relation in self._target or (fold >= 0).sum() >= _MIRROR * pair_count:
                    kept = torch.from_numpy((fold < 0) | ~np.isin(fold, list(folds)))
                    edges[relation] = Links(ends[:, kept], None if weight is None else weight[kept])
        return self._graph.with_slices([edges]).with_reverse_relations()

    def _round(self, fold: int, hidden: list[int], unknown: list[int]) -> Round:
        seen, true = ~np.isin(self.folds, hidden), ~np.isin(self.folds, unknown)
        return Round(self.without(hidden, mirrors=True), 1, self.folds == fold, seen, seen, true)

    def _cells_of(self, pairs: Array) -> Array:
        source, target = pairs
        if self._ends[0] == self._ends[1]:
            source, target = np.minimum(source, target), np.maximum(source, target)
        return source.astype(np.int64) * self._graph.num_nodes[self._ends[1]] + target


def affordable_rounds(events: int) -> int:
    return max(_READ // max(events, 1), 2)


def _evenly(spans: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    places = np.linspace(0, len(spans) - 1, min(most, len(spans))).round().astype(int)
    return [spans[place] for place in places]
