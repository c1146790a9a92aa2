"""Rules of thumb for links, which need no training."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces.pair_table import distinct, entries, product_blocks
from gnas_fast.spaces.window_query import PairQuery, merged

POPULARITY_RULE, HISTORY_RULE, NEIGHBOURS_RULE = "popularity", "pair history", "common neighbours"


def rule_scores(query: PairQuery, target: Sequence[Relation]) -> dict[str, Tensor]:
    """Each rule's score for the query's pairs, from all earlier links of the `target` relations."""
    from scipy import sparse

    past = merged(query.graph.slices[: query.time])
    ends = torch.cat([past[r].edge_index for r in target if r in past], 1).numpy(force=True)
    shape = [query.graph.num_nodes[end] for end in query.ends]
    events = sparse.csr_array((np.ones(ends.shape[1], np.float32), tuple(ends)), shape)
    one_type = query.ends[0] == query.ends[1]
    if one_type:
        events = events + events.T
    u, v = query.ids.numpy(force=True)
    scores = {
        POPULARITY_RULE: events.sum(1)[u] * events.sum(0)[v],
        HISTORY_RULE: events[u, v],
        NEIGHBOURS_RULE: common_neighbours(events, u, v, one_type),
    }
    return {name: torch.as_tensor(values) for name, values in scores.items()}


def neighbourhoods(events: Any, one_type: bool) -> tuple[Any, Any]:
    """Which pairs have linked, whatever their direction, and the transpose of that."""
    links = (events + events.T if one_type else events).sign()
    return links, links.T.tocsr()


def count_paths_by_target(first: Any, links: Any, back: Any, lookups: int = 0) -> Any | None:
    """`first @ back @ links`, right to left; None if left to right takes fewer operations.

    Many rows of `first` may share a hub, whose neighbours this order expands only once. `lookups`
    counts the operations that left to right takes after `first @ back`.
    """
    targets = distinct(first.indices)
    second = back[targets]
    if _count_entries(links, second.indices) >= _count_entries(back, first.indices) + lookups:
        return None
    return first[:, targets] @ (second @ links)


def _count_entries(matrix: Any, rows: Array) -> int:
    return int((matrix.indptr[rows + 1] - matrix.indptr[rows]).sum(dtype=np.int64))


def common_neighbours(events: Any, u: Array, v: Array, one_type: bool) -> Array:
    """For pairs of the sparse `events` [sources, targets], whatever their direction.

    Two types share no neighbour, so these count the paths through a node like the source.
    """
    (links, back), order, found = neighbourhoods(events, one_type), u.argsort(), np.zeros(len(u))
    sources, row = np.unique(u[order], return_inverse=True)
    for block in product_blocks(len(sources), links.shape[0]):
        these = slice(*row.searchsorted([block.start, block.stop]))
        first, rows = links[sources[block]], row[these] - block.start
        lookups = _count_entries(back, v[order[these]])
        counts = None if one_type else count_paths_by_target(first, links, back, lookups)
        if counts is not None:
            found[order[these]] = entries(counts, rows, v[order[these]])
            continue
        near, last = first if one_type else first @ back, back[v[order[these]]].tocoo()
        paths = entries(near, rows[last.row], last.col)
        found[order[these]] = np.bincount(last.row, paths, len(rows))
    return found
