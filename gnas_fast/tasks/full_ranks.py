"""The ranks of held-out links among all known targets, for a network and for the rules."""

from typing import Any

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.spaces.pair_table import blocks, distinct
from gnas_fast.tasks.link_facts import LinkFacts, links_from
from gnas_fast.tasks.link_rules import (
    HISTORY_RULE,
    NEIGHBOURS_RULE,
    POPULARITY_RULE,
    count_paths_by_target,
    neighbourhoods,
)
from gnas_fast.tasks.top import best_targets

DEPTH = 100  # a link ranked below this is a miss, so a network's top list settles every rank


def network_ranks(
    network: Network, facts: LinkFacts, barred: Array, source: Array, score: Array
) -> Array:
    """For links with these sources and scores. The pairs `barred` [2, pairs] are no rivals."""
    found = best_targets(network, facts, distinct(source), DEPTH, barred, None)
    listed, _, scores = (x.numpy(force=True) for x in found)
    bounds = zip(listed.searchsorted(source), listed.searchsorted(source, "right"), strict=True)
    ranks = np.empty(len(source))
    for link, (start, stop) in enumerate(bounds):
        beyond = stop - start == DEPTH and score[link] <= scores[stop - 1]
        ranks[link] = np.inf if beyond else _rank(scores[start:stop], score[link])
    return ranks


def rule_ranks(facts: LinkFacts, barred: Array, links: Array) -> dict[str, Array]:
    """For `links` [2, links], exactly."""
    one_type, shape, sources = facts.ends[0] == facts.ends[1], facts.shape, distinct(links[0])
    adjacent, back = neighbourhoods(links_from(np.arange(shape[0]), facts.seen, shape), one_type)
    earlier, taken = facts.earlier(sources)[0], links_from(sources, barred, shape)
    rows, known = sources.searchsorted(links[0]), np.zeros(shape[1], bool)
    known[facts.known] = True
    ranks: dict[str, Any] = {}
    for block in blocks(len(sources), shape[1]):
        first = adjacent[sources[block]]
        paths = first @ adjacent if one_type else count_paths_by_target(first, adjacent, back)
        if paths is None:
            paths = first @ back @ adjacent
        free = known & (taken[block].toarray() == 0)
        if one_type:
            free[np.arange(len(free)), sources[block]] = False
        rules = {
            POPULARITY_RULE: np.broadcast_to(facts.popularity, free.shape),
            HISTORY_RULE: earlier[block].toarray(),
            NEIGHBOURS_RULE: paths.toarray(),
        }
        these = np.flatnonzero((rows >= block.start) & (rows < block.stop))
        for name, scores in rules.items():
            rivals, found = np.where(free, scores, -1), ranks.setdefault(name, np.empty(len(rows)))
            for link, row in zip(these, rows[these] - block.start, strict=True):
                found[link] = _rank(rivals[row], scores[row, links[1, link]])
    return {name: np.where(x > DEPTH, np.inf, x) for name, x in ranks.items()}


def _rank(rivals: Array, score: float) -> float:
    return 1 + (np.count_nonzero(rivals > score) + np.count_nonzero(rivals >= score)) / 2
