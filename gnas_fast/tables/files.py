"""Loads a file or a DataFrame as an Arrow table. The file extension selects the parser."""

import csv
import io
import lzma
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables.delimited import LoadedTable, parse_delimited, read_masked_lines
from gnas_fast.tables.options import Format, flag

PARQUET = (".parquet", ".pq")
INDEX_COLUMN = "__index_level_0__"  # the name under which pandas stores an unnamed index
_FEATHER = (".feather", ".arrow", ".ipc")
_JSON_LINES = (".jsonl", ".ndjson")
_EXCEL = (".xlsx", ".xlsm")
_UNSUPPORTED = (".xls", ".ods", ".json", ".pkl", ".pt", ".npz", ".tar", ".tgz", ".7z", ".rar")
_TRANSACTION_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata": "Iceberg"}
_READ_ERRORS = (pa.ArrowException, csv.Error, OSError, EOFError, zipfile.BadZipFile, zlib.error)


def load_table(source: Any, form: Format, label: str, keep_index: bool = False) -> LoadedTable:
    """With `keep_index`, an unnamed pandas index becomes the column `INDEX_COLUMN`."""
    if isinstance(source, pd.DataFrame):
        return LoadedTable(_convert_frame(source, keep_index))
    if hasattr(source, "__arrow_c_stream__"):  # Arrow, Polars and DuckDB tables
        return LoadedTable(_normalize_table(pa.table(source), keep_index))
    if not isinstance(source, Path):
        raise ValueError(f"{label} must be a path or a DataFrame, not {type(source).__name__}")
    if not source.exists():
        raise FileNotFoundError(f"there is no file {source}")
    try:
        return _load_path(source, form, label, keep_index)
    except (*_READ_ERRORS, lzma.LZMAError, UnicodeError) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise ValueError(
                f"{label} is not {form.encoding or 'UTF-8'} text; name its encoding, such as "
                f"cp1252, with {flag('encoding')}"
            ) from None
        raise ValueError(f"{label} cannot be read: {error}") from None


def read_skipped_lines(source: Any, form: Format) -> list[str]:
    """The first `form.skip` lines of a delimited text file, with each number replaced by 0."""
    if not (form.skip and isinstance(source, Path) and source.is_file()):
        return []
    content, suffix = _decompress_file(source)
    is_binary = suffix in (*PARQUET, *_FEATHER, *_EXCEL)
    return [] if is_binary else read_masked_lines(content, form)


def _load_path(path: Path, form: Format, label: str, keep_index: bool) -> LoadedTable:
    from pyarrow import feather, parquet

    for name, system in _TRANSACTION_LOGS.items():
        if (path / name).is_dir():
            raise ValueError(
                f"{label} is a {system} table, whose data files also contain deleted rows; load "
                f"it with a {system} client and pass the DataFrame, or export it to Parquet"
            )
    content, suffix = (path, PARQUET[0]) if path.is_dir() else _decompress_file(path)
    if suffix in _UNSUPPORTED:
        raise ValueError(f"{label}: {suffix} files are not supported; save it as CSV or Parquet")
    if suffix in _EXCEL:
        return parse_delimited(_convert_workbook(content, form, label), form, label)
    for suffixes, read in (
        (PARQUET, parquet.read_table),
        (_FEATHER, feather.read_table),
        (_JSON_LINES, _read_json_lines),
    ):
        if suffix in suffixes:
            stream = content if isinstance(content, Path) else pa.BufferReader(content)
            return LoadedTable(_normalize_table(read(stream), keep_index))
    return parse_delimited(content, form, label)


def _read_json_lines(stream: Any) -> pa.Table:
    """Spaces around strings are dropped, as in other text files."""
    from pyarrow import json

    table = json.read_json(stream)
    columns = [pc.utf8_trim_whitespace(x) if x.type == pa.string() else x for x in table.columns]
    return pa.table(columns, table.column_names)


def _decompress_file(path: Path) -> tuple[Path | pa.Buffer, str]:
    """The content, or `path` if it is not compressed, and the extension of the inner format."""
    from fsspec.compression import compr
    from fsspec.utils import infer_compression

    compression = infer_compression(path.name)
    if compression is None:
        return path, path.suffix.lower()
    if compression != "zip":
        with path.open("rb") as file:
            content = compr[compression](file, mode="r").read()
        return pa.py_buffer(content), Path(path.stem).suffix.lower()
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "/." not in f"/{x}"]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise ValueError(f"{path.name} must contain one unencrypted file, got {names[:8]}")
        return pa.py_buffer(archive.read(names[0])), Path(names[0]).suffix.lower()


def _convert_workbook(content: Path | pa.Buffer, form: Format, label: str) -> pa.Buffer:
    """One worksheet as CSV, so that titles and totals are handled as in a text file."""
    try:
        stream = content if isinstance(content, Path) else io.BytesIO(content)
        worksheets = pd.read_excel(
            stream, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (ValueError, KeyError, SyntaxError) as error:  # XML errors are SyntaxErrors
        raise ValueError(f"{label} cannot be read: {error}") from None
    names = [name for name, frame in worksheets.items() if frame.size]
    tables = [name for name in names if worksheets[name].shape[1] > 1]  # others hold remarks
    selected = [name for name in names if name == form.sheet] if form.sheet else tables or names
    if len(selected) != 1:
        raise ValueError(f"{label} has the worksheets {names}; select one with {flag('sheet')}")
    text = worksheets[selected[0]].to_csv(index=False, header=False, sep=form.sep or ",")
    return pa.py_buffer(text.encode(form.encoding or "utf-8"))


def _convert_frame(frame: pd.DataFrame, keep_index: bool) -> pa.Table:
    def convert_column(column: pd.Series) -> pa.Array:
        if isinstance(column.dtype, pd.SparseDtype):
            column = pd.Series(column.to_numpy())
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        try:
            return pa.array(column, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # values of several types
            return pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)

    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif keep_index and frame.index.names == [None]:
        frame = frame.assign(**{INDEX_COLUMN: frame.index})
    columns = [convert_column(column) for _, column in frame.items()]
    return _normalize_table(pa.table(columns, [str(name) for name in frame.columns]), False)


def _normalize_table(table: pa.Table, keep_index: bool) -> pa.Table:
    """Restore a pandas `RangeIndex`, and cast the types that Arrow's kernels do not support."""
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and (index["name"] is not None or keep_index):
            name = INDEX_COLUMN if index["name"] is None else str(index["name"])
            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == len(table) and name not in table.column_names:
                table = table.append_column(name, pa.array(values))
    return pa.table([*map(_normalize_column, table.columns)], table.column_names)


def _normalize_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    chunks = [*map(_normalize_array, column.chunks or [column.combine_chunks()])]
    return pa.chunked_array(chunks)


def _normalize_array(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return _normalize_array(array.dictionary).take(array.indices)
    if getattr(array.type, "extension_name", "") == "pandas.interval":  # from `pd.cut`
        return pa.array(array.to_pandas().astype(object).map(str, na_action="ignore"), pa.string())
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_large_list(array.type):
        offsets = pa.array(np.asarray(array.offsets))
        values = _normalize_array(array.values)
        return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
    return array
