"""From events to a temporal graph."""

import numpy as np
import torch
from torch import Tensor

from gnas_fast.datasets.events import FEW_UNFILLED, MOST_SLICES, by_slice, usual_slices
from gnas_fast.datasets.pyg.relations import Events, is_undirected, one_way
from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.tasks import checks

_FEW_STEPS = 20  # of the times' resolution, in one slice


def in_slices(
    events: dict[Relation, Events],
    every: float | None,
    slices: int | None,
    most: int,
) -> tuple[dict[Relation, Events], int, float | None]:
    """The events with slices in place of their times, the number of slices, and their width.

    Unless `every` or `slices` is given, there are `most` at most.
    """
    times = {r: x.time for r, x in events.items() if x.time is not None and len(x.time)}
    timeless = {r: x._replace(time=None) for r, x in events.items()}
    if not times:
        return timeless, 1, None
    joined = np.concatenate([x.numpy() for x in times.values()])
    # Rounding must not push a time that starts a slice into the one before.
    slack = 1e-4 if joined.dtype == np.float32 else 1e-9
    joined = (joined - joined.min()).astype(np.float64)  # nanoseconds would lose digits before
    steps = np.unique(joined)
    gap = np.diff(steps).min() if len(steps) > 1 else 1.0
    if every is None:
        count = slices or min(usual_slices(len(joined)), most)
        # Nor must that slack push the last time into a slice of its own.
        fitting = max((steps[-1] + gap) / count, steps[-1] / (count - 2 * slack))
        every = float(max(fitting, 0 if slices else gap))
        # Days that lie a fixed gap apart must not fall two or three to a slice.
        if not slices and every < _FEW_STEPS * gap:
            every = float(np.ceil(every / gap - slack) * gap)
    if not every > 0 or steps[-1] / every >= MOST_SLICES:
        raise ValueError(
            f"every is {every:g}, but must cut times that span {steps[-1]:g} into "
            f"{MOST_SLICES:,} slices or fewer"
        )
    length = int(steps[-1] / every + slack) + 1
    # A nearly empty last slice would look like a sudden lull, so the first one is short instead.
    unfilled = length - (steps[-1] + gap) / every
    shift = unfilled if unfilled >= FEW_UNFILLED else 0
    ids = torch.from_numpy(joined / every + shift + slack).long().clamp_(max=length - 1)
    cut = zip(times, ids.split([len(x) for x in times.values()]), strict=True)
    return timeless | {r: events[r]._replace(time=x) for r, x in cut}, length, float(every)


def graph_of(
    counts: dict[str, int], events: dict[Relation, Events], length: int
) -> tuple[TemporalGraph, list[Tensor], list[Relation]]:
    """The graph, its edges' labels by slice, and the relations that were listed both ways.

    Those keep one direction. `time` holds the slices; a relation without it is in them all.
    """
    edges: list[dict[Relation, Tensor]] = [{} for _ in range(length)]
    weights: list[dict[Relation, Tensor]] = [{} for _ in range(length)]
    labels, undirected = [], []
    for relation, x in events.items():
        checks.as_pairs(f"edge_index of {relation}", x.ends, *(counts[c] for c in relation[::2]))
        if x.label is None and is_undirected(relation, x):  # a label may be asked for either way
            undirected.append(relation)
            x = one_way(x)
        times, repeats = (torch.zeros_like(x.ends[0]), length) if x.time is None else (x.time, 1)
        columns = [column for column in (x.weight, x.label) if column is not None]
        ends, *cut = (
            parts * repeats for parts in by_slice([*x.ends, times], length // repeats, *columns)
        )
        for time in range(length):
            edges[time][relation] = ends[time]
            if x.weight is not None:
                weights[time][relation] = cut[0][time]
        if x.label is not None:
            labels = cut[-1]
    return TemporalGraph(counts, edges, weights), labels, undirected
