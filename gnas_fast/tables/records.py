"""All that the user's tables hold, checked, under the user's own ids and times."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pyarrow as pa

from gnas_fast.tables import cells, files, filters, node_types, targets, times
from gnas_fast.tables.edge_tables import (
    check_no_split,
    clean_endpoints,
    find_ends,
    find_unused_time,
    joined,
    read_edges,
)
from gnas_fast.tables.node_tables import find_roles, read_nodes
from gnas_fast.tables.options import Description, EdgeSpec, NodeSpec, TableSpec, flag
from gnas_fast.tables.sheet import Sheet
from gnas_fast.tables.slicing import Slicing

# Given for all tables, these hold for those that have the column.
_OPTIONAL = ["time", "relation", "weight", "where", "id", "split"]
_OPTIONAL += ["features", "ignore", "numbers", "categories", "lists"]


@dataclass
class Records:
    description: Description
    edges: list[pa.Table]  # one for each of `forms`
    nodes: list[pa.Table]  # one for each node table
    missed: list[pa.Table]  # for each edge table, the pairs below a threshold of `where`
    outside: int = field(default=0, kw_only=True)  # rows that `since` and `before` left out
    notes: list[str] = field(default_factory=list, kw_only=True)  # on reading the files

    @classmethod
    def read(cls, description: Description) -> Self:
        """This fills in what `description` left open."""
        sheets = [Sheet(x.file, x, x.label, isinstance(x, NodeSpec)) for x in description.specs]
        for sheet in sheets:
            if not len(sheet):
                raise ValueError(f"{sheet.label} has no rows")
        _share_options(description.specs, sheets)
        edge_sheets = list(zip(description.edges, sheets, strict=False))
        node_sheets = list(zip(description.nodes, sheets[len(edge_sheets) :], strict=True))
        _name_types(description, edge_sheets, node_sheets)
        targets.find(description, sheets)
        predicted = next((spec.value for spec in description.specs if spec.value), None)
        if description.predict_as and not predicted:
            raise ValueError(f"predict_as needs a column; name it with {flag('predict')}")
        for spec, sheet in node_sheets:
            find_roles(spec, sheet, predicted)
        _mark_dated_labels(description)
        _infer_time_zone(description, sheets)
        records = cls(description, [], [read_nodes(*pair) for pair in node_sheets], [])
        records.missed = [filters.apply(*pair) for pair in edge_sheets]
        events = [(spec, read_edges(spec, sheet)) for spec, sheet in edge_sheets]
        if len({spec.time_form == "number" for spec in description.specs if spec.time}) > 1:
            forms = {spec.label: spec.time_form for spec in description.specs if spec.time}
            raise ValueError(
                f"times are both dates and numbers: {forms}; see {flag('time_format')}"
            )
        events = [(spec, records.dated(spec, table)) for spec, table in events]
        for (edges, rows), sheet in zip(events, sheets, strict=False):
            if not predicted or edges.value:
                check_no_split(edges, sheet)
            if len(rows) and rows["time"][0].as_py() == times.NEVER:
                _check_timeless(description, edges, sheet)
        records.notes = [note for sheet in sheets for note in sheet.notes]
        records.edges = [
            joined([table for spec, table in events if spec.form == first.form])
            for first in records.forms
        ]
        records.edges = [records.within(x, description.before) for x in records.edges]
        records.nodes = [
            records.within(table, description.before)
            if spec.changing or spec.dated_labels
            else table
            for spec, table in zip(description.nodes, records.nodes, strict=True)
        ]
        records.drop_future_blanks()
        if not sum(map(len, records.edges)):
            raise ValueError("no event lies between the times of since and before")
        for table in description.specs:
            table.above, table.file = files.read_skipped_lines(table.file, table), None
        for spec in description.nodes:
            spec.matrix = None
        return records

    @property
    def forms(self) -> list[EdgeSpec]:
        """The first edge table of each form."""
        forms: dict[Any, EdgeSpec] = {}
        for spec in self.description.edges:
            forms.setdefault(spec.form, spec)
        return list(forms.values())

    @property
    def dates(self) -> bool:
        return all(spec.time_form != "number" for spec in self.description.specs)

    def tables_of(self, node_type: str) -> list[tuple[NodeSpec, pa.Table]]:
        tables = zip(self.description.nodes, self.nodes, strict=True)
        return [(spec, table) for spec, table in tables if spec.type == node_type]

    def dated(self, spec: EdgeSpec, events: pa.Table) -> pa.Table:
        """An edge without a time takes its later end's, as a citation takes the paper's year."""
        ends = [
            (cells.whole(events[end]), table)
            for end, node_type in zip(("source", "target"), spec.ends, strict=True)
            for nodes, table in self.tables_of(node_type)
            if nodes.time and not nodes.changing
        ]
        if not ends or not (np.asarray(events["time"]) == times.NEVER).any():
            return events
        ticks = np.full(len(events), times.NEVER)
        for ids, table in ends:
            rows = cells.positions(ids.dictionary, cells.whole(table["id"]))
            own = np.append(table["time"], times.NEVER)[rows]
            ticks = np.maximum(ticks, own[np.asarray(ids.indices)])
        if (undated := ticks == times.NEVER).any():
            node = ends[0][0][int(undated.argmax())].as_py()
            raise ValueError(
                f"{spec.label} takes its times from a node table, which has none for {node!r} "
                f"({undated.sum():,} edges lack one)"
            )
        return events.set_column(events.column_names.index("time"), "time", pa.array(ticks))

    def drop_future_blanks(self) -> None:
        """Drop a series' rows after its last known value, which would postpone the forecast."""
        specs = self.description.nodes
        indices = [i for i, x in enumerate(specs) if x.is_series and x.reader_version >= 3]
        known = [self.nodes[i]["time"].filter(self.nodes[i]["value"].is_valid()) for i in indices]
        if not any(map(len, known)):
            return
        last = np.concatenate(known).max()
        for index in indices:
            keep_mask = np.asarray(self.nodes[index]["time"]) <= last
            if count := int((~keep_mask).sum()):
                self.nodes[index] = self.nodes[index].filter(keep_mask).combine_chunks()
                self.notes.append(f"{count:,} rows after the last known value are left out")

    def within(self, table: pa.Table, before: str | None = None) -> pa.Table:
        """The rows from `since` on; `before` holds for the search only."""
        since, ticks = self.description.since, np.asarray(table["time"])
        if since is None and before is None:
            return table
        kept = np.ones(len(table), bool)
        if since is not None:
            kept &= ticks >= self._tick("since", since)
        if before is not None:
            kept &= ticks < self._tick("before", before)
        kept |= ticks == times.NEVER
        if kept.all():
            return table
        self.outside += int((~kept).sum())
        return table.filter(kept).combine_chunks()

    def _tick(self, option: str, time: str) -> int:
        spec = next((spec for spec in self.description.specs if spec.time), None)
        if spec is None:
            raise ValueError(f"{option} needs a column of times; give it with {flag('time')}")
        column = pa.array([time])
        ticks, form = times.parse(column, None, spec.time_form, spec.max_year)
        (tick,) = times.convert_to_local(column, ticks, spec.time_zone) if spec.time_zone else ticks
        if tick == times.NEVER or (form != "number") != self.dates:
            wanted = "a date such as 2024-01-31" if self.dates else "a number, as the times are"
            raise ValueError(f"{option} must be {wanted}, not {time!r}")
        return int(tick)


def _check_timeless(description: Description, spec: EdgeSpec, sheet: Sheet) -> None:
    """Edges without a time are in every slice, which would show the future if they do have one."""
    if (name := find_unused_time(spec, sheet, description.specs)) is None:
        return
    if any(other.time for other in description.specs):
        raise ValueError(
            f"{spec.label} has a column {name!r}, but no time. Among its own options, give "
            f'time = "{name}", or time = "" to have its edges in every slice'
        )
    sheet.notes.append(
        f"{name!r} is not used, so the split ignores time; give it with {flag('time')}"
    )


def _mark_dated_labels(description: Description) -> None:
    """A label table's time dates its labels, unless it is a series or the edges' only time."""
    specs = [spec for spec in description.nodes if spec.value]
    edges_have_times = any(spec.time for spec in description.edges)
    if not any(
        (spec.classes or description.has_user_split)
        if spec.changing
        else (spec.time and edges_have_times)
        for spec in specs
    ):
        return
    for spec in specs:
        if not spec.time:
            raise ValueError(f"{spec.label} needs a time, as the other labels of {spec.value!r} do")
        spec.dated_labels, spec.changing = True, spec.changing or len(specs) > 1


def _infer_time_zone(description: Description, sheets: Sequence[Sheet]) -> None:
    """Daily data with a zone, and a series in slices of days, follow that zone's calendar."""
    timed = [pair for pair in zip(description.specs, sheets, strict=True) if pair[0].time]
    zone = next((spec.time_zone for spec, _ in timed if spec.time_zone), None)
    for spec, sheet in timed:
        column = sheet[str(spec.time)]
        if zone or times.get_zone(column) is None:
            continue
        local_zone = getattr(column.type, "tz", times.AS_WRITTEN)
        if local_zone == times.AS_WRITTEN and any(x.dated_labels for x in description.nodes):
            continue  # clocks of different offsets would misorder labels and events
        # Evenly spaced rows rule out most columns before the whole column is parsed.
        for rows in (column.take(np.arange(0, len(column), len(column) // 500 + 1)), column):
            try:
                ticks = times.parse(rows, spec.time_format, None, spec.max_year)[0]
            except ValueError:  # `Sheet.times` reports it, if it holds for the whole column
                continue
            local = times.convert_to_local(rows, ticks, local_zone)[ticks != times.NEVER]
            is_daily = len(np.unique(local % times.DAY)) == 1
            if description.every and getattr(spec, "is_series", False):
                is_daily |= Slicing.of_width(description.every, 0, True).ticks >= times.DAY
            if not is_daily:
                break
            if rows is column and (local != ticks[ticks != times.NEVER]).any():
                zone = local_zone
    for spec, _ in timed:
        spec.time_zone = spec.time_zone or zone


def _share_options(specs: Sequence[TableSpec], sheets: Sequence[Sheet]) -> None:
    for option in _OPTIONAL:
        sharing = [pair for pair in zip(specs, sheets, strict=True) if option in pair[0].shared]
        if not sharing:
            continue
        given = getattr(sharing[0][0], option)
        items = given if isinstance(given, list) else [given]
        columns = {item: filters.column_of(item) if option == "where" else item for item in items}
        for column in columns.values():
            if not any(sheet.has(column) for _, sheet in sharing):
                sharing[0][1].find(column)  # refuses
        for spec, sheet in sharing:
            own = [item for item, column in columns.items() if sheet.has(column)]
            setattr(spec, option, own if isinstance(given, list) else next(iter(own), None))


def _ids_of(sheet: Sheet, name: str) -> pa.Array:
    """A column's distinct ids. A row that lacks one is refused later, unless a filter drops it."""
    ids = sheet.distinct(name)[1]
    return ids if len(ids) else sheet.ids(name).dictionary


def _name_types(
    description: Description,
    edges: Sequence[tuple[EdgeSpec, Sheet]],
    nodes: Sequence[tuple[NodeSpec, Sheet]],
) -> None:
    ids: dict[str, list[pa.Array]] = {}
    for spec, sheet in edges:
        find_ends(spec, sheet, description.predict or [])
        clean_endpoints(spec, sheet)
        columns = str(spec.source), str(spec.target)
        sources, ends = (_ids_of(sheet, name) for name in columns)
        alike = (x for x, _ in edges if (x.source, x.target) == columns and x.source_type)
        if not (spec.source_type or spec.target_type) and (twin := next(alike, None)):
            spec.source_type, spec.target_type = twin.source_type, twin.target_type
        node_types.name_ends(spec, sources, ends, alone=len(description.specs) == 1)
        for node_type, name, values in zip(spec.ends, columns, (sources, ends), strict=True):
            ids.setdefault(node_type, []).append(values)
            given = cells.given_type(sheet[name], sheet.from_text)
            description.id_types.setdefault(node_type, given)
    for table, sheet in nodes:
        node_types.name_table(table, sheet, description.edges, ids, description.predict or [])
        if table.time:
            id_codes, time_codes = (sheet.distinct(x)[0] for x in (str(table.id), table.time))
            pair_count = len(np.unique((id_codes.astype(np.int64) << 32) + time_codes))
            table.changing = len(np.unique(id_codes)) < pair_count
