"""What the methods for temporal graphs share, and the hand-designed baselines."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch

from gnas_fast.searches.footprint import Work
from gnas_fast.searches.method import Method
from gnas_fast.searches.trainer import Trainer
from gnas_fast.spaces import TypedStandard, TypedStandardSpace
from gnas_fast.spaces.typed_standard import WHOLE_GRAPH_ONLY
from gnas_fast.tasks import Task, WindowedData

_LEAST_STEPS = 2  # of an epoch; with fewer, patience runs out on the first plateau
TRAINING_DEFAULTS: dict[str, Any] = {
    "channels": 16,
    "examples": 20_000,
    "epoch_steps": 32,
    "retrain_decay": 1e-4,
    "retrain_epochs": 150,
    "retrain_patience": 20,
}


@dataclass(frozen=True, kw_only=True)
class WindowedMethod(Method):
    takes: ClassVar[type] = WindowedData

    channels: int = 8
    layers: int = 2
    heads: int = 2
    history: bool = False  # whether the encoders and the head read statistics of the whole past
    embeddings: bool = True  # with `history`, whether types without features still learn one
    examples: int | None = None  # train only on the newest targets that hold so many
    epoch_steps: int | None = None  # a longer pass over the targets counts as several epochs
    retrain_rate: float = 0.01
    retrain_decay: float = 0.0
    retrain_epochs: int = 500
    retrain_patience: int = 10

    def task(self, data: WindowedData, device: torch.device) -> Task:
        return data.task(device, self.examples)

    def sizes(self, data: WindowedData) -> dict[str, Any]:
        """The fields of a `WindowSpace`."""
        own = "channels", "heads", "history", "embeddings"
        caps = {"neighbours": self.caps}
        return data.describe() | {name: getattr(self, name) for name in own} | caps

    def works(self, data: WindowedData) -> list[Work]:
        return [Work((1,) * self.layers, self.channels, self.expected_epochs(3))]

    def passes(self, epochs: int, trainer: Trainer) -> int:
        """How many passes over the training targets make so many epochs."""
        if self.epoch_steps is None:
            return epochs
        steps = trainer.epoch_steps
        return math.ceil(epochs * min(max(steps, _LEAST_STEPS), self.epoch_steps) / steps)

    def paced(self, trainer: Trainer) -> Self:
        return replace(
            self,
            retrain_epochs=self.passes(self.retrain_epochs, trainer),
            retrain_patience=self.passes(self.retrain_patience, trainer),
        )


@dataclass(frozen=True, kw_only=True)
class TypedBaseline(WindowedMethod):
    """The standard network of the subclass's name."""

    default_preset: ClassVar[dict[str, Any]] = TRAINING_DEFAULTS

    def search(self, data: WindowedData, trainer: Trainer) -> TypedStandard:
        return TypedStandard(self.name)

    def works(self, data: WindowedData) -> list[Work]:
        return [work._replace(fused=False) for work in super().works(data)]

    def retraining_space(self, data: WindowedData) -> TypedStandardSpace:
        changing = any(x.dim() == 3 for x in data.features.values())
        return TypedStandardSpace(**self.sizes(data), layers=self.layers, changing=changing)


TYPED_BASELINES: list[type[Method]] = [
    type(name.upper(), (TypedBaseline,), {"name": name, "cuttable": name not in WHOLE_GRAPH_ONLY})
    for name in ("mlp", "gcn", "gat", "rgcn", "hgt", "htgnn")
]
