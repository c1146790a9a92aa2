"""Searching cells with a dynamic search space (DSS), or with all candidates at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, ClassVar

import torch

from gnas_fast.ops import CANDIDATES, Candidates
from gnas_fast.searches.adam import Adam
from gnas_fast.searches.contest import hold_contest, propagating
from gnas_fast.searches.finalists import SEARCHED, Finalist
from gnas_fast.searches.footprint import Work
from gnas_fast.searches.rounds import ALWAYS, ReusingRoundTrainer, RoundTrainer, SupernetEpoch
from gnas_fast.searches.static import StaticMethod
from gnas_fast.searches.trainer import Fit, Trainer
from gnas_fast.spaces import Architecture, Cell, CellSpace, Propagation
from gnas_fast.spaces.cell import CellSupernet
from gnas_fast.spaces.cell_layout import EDGES, FAN_IN, Subsets
from gnas_fast.tasks import StaticData

_CONTEST_TRAININGS = 4  # of a cell, that cost about as much as a contest and what follows it

CELL_DEFAULTS = {
    "retrain_channels": 64,
    "retrain_dropout": 0.8,
    "retrain_rate": 0.005,
    "retrain_decay": 2e-3,
}


@dataclass(frozen=True, kw_only=True)
class CellMethod(StaticMethod):
    """The operations that cells are made of, and how a cell is retrained."""

    default_preset: ClassVar[dict[str, Any]] = CELL_DEFAULTS

    candidates: Sequence[str] = CANDIDATES
    contest: bool = False  # whether propagation networks compete with the cell
    retrain_channels: int = 128
    retrain_dropout: float = 0.6
    retrain_edge_dropout: float = 0.0
    retrain_node_dropout: float = 0.0  # of the propagation networks; a cell has none
    retrain_rate: float = 0.001
    retrain_decay: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        names = tuple(
            n for n in dict.fromkeys(Candidates(self.candidates).names) if n not in ALWAYS
        )
        if not names:
            raise ValueError("candidates must name an operation besides identity and none")
        object.__setattr__(self, "candidates", names)

    def choose(self, data: StaticData, found: Architecture, trainer: Trainer) -> Finalist:
        cell = super().choose(data, found, trainer)
        return hold_contest(self.paced(trainer), data, cell, trainer) if self.contest else cell

    def finalist(
        self, data: StaticData, architecture: Architecture, name: str = SEARCHED, **changes: Any
    ) -> Finalist:
        if isinstance(architecture, Propagation):  # the winner of an earlier contest
            return propagating(self).finalist(data, architecture, name, **changes)
        return super().finalist(data, architecture, name, **changes)

    def works(self, data: StaticData) -> list[Work]:
        trainings = _CONTEST_TRAININGS if self.contest else 3
        return [Work((2, 2, 2, 2, 1), self.widest, self.expected_epochs(trainings))]

    def retraining_space(self, data: StaticData) -> CellSpace:
        return CellSpace(**self.sizes(data), edge_dropout=self.retrain_edge_dropout)


@dataclass(frozen=True, kw_only=True)
class OneShot(CellMethod):
    """One supernet with every candidate on every edge."""

    name: ClassVar[str] = "oneshot"
    default_preset: ClassVar[dict[str, Any]] = CELL_DEFAULTS | {
        "epochs": 30,
        "contest": True,
        "rivals": ("mlp", "gcn"),
    }

    epochs: int = 100  # of each supernet
    channels: int = 16
    dropout: float = 0.6
    rate: float = 0.007
    decay: float = 3e-4
    architecture_rate: float = 0.1
    architecture_decay: float = 1e-3

    def space(self, data: StaticData) -> CellSpace:
        space = CellSpace(**self.sizes(data))
        return replace(space, channels=self.channels, dropout=self.dropout, normalise=False)

    def works(self, data: StaticData) -> list[Work]:
        mixed, rounds = self._search_size()
        operations = (*(mixed * edges for edges in FAN_IN * 2), 1)
        return [Work(operations, self.channels, rounds * self.epochs, True), *super().works(data)]

    def _search_size(self) -> tuple[int, int]:
        """The candidates on an edge, and the rounds."""
        return len(self.candidates), 1

    def search(self, data: StaticData, trainer: Trainer) -> Cell:
        return self._run_rounds(self.space(data), trainer, [[self.candidates] * EDGES], keep=0)

    def supernet_epoch(self, supernet: CellSupernet, trainer: Trainer) -> SupernetEpoch:
        weights = Adam(supernet.weights(), self.rate, self.decay, supernet.undecayed_weights())
        alpha = Adam([supernet.alpha], self.architecture_rate, self.architecture_decay)
        return SupernetEpoch(supernet, weights, alpha, trainer)

    def _run_rounds(
        self, space: CellSpace, trainer: Trainer, rounds: Sequence[Subsets], keep: int
    ) -> Cell:
        """Each round adds its newcomers to the best `keep` candidates of the one before."""

        def count_epoch() -> None:
            trainer.search_epochs += 1
            trainer.progress("search", trainer.search_epochs, len(rounds) * self.epochs)

        train = self._build_round_trainer(space, trainer, rounds).train_supernet
        kept: Subsets = [[]] * EDGES
        cell = None
        for number, newcomers in enumerate(rounds, 1):
            offered: Subsets = [[*old, *new] for old, new in zip(kept, newcomers, strict=True)]
            supernet, fit = train(offered, count_epoch)
            if fit.diverged:
                offered = self._without_diverging(train, trainer, offered)
                supernet, fit = train(offered)
            if fit.cut_short and cell is not None:
                break
            if fit.diverged:
                trainer.notes.append(f"round {number} diverged, and its newcomers were dropped")
                continue
            cell, kept = supernet.derive(), _strongest(supernet, keep)
            entry = {"stage": f"round {number}", "validation": fit.score}
            trainer.history.append(entry | {"architecture": cell.to_json()})
            if fit.cut_short:
                break
        if cell is None:
            raise FloatingPointError("every round diverged: scale the features or lower `rate`")
        return cell

    def _build_round_trainer(
        self, space: CellSpace, trainer: Trainer, rounds: Sequence[Subsets]
    ) -> RoundTrainer:
        def build_epoch(supernet: CellSupernet) -> SupernetEpoch:
            return self.supernet_epoch(supernet, trainer)

        if len(rounds) == 1 or not trainer.can_replay:
            return RoundTrainer(space, trainer, self.epochs, build_epoch)
        max_size = self._search_size()[0]
        return ReusingRoundTrainer(
            space, trainer, self.epochs, build_epoch, self.candidates, max_size
        )

    def _without_diverging(
        self,
        train: Callable[[Subsets], tuple[CellSupernet, Fit]],
        trainer: Trainer,
        offered: Subsets,
    ) -> Subsets:
        """One NaN spoils a whole mixture, so try each candidate alone to find who is to blame."""
        if train([[]] * EDGES)[1].diverged:
            raise FloatingPointError(
                "training diverges even without message passing: scale the features or lower `rate`"
            )
        for name in dict.fromkeys(name for names in offered for name in names):
            if train([[name]] * EDGES)[1].diverged:
                offered = [[other for other in names if other != name] for names in offered]
                if (note := f"{name} diverged and was dropped") not in trainer.notes:
                    trainer.notes.append(note)
        return offered


@dataclass(frozen=True, kw_only=True)
class DSS(OneShot):
    """Rounds of small supernets, in which each edge works through its own shuffled queue."""

    name: ClassVar[str] = "dss"

    subset: int = 10  # operations on an edge, with identity and none
    keep: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subset <= self.keep + len(ALWAYS):
            raise ValueError(f"subset must exceed keep + {len(ALWAYS)}, to have room for newcomers")

    def search(self, data: StaticData, trainer: Trainer) -> Cell:
        return self._run_rounds(self.space(data), trainer, self.rounds(), self.keep)

    def rounds(self) -> list[Subsets]:
        """Each round's newcomers."""
        count = len(self.candidates)
        queues = [
            [self.candidates[i] for i in torch.randperm(count).tolist()] for _ in range(EDGES)
        ]
        return [[queue[start:stop] for queue in queues] for start, stop in pairwise(self._cuts())]

    def _cuts(self) -> list[int]:
        count, places = len(self.candidates), self.subset - len(ALWAYS)
        return [0, *range(places, count, places - self.keep), count]

    def _search_size(self) -> tuple[int, int]:
        return self._cuts()[1], len(self._cuts()) - 1


def _strongest(supernet: CellSupernet, count: int) -> Subsets:
    order = supernet.alpha.argsort(dim=1, descending=True, stable=True).tolist()
    return [
        [names[i] for i in ranks if names[i] not in ALWAYS][:count]
        for names, ranks in zip(supernet.subsets, order, strict=True)
    ]
