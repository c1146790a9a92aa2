"""Parses delimited text with Arrow. Every cell stays a string."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low, mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.options import Format, flag

_SEPARATORS = ["\t", ";", ",", "::", "|", " "]
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
_SAMPLE_LINES = 50  # non-comment lines from which the separator and the header are inferred
_MAX_ROW_BYTES = 2**24
_COMMENT = re.compile(r"\s*[#%]+(\s|[,;]*$)|sep=.\s*$")
_TOTAL = re.compile(r"\W*((grand )?totals?|sum|summe|gesamt|\d+ rows?( affected)?)\W*$", re.I)


class LoadedTable(NamedTuple):
    table: pa.Table
    line_numbers: Array | None = None  # of each row, for a text file
    separator: str | None = None
    notes: Sequence[str] = ()


def parse_delimited(content: Path | pa.Buffer, form: Format, label: str) -> LoadedTable:
    encoding, skip = _get_encoding(content, form), form.skip or 0
    quote = '"' if form.quote is None else form.quote.replace("none", "")
    if len(quote) > 1 or not quote.isascii() or quote.isspace():
        raise ValueError(f"quote must be one visible ASCII character or none, got {quote!r}")
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW_BYTES))
    lines = _read_sample(content, encoding, skip)
    if all(map(_is_comment_or_blank, lines)):
        raise ValueError(f"{label} is empty")
    sep = _SEPARATOR_NAMES.get(form.sep or "", form.sep) or _select_separator(lines, quote)
    if {*sep} & {"\r", "\n", quote}:
        raise ValueError(f"sep must contain no line break or quotation mark, got {sep!r}")
    if len(sep) > 1 or sep == " " or not sep.isascii():  # Arrow splits at every single byte
        with _open_text(content, encoding) as file:
            text, sep = _normalize_separator(file.read(), sep)
        content, encoding = pa.py_buffer(text.encode()), "utf-8"
        lines = _read_sample(content, encoding, skip)
    rows = _split_rows(lines, sep, quote)
    if not rows:
        raise ValueError(f"{label} is empty")
    start = _find_first_row(rows, lines, has_header=not form.columns)
    width, ignored_count = len(rows[start]), sum(index < start for index in rows)
    ignored_rows, invalid_rows = [], []

    def handle_invalid_row(row: Any) -> str:
        first_cell, *others = row.text.strip(f" {sep}").split(sep)
        is_comment = _is_comment_or_blank(first_cell + " " * bool(others))
        if is_comment or _is_totals_row([first_cell, *others]):
            ignored_rows.append(row)
            return "skip"
        invalid_rows.append(row)
        return "error"

    skip, names = skip + start, [str(index) for index in range(width)]
    try:
        table = arrow_csv.read_csv(
            pa.input_stream(content, compression=None),
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_MAX_ROW_BYTES,
                skip_rows=skip,
                column_names=names,
                encoding=encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=sep,
                quote_char=quote or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not invalid_rows:
            raise
        advice = (
            f"Skip a title with {flag('skip')}, and a short header too, then give --columns; "
            "name the separator with --sep; or turn quoting off with --quote none"
        )
        if len({len(row) for index, row in rows.items() if index >= start}) > 3:
            advice = "An adjacency list is not supported; write one source and one target per row"
        row = invalid_rows[0]
        raise ValueError(
            f"{label}, line {row.number}: {row.text[:80]!r} has {row.actual_columns} cells, but "
            f"line {skip + 1} has {width}. {advice}"
        ) from None
    if any(b"\n" in bytes(x.buffers()[2] or b"") for column in table for x in column.chunks):
        with _open_text(content, encoding) as file:
            _check_quoting(islice(file, skip, None), sep, quote, skip, label)
    numbers = np.arange(skip + 1, skip + 1 + len(table) + len(ignored_rows), dtype=np.int32)
    numbers = np.delete(numbers, np.array([row.number for row in ignored_rows], int) - skip - 1)
    for index, name in enumerate(names):
        table = table.set_column(index, name, pc.utf8_trim_whitespace(table[name]))
    table, numbers = _extract_header(table, numbers, form)
    ignored_count += sum(bool(row.text.strip(f" \t{sep}")) for row in ignored_rows)
    if (is_comment := _find_comment_rows(table)).any():
        table, numbers = table.filter(~is_comment), numbers[~is_comment]
        ignored_count += int(is_comment.sum())
    if _ends_with_totals(table):
        table, numbers, ignored_count = table[:-1], numbers[:-1], ignored_count + 1
    note = f"{label}: {ignored_count:,} title, comment or totals lines are skipped"
    return LoadedTable(table, numbers, sep, [note] if ignored_count else [])


def read_masked_lines(content: Path | pa.Buffer, form: Format) -> list[str]:
    with _open_text(content, _get_encoding(content, form), "replace") as file:
        return [re.sub(r"\d+", "0", x.strip("\ufeff \n"))[:200] for x in islice(file, form.skip)]


def _get_encoding(content: Path | pa.Buffer, form: Format) -> str:
    """`form.encoding`, or else the Unicode encoding that the first four bytes indicate."""
    with pa.input_stream(content, compression=None) as stream:
        encoding = form.encoding or json.detect_encoding(stream.read(4))
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"there is no encoding {encoding!r}") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _open_text(content: Path | pa.Buffer, encoding: str, errors: str = "strict") -> Any:
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(pa.input_stream(content, compression=None), encoding, errors)


def _read_sample(content: Path | pa.Buffer, encoding: str, skip: int) -> list[str]:
    lines, row_count = [], 0
    with _open_text(content, encoding) as file:
        for line in islice(file, skip, None):
            lines.append(line.lstrip("\ufeff"))
            row_count += not _is_comment_or_blank(line)
            if row_count == _SAMPLE_LINES:
                break
    return lines


def _is_comment_or_blank(line: str) -> bool:
    return not line.strip() or bool(_COMMENT.match(line))


def _normalize_separator(text: str, sep: str) -> tuple[str, str]:
    """The text with a single-byte separator, and that separator. A run of spaces counts as one."""
    if sep != " ":
        is_single_byte = len(sep.encode()) == 1
        return (text, sep) if is_single_byte else (text.replace(sep, "\x1f"), "\x1f")
    while "  " in text:
        text = text.replace("  ", " ")
    return text.replace("\n ", "\n").replace(" \n", "\n").strip(" "), sep


def _make_reader(lines: Iterable[str], sep: str, quote: str, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=sep, quotechar=quote or None, quoting=quoting, strict=strict)


def _split_rows(lines: list[str], sep: str, quote: str) -> dict[int, list[str]]:
    """The non-blank rows, keyed by the index of their first line."""
    text, sep = _normalize_separator("".join(lines), sep)
    reader, rows, line_index = _make_reader(io.StringIO(text), sep, quote), {}, 0
    for row in reader:
        if "".join(row).strip():
            rows[line_index] = [cell.strip() for cell in row]
        line_index = reader.line_num
    return rows


def _select_separator(lines: list[str], quote: str) -> str:
    """The separator that gives the most rows one width. Spaces rank last, as cells contain them."""
    body = [line for line in lines if not _is_comment_or_blank(line)]

    def rank_separator(sep: str) -> tuple[bool, bool, int]:
        widths = [len(row) for row in _split_rows(body, sep, quote).values()]
        counts = Counter(width for width in widths if width > 1)
        if not counts or 2 * counts.total() < len(widths):
            return False, False, int(sep == ",")
        return max(counts.values()) == len(widths), sep != " ", 1 + max(counts.values())

    ranks = {sep: rank_separator(sep) for sep in _SEPARATORS if sep != quote}
    return max(ranks, key=ranks.__getitem__)


def _find_first_row(rows: dict[int, list[str]], lines: list[str], has_header: bool) -> int:
    """The line index of the header, or of the first data row, below any title and comments."""

    def count_filled(index: int) -> int:
        return max(column + 1 for column, cell in enumerate(rows[index]) if cell)

    def is_header(index: int) -> bool:
        """Whether no cell has the pattern of a cell below it, with numbers as wildcards."""
        below = [rows[other] for other in body if other > index and rows[other] != rows[index]]
        patterns = {(i, re.sub(r"\d+", "0", x)) for row in below for i, x in enumerate(row) if x}
        return patterns.isdisjoint(enumerate(re.sub(r"\d+", "0", x) for x in rows[index]))

    def is_only_row_without_digits(index: int) -> bool:
        digits = [bool(re.search(r"\d", lines[other])) for other in body if other >= index]
        return len(digits) > 5 and not digits[0] and all(digits[1:]) and is_header(index)

    # Above numeric ids a comment needs no space after its mark. Other ids may be hashtags.
    has_numeric_ids = rows[max(rows)][0].isdigit()
    comments = {
        i for i in rows if _COMMENT.match(lines[i]) or (has_numeric_ids and lines[i][0] in "#%")
    }
    body = sorted(rows.keys() - comments) or list(rows)
    width = mode(len(rows[index]) for index in reversed(body))
    filled = median_low(count_filled(index) for index in body if len(rows[index]) == width)
    start = next(i for i in body if len(rows[i]) == width and count_filled(i) >= filled)
    second = next((index for index in body if index > start), start)
    if not has_header:
        if is_only_row_without_digits(start):  # a header that `columns` replaces
            return second
        return start if all(count_filled(i) == 1 for i in body if i < start) else body[0]
    comment = body[0] - 1  # may be the header, as in "# from,to", but not "# Exported, today"
    if comment in rows and len(rows[comment]) == count_filled(comment) == width:
        has_names = (
            re.match(r"[#%]( ?[^\W\d]|[,;\t])", lines[comment]) and ", " not in lines[comment]
        )
        has_digits = any(re.search(r"\d", lines[index]) for index in body)
        is_cell_of_mark = lines[comment].startswith(f"{rows[comment][0]} ") and width > 1
        if has_names and not is_cell_of_mark and not (has_digits and is_header(start)):
            return comment
    if not is_header(start):
        return body[0]
    may_be_title = second > start + 1 or width == 2
    return second if may_be_title and is_only_row_without_digits(second) else start


def _check_quoting(lines: Iterable[str], sep: str, quote: str, skip: int, label: str) -> None:
    """Arrow accepts an unclosed quotation mark, and merges the following rows into its cell."""
    reader, line_number = _make_reader(lines, sep, quote, strict=True), 0
    try:
        for _ in reader:
            line_number = reader.line_num
    except csv.Error:
        raise ValueError(
            f"{label}, line {skip + line_number + 1}: a quotation mark is not closed at the end of "
            f"its cell. Close it, or turn quoting off with none for {flag('quote')}"
        ) from None


def _extract_header(table: pa.Table, line_numbers: Array, form: Format) -> tuple[pa.Table, Array]:
    """Name the columns, and drop blank rows and every repetition of the header."""

    def find_rows(expected: list[str]) -> Array:
        rows = np.flatnonzero(cells.holds(pc.equal(table.column(0), expected[0])))
        for column, cell in zip(table.columns[1:], expected[1:], strict=False):
            if len(rows):
                rows = rows[cells.holds(pc.equal(column, cell))[rows]]
        return rows

    keep_mask = np.ones(len(table), bool)
    keep_mask[find_rows([""] * table.num_columns)] = False
    header = form.columns or [column[int(keep_mask.argmax())].as_py() for column in table.columns]
    keep_mask[find_rows(header)] = False
    if not form.columns:
        table = table.rename_columns(header)
    if keep_mask[1:].all():  # avoids a copy
        return table.slice(int(not keep_mask[0])), line_numbers[keep_mask]
    return table.filter(keep_mask), line_numbers[keep_mask]


def _find_comment_rows(table: pa.Table) -> Array:
    """The comments that happen to have as many cells as a row."""
    column = table.column(0)
    mask = cells.holds(pc.or_(pc.starts_with(column, "#"), pc.starts_with(column, "%")))
    return cells.matches(column, r"^[#%]+($| \D)") if mask.any() else mask


def _is_totals_row(row: list[str]) -> bool:
    return bool(_TOTAL.match(row[0])) and not re.search(r"[^\W\d]", "".join(row[1:]))


def _ends_with_totals(table: pa.Table) -> bool:
    """Whether the last row, and no other, is labelled as a total."""
    if len(table) < 2:
        return False
    columns = [column for column in table.columns if column[-1].as_py()]
    row = [column[-1].as_py() for column in columns]
    return _is_totals_row(row) and pc.index(columns[0], row[0]).as_py() == len(table) - 1
