"""The retraining settings of methods for static graphs, and the hand-designed baselines."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from gnas_fast.searches.batches import STATIC_EPOCH_STEPS
from gnas_fast.searches.finalists import SEARCHED, Finalist
from gnas_fast.searches.footprint import Work
from gnas_fast.searches.method import Method
from gnas_fast.searches.trainer import Fit, Trainer, Watcher
from gnas_fast.searches.tuning import Grid
from gnas_fast.spaces import Architecture, Network
from gnas_fast.spaces.standard import WHOLE_GRAPH_ONLY, Standard, StandardSpace
from gnas_fast.tasks import NodeData, StaticData
from gnas_fast.tasks.consistency import ConsistentLabels
from gnas_fast.tasks.nodes import LabelledNodes


@dataclass(frozen=True, kw_only=True, eq=False)
class _Consistent(Finalist):
    classes: int
    weight: float

    def train(self, trainer: Trainer, watch: Watcher | None = None) -> tuple[Network, Fit]:
        (labelled,) = self.splits or trainer.task.train
        assert isinstance(labelled, LabelledNodes)
        fresh = ConsistentLabels(labelled, self.classes, self.weight)
        return Finalist.train(replace(self, splits=[fresh], averaged=True), trainer, watch)


@dataclass(frozen=True, kw_only=True)
class StaticMethod(Method):
    takes: ClassVar[type] = StaticData
    grid: ClassVar[Grid] = {
        "retrain_channels": (16, 64, 128, 256),
        "retrain_rate": (0.05, 0.005, 0.001, 0.0001),
        "retrain_dropout": (0.0, 0.3, 0.6, 0.9),
        "retrain_decay": (1e-4, 5e-5),
    }

    retrain_channels: int = 64
    retrain_dropout: float = 0.5
    retrain_normalise: bool = False
    retrain_consistency: float = 0.0  # the weight of the loss on unlabelled nodes
    retrain_rate: float = 0.01
    retrain_decay: float = 5e-4
    retrain_epochs: int = 300
    retrain_patience: int = 50

    def finalist(
        self, data: StaticData, architecture: Architecture, name: str = SEARCHED, **changes: Any
    ) -> Finalist:
        plain = super().finalist(data, architecture, name, **changes)
        if not (weight := changes.get("retrain_consistency", self.retrain_consistency)):
            return plain
        if not isinstance(data, NodeData):
            raise ValueError(f"retrain_consistency needs node classes, not {data.kind}")
        return _Consistent(**vars(plain), classes=data.num_classes, weight=weight)

    def paced(self, trainer: Trainer) -> Self:
        """The limits suit epochs of few steps, so one of many mini-batches counts as several."""
        if not isinstance(self.batch_size, int):
            return self
        length = max(1, trainer.epoch_steps / STATIC_EPOCH_STEPS)
        return replace(
            self,
            retrain_epochs=math.ceil(self.retrain_epochs / length),
            retrain_patience=math.ceil(self.retrain_patience / length),
        )

    @property
    def widest(self) -> int:
        """The most channels that retraining or tuning takes."""
        tried = self.grid.get("retrain_channels", ()) if self.trials else ()
        return max([self.retrain_channels, *tried])

    def sizes(self, data: StaticData) -> dict[str, Any]:
        """The fields of a `StaticSpace` for retraining."""
        return {
            "in_channels": data.x.shape[1],
            "out_channels": data.out_channels,
            "out_shift": data.out_shift,
            "out_scale": data.out_scale,
            "out_range": data.out_range,
            "feature_scales": data.feature_scales,
            "channels": self.retrain_channels,
            "dropout": self.retrain_dropout,
            "normalise": self.retrain_normalise,
            "neighbours": self.caps,
        }


@dataclass(frozen=True, kw_only=True)
class Baseline(StaticMethod):
    """The standard network of the subclass's name. Validation chooses how features are scaled."""

    def search(self, data: StaticData, trainer: Trainer) -> Standard:
        return Standard(self.name)

    def __init_subclass__(cls) -> None:
        cls.cuttable = cls.name not in WHOLE_GRAPH_ONLY

    def works(self, data: StaticData) -> list[Work]:
        return [Work((1, 1), self.widest, self.expected_epochs(5), fused=False)]

    def retraining_space(self, data: StaticData) -> StandardSpace:
        return StandardSpace(**self.sizes(data))

    def finalists(self, data: StaticData, found: Architecture, trainer: Trainer) -> list[Finalist]:
        if self.trials or self.retrain_normalise:
            return super().finalists(data, found, trainer)
        paced = self.paced(trainer)
        return [
            paced.finalist(data, found, "raw features"),
            paced.finalist(data, found, "unit features", retrain_normalise=True),
        ]


class MLP(Baseline):
    name = "mlp"


class GCN(Baseline):
    name = "gcn"


class GAT(Baseline):
    name = "gat"


class ARMA(Baseline):
    name = "arma"


class APPNP(Baseline):
    name = "appnp"


BASELINES = (MLP, GCN, GAT, ARMA, APPNP)
