"""Independent work: each job has its own seed, so it gives the same outcome wherever it runs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch

from gnas_fast.randomness import seeded
from gnas_fast.searches.checkpoint import Outcome

if TYPE_CHECKING:
    from gnas_fast.searches.trainer import Trainer


class Job(NamedTuple):
    work: Callable[["Trainer"], Outcome]  # reads only its own arguments and the trainer
    seed: int
    needed: bool = False  # whether it starts even when the time is up

    def run(self, trainer: "Trainer") -> Outcome:
        """The outcome's value is None if the job did not start."""
        if trainer.clock.left <= 0 and not self.needed:
            return Outcome(None)
        with seeded(self.seed, trainer.device), trainer.checkpoint.suspended():
            return self.work(trainer)


# Runs numbered jobs, and yields each outcome as soon as it is there.
Workers = Callable[["Trainer", Mapping[int, Job]], Iterator[tuple[int, Outcome]]]


def in_process(trainer: "Trainer", jobs: Mapping[int, Job]) -> Iterator[tuple[int, Outcome]]:
    return ((step, job.run(trainer)) for step, job in jobs.items())


def run_jobs(trainer: "Trainer", jobs: Sequence[Job], activity: str) -> list[Outcome]:
    """The outcomes in the order of `jobs`. Each goes to the checkpoint when it arrives."""
    checkpoint = trainer.checkpoint
    steps = {checkpoint.next_step(): job for job in jobs}
    outcomes = {step: x for step in steps if (x := checkpoint.read(step)) is not None}
    trainer.progress(activity, len(outcomes), len(jobs))
    missing = {step: job for step, job in steps.items() if step not in outcomes}
    for step, outcome in trainer.workers(trainer, missing):
        checkpoint.write(step, outcome)
        outcomes[step] = outcome
        trainer.progress(activity, len(outcomes), len(jobs))
    trainer.cut_short |= any(outcome.value is None for outcome in outcomes.values())
    return [outcomes[step] for step in steps]


def fresh_seed() -> int:
    return int(torch.randint(2**31, ()))
