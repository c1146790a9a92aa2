"""Training several small networks concurrently on one GPU.

One thread does it all. Once a job has captured its epoch, its remaining training is a generator
that launches replays on the job's own stream and reads their scores. The job then starts the next
one as a nested call, and the innermost job advances all the generators in turn. Seeds and other
contexts thus nest as usual, and each job computes the same bits as it does alone.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import torch

from gnas_fast.randomness import isolate_cuda_generator
from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.jobs import Job
from gnas_fast.searches.replay import get_reserved_fraction

if TYPE_CHECKING:
    from gnas_fast.searches.trainer import Trainer

MAX_CONCURRENT_JOBS = 8  # the default number of CUDA's hardware queues
_MAX_GRAPH_SIZE = 1_000_000  # nodes plus edges; one job on a larger graph saturates the GPU
_MAX_RESERVED_FRACTION = 0.25  # of the device's memory, up to which another job may start
_BUDGET_MARGIN = 2  # a group is sized as if each job took this multiple of the longest so far


def run_concurrently(trainer: "Trainer", jobs: Mapping[int, Job]) -> Iterator[tuple[int, Outcome]]:
    """`Workers` that run the jobs in groups, and yield a group's outcomes when it ends.

    Under a time budget the first job runs alone, and a group holds only as many jobs as are
    expected to finish, since the deadline would truncate all of them at once.
    """
    pending, clock, job_seconds = deque(jobs.items()), trainer.clock, 0.0
    is_small = trainer.validation.query.graph.size <= _MAX_GRAPH_SIZE
    while pending:
        max_size = MAX_CONCURRENT_JOBS if is_small else 1
        if clock.left < math.inf:
            affordable_count = (
                int(clock.left / (_BUDGET_MARGIN * job_seconds)) if job_seconds else 1
            )
            max_size = min(max_size, affordable_count)
        start = clock.elapsed
        outcomes = _JobGroup(trainer, pending, max_size).run_jobs()
        job_seconds = max(job_seconds, (clock.elapsed - start) / len(outcomes))
        yield from outcomes


class _JobGroup:
    """Runs the first job of `pending`, and up to `max_size` - 1 further ones beside it."""

    def __init__(self, trainer: "Trainer", pending: deque[tuple[int, Job]], max_size: int) -> None:
        self._trainer, self._pending, self._free_slots = trainer, pending, max_size
        self._loops: list[Iterator[None]] = []  # each has launched epochs that it has not read
        self._outcomes: dict[int, Outcome] = {}

    def run_jobs(self) -> list[tuple[int, Outcome]]:
        previous, self._trainer.run_loop = self._trainer.run_loop, self._run_loop
        try:
            self._run_job(*self._pending.popleft())
        finally:
            self._trainer.run_loop = previous
        return sorted(self._outcomes.items())

    def _run_job(self, step: int, job: Job) -> None:
        self._free_slots -= 1
        with isolate_cuda_generator(self._trainer.device):
            self._outcomes[step] = job.run(self._trainer)

    def _run_loop(self, loop: Iterator[None]) -> None:
        self._loops.append(loop)
        try:
            self._advance_loop(loop)
            while loop in self._loops and self._can_start_job():
                self._try_next_job()
            while loop in self._loops:
                for running in list(self._loops):
                    self._advance_loop(running)
        finally:
            if loop in self._loops:
                self._loops.remove(loop)

    def _advance_loop(self, loop: Iterator[None]) -> None:
        try:
            next(loop)
        except StopIteration:
            self._loops.remove(loop)

    def _can_start_job(self) -> bool:
        if not self._pending or self._free_slots <= 0:
            return False
        return get_reserved_fraction(self._trainer.device) < _MAX_RESERVED_FRACTION

    def _try_next_job(self) -> None:
        step, job = self._pending.popleft()
        try:
            self._run_job(step, job)
        except torch.OutOfMemoryError:  # it starts the next group, with the memory to itself
            self._pending.appendleft((step, job))
            self._free_slots = 0
