"""What is predicted: how a layout becomes `Data`, and the network's answers a DataFrame."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.tables import cells
from gnas_fast.tables.layout import Layout
from gnas_fast.tables.options import TableSpec
from gnas_fast.tables.times import AS_WRITTEN, SECOND
from gnas_fast.tasks import Data, EdgeClasses

Column = tuple[str, Any]


@dataclass
class Question:
    """What a caller of `predict` asks, with ids as text."""

    top: int | None = None
    pairs: tuple[pa.Array, pa.Array] | None = None
    nodes: pa.Array | None = None


class Goal:
    takes: ClassVar[tuple[str, ...]]  # of a question's fields
    ends: tuple[str, ...]  # the types of the nodes, or of the pairs, that are asked about
    data: Data
    text: str  # says what is predicted
    held: tuple[int, int] | None = None  # the first slices of validation and of test
    balance: dict[str, int] | None = None  # examples by class

    def __init__(self, layout: Layout) -> None:
        self.layout, self.description = layout, layout.description
        self.choices = layout.fitted.choices

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        raise NotImplementedError

    def ids(self, node_type: str, numbers: Any) -> pd.Series:
        ids = cells.as_given(self.layout.ids[node_type], self.description.id_types[node_type])
        return ids.take(np.asarray(numbers)).reset_index(drop=True)

    def numbers(self, node_type: str, ids: pa.Array) -> torch.Tensor:
        return torch.from_numpy(self.layout.numbers(node_type, ids).astype(np.int64))

    def classes(self, labels: Any, past: Array) -> Array:
        """Each label's number, or −1. The classes of the `past` rows come first."""
        codes, given = cells.distinct(labels)
        spelled = pa.array(self.layout.spelled("class", codes, given), pa.string())
        labels = cells.coded(codes, spelled).dictionary_decode()
        if "classes" not in self.choices:
            early, names = (
                {*x.unique().drop_null().to_pylist()} for x in (labels.filter(past), labels)
            )
            self.choices["classes"] = sorted(
                names, key=lambda x: (x not in early, len(x) * x.isdigit(), x)
            )
        numbers = cells.positions(labels, pa.array(self.choices["classes"], pa.string()))
        counts = np.bincount(numbers + 1, minlength=len(self.choices["classes"]) + 1)[1:]
        self.balance = dict(zip(self.choices["classes"], counts.tolist(), strict=True))
        return numbers.astype(np.int64)

    def predicted(self, spec: TableSpec, network: Network, outputs: torch.Tensor) -> list[Column]:
        """A value, or the likeliest class and then each class's probability."""
        x, name = outputs.numpy(force=True), str(spec.value)
        if not spec.classes:
            return [(name, x)]
        names = self.choices["classes"][: x.shape[1]]
        given = cells.as_given(pa.array(names, pa.string()), spec.value_type)
        best = outputs.argmax(1)
        if isinstance(self.data, EdgeClasses):
            best = self.data.decide(network, outputs)
        likeliest = given.take(best.numpy(force=True)).reset_index(drop=True)
        return [(name, likeliest), *((f"P({label})", x[:, i]) for i, label in enumerate(names))]

    def times(self, spec: TableSpec, ticks: Array) -> Any:
        if spec.time_zone and self.layout.records.dates:  # `ticks` are wall-clock times
            local = pa.array(ticks, pa.timestamp("us"))
            if spec.time_zone != AS_WRITTEN:
                local = pc.assume_timezone(
                    local, spec.time_zone, ambiguous="earliest", nonexistent="latest"
                )
            return local.to_pandas()
        if self.layout.records.dates:
            return pa.array(ticks, pa.timestamp("us", spec.zone)).to_pandas()
        return ticks / SECOND if (ticks % SECOND).any() else ticks // SECOND


def frame(*columns: Column) -> pd.DataFrame:
    """Where a name is taken, as by a user's column `score`, the later one gains an underscore."""
    named: dict[str, Any] = {}
    for name, values in columns:
        while name in named:
            name += "_"
        named[name] = values
    return pd.DataFrame(named)
