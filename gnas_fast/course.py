"""The steps of a run: search, choose a finalist, retrain it, refit it, and compare."""

import math
import statistics
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from gnas_fast.randomness import seeded
from gnas_fast.runs import Result
from gnas_fast.searches import Finalist, Method, Trainer
from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.contest import PROPAGATION_SETTINGS, propagating
from gnas_fast.searches.jobs import Job, run_jobs
from gnas_fast.searches.retraining import network_with, refit, retrain
from gnas_fast.searches.static import StaticMethod
from gnas_fast.spaces import Architecture, Propagation

# Each step's share of the time that is left when it starts. Retraining gets more than the choice
# had, so the winner has the time that it took to win, and a refit gets as much again.
_SEARCH, _CHOICE, _RETRAINING, _BEFORE_A_REFIT, _LAST = 0.3, 0.3, 0.85, 0.45, 0.85
_RIVAL_RUNS = 3  # at most: a baseline should not cost as much as the search


@dataclass(frozen=True, kw_only=True)
class Course:
    method: Method
    preset: str
    runs: int
    seed: int
    settings: Mapping[str, Any] = field(default_factory=dict)  # as asked for, for the record
    rivals: Sequence[Method] = ()
    unscored_baselines: Mapping[str, str] = field(default_factory=dict)  # name -> cause
    refit: bool = False
    architecture: Architecture | None = None  # takes the search's place
    changes: Mapping[str, Any] | None = None  # to the settings; they take the choice's place

    def run(self, trainer: Trainer) -> Result:
        data, task, clock = trainer.data, trainer.task, trainer.clock
        if self.refit and task.everything is None:
            raise ValueError(f"{type(data).__name__} offers no refit on all its data")
        # First what no budget can shorten, so that the other steps share what it leaves.
        before = clock.elapsed
        baselines, details, unscored = {}, {}, dict(self.unscored_baselines) if self.runs else {}
        if self.runs:
            try:
                with seeded(self.seed, trainer.device):
                    baselines, details = data.baselines(task), data.baseline_details(task)
            except Exception as error:
                unscored["rules"] = describe_failure(error)
        on_baselines = clock.elapsed - before
        with seeded(self.seed, trainer.device), clock.share(_SEARCH if self.runs else _LAST):
            found = self.architecture or self.method.search(data, trainer)
        result = Result(
            architecture=found,
            searched=found,
            data=str(data.name),
            about=repr(data),
            task=data.kind,
            pyg_options=dict(data.pyg_options),
            method=self.method.name,
            preset=self.preset,
            settings=dict(self.settings),
            seed=self.seed,
            backend=trainer.backend,
            device=str(trainer.device),
            search_seconds=clock.elapsed - on_baselines,
            search_epochs=trainer.search_epochs,
            metric=task.metric,
            lower_is_better=task.lower_is_better,
            test_example_count=len(task.test) if isinstance(task.test, Sized) else None,
            baselines=baselines,
            unscored_baselines=unscored,
            details=details,
            finalists=trainer.finalists,
            history=trainer.history,
        )
        if self.runs:
            self._retrain(result, self._choose(result, trainer), trainer)
            self._compare(result, trainer)
        result.notes = [*data.notes, *trainer.notes]
        result.notes += [f"the baseline {name} {cause}" for name, cause in unscored.items()]
        result.seconds, result.cut_short = clock.elapsed, trainer.cut_short
        if clock.left < 0:
            result.notes.append(
                f"the run took {math.ceil(-clock.left)} s more than its budget: indexing this "
                "data, the untrained baselines and one epoch cannot be cut short"
            )
        return result

    def _choose(self, result: Result, trainer: Trainer) -> Finalist:
        start, data, found = trainer.clock.elapsed, trainer.data, result.searched
        with seeded(self.seed, trainer.device), trainer.clock.share(_CHOICE):
            if self.changes is None:
                winner = self.method.choose(data, found, trainer)
            else:
                winner = self.method.paced(trainer).finalist(data, found, **self.changes)
        result.architecture, result.finalist = winner.architecture, winner.name
        result.finalist_changes = dict(winner.changes)
        result.searched_was_compared = found in trainer.compared_architectures
        result.settings = self._merge_settings(winner)
        result.choice_seconds = trainer.clock.elapsed - start
        return winner

    def _merge_settings(self, winner: Finalist) -> dict[str, Any]:
        """The method's settings, with the values under which `winner` trains."""
        actual = dict(winner.changes)
        if isinstance(winner.architecture, Propagation) and isinstance(self.method, StaticMethod):
            method = propagating(self.method)
            actual = {name: getattr(method, name) for name in PROPAGATION_SETTINGS} | actual
        return {name: actual.get(name, value) for name, value in self.settings.items()}

    def _retrain(self, result: Result, finalist: Finalist, trainer: Trainer) -> None:
        """Add each run's scores to `result`, and the model that is best on validation."""
        clock, start = trainer.clock, trainer.clock.elapsed
        with clock.share(_BEFORE_A_REFIT if self.refit else _RETRAINING):
            runs = retrain(finalist, trainer, range(self.seed + 1, self.seed + 1 + self.runs))
        if runs:
            result.validation, result.test = [r.fit.score for r in runs], [r.test for r in runs]
            result.curves = [list(run.fit.curve) for run in runs]
            if own := {k: statistics.fmean(r.details[k] for r in runs) for k in runs[0].details}:
                result.details = {"model": own, **result.details}
            best = max(runs, key=lambda run: trainer.task.merit(run.fit.score))
            with clock.share(_LAST):
                refitted = refit(finalist, best, trainer) if self.refit else None
            result.refitted = refitted is not None
            result.model = network_with(finalist, refitted or best.weights, trainer.device)
        result.retrain_seconds = clock.elapsed - start

    def _compare(self, result: Result, trainer: Trainer) -> None:
        if not self.rivals:
            return
        runs = min(self.runs, _RIVAL_RUNS)
        jobs = [
            Job(partial(_train_baseline, x, self.preset, runs, self.seed), 0) for x in self.rivals
        ]
        with trainer.clock.share(_LAST):
            try:
                values = [outcome.value for outcome in run_jobs(trainer, jobs, "baselines")]
            except OSError as error:  # such as a job that keeps killing its Ray worker
                values = [describe_failure(error)] * len(jobs)
        for rival, value in zip(self.rivals, values, strict=True):
            if value is None:
                result.unscored_baselines[rival.name] = "did not fit in the budget"
            elif isinstance(value, str):
                result.unscored_baselines[rival.name] = value
            else:
                result.baselines[rival.name] = statistics.mean(value)


def describe_failure(error: Exception) -> str:
    return f"failed: {type(error).__name__}: {error}"


def _train_baseline(method: Method, preset: str, runs: int, seed: int, host: Trainer) -> Outcome:
    """The test scores, or the cause of a failure as text: no baseline may cost the user the model.

    None if the budget truncated the training, as that score would favour the search.
    """
    try:
        trainer = method.trainer(host.data, host.device)
        trainer.clock = host.clock
        result = Course(method=method, preset=preset, runs=runs, seed=seed).run(trainer)
    except Exception as error:
        return Outcome(describe_failure(error))
    return Outcome(None if result.cut_short else result.test or "diverged")
