"""An edge table as events: source, target, relation, time and, if it has them, weight and value."""

import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables import cells, filters, splits, targets, times
from gnas_fast.tables.node_types import is_directed_pair, is_id, is_index, strip_id_suffix
from gnas_fast.tables.options import EdgeSpec, TableSpec, flag
from gnas_fast.tables.sheet import Sheet, plain

MOST_RELATIONS = 256
_UNUSED = "not used"
_BETWEEN = r"\s*[,;|][\s,;|]*"
_TIMELY = r"timestamp|(time|date|edat)$|^(ts|t|day|month|year|when|step)$"
_NO_END = r"^\W?((event|row|edge|transaction|tx)?id|relation|action|type|kind|label|weight|rating"
_NO_END += r"|amount|price|quantity|count|score|value|stars|split)$"
_USUAL_ENDS = [("source", "target"), ("src", "dst"), ("from", "to"), ("user", "item")]


def find_ends(spec: EdgeSpec, sheet: Sheet, predict: Sequence[str]) -> None:
    named = {plain(name) for name in (spec.source, spec.target, *predict) if name}
    if spec.relation is None and not spec.name:
        usual = (name for name in ("relation", "predicate") if name not in named)
        spec.relation = next(filter(sheet.has, usual), None)
    is_inferred = not (spec.source and spec.target)
    given = (spec.source, spec.target, spec.time, spec.relation, spec.weight)
    taken = [sheet.find(name) for name in given if name]
    if len(set(taken)) < len(taken):
        raise ValueError(f"{spec.label}: one column has two roles among {taken}")
    if is_inferred:
        taken += map(sheet.find, spec.ignore or [])
        names = [name for name in sheet.names if name not in taken and not is_index(name)]
        inferred = iter(_infer_ends(spec, sheet, names, predict))
        spec.source, spec.target = spec.source or next(inferred), spec.target or next(inferred)
    ends = str(spec.source), str(spec.target)
    for name, other in ends, ends[::-1]:
        sheet.check_header(name, is_inferred, known=cells.text(sheet[other][:10_000]))
    spec.listed = [x for x in ends if plain(x) in map(plain, spec.lists or [])]


def _infer_ends(
    spec: EdgeSpec, sheet: Sheet, names: list[str], predict: Sequence[str]
) -> Sequence[str]:
    """The endpoint columns that `spec` lacks, if only one choice among `names` is plausible."""
    count = (not spec.source) + (not spec.target)
    if len(names) < count:
        raise ValueError(
            f"{spec.label} needs a column of sources and one of targets, but has {sheet.names}. "
            f"Name its separator with {flag('sep')}, or skip a title with --skip"
        )
    likely = [name for name in names if not re.search(f"{_TIMELY}|{_NO_END}", plain(name))]
    if count == 2:
        by_word = {plain(strip_id_suffix(name)): name for name in likely}
        usual = [(by_word[a], by_word[b]) for a, b in _USUAL_ENDS if {a, b} <= by_word.keys()]
        directed = [ends for ends in permutations(likely[:40], 2) if is_directed_pair(*ends)]
        is_unique = len(by_word) == len(likely) or len(directed) < 2
        if len(pairs := usual or directed) == 1 and is_unique:
            return pairs[0]

    def may_hold_ids(name: str) -> bool:
        values = cells.distinct(sheet[name][:1000])[1]
        is_measure = cells.matches(values, rf"^-?\d+\.\d*[1-9]$|{times.DATE_TEXT}").any()
        return not (is_measure or splits.is_split_column(name, sheet))

    possible = [name for name in likely if may_hold_ids(name)]
    unpredicted = [name for name in possible if plain(name) not in map(plain, predict)]
    id_named = [name for name in unpredicted if is_id(name)]
    if any(len(sheet.distinct(name)[1]) == len(sheet) for name in id_named):  # a primary key
        id_named = []
    for choice in (names, likely, possible, unpredicted, id_named):
        if len(choice) == count:
            return choice
    sheet.check_header(names[0], guessed=True, known=cells.text(sheet[names[1]][:10_000]))
    raise ValueError(
        f"the endpoint columns of {spec.label} are ambiguous among {names[:20]}; name them with "
        f"{flag('source')} and --target"
    )


def clean_endpoints(spec: EdgeSpec, sheet: Sheet) -> None:
    """Give each id of a list its own row, and empty the cells that mean a missing id."""
    for name in (str(spec.source), str(spec.target)):
        column = cells.whole(sheet[name])
        if cells.is_list(column.type):
            if empty_count := int((~cells.holds(pc.greater(column.value_lengths(), 0))).sum()):
                sheet.notes.append(f"{empty_count:,} rows with an empty {name!r} give no edge")
            sheet.spread(name, column)
        elif name in spec.listed:
            lists = pc.utf8_trim(cells.text(column).fill_null(""), " ,;|")
            sheet.spread(name, pc.split_pattern_regex(lists, _BETWEEN))
        elif count := int(cells.matches(sheet.distinct(name)[1], "[,;|]").sum()):
            sheet.notes.append(
                f"{count:,} ids of {name!r} contain a comma, semicolon or bar; if such a cell "
                f"lists several ids, name the column in {flag('lists')}"
            )
        sheet.clean_ids(name, spec)


def read_edges(spec: EdgeSpec, sheet: Sheet) -> pa.Table:
    """Of a sheet that `filters.apply` has been through."""
    if spec.relation:
        relation = sheet.ids(spec.relation, "relation")
    else:
        relation = cells.coded(np.zeros(len(sheet), np.int32), pa.array([spec.name or "link"]))
    if len(relation.dictionary) > MOST_RELATIONS:
        raise ValueError(
            f"{spec.label}: {spec.relation!r} names {len(relation.dictionary):,} relations, and "
            f"the limit is {MOST_RELATIONS}; choose another column with {flag('relation')}"
        )
    columns = {
        "source": sheet.ids(str(spec.source)),
        "target": sheet.ids(str(spec.target)),
        "relation": relation,
        "time": sheet.times(spec) if spec.time else np.full(len(sheet), times.NEVER),
    }
    if spec.weight:
        columns["weight"] = weight = sheet.numbers(spec.weight)
        if (weight < 0).any():
            fault = "holds {}, but a weight is not negative; filter with --where, or predict it"
            sheet.refuse(spec.weight, weight < 0, fault)
    if spec.value:
        columns["value"] = targets.read_values(spec, sheet)
    named = {filters.column_of(x): f"filter: {x}" for x in spec.where or []}
    named |= {getattr(spec, role): role for role in columns}
    roles = {sheet.find(name): role for name, role in named.items() if name and sheet.has(name)}
    roles = dict.fromkeys(map(sheet.find, filter(sheet.has, spec.ignore or [])), "ignored") | roles
    spec.roles = spec.roles or {name: roles.get(name, _UNUSED) for name in sheet.names}
    return pa.table(columns)


def joined(tables: Sequence[pa.Table]) -> pa.Table:
    """One table whose every column is one array, with one dictionary."""
    return pa.concat_tables(tables).unify_dictionaries().combine_chunks()


def find_unused_time(spec: EdgeSpec, sheet: Sheet, specs: Sequence[TableSpec]) -> str | None:
    """In a table without `time`, a column whose name or content suggests that it has times."""
    if spec.time is not None:
        return None
    time_names = {plain(other.time) for other in specs if other.time}
    candidates = [x for x in sheet.names if re.search(_TIMELY, plain(x)) or plain(x) in time_names]
    candidates += sheet.find_time_columns()
    for other in specs:  # `columns` may leave the time column of a shared file unnamed
        if other.time and isinstance(spec.file, Path) and str(other.file) == str(spec.file):
            candidates.append(other.time)
    return next((x for x in candidates if spec.roles.get(x, _UNUSED) == _UNUSED), None)


def check_no_split(spec: EdgeSpec, sheet: Sheet) -> None:
    """Edges are split by time or at random, which would train on the user's test rows."""
    for name, role in spec.roles.items():
        if role == _UNUSED and splits.is_split_column(name, sheet):
            raise ValueError(
                f"{spec.label}: {name!r} defines a split, but edges are split by time or at "
                f"random. Select the training rows with {flag('where')}, or use all rows by "
                "listing the column in --ignore"
            )
