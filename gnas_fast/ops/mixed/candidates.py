"""The candidate operations, and the table that tells the kernels which to run."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast.graph.checks import check_count
from gnas_fast.graph.handles import Handled

# The kernels number the parts in this order.
COEFFICIENTS = ("const", "gcn", "gat", "sym_gat", "cos", "linear", "gene_linear")
AGGREGATORS = ("sum", "mean", "max", "mlp")
ACTIVATIONS = ("sigmoid", "tanh", "relu", "leaky_relu", "relu6", "elu", "linear", "softplus")
IDENTITY, NONE = -1, -2  # in place of a coefficient
_MAX, _MLP = AGGREGATORS.index("max"), AGGREGATORS.index("mlp")
_CPU_COLUMN_COUNT = 7  # the fields of `struct Unit` in csrc/mixed/call.h

_CODES = {
    f"{coefficient}-{aggregator}-{activation}": (i, j, k)
    for (i, coefficient), (j, aggregator), (k, activation) in product(
        enumerate(COEFFICIENTS), enumerate(AGGREGATORS), enumerate(ACTIVATIONS)
    )
}
CANDIDATES = tuple(_CODES)
_CODES |= {"identity": (IDENTITY, -1, -1), "none": (NONE, -1, -1)}


class Unit(NamedTuple):
    """One candidate in a call: a row of the kernels' table."""

    coefficient: int
    aggregator: int
    activation: int
    input: int
    output: int
    weights: int  # row of the stacked weights; -1 for identity and none
    mlp: int  # row of the stacked MLP weights; -1 for other aggregators
    argmax: int  # index among the candidates that aggregate by max; -1 for other aggregators


class RowCounts(NamedTuple):
    """The numbers of rows that `Unit.weights`, `Unit.mlp` and `Unit.argmax` index."""

    num_weights: int
    num_mlps: int
    num_maxima: int


class Candidates(Handled):
    """Candidates by name, each reading one of a call's inputs and adding to one of its outputs.

    By default there is one input and one output. Several inputs serve a cell's edges; several
    outputs serve heads.
    """

    is_replaceable = False  # if True, a kernel must not be specialised on `units`

    def __init__(
        self,
        names: Iterable[str],
        inputs: Sequence[int] | None = None,
        outputs: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if isinstance(names, str):
            raise TypeError(f"candidates must be a list of names, as in [{names!r}]")
        self.names = tuple(names)
        if not self.names:
            raise ValueError("candidates is empty")
        inputs, outputs = self._slots("inputs", inputs), self._slots("outputs", outputs)
        self.units, counts = _build_units(self.names, inputs, outputs)
        self.num_weights, self.num_mlps, self.num_maxima = counts
        self.num_inputs, self.num_outputs = 1 + max(inputs), 1 + max(outputs)
        self._tables: dict[tuple[torch.device, int], Tensor] = {}  # by device and column count

    def _slots(self, name: str, slots: Sequence[int] | None) -> list[int]:
        if slots is None:
            return [0] * len(self.names)
        if len(slots) != len(self.names):
            raise ValueError(f"{name} has {len(slots)} entries for {len(self.names)} candidates")
        return [check_count(f"an entry of {name}", slot) for slot in slots]

    def table(self, device: torch.device) -> Tensor:
        """The units without `argmax`, as int32 of shape [candidates, 7]."""
        return self._get_table(device, _CPU_COLUMN_COUNT)

    def gpu_table(self, device: torch.device) -> Tensor:
        """The units, as int32 of shape [candidates, 8]."""
        return self._get_table(device, len(Unit._fields))

    def _get_table(self, device: torch.device, column_count: int) -> Tensor:
        if (key := (device, column_count)) not in self._tables:
            self._tables[key] = self._build_host_table(column_count).to(device)
        return self._tables[key]

    def _build_host_table(self, column_count: int) -> Tensor:
        rows = [unit[:column_count] for unit in self.units]
        return torch.tensor(rows, dtype=torch.int32, device="cpu")

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_tables": {}}

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return f"Candidates({list(self.names)})"


class ReplaceableCandidates(Candidates):
    """Candidates that can be replaced between the replays of a CUDA graph.

    `num_weights`, `num_mlps` and `num_maxima` are the constant `capacities`, so the stacked weights
    keep their shapes. The candidates use the leading rows; the other rows get a zero gradient.
    """

    is_replaceable = True

    def __init__(
        self,
        names: Iterable[str],
        inputs: Sequence[int] | None = None,
        outputs: Sequence[int] | None = None,
        *,
        capacities: RowCounts,
    ) -> None:
        super().__init__(names, inputs, outputs)
        self.num_weights, self.num_mlps, self.num_maxima = capacities
        self.replace_names(self.names)

    def replace_names(self, names: Iterable[str]) -> None:
        """Rewrite the units and their tables in place, ordered on the current CUDA stream."""
        names = tuple(names)
        if len(names) != len(self):
            raise ValueError(f"names must have {len(self)} entries, got {len(names)}")
        inputs, outputs = zip(*((unit.input, unit.output) for unit in self.units), strict=True)
        units, counts = _build_units(names, inputs, outputs)
        for field, count in counts._asdict().items():
            if count > (capacity := getattr(self, field)):
                raise ValueError(f"names require {field}={count}, but the capacity is {capacity}")
        self.names, self.units = names, units
        for (_, column_count), table in self._tables.items():
            table.copy_(self._build_host_table(column_count))


def _build_units(
    names: Sequence[str], inputs: Sequence[int], outputs: Sequence[int]
) -> tuple[list[Unit], RowCounts]:
    units, counts = [], [0, 0, 0]
    for name, source, target in zip(names, inputs, outputs, strict=True):
        coefficient, aggregator, activation = _parse(name)
        uses_row = coefficient >= 0, aggregator == _MLP, aggregator == _MAX
        rows = [count if used else -1 for count, used in zip(counts, uses_row, strict=True)]
        units.append(Unit(coefficient, aggregator, activation, source, target, *rows))
        counts = [count + used for count, used in zip(counts, uses_row, strict=True)]
    return units, RowCounts(*counts)


def _parse(name: str) -> tuple[int, int, int]:
    if name not in _CODES:
        matches = get_close_matches(str(name).lower(), _CODES, n=1)
        advice = "a name is attention-aggregation-activation, such as 'gat-sum-elu'"
        advice = f"the nearest valid name is {matches[0]!r}" if matches else advice
        raise ValueError(f"unknown candidate {name!r}; {advice}")
    return _CODES[name]
