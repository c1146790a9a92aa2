"""The slices that records call for."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.datasets.events import FEW_UNFILLED, NODE_SLICES, usual_slices
from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.options import flag
from gnas_fast.tables.records import Records
from gnas_fast.tables.slicing import Slicing, resolution
from gnas_fast.tables.times import DAY, NEVER

_STRAY = 10  # times the span of the other events, after which one is taken as a fault
_MIN_OUTLIER_GAP = 8  # slices: after such a gap, a default window holds none of the other events
_MAX_LABEL_SLICES = 1000
_MIN_LABELS_PER_SLICE = 10


class Timeline(NamedTuple):
    slicing: Slicing | None  # None for a static graph
    length: int
    unfilled: int  # ticks of the last slice that lie after the last event, if they are many


def timeline(records: Records, slicing: Slicing | None) -> Timeline:
    """Unless a `slicing` is given, one is chosen."""
    description = records.description
    node_tables = list(zip(description.nodes, records.nodes, strict=True))
    changing = [x for spec, x in node_tables if spec.changing and not spec.dated_labels]
    ticks = np.concatenate([table["time"] for table in [*records.edges, *changing]])
    label_ticks = np.concatenate(
        [ticks[:0], *(x["time"] for s, x in node_tables if s.dated_labels)]
    )
    # A label on the boundary after the last event needs no slice of its own.
    last = int(np.append(ticks, label_ticks - 1).max()) if len(label_ticks) else None
    ticks = np.append(ticks, label_ticks) if len(label_ticks) else ticks
    ticks = np.sort(ticks[ticks != NEVER])
    if not len(ticks):
        for option in ("every", "slices", "window"):
            if getattr(description, option):
                raise ValueError(f"{option} needs a column of times; give {flag('time')}")
        return Timeline(None, 1, 0)
    steps = ticks[np.append(True, np.diff(ticks) > 0)]
    last = int(ticks[-1]) if last is None else last
    if slicing is None:
        stray = len(ticks) // 100
        usual = int(ticks[stray]), int(ticks[-1 - stray])
        early = usual[0] - _STRAY * (usual[1] - usual[0])  # such as 1970; they join the first slice
        start = int(steps.searchsorted(early)) if usual[0] < usual[1] else 0
        slicing = _chosen(records, len(ticks), steps[start:], usual)
        if len(label_ticks):
            slicing = _align_with_labels(records, slicing, label_ticks, int(steps[start]), last)
        is_outlier = last - usual[1] > _STRAY * max(usual[1] - usual[0], slicing.ticks)
        if is_outlier or find_outlier_time(steps, usual[1], slicing) is not None:
            raise ValueError(  # every prediction would read empty slices
                f"99% of the events end by {slicing.shown(usual[1])}, but the last is at "
                f"{slicing.shown(last)}; leave stray times out with {flag('before')}"
            )
        # A graph of one slice would count as static, and a label reads the slices before its own.
        if slicing.count(last) == 1 or not slicing.index(label_ticks).all():
            slicing = replace(slicing, origin=slicing.origin - slicing.width)
    length = slicing.count(last)
    unfilled = slicing.start(length) - last - resolution(steps)
    return Timeline(slicing, length, unfilled * (unfilled >= FEW_UNFILLED * slicing.ticks))


def find_outlier_time(steps: Array, usual_end: int, slicing: Slicing) -> int | None:
    """The first of the sorted times `steps` after `usual_end` that follows an unprecedented gap."""
    gaps, index = np.diff(steps), int(steps.searchsorted(usual_end))
    max_gap = max(_MIN_OUTLIER_GAP * slicing.ticks, 3 * int(gaps[:index].max(initial=0)))
    outliers = steps[index + 1 :][gaps[index:] > max_gap]
    return int(outliers[0]) if len(outliers) else None


def _align_with_labels(
    records: Records, slicing: Slicing, label_ticks: Array, first: int, last: int
) -> Slicing:
    """Start slices at the labels' times, so that a label reads the events right up to its time."""
    description, times = records.description, np.unique(label_ticks)
    if description.slices or len(times) > len(label_ticks) / _MIN_LABELS_PER_SLICE:
        return slicing
    if slicing.months and description.every:
        return slicing
    width = slicing.width * 30 * DAY if slicing.months else slicing.width
    if len(times) > 1 and not description.every:
        min_width = (last - first) // _MAX_LABEL_SLICES
        if (aligned := Slicing.of_boundaries(times, records.dates)).ticks > min_width:
            return aligned.extend_back(first)
        width = int(np.quantile(np.diff(times), 0.5, method="lower"))
        width *= min_width // width + 1
    return Slicing(int(times[-1]), width, False, records.dates).extend_back(first)


def _chosen(records: Records, events: int, steps: Array, usual: tuple[int, int]) -> Slicing:
    description, dates = records.description, records.dates
    if description.every:
        return Slicing.of_width(description.every, int(steps[0]), dates)
    if description.slices:
        return Slicing.of_count(description.slices, steps, dates)
    for spec, table in zip(description.nodes, records.nodes, strict=True):
        if spec.is_series and len(gaps := _gaps(table)):
            return Slicing.of_series(np.unique(table["time"]), int(np.median(gaps)), dates)
    count = usual_slices(events)
    if description.label_spec and not description.label_spec.dated_labels:
        count = description.window or NODE_SLICES
    return Slicing.about(count, steps, usual, dates)


def _gaps(table: pa.Table) -> Array:
    """Between a node's rows, which are sorted by id and time."""
    gaps = np.diff(table["time"])[cells.holds(pc.equal(table["id"][1:], table["id"][:-1]))]
    return gaps[gaps > 0]
