"""One of the user's tables, which finds its columns by name and says where a fault lies."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells, files, times
from gnas_fast.tables.description import nearest
from gnas_fast.tables.options import EdgeSpec, Format, TableSpec, flag

_NULL_IDS = ["NULL", "null", "(null)", "\\N", "NaN", "nan", "N/A", "n/a", "#N/A", "<NA>"]
_AMBIGUOUS_IDS = ["NA", "NAN", "Null", "None", "none", "undefined", "?", "-"]
ID_MARKERS = [*_NULL_IDS, *_AMBIGUOUS_IDS]


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\s_\-\"]+", "", name.casefold())


class Sheet:
    def __init__(self, source: Any, form: Format, label: str, of_nodes: bool = False) -> None:
        self.form, self.label = form, label
        self.table, self._rows, self._separator, notes = files.load_table(
            source, form, label, keep_index=of_nodes
        )
        self.notes = list(notes)
        self._columns_option = flag("columns")
        if of_nodes:
            self._columns_option = "--node-columns (node_columns= in Python, columns= in TOML)"
        self._id_markers: dict[str, list[str]] = {}  # by column, the values that meant no id
        self.from_text = self._rows is not None
        self.names: list[str] = self.table.column_names
        if form.columns and (
            self.from_text or not {*map(plain, form.columns)} <= {*map(plain, self.names)}
        ):
            if len(form.columns) > len(self.names):
                raise ValueError(
                    f"{len(form.columns)} columns are named, but {label} has {len(self.names)}. "
                    f"Skip a title with {flag('skip')}, or name the separator with --sep"
                )
            self.names = list(form.columns)
        elif self.from_text:
            self._name_the_unnamed()
        counts, seen = Counter(self.names), Counter[str]()
        for place, name in enumerate(self.names):
            if counts[name] > 1:
                seen[name] += 1
                self.names[place] = f"{name}.{seen[name]}"
        self._exact = {name: place for place, name in enumerate(self.names)}
        self._distinct: dict[str, tuple[Array, pa.Array]] = {}
        self._spellings: dict[str, list[str]] = {}
        for name in self.names:
            self._spellings.setdefault(plain(name), []).append(name)
        for name in self.names if form.missing else []:
            if not pa.types.is_nested(self[name].type):
                self._clear_cells(name, form.missing or [])

    def _clear_cells(self, name: str, values: list[str]) -> None:
        mask = cells.positions(cells.text(self[name]), pa.array(values)) >= 0
        if mask.any():
            empty = pa.scalar("" if self.from_text else None, self[name].type)
            self._replace_column(name, pc.if_else(mask, empty, self[name]))

    def _replace_column(self, name: str, column: Any) -> None:
        self.table = self.table.set_column(self._exact[self.find(name)], name, column)
        self._distinct = {}

    def _expand_exponents(self, name: str) -> None:
        """NumPy and R write the id 100000 as 1e+05. Spreadsheets also round long ids that way."""
        codes, values = self.distinct(name)
        if not cells.matches(values, r"^\d(\.\d+)?[eE]\+\d+$").any():
            return
        if (is_rounded := cells.matches(values, r"^\d(\.\d{1,10})?[eE]\+(1[1-9]|[2-9]\d)$")).any():
            fault = "holds {}, an id whose digits were rounded away; export the column as text"
            self.refuse(name, np.append(is_rounded, False)[codes], fault)
        numbers = cells.plain_numbers(values)
        if numbers is not None and (numbers % 1 == 0).all() and (numbers < 2**53).all():
            expanded = cells.coded(codes, cells.text(pa.array(numbers))).dictionary_decode()
            self._replace_column(name, expanded.fill_null(""))

    def clean_ids(self, name: str, spec: TableSpec) -> None:
        """Empty the cells that databases and pandas write for a missing value.

        `NA` and the like are also real codes, so they are cleared only among ids with digits.
        Those that stay are added to `spec.literal`, which holds for newer data.
        """
        if spec.reader_version < 3 or cells.is_numeric(self[name].type):
            return
        values, literal = self.distinct(name)[1], spec.literal or []
        is_marker = cells.positions(values, pa.array(ID_MARKERS)) >= 0
        markers = [x for x in values.filter(is_marker).to_pylist() if x not in literal]
        if markers and not cells.matches(values.filter(~is_marker), r"\d").all():
            spec.literal = [*literal, *(x for x in markers if x in _AMBIGUOUS_IDS)]
            markers = [x for x in markers if x in _NULL_IDS]
        if markers:
            self._id_markers[name] = markers
            self._clear_cells(name, markers)
        if self.from_text:
            self._expand_exponents(name)

    def _name_the_unnamed(self) -> None:
        self.names[0] = re.sub(r"^[#%] ?(?=\w)", "", self.names[0])  # a header in a comment
        unnamed = [place for place, name in enumerate(self.names) if not name]
        filled = [x for x in unnamed if x and cells.holds(pc.not_equal(self.table[x], "")).any()]
        if 2 * len(filled) >= len(self.names):
            raise ValueError(
                f"the first line of {self.label} names few of its columns; if it is a title, skip "
                f"it with {flag('skip')}"
            )
        for place in unnamed:
            self.names[place] = f"Unnamed: {place}"

    def __len__(self) -> int:
        return len(self.table)

    def has(self, name: str) -> bool:
        return plain(name) in self._spellings

    def find(self, name: str) -> str:
        """The sheet's own spelling of a column's name."""
        alike = self._spellings.get(plain(name), [])
        found = [own for own in alike if own == name] or alike
        if len(found) > 1:
            raise ValueError(f"{self.label} has {len(found)} columns named {name!r}; rename one")
        if not found:
            hint = (
                f". If its first line is no header, name the columns with {self._columns_option}, "
                "or skip a title with --skip"
            )
            raise ValueError(
                f"{self.label} has no column {name!r}{nearest(name, self.names)}"
                + hint * (self.from_text and not self.form.columns)
            )
        return found[0]

    def __getitem__(self, name: str) -> pa.ChunkedArray:
        return self.table.column(self._exact[self.find(name)])

    def keep(self, rows: Array) -> None:
        self._rows = (np.arange(len(self)) if self._rows is None else self._rows)[rows]
        self.table, self._distinct = self.table.filter(rows), {}

    def spread(self, name: str, lists: pa.Array) -> None:
        """Repeat each row for every item of its list, which takes the place of its cell."""
        rows = np.asarray(pc.list_parent_indices(lists))
        self._rows = (np.arange(len(self)) if self._rows is None else self._rows)[rows]
        table, place = self.table.take(rows), self._exact[self.find(name)]
        self.table, self._distinct = table.set_column(place, name, lists.flatten()), {}

    def refuse(self, name: str, rows: Array, fault: str) -> NoReturn:
        """Name the first of the rows that a mask marks. `fault` may hold {} for its cell."""
        row, others = int(rows.argmax()), int(rows.sum()) - 1
        number = row if self._rows is None else self._rows[row]
        place = f"line {number}" if self.from_text else f"row {number} (from 0)"
        cell = repr(str(self[name][row].as_py())[:60])
        more = f" and {others:,} more" * (others > 0)
        raise ValueError(f"{self.label}, {place}{more}: {name!r} {fault.replace('{}', cell)}")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"{self.label}, column {name!r}: {error}") from None

    def distinct(self, name: str) -> tuple[Array, pa.Array]:
        if name not in self._distinct:
            codes, values = cells.distinct(self[name])
            # pandas and spreadsheets write whole numbers as 7.0 once a column has had a gap.
            if self.from_text and cells.matches(values, r"^-?\d+\.0$").all():
                values = pc.utf8_slice_codeunits(values, 0, -2)
            self._distinct[name] = codes, values
        return self._distinct[name]

    def ids(self, name: str, what: str = "id") -> pa.DictionaryArray:
        codes, values = self.distinct(name)
        if (codes < 0).any():
            self._refuse_gaps(name, codes < 0, what)
        return cells.coded(codes, values)

    def _refuse_gaps(self, name: str, rows: Array, what: str) -> NoReturn:
        cure = f". To leave such edges out, give --where '{name}!='"
        cure *= isinstance(self.form, EdgeSpec)
        if markers := self._id_markers.get(name):
            cure += f". If {markers[0]!r} is a real id, list it in {flag('literal')}"
        self.refuse(name, rows, f"has no {what}{cure}")

    def check_header(self, name: str, guessed: bool, known: pa.Array | None = None) -> None:
        """Refuse a header cell that is more likely an id."""
        if not self.from_text or self.form.columns:
            return
        name, sample = self.find(name), self[name][: 10_000 * guessed].to_pylist()
        counted = self.names == [str(place) for place in range(len(self.names))]
        alike = re.sub(r"\d+", "0", name) in {re.sub(r"\d+", "0", cell) for cell in sample}
        alike |= known is not None and cells.positions(pa.array([name]), known)[0] >= 0
        if (guessed and alike) or (re.match(cells.NUMBER, name) and not counted):
            raise ValueError(
                f"{self.label} seems to have no header, as {name!r} looks like an id; "
                f"name its columns with {self._columns_option}"
            )

    def try_numbers(self, name: str) -> tuple[Array, Array]:
        """Numbers, NaN where there is none, and the rows that hold something else."""
        column = self[name]
        if not self.form.decimal and self._separator == ";":
            with self.reading(name):  # such files come from where 1.500 is fifteen hundred
                cells.check_points(self.distinct(name)[1])
        plainly = cells.is_numeric(column.type) or self.form.decimal != ","
        if plainly and (numbers := cells.plain_numbers(column)) is not None:
            return numbers, np.zeros(len(column), bool)
        codes, values = self.distinct(name)
        with self.reading(name):
            numbers, faulty = cells.as_numbers(values, self.form.decimal)
        return np.append(numbers, np.nan)[codes], np.append(faulty, False)[codes]

    def numbers(self, name: str) -> Array:
        numbers, faulty = self.try_numbers(name)
        if faulty.any():
            self.refuse(name, faulty, "holds {}, which is no number")
        return numbers

    def times(self, spec: TableSpec) -> Array:
        name = str(spec.time)
        column = self[name]
        with self.reading(name):
            ticks, form = times.parse(column, spec.time_format, spec.time_form, spec.max_year)
        if (faulty := ticks == times.NEVER).any():
            if (empty := cells.distinct(column)[0] < 0).any():
                self._refuse_gaps(name, empty, "time")
            fault = f"holds {{}}, which is no time like the others; see {flag('time_format')}"
            self.refuse(name, faulty, fault)
        if spec.time_form and len(ticks) and (form == "number") != (spec.time_form == "number"):
            raise ValueError(f"{self.label}: {name!r} mixes dates with the run's plain numbers")
        if spec.time_form is None:
            spec.time_form, spec.zone = form, times.get_zone(column)
        return times.convert_to_local(column, ticks, spec.time_zone) if spec.time_zone else ticks

    def find_time_columns(self) -> list[str]:
        """The columns, named or not, whose first cells are dates or recent epoch times."""
        unnamed = (f"column {i + 1}" for i in range(len(self.names), self.table.num_columns))
        pairs = zip([*self.names, *unnamed], self.table[:1000].columns, strict=True)
        return [name for name, column in pairs if times.contains_times(column)]
