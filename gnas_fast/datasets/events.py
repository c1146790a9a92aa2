"""From columns of events to a temporal graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph

MOST_SLICES = 100_000
NODE_SLICES = 8  # by default, since a node's label is read from all slices at once
FEW_UNFILLED = 0.2  # of the last slice's width; from this share on, the cuts move to fill it


def usual_slices(events: int) -> int:
    """Enough for a window and three targets, and more while each holds some hundreds of events."""
    return min(max(events // 500, 16), 100)


def by_slice(rows: Sequence[Any], length: int, *columns: Any) -> list[list[Tensor]]:
    """Edges [2, E] for each slice, then each of the columns cut and ordered as they are.

    `rows` are sources, targets and slices. Their order has no bearing on the result.
    """
    source, target, time = (np.asarray(row) for row in rows)
    order = np.argsort(time.astype(np.min_scalar_type(length)), kind="stable")
    bounds = np.bincount(time, minlength=length).cumsum()[:-1]
    cells = (target.astype(np.int64) << 32 | source)[order]
    values = [np.asarray(column)[order] for column in columns]
    for part, *beside in zip(*(np.split(x, bounds) for x in (cells, *values)), strict=True):
        if beside:
            order = np.lexsort([*beside, part])
            for x in beside:
                x[:] = x[order]
        part.sort()
    edges = np.stack([cells & 0xFFFFFFFF, cells >> 32], dtype=np.int32)
    return [list(map(torch.from_numpy, np.split(x, bounds, -1))) for x in (edges, *values)]


def sliced(
    num_nodes: Mapping[str, int],
    events: Mapping[Relation, Any],
    weights: Mapping[Relation, Any] | None = None,
) -> TemporalGraph:
    """`events` holds, per relation, three rows in any order: sources, targets and slices."""
    tables = {relation: np.asarray(rows, np.int64) for relation, rows in events.items()}
    length = max(rows[2].max(initial=0) for rows in tables.values()) + 1
    weighed = {relation: [x] for relation, x in (weights or {}).items()}
    parts = {r: by_slice(list(rows), length, *weighed.get(r, [])) for r, rows in tables.items()}
    return TemporalGraph(
        num_nodes,
        [{r: parts[r][0][time] for r in parts} for time in range(length)],
        [{r: parts[r][1][time] for r in weighed} for time in range(length)],
    )
