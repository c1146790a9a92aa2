"""Scoring many pairs with one pass of a network's layers, and choosing which are worth it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network, affinity
from gnas_fast.spaces.heads import Facts
from gnas_fast.spaces.pair_table import blocks, distinct, entries, matches, rows_of, strongest
from gnas_fast.spaces.window import WindowNetwork
from gnas_fast.tasks.base import outputs_for
from gnas_fast.tasks.link_facts import LinkFacts, Surroundings, cells_of

_POOL = 8192  # targets that are compared with every source
_PROBES = 48  # sources on which the stand-in is fitted
_PRIOR_PROBES = 3  # of those, the ones that score every target
_FITTED = 1000  # best targets by the prior, on which it is fitted


class Scorer:
    """The network's head, over the rows of `sources` and of all known targets."""

    def __init__(self, network: Network, facts: LinkFacts, sources: Array) -> None:
        assert isinstance(network, WindowNetwork)
        assert isinstance(network.head, Facts)
        self.head, self._device = network.head, network.head.turn.weight.device
        nodes = dict(zip(facts.ends, (sources, facts.known), strict=True))
        if len(nodes) == 1:
            nodes = {facts.ends[0]: distinct(np.hstack([sources, facts.known]))}
        ids = {end: torch.from_numpy(x).to(facts.past.graph.device) for end, x in nodes.items()}
        rows = outputs_for(network.body(), replace(facts.past, nodes=ids))
        self._rows = []
        for end, size in zip(facts.ends, facts.shape, strict=True):
            place = np.zeros(size, np.int64)
            place[nodes[end]] = np.arange(len(nodes[end]))
            self._rows.append((rows[end].detach().to(self._device), place))

    def rows(self, side: int, ids: Array) -> Tensor:
        """Of sources (0) or of targets (1)."""
        rows, place = self._rows[side]
        return rows.index_select(0, self._tensor(place[ids]))

    @torch.no_grad()
    def __call__(self, near: Surroundings, row: Array, target: Array) -> Array:
        scores, sources = np.empty(len(row), np.float32), self.rows(0, near.sources)
        for these, facts in near.facts_in_parts(row, target):
            u, targets = self._tensor(row[these]), self.rows(1, target[these])
            v = torch.arange(len(u), device=self._device)
            found = self.head.scores(sources, targets, u, v, self._tensor(facts))
            scores[these] = found[:, 0].numpy(force=True)
        return scores

    def _tensor(self, x: Array) -> Tensor:
        return torch.from_numpy(x).to(self._device)


def probes_of(facts: LinkFacts) -> Array:
    """Some sources, from the quiet to the busy, whichever are asked about."""
    order = facts.activity[0][:, -1].argsort(kind="stable")
    active = order[facts.activity[0][order, -1] > 0]
    active = active if len(active) else order
    return distinct(active[(np.linspace(0, 1, _PROBES) ** 0.5 * (len(active) - 1)).astype(int)])


class Shortlist:
    """The targets that a source has met or that its walks reach, and the best by a stand-in.

    The stand-in is linear in a target's prior, the walks and the inner products among the facts.
    It is fitted to the network's scores, and compares a source with a pool by one matrix product.
    """

    def __init__(self, scorer: Scorer, facts: LinkFacts, size: int) -> None:
        self._scorer, self._facts, self._size = scorer, facts, size
        near, known = next(facts.around(probes_of(facts))), facts.known
        rows = np.linspace(0, len(near.sources) - 1, 2 * _PRIOR_PROBES + 1).astype(int)[1::2]
        prior = np.median([scorer(near, np.full_like(known, row), known) for row in rows], 0)
        best = np.argsort(-prior, kind="stable")[: max(_POOL, 4 * size)]
        self._pool, self._prior = known[best], prior[best]
        self._places = np.full(facts.shape[1], -1)
        self._places[self._pool] = np.arange(len(best))
        self._outside = np.zeros(facts.shape[1], np.float32)  # favours a good prior, mildly
        self._outside[known] = np.exp((prior - prior.max()).clip(min=-20) / 2)
        self._outside[self._pool] = 0
        self._right = [right[self._pool] for _, right in facts.vectors]
        self._right.append(scorer.rows(1, self._pool).numpy(force=True))
        self._weights = self._fit(near)

    def __call__(self, near: Surroundings, barred: Array) -> Iterator[Array]:
        width, (prior, *weights) = self._facts.shape[1], self._weights
        cells = [cells_of(strongest(near.met, 2 * self._size))]
        cells += [self._beyond_pool(reach, barred) for reach in near.reaches]
        walks = [x[:, self._pool] for x in near.reaches]
        for steps, (matrix, weight) in enumerate(zip(walks, weights, strict=False)):
            matrix.data = weight * affinity.compressed(matrix.data, 2 + steps % 2)
        left = np.hstack(
            [w * x for w, x in zip(weights[len(walks) :], self._left(near), strict=True)]
        )
        right = np.hstack(self._right)
        row, place = barred // width, self._places[barred % width]
        row, place = row[place >= 0], place[place >= 0]
        for block in blocks(len(near.sources), len(self._pool)):
            scores = left[block] @ right.T
            scores += prior * self._prior
            for part in (matrix[block] for matrix in walks):
                scores.ravel()[rows_of(part) * len(right) + part.indices] += part.data
            these = slice(*row.searchsorted([block.start, block.stop]))
            scores[row[these] - block.start, place[these]] = -np.inf
            best = scores.argpartition(-self._size, 1)[:, -self._size :]
            cells.append(
                (np.arange(block.start, block.stop)[:, None] * width + self._pool[best]).ravel()
            )
        yield distinct(np.hstack(cells))

    def _beyond_pool(self, reach: Any, barred: Array) -> Array:
        """The best cells that a walk reaches among all the other targets."""
        rest = reach.copy()
        rest.data *= self._outside[rest.indices]
        rest.eliminate_zeros()
        rest.data[matches(rows_of(rest) * rest.shape[1] + rest.indices, barred)[0]] = 0
        rest.eliminate_zeros()
        return cells_of(strongest(rest, self._size // 3))

    def _left(self, near: Surroundings) -> list[Array]:
        head = self._scorer.head
        turned = head.turn(self._scorer.rows(0, near.sources)) * head.product.weight
        return [*(left[near.sources] for left, _ in self._facts.vectors), turned.numpy(force=True)]

    def _fit(self, near: Surroundings) -> Array:
        """Least squares, in which the best pairs weigh most, and those that met not at all."""
        shape = len(near.sources), min(_FITTED, len(self._pool))
        row, place = divmod(np.arange(shape[0] * shape[1]), shape[1])
        target = self._pool[place]
        terms = [self._prior[place]]
        for steps, reach in enumerate(near.reaches):
            terms.append(affinity.compressed(entries(reach, row, target), 2 + steps % 2))
        vectors = zip(self._left(near), self._right, strict=True)
        terms += [affinity.products(left, right, row, place) for left, right in vectors]
        table = np.stack([*terms, self._scorer(near, row, target)], 1).reshape(*shape, -1)
        met = entries(near.met, row, target).reshape(shape) > 0
        rank = np.where(met, np.inf, -table[:, :, -1]).argsort(1).argsort(1)
        weight = (~met / (rank + self._size))[:, :, None]
        table = table - (table * weight).sum(1, keepdims=True) / weight.sum(1, keepdims=True).clip(
            1e-9
        )
        table = np.nan_to_num(table * weight**0.5).reshape(len(row), -1)
        return np.linalg.lstsq(table[:, :-1], table[:, -1], 1e-4)[0].astype(np.float32)
