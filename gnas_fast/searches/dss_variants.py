"""What DSS is compared with: smaller spaces of cells, and random search."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from gnas_fast.searches.dss import ALWAYS, CELL_DEFAULTS, DSS, CellMethod, OneShot
from gnas_fast.searches.finalists import Finalist, best_sampled
from gnas_fast.searches.trainer import Trainer
from gnas_fast.spaces import Architecture, Cell
from gnas_fast.spaces.cell_layout import EDGES, Subsets
from gnas_fast.tasks import StaticData


@dataclass(frozen=True, kw_only=True)
class FixedSpace(OneShot):
    """One round with, for each coefficient, the operation that the paper found best alone."""

    name: ClassVar[str] = "fixed-space"
    default_preset: ClassVar[dict[str, Any]] = CELL_DEFAULTS

    candidates: Sequence[str] = (
        "const-mean-elu",
        "gcn-sum-softplus",
        "gat-sum-tanh",
        "sym_gat-sum-sigmoid",
        "cos-sum-linear",
        "linear-sum-tanh",
        "gene_linear-mlp-elu",
    )


@dataclass(frozen=True, kw_only=True)
class RandomSpace(DSS):
    """The first round of DSS alone: each edge has a random subset that never changes."""

    name: ClassVar[str] = "random-space"
    default_preset: ClassVar[dict[str, Any]] = CELL_DEFAULTS

    def rounds(self) -> list[Subsets]:
        return super().rounds()[:1]


@dataclass(frozen=True, kw_only=True)
class RandomCells(CellMethod):
    """Random cells, each trained from scratch under the retraining settings."""

    name: ClassVar[str] = "random"

    samples: int = 20
    seconds: float = 0.0  # if set, it takes the place of `samples`

    def search(self, data: StaticData, trainer: Trainer) -> Architecture:
        subsets = [[*self.candidates, *ALWAYS]] * EDGES

        def draw() -> Finalist:
            return self.finalist(data, Cell.derive(subsets, torch.rand(EDGES, len(subsets[0]))))

        return best_sampled(draw, trainer, self.samples, self.seconds)
