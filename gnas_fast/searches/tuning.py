"""Tuning a finalist's settings over a grid, with Optuna."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from itertools import accumulate, product
from typing import Any

from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.finalists import Finalist, best_of, record
from gnas_fast.searches.jobs import Job, fresh_seed, run_jobs
from gnas_fast.searches.trainer import Fit, Trainer

Grid = Mapping[str, Sequence[Any]]  # setting -> values
Build = Callable[[dict[str, Any]], Finalist]

_PRUNE_EVERY = 25  # epochs
_WAVE = 5  # trials that know only those of earlier waves, and so can run at once


def tune(build: Build, grid: Grid, trials: int, trainer: Trainer) -> Finalist:
    """The best of `trials` distinct points. If that covers the grid, none is pruned."""
    grid = {name: [x for i, x in enumerate(xs) if x not in xs[:i]] for name, xs in grid.items()}
    if trials >= math.prod(map(len, grid.values())):
        points = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
        return best_of([build(point) for point in points], trainer)

    import optuna

    with _silenced():
        study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(seed=fresh_seed(), constant_liar=True),
            pruner=optuna.pruners.MedianPruner(),
        )
        for first in range(0, trials, _WAVE):
            if trainer.out_of_time():
                break
            size = min(_WAVE, trials - first)
            _run_wave(study, size, build, grid, trainer, f"trials {first + 1} to {first + size}")
    finished = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
    return build(study.best_params if finished else {})


def _run_wave(
    study: Any, size: int, build: Build, grid: Grid, trainer: Trainer, activity: str
) -> None:
    from optuna.trial import TrialState

    trials = [_ask_new_point(study, grid) for _ in range(size)]
    finalists = [build(trial.params) for trial in trials]
    # Each job reports to its own copy of the study, as it must on another machine.
    jobs = [
        Job(partial(_try, finalist, deepcopy(trial)), fresh_seed())
        for finalist, trial in zip(finalists, trials, strict=True)
    ]
    outcomes = run_jobs(trainer, jobs, activity)
    merits = []
    for trial, finalist, outcome in zip(trials, finalists, outcomes, strict=True):
        curve = () if outcome.value is None else Fit(*outcome.value).curve
        bests = enumerate(accumulate(map(trainer.task.merit, curve), max), 1)
        pruned = any(_lags(trial, epoch, best) for epoch, best in bests)
        merits.append(-math.inf if pruned else record(finalist, [outcome], trainer))
    for trial, merit in zip(trials, merits, strict=True):
        if merit > -math.inf:
            study.tell(trial, merit)
        else:
            study.tell(trial, state=TrialState.PRUNED)


def _ask_new_point(study: Any, grid: Grid) -> Any:
    """The sampler's next trial. A repeated point walks randomly until it is a new one."""
    from optuna.distributions import CategoricalDistribution
    from optuna.trial import TrialState

    choices = {name: CategoricalDistribution(values) for name, values in grid.items()}
    tried = [trial.params for trial in study.get_trials(deepcopy=False)]
    trial = study.ask(choices)
    if trial.params not in tried:
        return trial
    point, generator = dict(trial.params), random.Random(fresh_seed())
    while point in tried:
        name = generator.choice(list(grid))
        point[name] = generator.choice(grid[name])
    study.tell(trial, state=TrialState.FAIL)  # which the sampler ignores
    study.enqueue_trial(point)
    return study.ask(choices)


def _try(finalist: Finalist, trial: Any, trainer: Trainer) -> Outcome:
    def watch(epoch: int, best: float) -> bool:
        return _lags(trial, epoch, trainer.task.merit(best))

    return Outcome(finalist.train(trainer, watch)[1])


def _lags(trial: Any, epoch: int, merit: float) -> bool:
    if epoch % _PRUNE_EVERY:
        return False
    trial.report(merit, epoch)
    return trial.should_prune()


@contextmanager
def _silenced() -> Iterator[None]:
    from optuna import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
