"""Writing predictions."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.files import write_whole
from gnas_fast.tables import cells
from gnas_fast.tables.files import PARQUET

_SEPARATORS = {".csv": ",", ".txt": ",", ".tsv": "\t", "": ","}


def check_destination(path: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse what `write` would, or a path that is one of the `inputs` or lies in one."""
    if path.suffix.lower() not in (*_SEPARATORS, *PARQUET):
        raise ValueError(f"{path} must end in .csv, .tsv or .parquet")
    inputs = list(inputs)
    for directory in filter(Path.is_dir, inputs):
        if path.resolve().is_relative_to(directory.resolve()):
            raise FileExistsError(f"{path} is in an input directory; write to another one")
        inputs += [file for file in directory.rglob("*") if file.is_file()]
    if not path.exists():
        return
    if not path.is_file():
        raise OSError(f"{path} is no file; name one, such as {path / 'predictions.csv'}")
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise FileExistsError(f"{path} is an input; write the predictions to another file")
    if not overwrite:
        raise FileExistsError(f"{path} exists; choose another name, or replace it with --overwrite")


def write(frame: pd.DataFrame, path: Path, overwrite: bool = False) -> None:
    """Parquet or CSV, by the name's ending. A reader sees the whole file or none of it."""
    check_destination(path, overwrite)
    if path.suffix.lower() in PARQUET:
        frame.to_parquet(buffer := io.BytesIO(), index=False)
        content = buffer.getvalue()
    else:
        content = as_csv(frame, _SEPARATORS[path.suffix.lower()])
    path.parent.mkdir(parents=True, exist_ok=True)
    write_whole(path, content)


def as_csv(frame: pd.DataFrame, sep: str = ",") -> bytes:
    columns = {
        name: _inert(x) if pd.api.types.is_string_dtype(x) else x for name, x in frame.items()
    }
    header = _inert(pd.Series(frame.columns)).tolist()
    # The writer quotes only `sep` and newlines, but spreadsheets also split at these characters.
    texts = [pd.Series(header), *filter(pd.api.types.is_string_dtype, columns.values())]
    needs_quotes = any(x.str.contains(r"[\r\t;,]\s*[=+\-@]|\r").any() for x in texts)
    text = pd.DataFrame(columns).to_csv(
        sep=sep,
        index=False,
        header=header,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL,
    )
    return text.encode()


def _inert(texts: pd.Series) -> pd.Series:
    """What a spreadsheet would run as a formula gets an apostrophe in front. Numbers need none."""
    values = pa.array(texts, pa.string())
    active = cells.matches(values, r"^\s*[=+\-@]|^[\t\r]") & ~cells.matches(values, cells.NUMBER)
    return pc.if_else(active, pc.binary_join_element_wise("'", values, ""), values).to_pandas()
