"""Training the chosen finalist for good: on several seeds to score it, then on all the data."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast.randomness import seeded
from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.epochs import finite_score
from gnas_fast.searches.finalists import Finalist
from gnas_fast.searches.jobs import Job, run_jobs
from gnas_fast.searches.trainer import Fit, Trainer
from gnas_fast.spaces import Network


class Run(NamedTuple):
    seed: int
    fit: Fit
    test: float
    details: dict[str, float]
    weights: Mapping[str, Tensor]


def retrain(finalist: Finalist, trainer: Trainer, seeds: range) -> list[Run]:
    """The runs that gave a score. Only the first counts if the budget cuts it short."""
    jobs = [Job(partial(_scored, finalist), seed, needed=seed == seeds[0]) for seed in seeds]
    runs: list[Run] = []
    for number, (value, weights) in enumerate(run_jobs(trainer, jobs, "retrain"), 1):
        if value is None:
            continue
        run = Run(seeds[number - 1], Fit(*value["fit"]), value["test"], value["details"], weights)
        trainer.cut_short |= run.fit.cut_short
        if math.isnan(run.test):
            trainer.notes.append(f"retraining run {number} diverged and was left out")
        elif not (runs and run.fit.cut_short):
            if run.fit.diverged:
                trainer.notes.append(f"retraining run {number} diverged in epoch {run.fit.epochs}")
            runs.append(run)
    return runs


def refit(finalist: Finalist, run: Run, trainer: Trainer) -> Mapping[str, Tensor] | None:
    """The weights of `run` made again, for as many epochs, with the held-out examples too."""
    longer = replace(finalist, epochs=run.fit.best_epoch, patience=None)
    ((value, weights),) = run_jobs(trainer, [Job(partial(_refitted, longer), run.seed)], "refit")
    fit = None if value is None else Fit(*value)
    if fit is None or fit.cut_short or fit.diverged:
        cause = "diverged" if fit and fit.diverged else "did not fit in the budget"
        trainer.notes.append(f"the refit on all the data {cause}, so the model is the scored one")
        return None
    return weights


def network_with(
    finalist: Finalist, weights: Mapping[str, Tensor], device: torch.device
) -> Network:
    with seeded(0):  # building draws initial weights
        network = finalist.space.network(finalist.architecture)
    network.load_state_dict(weights)
    return network.to(device).eval()


def _scored(finalist: Finalist, trainer: Trainer) -> Outcome:
    network, fit = finalist.train(trainer)
    task, test, details = trainer.task, math.nan, {}
    if not math.isnan(fit.score):
        with torch.no_grad():
            outputs = trainer.outputs(network, task.test)
        if not math.isnan(test := finite_score(task.test, outputs)):
            details = trainer.data.details(task, network, outputs)
    return Outcome({"fit": fit, "test": test, "details": details}, _weights(network))


def _refitted(finalist: Finalist, trainer: Trainer) -> Outcome:
    assert trainer.task.everything is not None
    network, fit = replace(finalist, splits=trainer.task.everything()).train(trainer)
    return Outcome(fit, _weights(network))


def _weights(network: Network) -> dict[str, Tensor]:
    return {name: x.cpu() for name, x in network.state_dict().items()}
