"""The column to predict: where it is, and whether it holds numbers or classes."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables import cells
from gnas_fast.tables.options import Description, EdgeSpec, NodeSpec, TableSpec, flag
from gnas_fast.tables.sheet import Sheet, plain
from gnas_fast.tasks import edge_classes

MOST_CLASSES = 1000
_FEW = 20  # whole numbers that are more likely a node's classes than amounts
_CLASS_WORDS = r"label|class|categor|type|kind|group|cluster|communit|status"
_AMOUNT_WORDS = r"rating|stars|score|count|amount|price|^(age|num.*|size)$"


def find(description: Description, sheets: Sequence[Sheet]) -> None:
    """Mark the tables that hold the column, if `predict` names one. `owner.column` narrows it."""
    if len(description.predict or []) != 1:
        return
    (name,) = description.predict or []
    tables = list(zip(description.specs, sheets, strict=True))
    found = [(spec, sheet, name) for spec, sheet in tables if sheet.has(name)] or [
        (spec, sheet, column)
        for spec, sheet in tables
        for owner in _owners(spec)
        if name.startswith(f"{owner}.") and sheet.has(column := name[len(owner) + 1 :])
    ]
    if any(isinstance(x, EdgeSpec) and plain(str(x.target)) == plain(c) for x, _, c in found):
        return  # its links
    kinds = {x.ends if isinstance(x, EdgeSpec) else _owners(x)[0] for x, _, _ in found}
    if len(kinds) > 1:
        choices = " or ".join(f"{_owners(spec)[0]}.{column}" for spec, _, column in found)
        raise ValueError(f"several tables have a column {name!r}; predict {choices}")
    for spec, sheet, column in found:
        for role in ("source", "id", "time", "relation", "weight", "split"):
            if plain(getattr(spec, role, None) or "") == plain(column):
                raise ValueError(
                    f"{column!r} is to be predicted, so it cannot also be the {role} of "
                    f"{spec.label}; leave out {flag(role)}"
                )
        spec.value, spec.value_type = column, cells.given_type(sheet[column], sheet.from_text)
    if found:
        first, sheet, _ = found[0]
        wanted = description.predict_as
        classes = wanted == "classes" if wanted else _holds_classes(first, sheet)
        for spec, sheet, _ in found:
            spec.classes = classes
            if classes:
                _keep_marker_classes(spec, sheet)


def _keep_marker_classes(spec: TableSpec, sheet: Sheet) -> None:
    """`NA` among upper-case codes such as `EU` is a class. Among other classes it is unknown."""
    codes, values = sheet.distinct(str(spec.value))
    is_marker = cells.among(values, cells.UNKNOWN)
    is_code = cells.matches(values, "^[A-Z]{2,5}$") & ~cells.among(values, [*cells.BOOLEANS])
    for index in np.flatnonzero(is_marker):
        marker, literal = values[index].as_py(), spec.literal or []
        if marker in literal:
            continue
        cells_text = f"{(codes == index).sum():,} cells {marker!r} in {spec.value!r}"
        if marker in ("NA", "NAN") and is_code[~is_marker].sum() * 2 > (~is_marker).sum():
            spec.literal = [*literal, marker]
            sheet.notes.append(f"{cells_text} are a class; if unknown, see {flag('missing')}")
        else:
            sheet.notes.append(f"{cells_text} are unknown; if a class, see {flag('literal')}")


def read_values(spec: TableSpec, sheet: Sheet) -> pa.Array:
    """Numbers, or classes as text. What is unknown is null; newer data may lack the column."""
    name = str(spec.value)
    if not sheet.has(name):
        return pa.nulls(len(sheet), pa.string() if spec.classes else pa.float64())
    if not spec.classes:
        return pa.array(sheet.numbers(name), from_pandas=True)
    codes, values = sheet.distinct(name)
    if len(values) > _most_classes(spec):
        raise ValueError(
            f"{sheet.label}: {name!r} has {len(values):,} classes, and the limit is "
            f"{_most_classes(spec):,}; if they are numbers, say so with {flag('predict_as')}"
        )
    is_literal = cells.positions(values, pa.array(spec.literal or [], pa.string())) >= 0
    known = pc.if_else(cells.among(values, cells.UNKNOWN) & ~is_literal, None, values)
    return cells.coded(codes, known).dictionary_decode()


def _most_classes(spec: TableSpec) -> int:
    return edge_classes.MOST_CLASSES if isinstance(spec, EdgeSpec) else MOST_CLASSES


def _owners(spec: TableSpec) -> list[str]:
    if isinstance(spec, EdgeSpec):
        return [spec.name, "edges"] if spec.name else ["edges"]
    assert isinstance(spec, NodeSpec)
    return [str(spec.type)]


def _holds_classes(spec: TableSpec, sheet: Sheet) -> bool:
    name = str(spec.value)
    numbers, faulty = sheet.try_numbers(name)
    values = np.unique(numbers[~np.isnan(numbers)])
    if faulty.sum() > 0.1 * (faulty.sum() + np.isfinite(numbers).sum()) or len(values) <= 2:
        return True
    if (values % 1).any():
        return False
    if re.search(_CLASS_WORDS, plain(name)):
        return len(values) <= _most_classes(spec)
    one_each = isinstance(spec, NodeSpec) and not spec.changing
    return one_each and len(values) <= _FEW and not re.search(_AMOUNT_WORDS, plain(name))
