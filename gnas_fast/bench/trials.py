"""Running one contestant on one case."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from importlib.util import find_spec
from itertools import cycle
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnas_fast import ops
from gnas_fast.bench.cases import Case
from gnas_fast.bench.measure import Step, Timer, measure
from gnas_fast.bench.names import (
    COMPILED,
    FORWARD,
    OURS,
    PEERS,
    PYG,
    PYG_PEERS,
    SCATTER,
    STEP,
    THREADS,
    TORCH,
    TORCH_COMPILED,
    Record,
)
from gnas_fast.bench.problems import Entrant, Problem
from gnas_fast.extras import get_pyg_error
from gnas_fast.randomness import seeded

_EAGER_PEERS = {COMPILED: PYG, TORCH_COMPILED: TORCH}  # of the compiled ones


class Trial(NamedTuple):
    case: Case
    contestant: str
    mode: str
    device: torch.device

    def __str__(self) -> str:
        return f"{self.case.name}-{self.contestant.replace(' ', '_')}-{self.mode}"

    def run(self, timer: Timer, seconds: float) -> Record:
        problem = _problem(self.case, self.device)
        record: Record = {
            "group": "batches" if self.case.family == "batch" else "layers",
            "case": self.case.name,
            "contestant": self.contestant,
            "mode": self.mode,
            "title": problem.title,
            "graph": problem.graph,
        }
        if self.contestant not in PEERS and self.mode == STEP and problem.work:
            record |= problem.work._asdict()
        try:
            return record | self._measure(timer, seconds)
        except (RuntimeError, MemoryError) as error:
            if self.contestant not in PEERS:
                raise
            exhausted = isinstance(error, torch.OutOfMemoryError | MemoryError)
            return record | {"failed": "out of memory" if exhausted else type(error).__name__}
        finally:
            if self.device.type == "cuda":
                gc.collect()
                torch.cuda.empty_cache()

    def _measure(self, timer: Timer, seconds: float) -> Record:
        with ExitStack() as stack:
            if self.contestant in THREADS:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(THREADS[self.contestant])
            if self.device.type == "cuda" and self.contestant not in PEERS:
                stack.enter_context(ops.backend("triton"))
            step = _step(_entrant(self.case, self.contestant, self.device), self.mode)
            return measure(step, self.device, timer, seconds)


def is_available(peer: str) -> bool:
    if peer == SCATTER:
        return find_spec("torch_scatter") is not None
    return peer not in PYG_PEERS or get_pyg_error() is None


def trials(cases: Iterable[Case], device: torch.device, compiled: bool = False) -> Iterator[Trial]:
    """Every contestant that can run here, case by case."""
    on_gpu = device.type == "cuda"
    for case in cases:
        if case.gpu_only and not on_gpu:
            continue
        variants = [*THREADS] if case.large and not on_gpu else []
        peers = [name for name in case.peers if is_available(name)]
        if compiled and case.paper:  # compiling takes minutes, so only one peer is
            peers.append(COMPILED if is_available(COMPILED) else TORCH_COMPILED)
        for contestant in [OURS, *variants, *peers]:
            yield Trial(case, contestant, STEP, device)
            if contestant not in variants and case.family != "batch":
                yield Trial(case, contestant, FORWARD, device)


@lru_cache(maxsize=1)
def _problem(case: Case, device: torch.device) -> Problem:
    _entrant.cache_clear()
    with seeded(0, device):
        return case.problem(case.graph(), device)


@lru_cache(maxsize=1)
def _entrant(case: Case, contestant: str, device: torch.device) -> Entrant:
    entrants = _problem(case, device).entrants
    if contestant not in _EAGER_PEERS:
        return entrants[contestant if contestant in PEERS else OURS]()
    entrant = entrants[_EAGER_PEERS[contestant]]()
    entrant.layer.compile()
    return entrant


def tensors(rows: Any) -> list[Tensor]:
    return [rows[c] for c in sorted(rows)] if isinstance(rows, dict) else [rows]


def _step(entrant: Entrant, mode: str) -> Step:
    """Every layer's output has its input's shape. Forward alone still records for backward."""
    layer, weights = entrant.layer, list(entrant.layer.parameters())
    turns = cycle(
        [
            (call, [*tensors(call[0]), *weights], [torch.randn_like(x) for x in tensors(call[0])])
            for call in entrant.calls
        ]
    )

    def step() -> None:
        call, leaves, pulls = next(turns)
        outputs = tensors(layer(*call))
        if mode == STEP:
            torch.autograd.grad(outputs, leaves, pulls, allow_unused=True)

    return step
