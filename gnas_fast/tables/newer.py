"""Newer data joins a run's records, whether it holds only what is new or repeats the history."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gnas_fast.tables import files, filters, merging
from gnas_fast.tables.description import checked, describe, is_path, is_toml, located, nearest
from gnas_fast.tables.edge_tables import clean_endpoints, joined, read_edges
from gnas_fast.tables.node_tables import FEATURE_ROLES, read_nodes
from gnas_fast.tables.options import Description, EdgeSpec, Format, NodeSpec, TableSpec, options_of
from gnas_fast.tables.records import Records
from gnas_fast.tables.sheet import Sheet
from gnas_fast.tables.slicing import Slicing
from gnas_fast.tables.timeline import find_outlier_time
from gnas_fast.tables.times import NEVER

# For nodes, a table's place and rows; for edges, the table that they continue and the rows.
NewRows = tuple[list[tuple[int, pa.Table]], list[tuple[EdgeSpec, pa.Table]]]


def extended(
    records: Records, newer: Any, form: Mapping[str, Any], slicing: Slicing | None = None
) -> Records:
    """`form` holds options of `Format` in which the newer files differ from the run's."""
    description = deepcopy(records.description)
    result = Records(description, [*records.edges], [*records.nodes], [*records.missed])
    if isinstance(other := getattr(newer, "records", None), Records):
        nodes, edges = _of_records(result, other)
    else:
        sheets = [_matched(description, *x) for x in _entries(newer, {**form})]
        nodes, edges = _of_sheets(result, sheets)
        for spec, sheet, _ in sheets:
            result.notes += sheet.notes
            if slicing and spec.time and getattr(spec, "changing", True) and len(sheet):
                _check_outliers(records, spec, sheet, slicing)
    for place, new in nodes:
        spec, summed = description.nodes[place], description.aggregate == "sum"
        new = result.within(new) if spec.changing else new
        result.nodes[place] = merging.with_nodes(result.nodes[place], new, spec, summed)
    for place, first in enumerate(result.forms):  # after the nodes, which may date them
        if parts := [result.dated(spec, new) for spec, new in edges if spec.form == first.form]:
            new = result.within(joined(parts))
            result.edges[place] = merging.with_events(result.edges[place], new)
    result.drop_future_blanks()
    return result


def list_input_paths(newer: Any) -> Iterator[Path]:
    """Every file or directory that `extended` reads for `newer`, except TOML files."""
    for _, source, _, matrix in _entries(newer, {}):
        yield from (path for path in (source, matrix) if isinstance(path, Path))


def _check_outliers(records: Records, spec: TableSpec, sheet: Sheet, slicing: Slicing) -> None:
    """Refuse a few rows dated long after all others, since a prediction would read only them."""
    timed = [x for x in (*records.edges, *records.nodes) if "time" in x.column_names]
    history = np.concatenate([table["time"] for table in timed])
    history, ticks = np.unique(history[history != NEVER]), sheet.times(spec)
    # A lone row is no outlier among others, so it may follow a gap of 10 times the history.
    usual_end = min(int(ticks[0]), history[-1] + 10 * max(np.ptp(history), slicing.ticks))
    if len(ticks) > 1:
        usual_end = np.sort(ticks)[-1 - max(1, len(ticks) // 100)]
    usual_end = max(usual_end, history[-1])
    steps = np.union1d(history, np.append(ticks, usual_end))
    if (outlier := find_outlier_time(steps, usual_end, slicing)) is not None:
        fault = f"holds {{}}, long after the other times, which end by {slicing.shown(usual_end)}"
        sheet.refuse(str(spec.time), ticks >= outlier, f"{fault}; correct or remove the row")


def _of_sheets(records: Records, sheets: list[tuple[TableSpec, Sheet, Any]]) -> NewRows:
    nodes, edges = [], []
    for spec, sheet, matrix in sheets:
        if isinstance(spec, NodeSpec):
            if spec.matrix_width and matrix is None:
                raise ValueError(
                    f"{sheet.label} needs its matrix: give its file and matrix in a TOML file, "
                    "or in a dictionary"
                )
            spec.matrix = matrix
            sheet.clean_ids(str(spec.id), spec)
            nodes.append((records.description.nodes.index(spec), read_nodes(spec, sheet)))
        elif isinstance(spec, EdgeSpec):
            clean_endpoints(spec, sheet)
            _add_missed(records, spec, filters.apply(spec, sheet))
            edges.append((spec, read_edges(spec, sheet)))
    return nodes, edges


def _of_records(records: Records, other: Records) -> NewRows:
    """Of tables that `read` has taken in already. They may lack the predicted column."""

    zones = [{x.time_zone for x in r.description.specs if x.time} for r in (records, other)]
    is_same_clock = records.dates == other.dates and zones[1] <= zones[0]

    def fitted(new: pa.Table, label: str, olds: dict[int, pa.Table]) -> tuple[int, pa.Table]:
        for place, old in olds.items():
            if "value" in old.column_names and "value" not in new.column_names:
                new = new.append_column("value", pa.nulls(len(new), old["value"].type))
            if {*old.schema} <= {*new.schema} and is_same_clock:
                return place, new.select(old.column_names)
        raise ValueError(
            f"{label} was read with other node types, times or columns than the search's tables; "
            "give predict the file or the DataFrame itself"
        )

    nodes, edges, ours = [], [], records.description.nodes
    for spec, new in zip(other.description.nodes, other.nodes, strict=True):
        olds = {i: records.nodes[i] for i, own in enumerate(ours) if own.type == spec.type}
        nodes.append(fitted(new, spec.label, olds))
    for edge, new in zip(other.forms, other.edges, strict=True):
        alike = (i for i, own in enumerate(records.forms) if own.form[:3] == edge.form[:3])
        place, new = fitted(new, edge.label, {i: records.edges[i] for i in alike})
        edges.append((records.forms[place], new))
    for edge, missed in zip(other.description.edges, other.missed, strict=True):
        _add_missed(records, edge, missed)
    return nodes, edges


def _add_missed(records: Records, spec: EdgeSpec, pairs: pa.Table) -> None:
    place = [own.ends for own in records.description.edges].index(spec.ends)
    records.missed[place] = joined([records.missed[place], pairs])


def _entries(newer: Any, form: dict[str, Any], name: str | None = None) -> Iterator[Any]:
    """(name of the run's table or None, source, options of `Format`, matrix) for each table."""
    if isinstance(newer, list | tuple):
        for source in newer:
            yield from _entries(source, form, name)
    elif isinstance(newer, Mapping) and "file" not in newer:
        for key, source in newer.items():
            yield from _entries(source, form, key)
    elif isinstance(newer, Mapping):
        own = checked({k: v for k, v in newer.items() if k not in ("file", "matrix")}, Format)
        yield name, located(newer["file"]), form | own, located(newer.get("matrix"))
    elif is_toml(newer):
        for spec in describe(newer, {}).specs:
            own = {key: x for key in options_of(Format) if (x := getattr(spec, key)) is not None}
            hint = getattr(spec, "name", None) or getattr(spec, "type", None)
            yield (hint,), spec.file, own | form, getattr(spec, "matrix", None)
    else:
        yield name, located(newer), form, None


def _matched(
    description: Description, name: Any, source: Any, form: dict[str, Any], matrix: Any
) -> tuple[TableSpec, Sheet, Any]:
    """The run's table that `source` continues: by the name given, its file's, or its columns."""
    label = Path(source).name if is_path(source) else "the newer table"
    specs = description.specs
    if isinstance(name, str) and not any(name in _names(spec) for spec in specs):
        valid = [known for spec in specs for known in _names(spec)]
        raise ValueError(f"the run has no table {name!r}{nearest(name, valid)}")
    for hint in (name[0] if isinstance(name, tuple) else name, label):
        specs = [spec for spec in specs if hint in _names(spec)] or specs
    sheets: dict[tuple[str, bool], Sheet] = {}
    fitting, faults = [], []
    for spec in specs:
        own = Format(**{key: getattr(spec, key) for key in options_of(Format)} | form)
        try:
            if spec.above and "skip" not in form:
                own.skip = _lines_to_skip(spec, files.read_skipped_lines(source, own))
            if (key := (repr(own), isinstance(spec, NodeSpec))) not in sheets:
                sheets[key] = Sheet(source, own, label, of_nodes=key[1])
            needed = {*map(sheets[key].find, _needed(spec))}
            fitting.append((len(needed), spec, sheets[key]))
        except ValueError as fault:
            faults.append(fault)
    if not fitting:
        raise faults[0]
    headed = [x for x in fitting if not x[2].form.columns] or fitting
    edges = [x for x in headed if isinstance(x[1], EdgeSpec)] or headed
    best = [x for x in edges if x[0] == max(count for count, _, _ in edges)]
    if len({_meaning(spec) for _, spec, _ in best}) > 1:
        names = [_names(spec)[0] for _, spec, _ in best]
        raise ValueError(
            f"{label} may continue any of {names}; say which with --data {names[0]}=FILE "
            f"({{{names[0]!r}: table}} in Python)"
        )
    _, spec, sheet = best[0]
    for option in ("time_format", "max_year", "literal"):
        setattr(spec, option, getattr(sheet.form, option))
    return spec, sheet, matrix


def _lines_to_skip(spec: TableSpec, lines: list[str]) -> int:
    """The search's `skip` holds only as far as a newer file's first lines are no rows."""
    for count, (line, old) in enumerate(zip(lines, spec.above, strict=False)):
        words = old.split()[:1] if old[:1].isalpha() and not spec.columns else []
        if not (line in ("", old) or line[0] in "#%" or (words and line.split()[:1] == words)):
            return count
    return len(lines)


def _names(spec: TableSpec) -> list[str]:
    own = spec.name if isinstance(spec, EdgeSpec) else getattr(spec, "type", None)
    return [name for name in (own, spec.label) if name]


def _needed(spec: TableSpec) -> list[str]:
    roles = ("source", "target", "relation", "time", "weight", "id", *FEATURE_ROLES)
    return [name for name, role in spec.roles.items() if role in roles]


def _meaning(spec: TableSpec) -> Any:
    if isinstance(spec, EdgeSpec):
        return spec.form, spec.relation or spec.name
    return getattr(spec, "type", None), *_needed(spec)
