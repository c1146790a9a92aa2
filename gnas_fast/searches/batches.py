"""Training on mini-batches, for graphs that are too large for one pass."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol, cast

import torch
from torch import Tensor

from gnas_fast.searches.jobs import fresh_seed
from gnas_fast.searches.trainer import Trainer
from gnas_fast.spaces import Network, Outputs
from gnas_fast.tasks import Split, Task
from gnas_fast.tasks.base import outputs_for

EPOCH_STEPS = 32  # at most, so that validation and the clock get their turn on any graph
STATIC_EPOCH_STEPS = 8  # that count as one of `retrain_epochs`, on a static graph
_VALIDATION_BOUNDS = (512, 2048)  # of the sample that scores an epoch, and is otherwise as large
MOST_TEST_EXAMPLES = 20_000
MOST_PLANNED_NODES = 8192  # a query for more is answered layer by layer


class Cuttable(Split, Protocol):
    def __len__(self) -> int: ...

    def part(self, index: Tensor) -> "Cuttable": ...


def validation_size(batch_size: int) -> int:
    least, most = _VALIDATION_BOUNDS
    return max(least, batch_size, min(most, EPOCH_STEPS * batch_size))


class BatchTrainer(Trainer):
    """The task stays on the host. Only what a batch reaches goes to the network's device."""

    def __init__(self, task: Task, device: torch.device, batch_size: int) -> None:
        super().__init__(replace(task, test=_sample(task.test, MOST_TEST_EXAMPLES)), device)
        self.batch_size = batch_size
        self.validation = _sample(task.validation, validation_size(batch_size))
        self._kept = {self.validation} if _is_small(self.validation) else set()
        for name, part in {"validation": self.validation, "test": self.task.test}.items():
            if part is not (whole := getattr(task, name)):
                self.samples.append(
                    f"{name} on {len(_cuttable(part)):,} of {len(whole):,} examples"
                )

    @property
    def epoch_steps(self) -> int:
        return min(EPOCH_STEPS, sum(map(self._batches_in, self.task.train)))

    def batch(self, split: Split) -> Split:
        size = len(whole := _cuttable(split))
        if size <= 8 * self.batch_size:
            return whole.part(torch.randperm(size)[: self.batch_size].sort().values)
        return whole.part(torch.randint(size, (self.batch_size,)).unique())

    def outputs(self, network: Network, split: Split, training: bool = False) -> Outputs:
        if split in self._kept or training or torch.is_grad_enabled() or _is_small(split):
            outputs = super().outputs(network, split, training)
            return {name: rows.cpu() for name, rows in outputs.items()}
        return outputs_for(network.eval(), split.query)

    def _plan(self, network: Network, split: Split, training: bool) -> object:
        if training:
            return network.plan_batch(split.query, 1 + fresh_seed())
        return network.plan_batch(split.query)

    def _steps(self, splits: Sequence[Split], brief: bool) -> Iterator[Split]:
        """Every example once if that takes few steps, and otherwise batches drawn at random."""
        counts = [self._batches_in(split) for split in splits]
        if brief or sum(counts) > EPOCH_STEPS:
            sizes = torch.tensor([len(_cuttable(split)) for split in splits], dtype=torch.float64)
            drawn = sizes.multinomial(1 if brief else EPOCH_STEPS, replacement=True)
            return (self.batch(splits[number]) for number in drawn.tolist())
        return (
            whole.part(index.sort().values)
            for whole, count in zip(map(_cuttable, splits), counts, strict=True)
            for index in torch.randperm(len(whole)).tensor_split(count)
        )

    def _guests(self, splits: Sequence[Split]) -> set[Split]:
        return set()

    def _batches_in(self, split: Split) -> int:
        return math.ceil(len(_cuttable(split)) / self.batch_size)

    @property
    def can_replay(self) -> bool:
        return False


def _cuttable(split: Split) -> Cuttable:
    if not (hasattr(split, "part") and hasattr(split, "__len__")):
        raise ValueError(
            f"{type(split).__name__} lacks `part` or `__len__`, so it cannot be cut into "
            'mini-batches: add them, or set batch_size="full"'
        )
    return cast(Cuttable, split)


def _sample(split: Split, most: int) -> Split:
    """The same examples in every run and process."""
    if (size := len(whole := _cuttable(split))) <= most:
        return split
    order = torch.randperm(size, generator=torch.Generator().manual_seed(0))
    return whole.part(order[:most].sort().values)


def _is_small(split: Split) -> bool:
    asked = (len(ids) for piece in split.query.pieces() for ids in piece.nodes.values())
    return sum(asked) <= MOST_PLANNED_NODES
