"""What a search method is: its settings, and how it finds and retrains an architecture."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from typing import Any, ClassVar, Self

import torch

from gnas_fast.graph.checks import check_count
from gnas_fast.memory import bytes_in
from gnas_fast.searches.batches import BatchTrainer
from gnas_fast.searches.cost import ALL, CPU, FULL, Cost
from gnas_fast.searches.finalists import SEARCHED, Finalist, best_of
from gnas_fast.searches.footprint import Work
from gnas_fast.searches.trainer import Trainer
from gnas_fast.searches.tuning import Grid, tune
from gnas_fast.spaces import Architecture, Space
from gnas_fast.tasks import Task

PRESETS = ("default", "paper")
_LONGEST_STEP = 1.0  # seconds, under the default preset


@dataclass(frozen=True, kw_only=True)
class Method:
    """A subclass's fields are its settings, and their defaults are the `paper` preset."""

    name: ClassVar[str]
    takes: ClassVar[type]  # the class of data
    default_preset: ClassVar[dict[str, Any]] = {}  # where it departs from the paper
    grid: ClassVar[Grid] = {"retrain_rate": (0.03, 0.01, 0.003), "retrain_decay": (0, 1e-4, 1e-3)}
    cuttable: ClassVar[bool] = True  # whether its networks can train on mini-batches

    retrain_rate: float
    retrain_decay: float
    retrain_epochs: int
    retrain_patience: int
    trials: int | None = None  # points of `grid` to try before retraining
    rivals: Sequence[str] = ()  # methods to run too, whose scores join the baselines
    # The library chooses those of the next three that are None.
    batch_size: int | str | None = None  # examples per step, or "full"
    neighbours: int | Sequence[int] | str | None = None  # the most per hop, or "all"
    memory: int | str | None = None  # the limit, in bytes or as "8GB"
    longest_step: float = 0.0  # if set, a full batch of more seconds gives way to mini-batches

    def task(self, data: Any, device: torch.device) -> Task:
        return data.task(device)

    def sized(self, cost: Cost) -> Self:
        """This method with the batches that an estimate decided on."""
        return replace(self, batch_size=cost.batch_size, neighbours=cost.neighbours)

    @property
    def caps(self) -> Sequence[int] | None:
        """The `neighbours` of a space."""
        return self.neighbours if isinstance(self.neighbours, tuple) else None

    def works(self, data: Any) -> list[Work]:
        """The networks that a run trains, for the estimate of its cost."""
        return [Work((1, 1), 64, self.expected_epochs(3))]

    def expected_epochs(self, trainings: float) -> float:
        """Of so many trainings beside the `trials`; most stop early."""
        each = min(self.retrain_epochs, 3 * self.retrain_patience)
        return each * (trainings + (self.trials or 0))

    def trainer(self, data: Any, device: torch.device) -> Trainer:
        """Built anew in each process, so it must follow from the arguments and settings alone."""
        if isinstance(self.batch_size, int):
            trainer: Trainer = BatchTrainer(self.task(data, CPU), device, self.batch_size)
        else:
            trainer = Trainer(self.task(data, device), device)
        trainer.data = data
        return trainer

    def paced(self, trainer: Trainer) -> Self:
        """This method, with its retraining limits in the task's own epochs."""
        return self

    def adopt(self, data: Any, architecture: Architecture) -> Architecture:
        """An architecture that was found earlier, fitted to `data`."""
        return architecture

    def search(self, data: Any, trainer: Trainer) -> Architecture:
        raise NotImplementedError

    def retraining_space(self, data: Any) -> Space:
        raise NotImplementedError

    def choose(self, data: Any, found: Architecture, trainer: Trainer) -> Finalist:
        """What to retrain on all seeds, by validation scores alone."""
        return best_of(self.finalists(data, found, trainer), trainer)

    def finalists(self, data: Any, found: Architecture, trainer: Trainer) -> list[Finalist]:
        """The architecture that was found, tuned if there are `trials`. Subclasses add others."""

        def build(point: dict[str, Any]) -> Finalist:
            return self.paced(trainer).finalist(data, found, **point)

        return [tune(build, self.grid, self.trials, trainer) if self.trials else build({})]

    def finalist(
        self, data: Any, architecture: Architecture, name: str = SEARCHED, **changes: Any
    ) -> Finalist:
        """`architecture` under the retraining settings, with `changes` to any setting."""
        changed = replace(self, **changes)
        return Finalist(
            name=name,
            architecture=architecture,
            space=changed.retraining_space(data),
            rate=changed.retrain_rate,
            decay=changed.retrain_decay,
            epochs=changed.retrain_epochs,
            patience=changed.retrain_patience,
            changes=changes,
        )

    @classmethod
    def configure(
        cls, preset: str, settings: Mapping[str, Any], published: Mapping[str, Any] = {}
    ) -> Self:
        """`published` holds the data's own settings, which only the `paper` preset follows."""
        if preset not in PRESETS:
            raise ValueError(f"there is no preset {preset!r}; choose from {', '.join(PRESETS)}")
        names = [field.name for field in fields(cls)]
        if unknown := settings.keys() - names:
            name = min(unknown)
            matches = get_close_matches(name, names, n=1)
            advice = f"the nearest is {matches[0]!r}" if matches else f"it has {', '.join(names)}"
            raise ValueError(f"{cls.name} has no setting {name!r}; {advice}")
        usual: dict[str, Any] = {"longest_step": _LONGEST_STEP} | cls.default_preset
        base = usual if preset == "default" else published
        return cls(**{name: base[name] for name in names if name in base} | dict(settings))

    def __post_init__(self) -> None:
        self._check_batches()
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int or (field.type == int | None and value is not None):
                object.__setattr__(self, field.name, check_count(field.name, value, least=1))
            elif field.type is float:
                limit = 1 if field.name.endswith(("dropout", "share")) else math.inf
                if not (isinstance(value, int | float) and 0 <= value < limit):
                    raise ValueError(f"{field.name} must lie in [0, {limit}), not be {value!r}")
            elif field.type is bool and not isinstance(value, bool):
                raise ValueError(f"{field.name} must be true or false, not {value!r}")
            elif field.type == Sequence[str] and not isinstance(value, list | tuple):
                raise ValueError(f"{field.name} must be a list of names, not {value!r}")

    def _check_batches(self) -> None:
        def counts(name: str, word: str, values: Sequence[Any]) -> tuple[int, ...]:
            if not values or any(isinstance(value, str) for value in values):
                raise ValueError(f'{name} takes numbers or "{word}", not {getattr(self, name)!r}')
            return tuple(check_count(name, value, least=1) for value in values)

        if self.batch_size not in (None, FULL):
            object.__setattr__(self, "batch_size", *counts("batch_size", FULL, [self.batch_size]))
        if (caps := self.neighbours) not in (None, ALL):
            listed = caps if isinstance(caps, list | tuple) else [caps]
            object.__setattr__(self, "neighbours", counts("neighbours", ALL, listed))
        if self.memory is not None:
            bytes_in(self.memory)
