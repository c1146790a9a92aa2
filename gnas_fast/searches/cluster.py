"""Running jobs on Ray."""

import logging
import os
import random
import socket
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import torch

from gnas_fast.ops import backend
from gnas_fast.searches.checkpoint import Outcome
from gnas_fast.searches.clock import Clock
from gnas_fast.searches.jobs import Job, Workers
from gnas_fast.searches.method import Method
from gnas_fast.searches.trainer import Trainer
from gnas_fast.tasks import Data

_PATIENCE = 10  # seconds for a cluster to answer
_MAX_RETRIES = 3  # of a job whose worker dies


@contextmanager
def on_ray(address: str, method: Method, data: Data) -> Iterator[Workers]:
    """Workers on the cluster at `address`, or on one that lives as long as this block.

    A program that has already connected to Ray keeps that connection.
    """
    try:
        import ray
    except ImportError:
        raise ValueError(
            "running on Ray needs the package's `ray` extra, or `pip install ray`"
        ) from None
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())  # Ray draws ports from it
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            if address == "local":
                start_local()
            else:
                _check_answers(address)
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        # In Ray's store the data crosses the network once for each machine.
        shared, gpu_workers = ray.put((method, data)), _GpuWorkers()
        stack.callback(gpu_workers.kill_actors)

        def run_jobs(trainer: Trainer, jobs: Mapping[int, Job]) -> Iterator[tuple[int, Outcome]]:
            # In a list, the reference stays one, so a worker unpacks the data only once.
            device, threads = trainer.device.type, torch.get_num_threads()
            arguments = [shared], device, threads, trainer.backend, trainer.clock
            run = gpu_workers.run_jobs if _needs_gpu(trainer) else _run_as_tasks
            errors = ray.exceptions
            try:
                yield from run(jobs, arguments)
            except (
                errors.WorkerCrashedError,
                errors.RayActorError,
                errors.OutOfMemoryError,
            ) as error:
                raise OSError(f"a job kept killing its Ray worker: {error}") from error

        yield run_jobs


def start_local(**resources: Any) -> Any:
    """A Ray that listens on loopback only, and sends nothing anywhere."""
    import ray

    # Ray has no public switch for either. Even with the dashboard and usage reports off, its API
    # server asks the clouds' metadata addresses where it runs, so that server is not started.
    private = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # At Ray's usual low priority, any other busy program would starve the workers.
    with (
        patch.dict(os.environ, private, RAY_worker_niceness="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        return ray.init("local", include_dashboard=False, **quiet, **resources)


def _check_answers(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port is None:
            raise ValueError("it must be HOST:PORT, auto or local")
        socket.create_connection((parts.hostname, parts.port), _PATIENCE).close()
    except (OSError, ValueError) as error:
        raise ValueError(f"no Ray cluster answers at {address}: {error}") from None


def _needs_gpu(trainer: Trainer) -> bool:
    return trainer.device.type == "cuda"


def _get_machine_resources(name: str) -> list[float]:
    """The amount of the resource "CPU" or "GPU" on each machine."""
    import ray

    amounts = [node["Resources"].get(name, 0) for node in ray.nodes() if node["Alive"]]
    if not any(amounts):
        raise ValueError(f"the Ray cluster has no machine with a {name} to use")
    return amounts


def _run_as_tasks(
    jobs: Mapping[int, Job], arguments: Sequence[Any]
) -> Iterator[tuple[int, Outcome]]:
    """Ray runs a job again if its worker dies, and the seed makes it the same job."""
    import ray

    core_count = min(torch.get_num_threads(), max(_get_machine_resources("CPU")))
    remote = ray.remote(num_cpus=core_count, max_retries=_MAX_RETRIES)(_work)
    waiting = {remote.remote(job, *arguments): step for step, job in jobs.items()}
    try:
        while waiting:
            (done,), _ = ray.wait(list(waiting))
            yield waiting.pop(done), ray.get(done)
    finally:
        for unfinished in waiting:
            ray.cancel(unfinished, force=True)


class _GpuWorkers:
    """One actor per GPU, kept for the whole run.

    A process stays on the GPU on which it initialised CUDA, but Ray would reuse a task's worker for
    a task that reserves another GPU. An actor keeps its reservation.
    """

    def __init__(self) -> None:
        self._actors: list[Any] = []

    def run_jobs(
        self, jobs: Mapping[int, Job], arguments: Sequence[Any]
    ) -> Iterator[tuple[int, Outcome]]:
        import ray

        # No cores are reserved: at one thread per core, a machine could use only one of its GPUs.
        restarts = {"max_restarts": -1, "max_task_retries": _MAX_RETRIES}
        actor_class = ray.remote(num_cpus=0, num_gpus=1, **restarts)(_GpuActor)
        actor_count = min(len(jobs), int(sum(_get_machine_resources("GPU"))))
        self._actors += [actor_class.remote() for _ in range(len(self._actors), actor_count)]
        # An actor gets a job only once it has started, since another program may hold its GPU.
        calls: dict[Any, tuple[Any, int | None]] = {
            actor.confirm_start.remote(): (actor, None) for actor in self._actors
        }
        pending, unfinished_count = deque(jobs.items()), len(jobs)
        while unfinished_count:
            (done,), _ = ray.wait(list(calls))
            (actor, step), outcome = calls.pop(done), ray.get(done)
            if pending:
                next_step, job = pending.popleft()
                calls[actor.run_job.remote(job, *arguments)] = actor, next_step
            if step is not None:
                unfinished_count -= 1
                yield step, outcome

    def kill_actors(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)


class _GpuActor:
    def confirm_start(self) -> None:
        """Returns once Ray has scheduled this actor."""

    def run_job(self, job: Job, *arguments: Any) -> Outcome:
        return _work(job, *arguments)


def _work(
    job: Job, shared: list[Any], device: str, threads: int, kernels: str, clock: Clock
) -> Outcome:
    torch.set_num_threads(threads)  # sums depend on it in their last bits
    with backend(kernels):
        trainer = _trainer(shared[0], device)
        trainer.clock = clock
        return job.run(trainer)


@lru_cache(maxsize=1)
def _trainer(shared: Any, device: str) -> Trainer:
    import ray

    method, data = ray.get(shared)
    return method.trainer(data, torch.empty(0, device=device).device)
