"""A user's own split: one column of split names, or a boolean mask column per split."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables import cells
from gnas_fast.tables.options import NodeSpec, flag
from gnas_fast.tables.sheet import Sheet, plain

SPLITS = {"train": 0, "training": 0, "validation": 1, "valid": 1, "val": 1, "dev": 1}
SPLITS |= {"test": 2, "testing": 2}
_MASK_NAME = re.compile(rf"(?:is|in|mask)?({'|'.join(SPLITS)})(?:mask|set|split|flag)?\.?\d*")
_MASK_VALUES = cells.BOOLEANS | {"1": 1, "0": 0}


def is_split_column(name: str, sheet: Sheet) -> bool:
    return _get_mask_split(name, sheet) is not None or _has_split_names(name, sheet)


def assign_split_roles(spec: NodeSpec, sheet: Sheet, names: list[str]) -> dict[str, str]:
    """Roles for the split columns among `names`. Sets the split of `spec` if it has none."""
    taken = {plain(name) for name in (spec.id, spec.time, spec.value) if name}
    columns = [x for x in names if plain(x) not in taken and is_split_column(x, sheet)]
    if spec.split or not columns:
        return dict.fromkeys(columns, "left out: it defines another split")
    masks = {x: index for x in columns if (index := _get_mask_split(x, sheet)) is not None}
    if len(columns) == 1 and not masks:
        spec.split = columns[0]
    elif len({*masks.values()}) == len(columns):
        spec.split_masks = masks
    else:
        raise ValueError(
            f"{spec.label} defines several splits, in {columns[:9]}; select one with "
            f"{flag('split')}, or list the others in --ignore"
        )
    return dict.fromkeys(columns, "split")


def read_split(spec: NodeSpec, sheet: Sheet) -> pa.Array:
    """0, 1 or 2 for train, validation or test. Newer data may lack the columns."""
    indices = np.full(len(sheet), -1, np.int8)
    if spec.split and sheet.has(spec.split):
        words = pc.utf8_lower(cells.text(sheet[spec.split]))
        positions = cells.positions(words, pa.array(list(SPLITS)))
        is_filled = cells.holds(words.is_valid()) & ~cells.among(words, cells.UNKNOWN)
        if (invalid := (positions < 0) & is_filled).any():
            fault = "holds {}, not train, validation or test; if it is no split, list it in"
            sheet.refuse(spec.split, invalid, f"{fault} {flag('ignore')} or --categories")
        indices = np.array([*SPLITS.values(), -1], np.int8)[positions]
    true_values = [text for text, value in _MASK_VALUES.items() if value]
    masks = {name: index for name, index in spec.split_masks.items() if sheet.has(name)}
    for name, index in masks.items():
        codes, values = sheet.distinct(name)
        mask = np.append(cells.among(values, true_values), False)[codes]
        if (overlap := mask & (indices >= 0)).any():
            sheet.refuse(name, overlap, "selects a row that another mask also selects")
        indices[mask] = index
    for index in (0, 2) if masks else ():  # without its own mask, a split has the remaining rows
        if index not in masks.values():
            indices[indices < 0] = index
    return pa.array(indices, mask=indices < 0)


def _get_mask_split(name: str, sheet: Sheet) -> int | None:
    match = _MASK_NAME.fullmatch(plain(name))
    if match is None or plain(name) in ("valid", "isvalid"):  # usually a property of the row
        return None
    is_boolean = cells.among(sheet.distinct(name)[1], [*_MASK_VALUES]).all()
    return SPLITS[match[1]] if is_boolean else None


def _has_split_names(name: str, sheet: Sheet) -> bool:
    if plain(name) == "split":
        return True
    column, allowed = sheet[name], [*SPLITS, *cells.UNKNOWN]
    if cells.is_numeric(column.type) or pa.types.is_nested(column.type):
        return False
    if not cells.among(cells.text(column[:100]).drop_null(), allowed).all():  # spares a full pass
        return False
    values = sheet.distinct(name)[1]
    has_main_split = cells.among(values, ["train", "training", "test"]).any()
    return bool(has_main_split and cells.among(values, allowed).all())
