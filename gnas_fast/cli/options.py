"""Options that several commands take."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

Seed = Annotated[int, Option(help="Seeds the search and the retraining.")]
Device = Annotated[str, Option(help="cpu or cuda.")]
DataDir = Annotated[
    Path | None,
    Option(help="The folder that holds the named data sets, or the files that a TOML file lists."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a setting, as in epochs=50. Repeatable."),
]
Quiet = Annotated[bool, Option("--quiet", help="Show no progress bars.")]


@contextmanager
def parsed(settings: list[str] | None) -> Iterator[dict[str, Any]]:
    """The values of `--set`. One that proves to have the wrong type is a usage error."""
    changes = dict(map(_parse, settings or []))
    try:
        yield changes
    except TypeError as error:
        if any(name in str(error) for name in changes):
            raise BadParameter(str(error), param_hint="--set") from error
        raise


def _parse(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not value:
        raise BadParameter(
            f"{text!r} must be NAME=VALUE, with a word or a JSON value", param_hint="--set"
        )
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError:
        return name.replace("-", "_"), value
