"""The options that describe tables, as command-line options."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from gnas_fast.tables.options import Description, EdgeSpec, Format, NodeSpec, options_of

Command = Callable[..., None]

_NODES = Annotated[
    list[str] | None,
    Option(metavar="[TYPE=]FILE", help="A table of nodes, with features or labels. Repeatable."),
]
_FIRST = ["source", "target", "relation", "time", "every", "slices", "predict", "nodes"]


def describing(*kinds: type) -> Callable[[Command], Command]:
    """Give a command these dataclasses' options. It gets those that are set as `described`."""
    entries = {name: x for name, x in options_of(*kinds).items() if x.metadata["flag"]}
    annotations: dict[str, Any] = {"nodes": _NODES} if NodeSpec in kinds else {}
    for name, entry in entries.items():
        kind = str | None if entry.type is Any else entry.type
        annotations[name] = Annotated[kind, Option(help=entry.metadata["help"])]
    order = sorted(annotations, key=lambda name: (*_FIRST, name).index(name))

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            described = {name: x for name in order if (x := arguments.pop(name)) not in (None, [])}
            for name in described.keys() & entries.keys():
                if isinstance(described[name], list) and entries[name].metadata["commas"]:
                    described[name] = ",".join(described[name])
            if "nodes" in described:
                described["nodes"] = named_files(described["nodes"])
            command(described=described, **arguments)

        own = [x for x in inspect.signature(command).parameters.values() if x.name != "described"]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(x, keyword, default=None, annotation=annotations[x]) for x in order
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {x.name: x.annotation for x in [*own, *added]}
        return run

    return decorate


def named_files(texts: Sequence[str]) -> list[Any]:
    """Each FILE as it is, and each NAME=FILE as {NAME: FILE}."""
    parts = (text.partition("=") for text in texts)
    return [
        {name: file} if file and not Path(text).exists() else text
        for text, (name, _, file) in zip(texts, parts, strict=True)
    ]


def read(files: Sequence[str], data_dir: Path | None, described: dict[str, Any]) -> Any:
    from gnas_fast import tables

    source = files[0] if len(files) == 1 else list(files)
    # The folder of named data sets must not hide a file that is here.
    if not files[0].lower().endswith(".toml") and Path(files[0]).exists():
        data_dir = None
    return tables.read(source, data_dir=data_dir, **described)


of_tables = describing(EdgeSpec, NodeSpec, Description)
of_files = describing(Format)
