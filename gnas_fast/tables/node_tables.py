"""A node table as records: id, time, value, split, and a column `role:name` for each feature."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables import cells, splits, targets, times
from gnas_fast.tables.files import INDEX_COLUMN
from gnas_fast.tables.node_types import is_id, is_index
from gnas_fast.tables.options import NodeSpec, flag
from gnas_fast.tables.sheet import Sheet, plain

FEATURE_ROLES = ("number", "date", "category", "list", "vector")
_FLOAT = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_VECTOR = rf"^[\[({{]?\s*{_FLOAT}([\s,;|]+{_FLOAT})+\s*[\])}}]?$"
_FEW_ROWS = 10  # too few to tell an identifier from a category


def find_roles(spec: NodeSpec, sheet: Sheet, predicted: str | None) -> None:
    asked = {"number": spec.numbers, "category": spec.categories, "list": spec.lists}
    asked["left out: ignored"] = spec.ignore
    roles = {sheet.find(name): role for role, names in asked.items() for name in names or []}
    chosen = {*map(sheet.find, sheet.names if spec.features is None else spec.features), *roles}
    roles |= splits.assign_split_roles(spec, sheet, [x for x in sheet.names if x not in roles])
    if predicted and sheet.has(predicted):
        roles[sheet.find(predicted)] = "left out: it has the predicted column's name"
    for role in ("id", "time", "split", "value"):
        if name := getattr(spec, role):
            roles[sheet.find(name)] = role
    spec.roles = {
        name: roles.get(name)
        or (_guess(name, sheet, spec) if name in chosen else "left out: not among the features")
        for name in sheet.names
        if name != INDEX_COLUMN or name in roles
    }
    for name in map(sheet.find, spec.lists or []):
        if not cells.matches(sheet.distinct(name)[1], r"[,;|]|^\[").any():
            spec.space_separated += [name] * (not cells.is_list(sheet[name].type))


def read_nodes(spec: NodeSpec, sheet: Sheet) -> pa.Table:
    """Sorted, so that the order of the rows has no bearing on anything."""
    columns = {"id": sheet.ids(str(spec.id)).dictionary_decode()}
    if spec.time:
        columns["time"] = sheet.times(spec)
    if spec.value:
        columns["value"] = targets.read_values(spec, sheet)
    if spec.has_split:
        columns["split"] = splits.read_split(spec, sheet)
    for name, role in spec.roles.items():
        if role in FEATURE_ROLES:
            columns[f"{role}:{name}"] = _feature(role, name, sheet, spec)
    if spec.matrix is not None:
        columns["matrix:"] = _matrix(spec, len(sheet))
    table = pa.table(columns)
    keys = [name for name, x in columns.items() if not cells.is_list(table[name].type)]
    order = pc.sort_indices(table, [(name, "ascending") for name in keys])
    table = table.take(order).combine_chunks()
    if spec.changing or len(table) < 2:
        return table
    again = cells.holds(pc.equal(table["id"][1:], table["id"][:-1]))
    for name in keys if again.any() else []:
        column = cells.text(table[name]).fill_null("")
        if (differs := again & cells.holds(pc.not_equal(column[1:], column[:-1]))).any():
            rows = np.isin(np.arange(len(table)), np.asarray(order)[1:][differs])
            fault = f"repeats {{}} with another {name.split(':')[-1]!r}. If a node has a row"
            sheet.refuse(str(spec.id), rows, f"{fault} for each time, give {flag('time')}")
    return table.filter(np.append(True, ~again))


def _guess(name: str, sheet: Sheet, spec: NodeSpec) -> str:
    column, named = sheet[name], spec.features is not None
    if cells.is_list(column.type):
        return "vector" if pa.types.is_floating(column.type.value_type) else "list"
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return "date"
    if is_index(name):
        return "left out: it numbers the rows"
    numbers, faulty = sheet.try_numbers(name)
    known = numbers[~np.isnan(numbers)]
    if not (len(known) or faulty.any()):
        return "left out: empty"
    if faulty.sum() <= 0.1 * len(known):
        whole = not (known % 1).any()
        unique = len(np.unique(known)) == len(known) if whole else False
        if unique and not named and (is_id(name) or _FEW_ROWS < len(known) == np.ptp(known) + 1):
            return "left out: it identifies a row"
        coded = is_id(name) or re.search(r"zip|postal|code$", plain(name))
        return "category" if whole and coded and not unique else "number"
    values = sheet.distinct(name)[1]
    has_dates = cells.matches(values, times.DATE_TEXT).mean() > 0.9
    if has_dates and _dates(name, sheet, spec).null_count < len(sheet):
        return "date"
    if cells.matches(values, _VECTOR).mean() > 0.9:
        vectors = _parse_vectors(values).drop_null()
        lengths, entries = vectors.value_lengths().unique(), np.asarray(vectors.flatten())
        # Integers could also be a list of category codes, but such a list repeats none.
        repeats = (
            len(lengths) == 1 and not np.diff(np.sort(entries.reshape(len(vectors), -1))).all()
        )
        if (entries % 1).any() or repeats:
            return "vector"
    if cells.matches(values, r"\|").mean() > 0.1:
        return "list"
    if cells.matches(values, "[,;]").mean() > 0.3 and _items_repeat(values):
        return "list"
    filled = faulty.sum() + len(known)
    if not named and filled > _FEW_ROWS and len(values) > 0.8 * filled:
        return "left out: it identifies a row"
    return "category"


def _items(values: pa.Array) -> pa.Array:
    """Lists of text from A|B, from A, B or A;B, and from ['A', 'B']."""
    bars = cells.matches(values, r"\|").any()
    values = pc.replace_substring_regex(values, r"^\[['\"]?|['\"]?\]$", "")
    return pc.split_pattern_regex(values, r"\s*\|\s*" if bars else r"['\"]?\s*[,;]\s*['\"]?")


def _parse_vectors(values: pa.Array) -> pa.Array:
    """Lists of floats from texts such as "0.1, -0.3" and "[0.1 -0.3]"; null for other texts."""
    texts = pc.utf8_trim(pc.if_else(cells.matches(values, _VECTOR), values, None), "[](){} \n\t")
    return pc.split_pattern_regex(texts, r"[\s,;|]+").cast(pa.list_(pa.float32()))


def _items_repeat(values: pa.Array) -> bool:
    items = _items(values).flatten()
    return len(items.unique()) < len(items) / 3


def _dates(name: str, sheet: Sheet, spec: NodeSpec) -> pa.Array:
    """In days."""
    usual = spec.date_forms.get(name, spec.time_format)
    with sheet.reading(name):
        ticks, form = times.parse(sheet[name], None, usual, spec.max_year)
    spec.date_forms.setdefault(name, form)
    return pa.array(ticks / times.DAY, mask=ticks == times.NEVER)


def _feature(role: str, name: str, sheet: Sheet, spec: NodeSpec) -> Any:
    column = sheet[name]
    if role == "number":
        numbers, faulty = sheet.try_numbers(name)
        if faulty.any():
            fault = "holds {}, which is no number. Mend it, or list the column in"
            sheet.refuse(name, faulty, f"{fault} {flag('categories')} or --ignore")
        return pa.array(numbers, from_pandas=True)
    if role == "date":
        return _dates(name, sheet, spec)
    if role == "vector" and cells.is_list(column.type):
        return column.cast(pa.list_(pa.float32()))
    codes, values = sheet.distinct(name)
    rows = pa.array(codes, mask=codes < 0)
    if role == "vector":
        invalid = ~(cells.matches(values, _VECTOR) | cells.among(values, [*cells.UNKNOWN, "[]"]))
        if invalid.any():
            sheet.refuse(name, np.append(invalid, False)[codes], "holds {}, which is no vector")
        return _parse_vectors(values).take(rows)
    if name in spec.space_separated:
        values = pc.replace_substring_regex(values, r"\s+", "|")
    folded = pc.utf8_lower(pc.utf8_normalize(values, "NFKC"))  # Paris and PARIS are one category
    code = pc.less_equal(pc.utf8_length(values), cells.SHORT)
    values = folded if role == "list" else pc.if_else(code, values, folded)
    return (_items(values) if role == "list" else values).take(rows)


def _matrix(spec: NodeSpec, rows: int) -> pa.Array:
    """Each row's nonzeros, so that they are sorted, joined and saved with the row."""
    from scipy import sparse

    matrix = spec.matrix
    try:
        if isinstance(matrix, Path):
            matrix = sparse.load_npz(matrix) if matrix.suffix == ".npz" else np.load(matrix)
        matrix = sparse.csr_array(matrix, dtype=np.float32)
    except (ValueError, TypeError, KeyError, EOFError) as error:
        raise ValueError(
            f"the matrix of {spec.label} is no SciPy or NumPy matrix: {error}"
        ) from None
    shape = (rows, spec.matrix_width or matrix.shape[-1])
    if matrix.shape != shape or not np.isfinite(matrix.data).all():
        raise ValueError(
            f"the matrix of {spec.label} must be finite and of shape {shape}; it is {matrix.shape}"
        )
    spec.matrix_width = shape[1]
    entries = pa.StructArray.from_arrays(
        [matrix.indices.astype(np.int32), matrix.data], ["column", "value"]
    )
    return pa.ListArray.from_arrays(matrix.indptr.astype(np.int32), entries)
