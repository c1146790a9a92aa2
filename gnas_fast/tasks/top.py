"""Each source's best targets, in bounded memory."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.spaces.pair_table import distinct, matches
from gnas_fast.tasks.link_facts import LinkFacts
from gnas_fast.tasks.shortlist import Scorer, Shortlist, probes_of

_EXACT_PAIRS = 4 * 10**6  # of all sources with all known targets
_PAIRS = 2**19  # that are scored at a time
_LEAST_LIST = 100

Scored = tuple[Array, Array]  # cells `row · targets + target`, and their scores


def best_targets(
    network: Network,
    facts: LinkFacts,
    sources: Array,
    k: int,
    taken: Array | None,
    exact: bool | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sources, targets and the network's outputs, for sorted `sources`, without `taken` pairs."""
    width, known, size = facts.shape[1], len(facts.known), max(_LEAST_LIST, 4 * k)
    found = [(sources[:0], sources[:0], np.empty(0, np.float32))]
    if exact is None:
        exact = facts.shape[0] * known <= _EXACT_PAIRS
    if len(sources) and known:
        scorer = Scorer(network, facts, distinct(np.hstack([sources, probes_of(facts)])))
        shortlist = None if exact or known <= 3 * size else Shortlist(scorer, facts, size)
        for near in facts.around(sources):
            barred = near.barred(taken)
            best: Scored = (barred[:0], np.empty(0, np.float32))
            for cells in shortlist(near, barred) if shortlist else _all(len(near.sources), facts):
                cells = np.delete(cells, matches(cells, barred)[0])
                scores = scorer(near, *divmod(cells, width))
                best = _best(np.hstack([best[0], cells]), np.hstack([best[1], scores]), width, k)
            found.append((near.sources[best[0] // width], best[0] % width, best[1]))
    device = facts.past.graph.device
    u, v, outputs = (torch.from_numpy(np.hstack(x)).to(device) for x in zip(*found, strict=True))
    return u, v, outputs


def _all(rows: int, facts: LinkFacts) -> Iterator[Array]:
    """Every cell of so many rows with a known target, some sorted ones at a time."""
    count = rows * len(facts.known)
    for start in range(0, count, _PAIRS):
        row, place = divmod(np.arange(start, min(start + _PAIRS, count)), len(facts.known))
        yield row * facts.shape[1] + facts.known[place]


def _best(cells: Array, scores: Array, width: int, k: int) -> Scored:
    """The best `k` of each row, best first. Of equal ones, the earlier wins."""
    order = np.lexsort([-scores, cells // width])
    row = cells[order] // width
    order = order[np.arange(len(row)) - row.searchsorted(row) < k]
    return cells[order], scores[order]
