"""The option `where`."""

import operator
import re

import numpy as np
import pyarrow as pa

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.description import nearest
from gnas_fast.tables.options import EdgeSpec
from gnas_fast.tables.sheet import Sheet, plain

_TESTS = {
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}


def apply(spec: EdgeSpec, sheet: Sheet) -> pa.Table:
    """Keep the rows that meet every condition.

    It gives the pairs that missed a threshold: a film that was rated low has still been seen.
    """
    ends = {"source": str(spec.source), "target": str(spec.target)}
    missed = [pa.table(dict.fromkeys(ends, pa.array([], pa.string())))]
    for condition in spec.where or []:
        name = column_of(condition)
        predicted = plain(name) == plain(spec.value or "")  # rows that await a value stay
        if predicted and not sheet.has(name):
            continue
        is_id = plain(name) in map(plain, ends.values())
        exact = is_id or spec.reader_version < 3
        kept = _meeting(condition, sheet, newer=bool(spec.roles), exact=exact)
        if predicted:
            kept = kept | (sheet.distinct(name)[0] < 0)
        if _parts(condition)[1][0] in "<>":
            pairs = {end: cells.text(sheet[x].filter(~kept)) for end, x in ends.items()}
            missed.append(pa.table(pairs).drop_null())
        if dropped_count := int((~kept).sum()):
            sheet.notes.append(f"{dropped_count:,} rows do not meet {condition}, and are left out")
        sheet.keep(kept)
    return pa.concat_tables(missed).combine_chunks()


def column_of(condition: str) -> str:
    return _parts(condition)[0]


def _parts(condition: str) -> tuple[str, str, str]:
    found = re.fullmatch(rf"\s*(.+?)\s*({'|'.join(_TESTS)})\s*(.*?)\s*", condition)
    if not found:
        raise ValueError(f"where must be like 'rating>=4' or 'kind=buy|cart', not {condition!r}")
    return found[1], found[2], found[3].strip("'\"")


def _meeting(condition: str, sheet: Sheet, newer: bool, exact: bool) -> Array:
    """Unless `exact`, values are compared as relations and classes are, ignoring letter case."""
    name, sign, wanted = _parts(condition)
    test, options = _TESTS[sign], wanted.split("|")
    if test in (operator.eq, operator.ne):
        codes, values = cells.distinct(sheet[name])
        keys, expected = values, options
        if not exact:
            keys = pa.array(map(cells.normalize_name, values.to_pylist()), pa.string())
            expected = [cells.normalize_name(option) for option in options]
        among = np.append(cells.positions(keys, pa.array(expected)) >= 0, "" in options)
        if all(re.match(cells.NUMBER, option) for option in options):  # 4 is also 4.0
            numbers = cells.as_numbers(values, sheet.form.decimal)[0]
            among[:-1] |= np.isin(numbers, np.array(options, float)) & ~cells.matches(
                values, r"^(0\d|\d{16})"
            )
        kept = test(among[codes], True)
    elif re.match(cells.NUMBER, wanted):
        kept = test(sheet.numbers(name), float(wanted))
    else:
        raise ValueError(f"where: {sign} needs a number, not {wanted!r}; for times, see --since")
    if not (newer or kept.any()):
        values = cells.distinct(sheet[name])[1][:41].to_pylist()
        raise ValueError(f"no row of {sheet.label} has {condition}{nearest(wanted, values)}")
    return kept
