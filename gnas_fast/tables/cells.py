"""Columns as text and as numbers. Work on text is done once for each distinct value."""

from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables.options import flag

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
SHORT = 2  # letters of a code such as Aa, whose case may be its meaning
UNKNOWN = ["na", "n/a", "#n/a", "nan", "null", "<na>", "?", "\\n"]
_NO_NUMBER = [*UNKNOWN, "none", "nil", "-", "--", "\u2013", "\u2014", ".", "inf", "-inf"]
_WITH_COMMAS = r"^[+-]?((\d{1,3}(\.\d{3})+|\d+),\d+([eE][+-]?\d+)?|\d{1,3}(,\d{3})+(\.\d*)?)$"
BOOLEANS = {"true": 1, "false": 0, "t": 1, "f": 0, "yes": 1, "no": 0, "y": 1, "n": 0}


def normalize_name(name: str) -> str:
    """The key under which spellings of one relation, class or filter value are equal."""
    return name if len(name) <= SHORT else normalize("NFKC", name).casefold().rstrip(".")


def holds(condition: Any) -> Array:
    return np.asarray(pc.fill_null(condition, False))


def matches(values: pa.Array, pattern: str) -> Array:
    return holds(pc.match_substring_regex(values, pattern))


def among(values: pa.Array, words: list[str]) -> Array:
    return holds(pc.is_in(pc.utf8_lower(values), pa.array(words)))


def positions(values: Any, known: pa.Array) -> Array:
    """Where each value stands in `known`, or −1."""
    return np.asarray(pc.index_in(values, known).fill_null(-1))


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def whole(column: Any) -> pa.Array:
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def distinct(column: Any) -> tuple[Array, pa.Array]:
    """Each row's code, or −1 for an empty cell, and the codes' values as text."""
    odd = pa.types.is_null(column.type) or isinstance(column.type, pa.BaseExtensionType)
    if odd or pa.types.is_nested(column.type):
        column = text(column)
    if pa.types.is_dictionary(column.type):  # it may list values that no row has
        column = column.cast(column.type.value_type)
    encoded = whole(column.dictionary_encode())
    codes, values = np.asarray(encoded.indices.fill_null(-1)), text(encoded.dictionary)
    if values.null_count:
        valid = holds(values.is_valid())
        codes = np.append(np.where(valid, valid.cumsum() - 1, -1), -1).astype(np.int32)[codes]
    return codes, values.drop_null()


def coded(codes: Array, values: pa.Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int32(), mask=codes < 0), values)


def text(column: Any) -> pa.Array:
    """7, 7.0 and "7" are one text, whatever held them. An empty cell is null."""
    column = whole(column)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_list(column.type):
        column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    elif pa.types.is_boolean(column.type):
        column = pc.if_else(column, "True", "False")
    elif pa.types.is_floating(column.type):
        x = floats(column)
        exact = (np.abs(x) < 2**63) & (x == np.floor(x))
        integers = pa.array(np.where(exact, x, 0).astype(np.int64)).cast(pa.string())
        column = pc.if_else(exact, integers, pa.array(x, from_pandas=True).cast(pa.string()))
    try:
        if isinstance(column.type, pa.BaseExtensionType):
            raise pa.ArrowInvalid
        column = column.cast(pa.string())
    except pa.ArrowException:  # UUIDs, bytes and records
        column = pa.array([x if x is None else str(x) for x in column.to_pylist()], pa.string())
    empty = pc.equal(column, "")
    return pc.if_else(empty, None, column) if pc.any(empty).as_py() else column


def floats(column: Any) -> Array:
    """A numeric column, with NaN for what is missing or infinite."""
    x = np.asarray(column.cast(pa.float64(), safe=False).fill_null(np.nan))
    return np.where(np.isfinite(x), x, np.nan)


def plain_numbers(column: Any) -> Array | None:
    """The quick way, for a column that is numeric or in which every text is a plain number."""
    try:
        column[:100].cast(pa.float64())  # failing is slow, so fail on a few
        return floats(column)
    except pa.ArrowException:
        return None


def as_numbers(values: pa.Array, decimal: str | None) -> tuple[Array, Array]:
    """The numbers that texts spell, or NaN, and which of the texts are no numbers."""
    unknown = among(values, _NO_NUMBER)
    values = pc.if_else(among(values, ["true"]), "1", values)
    values = pc.if_else(among(values, ["false"]), "0", values)
    values = pc.replace_substring(values, "\u2212", "-")
    values = pc.replace_substring_regex(values, r"[$€£¥%]", "")
    values = pc.replace_substring_regex(values, r"(\d)[\pZ'\x{2019}](\d{3})", r"\1\2")
    values = pc.replace_substring_regex(pc.utf8_trim_whitespace(values), r"^\((.*)\)$", r"-\1")
    commas = matches(values, _WITH_COMMAS)
    if decimal is None and commas.any() and (commas | matches(values, NUMBER)).mean() > 0.5:
        decimal = _decimal_mark(values.filter(commas))
    if decimal == ",":
        grouped = matches(values, r"^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$")
        values = pc.if_else(grouped, pc.replace_substring(values, ".", ""), values)
        values = pc.replace_substring(values, ",", ".")
    elif decimal:
        grouped = matches(values, r"^[+-]?\d{1,3}(,\d{3})+(\.\d*)?$")
        values = pc.if_else(grouped, pc.replace_substring(values, ",", ""), values)
    valid = matches(values, NUMBER)
    return floats(pc.if_else(valid, values, None)), ~(valid | unknown)


def _decimal_mark(values: pa.Array) -> str:
    if matches(values, r",\d{3}[.,]").any():
        return "."
    if not matches(values, r"^[+-]?[1-9]\d{0,2},\d{3}$").all():
        return ","
    raise _doubt(values)


def check_points(values: pa.Array) -> None:
    """Refuse numbers whose every point may as well mark thousands."""
    pointed = values.filter(matches(values, r"^-?\d+\.[\d.]+$"))
    grouped = matches(pointed, r"^-?[1-9]\d{0,2}(\.\d{3})+$")
    if len(pointed) and grouped.all() and not matches(values, r"\d,\d").any():
        raise _doubt(pointed)


def _doubt(values: pa.Array) -> ValueError:
    return ValueError(
        f"the mark in {values[0].as_py()!r} may stand for decimals or thousands; "
        f"give the decimal mark with {flag('decimal')}"
    )


def given_type(column: Any, from_text: bool) -> str:
    """The type in which a column's values are handed back."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if from_text or pa.types.is_integer(kind):
        return "uint64" if kind == pa.uint64() else "int64"
    return {pa.bool_(): "bool", pa.float64(): "double", pa.float32(): "double"}.get(kind, "string")


def as_given(values: pa.Array, kind: str) -> pd.Series:
    """Texts in their first type, if that changes none of them: 007 stays text."""
    try:
        typed = values.cast(pa.type_for_alias(kind))
    except pa.ArrowInvalid:
        typed = values
    return (typed if text(typed).equals(values) else values).to_pandas()
