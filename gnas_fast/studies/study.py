"""A study: a table of searches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gnas_fast.runs import Result
from gnas_fast.tasks import Data


@dataclass(frozen=True)
class Row:
    """One search. Without a method and a preset, it is the default."""

    data: str
    label: str
    method: str | None = None
    preset: str = "default"
    settings: Mapping[str, Any] = field(default_factory=dict)
    published: str = ""  # as printed in the paper
    runnable: bool = True  # False for a model that appears by its published figure alone
    as_long_as: "Row | None" = None  # sets `seconds` to that row's time before retraining
    architecture_of: "Row | None" = None  # retrains what that row found, with no search


@dataclass(frozen=True)
class Study:
    title: str
    rows: Sequence[Row]
    runs: int  # seeds to retrain on
    remark: str = ""  # printed under the table
    columns: Mapping[str, Callable[[Result, Data], float]] = field(default_factory=dict)  # more
    draw: Callable[[Sequence[Mapping[str, Any]], Path], None] | None = None  # (records, folder)
