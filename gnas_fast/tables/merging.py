"""Joining newer rows to old ones, so that none is counted twice or lost."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells, times
from gnas_fast.tables.edge_tables import joined
from gnas_fast.tables.options import NodeSpec

_EVENT = ["source", "target", "relation"]
_SAMPLE = 100_000
_RARELY = 0.001


def with_events(old: pa.Table, new: pa.Table) -> pa.Table:
    return _merged(old, new, _EVENT, _recur(old))


def with_nodes(old: pa.Table, new: pa.Table, spec: NodeSpec, summed: bool) -> pa.Table:
    """A node's newer row replaces its old one. Labels and splits stay those of the search."""
    for name in {"split", *["value"] * (not spec.is_series)} & {*new.column_names}:
        rows = pc.index_in(new["id"], cells.whole(old["id"]))
        labels = pa.nulls(len(new), old[name].type) if spec.changing else old[name].take(rows)
        new = new.set_column(new.column_names.index(name), name, labels)
    if spec.changing:
        return _merged(old, new, ["id"], recurs=summed)
    return joined([old.filter(cells.positions(old["id"], cells.whole(new["id"])) < 0), new])


def _merged(old: pa.Table, new: pa.Table, keys: list[str], recurs: bool) -> pa.Table:
    """An event in both counts once, and as often as it recurs within either.

    Unless a row `recurs`, a newer one always takes the place of an old one with its keys and time.
    """
    if not len(new):
        return old
    both = joined([old, new])
    ticks, is_new = np.asarray(both["time"]), np.arange(len(both)) >= len(old)
    start, end = ticks[is_new].min(), ticks[~is_new].max(initial=times.NEVER)
    open_rows = (ticks >= start) & (ticks <= end)
    if "relation" in keys:
        relation = np.asarray(cells.whole(both["relation"]).indices)
        open_rows &= np.isin(relation, np.unique(relation[is_new]))
    others = [name for name in ("weight", "value") if name in both.column_names]
    rows = np.flatnonzero(open_rows)
    frame = pd.DataFrame({name: _codes(both[name])[rows] for name in [*keys, "time", *others]})
    event, exact = (
        frame.groupby(names, sort=False).ngroup().to_numpy()
        for names in ([*keys, "time"], list(frame))
    )
    fresh = is_new[rows]
    unknown = frame["value"].to_numpy() < 0 if "value" in others else np.zeros(len(rows), bool)
    dropped = _among(exact, ~fresh, fresh)
    added = fresh & ~_among(exact, fresh, ~fresh)
    blank = _among(event, added & unknown, ~fresh & ~dropped)  # repeats an event, less its value
    corrected = _among(event, ~fresh & ~dropped, added & ~unknown)
    continues = start == end != times.NEVER and not unknown.any()  # then other values, other events
    if recurs and not _overlap(ticks[rows], exact if continues else event, fresh, start, end):
        return both
    dropped |= blank | corrected
    kept = np.ones(len(both), bool)
    kept[rows[dropped]] = False
    return both.filter(kept).combine_chunks()


def _recur(events: pa.Table) -> bool:
    """Whether one event can happen twice at one time, as with plain dates. The newest ones tell."""
    ticks = np.asarray(events["time"])
    newest = (
        ticks >= np.partition(ticks, -_SAMPLE)[-_SAMPLE] if len(ticks) > _SAMPLE else slice(None)
    )
    keys = pd.DataFrame({name: _codes(events[name])[newest] for name in [*_EVENT, "time"]})
    return bool(keys.duplicated().sum() > _RARELY * len(keys))


def _overlap(ticks: Array, event: Array, fresh: Array, start: int, end: int) -> bool:
    """Whether the newer rows go over old ground, or merely hold some events that happened again.

    They do if, of the times that both span, either side's events are mostly in the other. The
    newer rows may hold a part of their first time, and the old ones a part of their last.
    """

    def mostly_in(these: Array, those: Array) -> bool:
        return bool(2 * _among(event, these, those).sum() > these.sum())

    whole = (ticks > start) | (start == end)
    return mostly_in(~fresh & whole, fresh) or mostly_in(fresh & (ticks < end), ~fresh)


def _codes(column: pa.ChunkedArray) -> Array:
    if pa.types.is_int64(column.type):
        return np.asarray(column)
    return np.asarray(cells.whole(column.dictionary_encode()).indices.fill_null(-1))


def _among(groups: Array, these: Array, those: Array) -> Array:
    """The rows of `these` that can be paired, one to one, with a row of `those` in their group."""
    paired = np.zeros(len(groups), bool)
    place = pd.Series(groups[these]).groupby(groups[these], sort=False).cumcount().to_numpy()
    paired[these] = place < np.bincount(groups[those], minlength=len(groups))[groups[these]]
    return paired
