"""Training the supernet of one round of a cell search."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gnas_fast.randomness import seeded
from gnas_fast.searches.adam import Adam, frozen
from gnas_fast.searches.trainer import Fit, Trainer
from gnas_fast.spaces import CellSpace
from gnas_fast.spaces.cell import CellSupernet, ReusableCellSupernet
from gnas_fast.spaces.cell_layout import Subsets

ALWAYS = ("identity", "none")  # on every edge, in every round


class SupernetEpoch:
    """A step on the weights, then one on α. A call returns the validation loss."""

    def __init__(
        self, supernet: CellSupernet, weights: Adam, alpha: Adam, trainer: Trainer
    ) -> None:
        def run_epoch() -> Tensor:
            trainer.train_weights(supernet, weights, brief=True)
            return alpha.minimise(lambda: trainer.loss(supernet, trainer.task.validation))

        self.optimisers, self._run_epoch = (weights, alpha), trainer.replayed(run_epoch)

    def __call__(self) -> Tensor:
        return self._run_epoch()


class RoundTrainer:
    """Trains a new supernet in each round."""

    def __init__(
        self,
        space: CellSpace,
        trainer: Trainer,
        epoch_count: int,
        build_epoch: Callable[[CellSupernet], SupernetEpoch],
    ) -> None:
        self._space, self._trainer = space, trainer
        self._epoch_count, self._build_epoch = epoch_count, build_epoch

    def train_supernet(
        self, offered: Subsets, after_epoch: Callable[[], None] = lambda: None
    ) -> tuple[CellSupernet, Fit]:
        """A newly initialised supernet of the `offered` operations, after its epochs."""
        size = max(map(len, offered))  # `none` pads the edges whose candidates diverged
        subsets = [[*names, *ALWAYS, *["none"] * (size - len(names))] for names in offered]
        supernet = self._space.supernet(subsets)
        with frozen(supernet):
            fit = self._trainer.resumable(
                supernet, lambda: self._fit_supernet(supernet, after_epoch), after_epoch
            )
        return supernet, fit

    def _fit_supernet(self, supernet: CellSupernet, after_epoch: Callable[[], None]) -> Fit:
        supernet.to(self._trainer.device)
        fit = self._run_epochs(supernet, self._build_epoch(supernet), after_epoch)
        supernet.cpu()  # where a resumed run derives its cell too
        return fit

    def _run_epochs(
        self, supernet: CellSupernet, epoch: SupernetEpoch, after_epoch: Callable[[], None]
    ) -> Fit:
        trainer, clock, done = self._trainer, self._trainer.clock, 0
        while not done or (done < self._epoch_count and clock.left > 0):
            epoch()
            if clock.left < math.inf and trainer.device.type == "cuda":
                torch.cuda.synchronize(trainer.device)  # the clock does not see queued epochs
            after_epoch()
            done += 1
        # A NaN at any step reaches the parameters and stays, so one look at the end is enough.
        score = trainer.score(supernet, trainer.validation)
        return Fit(score, done, math.isnan(score), cut_short=clock.left <= 0)


class ReusingRoundTrainer(RoundTrainer):
    """Trains every round in one supernet, with one optimiser state and one CUDA graph.

    An edge is offered at most `max_size` of the `candidates` at a time.
    """

    def __init__(
        self,
        space: CellSpace,
        trainer: Trainer,
        epoch_count: int,
        build_epoch: Callable[[CellSupernet], SupernetEpoch],
        candidates: Sequence[str],
        max_size: int,
    ) -> None:
        super().__init__(space, trainer, epoch_count, build_epoch)
        with seeded(0):  # the constructor samples initial weights, which each round overwrites
            supernet = ReusableCellSupernet(space, candidates, max_size + len(ALWAYS), max_size)
        self._supernet = supernet.to(trainer.device).requires_grad_(False)
        self._epoch = build_epoch(self._supernet)

    def _fit_supernet(self, supernet: CellSupernet, after_epoch: Callable[[], None]) -> Fit:
        self._supernet.load_supernet(supernet)
        for optimiser in self._epoch.optimisers:
            optimiser.reset_state()
        fit = self._run_epochs(self._supernet, self._epoch, after_epoch)
        self._supernet.store_weights(supernet)
        return fit
