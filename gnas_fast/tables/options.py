"""Every option, defined once. Keywords, the command line and TOML files all fill these fields."""
# ruff: noqa: RUF009

from dataclasses import Field, dataclass, field, fields
from typing import Any

# Saved runs of 0.2.0 have version 2, and read newer data by that version's rules.
READER_VERSION = 3


def _option(help: str, **traits: Any) -> Any:
    """`commas=False` keeps a list's items whole; `flag=False` keeps it off the command line."""
    return field(default=None, metadata={"help": help, "commas": True, "flag": True} | traits)


@dataclass(kw_only=True, eq=False)
class Format:
    sep: str | None = _option("The separator. By default a tab, ';', ',', '::', '|' or spaces.")
    columns: list[str] | None = _option("Names for the columns of a file that has no header.")
    skip: int | None = _option("How many lines to skip, if a title is not recognised.")
    encoding: str | None = _option("The text's encoding, such as latin-1. By default Unicode.")
    sheet: str | None = _option("The worksheet of an Excel file that has several.")
    quote: str | None = _option("The quotation mark, or none. By default '\"'.")
    decimal: str | None = _option("The decimal mark: '.' or ','.")
    time_format: str | None = _option(
        "day-first, month-first, year-first, s, ms, us or ns since 1970, excel, iso-week, "
        "epi-week, number, or a pattern such as %d.%m.%Y."
    )
    max_year: int | None = _option("The latest year that a two-digit year may stand for.")
    missing: list[str] | None = _option("More cell values that mean no value, such as unknown.")
    literal: list[str] | None = _option("Values such as NULL or NA that are real ids or classes.")


@dataclass(kw_only=True, eq=False)
class TableSpec(Format):
    """Reading fills in what the user left open, so that newer data is taken in the same way."""

    time: str | None = _option("The column of times. Without one, the graph is static.")
    time_zone: str | None = _option("The zone whose calendar slices follow, such as Asia/Tokyo.")
    ignore: list[str] | None = _option("Columns to leave out.")
    lists: list[str] | None = _option("Columns whose cells are lists, such as A|B|C.")

    reader_version: int = READER_VERSION
    file: Any = None  # a path or a DataFrame, until it has been read
    label: str = ""  # names the table in messages
    shared: list[str] = field(default_factory=list)  # options that were given for all tables
    roles: dict[str, str] = field(default_factory=dict)  # of every column
    above: list[str] = field(default_factory=list)  # the lines that `skip` passed over, masked
    value: str | None = None  # the column to predict
    classes: bool = False  # whether it holds classes, not numbers
    value_type: str = "string"  # in which its classes are handed back
    zone: str | None = None  # in which its times are handed back
    time_form: str | None = None  # as a `time_format`, how its times proved to be written


@dataclass(kw_only=True, eq=False)
class EdgeSpec(TableSpec):
    source: str | None = _option("The column of source ids. By default, inferred from the names.")
    target: str | None = _option("The column of target ids.")
    relation: str | None = _option("The column that names each edge's relation.")
    name: str | None = _option("The relation's name, if no column gives it.", flag=False)
    source_type: str | None = _option("The sources' node type.")
    target_type: str | None = _option("The targets' node type; the sources' if they are alike.")
    weight: str | None = _option("The column of edge weights.")
    where: list[str] | None = _option("Keep only rows such as 'rating>=4'.", commas=False)

    listed: list[str] = field(default_factory=list)  # columns whose cells may list several ids

    @property
    def ends(self) -> tuple[str, str]:
        return str(self.source_type), str(self.target_type)

    @property
    def form(self) -> tuple[Any, ...]:
        """Tables of one form are kept as one."""
        return *self.ends, bool(self.time), bool(self.weight), bool(self.value)


@dataclass(kw_only=True, eq=False)
class NodeSpec(TableSpec):
    id: str | None = _option("A node table's column of ids.")
    type: str | None = _option("The node type that the table describes.", flag=False)
    features: list[str] | None = _option("The node columns to use. By default all that can serve.")
    numbers: list[str] | None = _option("Node columns to take as numbers.")
    categories: list[str] | None = _option("Node columns to take as categories.")
    matrix: Any = _option("More features, a row for each of the node table's: .npz or .npy.")
    split: str | None = _option("A node column that says train, validation or test.")

    changing: bool = False  # whether a node has rows at several times
    dated_labels: bool = False  # whether each label is predicted from what precedes its time
    split_masks: dict[str, int] = field(default_factory=dict)  # mask column: index of its split
    space_separated: list[str] = field(default_factory=list)  # list columns with that separator
    matrix_width: int = 0
    date_forms: dict[str, str] = field(default_factory=dict)  # a `time_form` for each date feature

    @property
    def is_series(self) -> bool:
        return bool(self.value) and self.changing and not (self.classes or self.dated_labels)

    @property
    def has_split(self) -> bool:
        return bool(self.split or self.split_masks)


@dataclass(kw_only=True, eq=False)
class Description:
    every: str | None = _option("The width of a slice of time: 15min, 6h, 1d, 2w, 1mo, 1y.")
    slices: int | None = _option("The number of slices, in place of a width.")
    window: int | None = _option("How many slices a prediction reads.")
    since: str | None = _option("Leave out the events before this time.")
    before: str | None = _option("Leave the events from this time on out of the search.")
    predict: list[str] | None = _option(
        "Relations whose links to predict, or a node or edge column. By default, all links."
    )
    predict_as: str | None = _option("numbers or classes.")
    aggregate: str | None = _option("mean or sum: how a series' values in one slice are joined.")
    directed: bool | None = _option("Whether an edge within one node type has a direction.")
    repeats: bool | None = _option("Whether a pair can link again; if not, the top leaves it out.")
    node_columns: list[str] | None = _option("Names for the columns of headerless node files.")

    title: str = "data"
    id_types: dict[str, str] = field(default_factory=dict)  # in which ids are handed back
    edges: list[EdgeSpec] = field(default_factory=list)
    nodes: list[NodeSpec] = field(default_factory=list)

    @property
    def label_spec(self) -> NodeSpec | None:
        """The first node table that has the predicted column."""
        return next((spec for spec in self.nodes if spec.value), None)

    @property
    def has_user_split(self) -> bool:
        """Whether a table of the labelled node type defines the split."""
        labels = self.label_spec
        return labels is not None and any(x.has_split for x in self.nodes if x.type == labels.type)

    @property
    def specs(self) -> list[TableSpec]:
        return [*self.edges, *self.nodes]


def options_of(*kinds: type) -> dict[str, Field[Any]]:
    return {entry.name: entry for kind in kinds for entry in fields(kind) if entry.metadata}


def flag(name: str) -> str:
    """An option as messages name it."""
    return f"--{name.replace('_', '-')} ({name}= in Python and TOML)"
