"""Models that are ready to train, and choosing among them on validation."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any

from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.jobs import Job, fresh_seed, run_jobs
from gnas_fast.searches.trainer import Fit, Trainer, Watcher
from gnas_fast.spaces import Architecture, Network, Space
from gnas_fast.tasks import Split

SEARCHED = "searched"  # the name of the finalist that is just what the search found


@dataclass(frozen=True, kw_only=True, eq=False)
class Finalist:
    """An architecture, its sizes and how to train it."""

    name: str = SEARCHED
    architecture: Architecture
    space: Space
    rate: float
    decay: float
    epochs: int
    patience: int | None  # None keeps the last epoch
    splits: Sequence[Split] | None = None  # to train on, in place of the task's
    averaged: bool = False  # whether a running mean of the weights is scored and kept
    changes: Mapping[str, Any] = field(default_factory=dict)  # what sets it apart, for the record

    def train(self, trainer: Trainer, watch: Watcher | None = None) -> tuple[Network, Fit]:
        """A fresh network, at its best epoch."""
        network = self.space.network(self.architecture).to(trainer.device)
        settings = self.rate, self.decay, self.epochs, self.patience
        return network, trainer.fit(network, *settings, self.splits, watch, self.averaged)


def _fitted(finalist: Finalist, trainer: Trainer) -> Outcome:
    return Outcome(finalist.train(trainer)[1])


def judge(
    finalists: Sequence[Finalist], trainer: Trainer, repeats: int = 1, activity: str = "finalists"
) -> list[float]:
    """Each one's merit on validation, from the same `repeats` seeds for all."""
    seeds = [fresh_seed() for _ in range(repeats)]
    jobs = [Job(partial(_fitted, finalist), seed) for finalist in finalists for seed in seeds]
    outcomes = iter(run_jobs(trainer, jobs, activity))
    return [record(finalist, [next(outcomes) for _ in seeds], trainer) for finalist in finalists]


def record(finalist: Finalist, outcomes: Sequence[Outcome], trainer: Trainer) -> float:
    """Put its mean score on record and give its merit, the least if it diverged or never ran."""
    fits = [Fit(*outcome.value) for outcome in outcomes if outcome.value is not None]
    if not fits:
        return -math.inf
    score = None if any(fit.diverged for fit in fits) else statistics.fmean(f.score for f in fits)
    if score is None:
        trainer.notes.append(f"finalist '{finalist.name}' diverged and was passed over")
    trainer.cut_short |= any(fit.cut_short for fit in fits)
    entry = {"name": finalist.name, "validation": score, "runs": len(fits)}
    trainer.compared_architectures.append(finalist.architecture)
    trainer.finalists.append(entry | {"changes": dict(finalist.changes)})
    return -math.inf if score is None else trainer.task.merit(score)


def best_of(finalists: Sequence[Finalist], trainer: Trainer, repeats: int = 1) -> Finalist:
    """The best on validation; the earlier one wins a tie. A lone finalist is not trained."""
    if len(finalists) == 1:
        return finalists[0]
    merits = judge(finalists, trainer, repeats)
    return finalists[merits.index(max(merits))]


def best_sampled(
    draw: Callable[[], Finalist], trainer: Trainer, samples: int, seconds: float = 0.0
) -> Architecture:
    """Random search: train `samples` draws or, given `seconds`, as many as start in that time."""
    start, best, best_merit = trainer.clock.elapsed, None, -math.inf
    for number in count(1):
        finalist = draw()
        _, fit = finalist.train(trainer)
        trainer.search_epochs += fit.epochs
        if fit.diverged:
            trainer.notes.append(f"sample {number} diverged and was passed over")
        else:
            trainer.history.append({"stage": f"sample {number}", "validation": fit.score})
            if trainer.task.merit(fit.score) > best_merit:
                best, best_merit = finalist.architecture, trainer.task.merit(fit.score)
        done, total = (trainer.clock.elapsed - start, seconds) if seconds else (number, samples)
        trainer.progress("search", math.ceil(min(done, total)), math.ceil(total))
        if trainer.decide(done >= total) or trainer.out_of_time():
            break
    if best is None:
        raise FloatingPointError("every sample diverged: scale the features or lower the rate")
    return best
