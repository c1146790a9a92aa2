"""A layout's edges as a graph."""

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
from torch import Tensor

from gnas_fast.datasets.events import by_slice
from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.layout import ALWAYS, Events, Layout
from gnas_fast.tables.options import flag

MOST_COPIES = 10**8  # of edges without a time, over all slices


def graph_of(
    layout: Layout,
    events: Mapping[Relation, Events],
    length: int,
    past: int,
    values: Mapping[Relation, Array] = {},
) -> tuple[TemporalGraph, dict[Relation, list[Tensor]]]:
    """The graph, and `values` cut as its edges are. Slices before `past` set the weights' scale."""
    edges, weights, cut = {}, {}, {}
    for relation, own in events.items():
        columns = (
            [_weights(layout, relation, own, past)] if "weight" in own.rest.schema.names else []
        )
        weighted = bool(columns)
        columns += [values[relation]] if relation in values else []
        rows = [own.source, own.target, own.slice]
        if (timeless := own.slice == ALWAYS).any():
            if int(timeless.sum()) * length > MOST_COPIES:
                raise ValueError(
                    f"the {timeless.sum():,} edges of {relation[1]!r} have no time, so each of "
                    f"{length:,} slices holds them: too many. Widen slices with {flag('every')}"
                )
            again = np.append(np.flatnonzero(~timeless), np.flatnonzero(timeless).repeat(length))
            time = np.append(own.slice[~timeless], np.tile(np.arange(length), timeless.sum()))
            rows, columns = [rows[0][again], rows[1][again], time], [x[again] for x in columns]
        edges[relation], *beside = by_slice(rows, length, *columns)
        if weighted:
            weights[relation] = beside[0]
        if relation in values:
            cut[relation] = beside[-1]
    slices, weighed = (
        [
            {relation: parts[time] for relation, parts in by_relation.items()}
            for time in range(length)
        ]
        for by_relation in (edges, weights)
    )
    return TemporalGraph({name: len(ids) for name, ids in layout.ids.items()}, slices, weighed), cut


def simplified(
    layout: Layout, directed: bool, once: Collection[Relation] = ()
) -> dict[Relation, Events]:
    """A static graph's relations. An edge without direction is listed both ways, or `once`."""
    return {
        r: _distinct(events, not directed and r[0] == r[2], both_ways=r not in once)
        for r, events in layout.events.items()
    }


def _distinct(events: Events, undirected: bool, both_ways: bool) -> Events:
    """Repeats of a pair add their weights; its reverse does not."""
    weighted = "weight" in events.rest.schema.names
    weight = cells.floats(events.rest["weight"]) if weighted else np.zeros(len(events))
    keys = events.source.astype(np.int64) << 32 | events.target

    def joined(keys: Array, weight: Array, how: np.ufunc) -> tuple[Array, Array]:
        order = np.lexsort([weight, keys]) if weighted else np.argsort(keys)
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        return keys[order][starts], how.reduceat(weight[order], starts)

    keys, weight = joined(keys, weight, np.add)
    if undirected:
        keys = np.append(keys, (keys & 0xFFFFFFFF) << 32 | keys >> 32)
        keys, weight = joined(keys, np.tile(weight, 2), np.fmax)
        kept = both_ways | (keys >> 32 <= keys & 0xFFFFFFFF)
        keys, weight = keys[kept], weight[kept]
    rest = pa.table({"weight": weight} if weighted else {})
    return Events(events.spec, keys >> 32, keys & 0xFFFFFFFF, np.zeros(len(keys), int), rest)


def _weights(layout: Layout, relation: Relation, events: Events, past: int) -> Array:
    """On a logarithmic scale on which the past's median is 1, and so is a missing weight."""
    weight = cells.floats(events.rest["weight"])
    seen = weight[(events.slice < past) & (weight > 0)]
    medians = layout.fitted.choices.setdefault("weights", {})
    median = medians.setdefault(repr(relation), float(np.median(seen)) if len(seen) else 1.0)
    if missing := np.isnan(weight).sum():
        layout.notes.append(
            f"{missing:,} edges of {relation[1]!r} have no weight; it is the median"
        )
    return np.nan_to_num(np.log2(1 + weight / median), nan=1).astype(np.float32)
