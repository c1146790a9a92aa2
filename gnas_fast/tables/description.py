"""From keywords or a TOML file to a `Description`."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from datetime import date
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from zoneinfo import available_timezones

from gnas_fast.tables.options import Description, EdgeSpec, Format, NodeSpec, options_of

_CHOICES = {
    "predict_as": ("numbers", "classes"),
    "aggregate": ("mean", "sum"),
    "decimal": (".", ","),
}
_OF_ONE_FILE = ("columns", "skip")  # given for all tables, these pass over the node tables


def describe(source: Any, options: Mapping[str, Any]) -> Description:
    """Options outside any table hold for each table that they fit. Keywords beat the file's."""
    given = {name: value for name, value in options.items() if value is not None}
    folder = given.pop("data_dir", None)
    if is_toml(source):
        if "nodes" in given:
            raise ValueError(f"with {source}, list the node tables in that file, under [[nodes]]")
        given, folder = _load(Path(source)) | given, folder or Path(source).parent
    else:
        given["edges"] = source
    edges, nodes = (
        _entries(given.pop("edges", []), "name"),
        _entries(given.pop("nodes", []), "type"),
    )
    common = checked(given, Description, EdgeSpec, NodeSpec, others=["edges", "nodes", "data_dir"])
    if not edges:
        raise ValueError("there is no table of edges; in TOML, give its file under [[edges]]")

    def specs(kind: type, entries: list[dict[str, Any]], word: str) -> Any:
        shared = {name: common[name] for name in common if name in options_of(kind)}
        if kind is NodeSpec:
            shared = {name: shared[name] for name in shared if name not in _OF_ONE_FILE}
            shared |= {"columns": common["node_columns"]} if "node_columns" in common else {}
        for number, entry in enumerate(entries, 1):
            own = checked({k: v for k, v in entry.items() if k != "file"}, kind, others=["file"])
            if "file" not in entry:
                raise ValueError(f"table {number} of {word} has no `file`")
            spec = kind(**shared | own, shared=[name for name in shared if name not in own])
            spec.file = located(entry["file"], folder)
            spec.label = spec.file.name if is_path(spec.file) else f"{word} {number}"
            if kind is NodeSpec:
                spec.matrix = located(spec.matrix, folder)
            yield spec

    if not nodes and (stray := set(common) - set(options_of(Description, EdgeSpec))):
        raise ValueError(f"{min(stray)} concerns node tables, but none is given with `nodes`")
    description = Description(
        **{name: common[name] for name in common if name in options_of(Description)},
        title=stem(source) if is_path(source) else "data",
        edges=list(specs(EdgeSpec, edges, "edges")),
        nodes=list(specs(NodeSpec, nodes, "nodes")),
    )
    if description.every and description.slices:
        raise ValueError("give either every or slices, not both")
    return description


def checked(given: Mapping[str, Any], *kinds: type, others: Iterable[str] = ()) -> dict[str, Any]:
    """The options, each in its field's type."""
    known = options_of(*kinds)
    for name in given:
        if name not in known and name in options_of(Description) and Format not in kinds:
            raise ValueError(f"{name} holds for all tables, so it stands at the top, above them")
        if name not in known:
            raise ValueError(f"there is no option {name!r}{nearest(name, [*known, *others])}")
    return {
        name: _converted(name, value, known[name].type, known[name].metadata["commas"])
        for name, value in given.items()
        if value is not None
    }


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that is not among the valid ones."""
    valid = list(valid)
    close = get_close_matches(str(name), valid, 1, cutoff=0.7)
    listed = ", ".join(repr(item[:40]) for item in valid[:40]) + ", ..." * (len(valid) > 40)
    return (f"; did you mean {close[0]!r}?" if close else ".") + f" There are {listed}"


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_toml(source: Any) -> bool:
    return is_path(source) and Path(source).suffix.lower() == ".toml"


def stem(path: Any) -> str:
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", Path(path).name)).stem


def located(source: Any, folder: Any = None) -> Any:
    if not is_path(source):
        return source
    return Path(folder or "").expanduser() / Path(source).expanduser()


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8, as TOML must be; save it so") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None


def _entries(tables: Any, key: str) -> list[dict[str, Any]]:
    """From a table, its options, a mapping from each `key` to a table, or a list of these."""
    if isinstance(tables, list | tuple):
        entries = [entry for table in tables for entry in _entries(table, key)]
        if key == "name" and len(entries) > 1 and all(isinstance(x, Mapping) for x in tables):
            named = (x for x in entries if is_path(x.get("file")))
            for entry in named:  # files described one by one are relations; a plain list is parts
                entry.setdefault("name", stem(entry["file"]))
        return entries
    if not isinstance(tables, Mapping):
        return [{"file": tables}]
    if "file" in tables or tables.keys() & {"source", "target", "id"}:
        return [dict(tables)]
    return [entry | {key: name} for name, table in tables.items() for entry in _entries(table, key)]


def _converted(name: str, value: Any, kind: Any, commas: bool) -> Any:
    if name == "max_year" and not (isinstance(value, Integral) and 1100 <= int(value) <= 9999):
        raise ValueError(f"max_year must be a four-digit year, got {value!r}")
    if kind is Any:
        return value
    if kind == list[str] | None:
        if isinstance(value, str) and commas:
            return [part.strip() for part in value.split(",")]
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return [_converted(name, item, str | None, commas) for item in items]
    if kind == bool | None:
        if not isinstance(value, bool):
            raise ValueError(f"{name} must be true or false, not {value!r}")
        return value
    if kind == int | None:
        least = 0 if name == "skip" else 1
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number from {least} up, not {value!r}")
        return int(value)
    if isinstance(value, bool) or not isinstance(value, str | Real | date):
        raise ValueError(f"{name} must be text, not {value!r}")
    if name == "time_zone" and value not in {*available_timezones(), "local"}:
        raise ValueError(f"time_zone must be a name such as Europe/Berlin, or local, got {value!r}")
    if name in _CHOICES and value not in _CHOICES[name]:
        raise ValueError(f"{name} must be {' or '.join(map(repr, _CHOICES[name]))}, not {value!r}")
    return str(value)
