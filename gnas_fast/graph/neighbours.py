"""Finding the edges that enter some nodes, at a cost in proportion to what is found.

This runs on the host and in numpy, whose sort and small calls are several times faster.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from gnas_fast.graph.checks import check_count

Array = NDArray[Any]

_CHUNK = 2**20  # edges indexed at a time, so that a mapped list is never held whole


class Sample(NamedTuple):
    ids: Array  # of the edges taken, node by node
    taken: Array  # [nodes] how many each node got
    offered: Array  # [nodes] of how many


class Neighbours:
    """The ids of the edges that enter each node, in rising order. It holds no copy of the edges.

    `parts` are edge lists [2, E], whose edges are numbered through. Given in the order of time,
    a node's edges of any span of time then lie together.
    """

    def __init__(self, parts: Sequence[Tensor], count: int, loops: bool = True) -> None:
        self.parts = [part.numpy(force=True) for part in parts]
        self.starts = [0, *accumulate(part.shape[1] for part in parts)]
        check_count("the number of edges", self.starts[-1])
        self._ptr = np.zeros(count + 1, np.int64)
        for _, targets in self.chunks(loops):
            np.add.at(self._ptr[1:], targets, 1)
        self._ptr.cumsum(out=self._ptr)
        self._ids, filled = np.empty(self._ptr[-1], np.int32), self._ptr[:-1].copy()
        for ids, targets in self.chunks(loops):
            targets, order = ordered(targets)
            first = np.flatnonzero(is_first(targets))
            nodes, sizes = targets[first], np.diff(first, append=len(targets))
            self._ids[runs(filled[nodes], sizes)] = ids[order]
            filled[nodes] += sizes

    def chunks(self, loops: bool) -> Iterator[tuple[Array, Array]]:
        """The edges' ids and targets, a few at a time."""
        for part, first in zip(self.parts, self.starts, strict=False):
            for start in range(0, part.shape[1], _CHUNK):
                source, target = part[:, start : start + _CHUNK]
                kept = np.arange(len(source)) if loops else np.flatnonzero(source != target)
                yield kept + (first + start), target[kept]

    def sample(
        self, nodes: Array, cap: int | None, draw: int, parts: range | None = None
    ) -> Sample:
        """At most `cap` edges into each node, out of those in a range of the parts.

        They lie evenly around the node's list, from a start that the node and `draw` decide. So all
        are equally likely, each stretch of time gets its share, the choice does not depend on the
        other nodes asked for, and it holds that of any cap which divides this one.
        """
        low, high = self._ptr[nodes], self._ptr[nodes + 1]
        if parts is not None and parts.start > 0:
            low = self._first_from(self.starts[parts.start], low, high)
        if parts is not None and parts.stop < len(self.parts):
            high = self._first_from(self.starts[parts.stop], low, high)
        offered = high - low
        taken = offered if cap is None else offered.clip(max=cap)
        places = runs(low, taken)
        if cap and (full := offered > cap).any():
            size = offered[full, None]
            turned = (_hashed(nodes[full], draw)[:, None] + np.arange(cap) * size // cap) % size
            places[full.repeat(taken)] = (low[full, None] + turned).ravel()
        return Sample(self._ids[places], taken, offered)

    def _first_from(self, bound: int, low: Array, high: Array) -> Array:
        """In each range, the first place whose id is at least `bound`. All bisect in step."""
        low, high = low.copy(), high.copy()
        unsettled = np.flatnonzero(low < high)
        while len(unsettled):
            middle = (low[unsettled] + high[unsettled]) >> 1
            early = self._ids[middle] < bound
            low[unsettled[early]], high[unsettled[~early]] = middle[early] + 1, middle[~early]
            unsettled = unsettled[low[unsettled] < high[unsettled]]
        return low


def runs(starts: Array, sizes: Array) -> Array:
    """The ranges of these starts and sizes, one after the other."""
    places = (starts - sizes.cumsum() + sizes).repeat(sizes)
    return places + np.arange(len(places))


def ordered(ids: Array) -> tuple[Array, Array]:
    """The sorted ids and their stable order. One sort of packed words beats an argsort by far."""
    packed = ids.astype(np.int64) << 32 | np.arange(len(ids))
    packed.sort()
    return packed >> 32, packed & 0xFFFFFFFF


def is_first(sorted_ids: Array) -> Array:
    return np.diff(sorted_ids, prepend=-1) != 0


def renumbered(ids: Array) -> tuple[Array, Array]:
    """The sorted distinct ids, and where each of `ids` stands among them."""
    sorted_ids, order = ordered(ids)
    first, places = is_first(sorted_ids), np.empty(len(ids), np.int32)
    places[order] = first.cumsum() - 1
    return sorted_ids[first], places


def _hashed(nodes: Array, draw: int) -> Array:
    """62 even bits per node: the finaliser of SplitMix64."""
    x = (nodes.astype(np.uint64) + np.uint64(draw << 32 | 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return ((x ^ x >> np.uint64(31)) >> np.uint64(2)).astype(np.int64)
