"""Running networks on a task: what every search and the retraining share."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor

from gnas_fast.ops import backend_for
from gnas_fast.randomness import random_state, set_random_state
from gnas_fast.searches.adam import Adam, averaging, frozen
from gnas_fast.searches.checkpoint import Checkpoint, Outcome
from gnas_fast.searches.clock import Clock
from gnas_fast.searches.concurrency import run_concurrently
from gnas_fast.searches.epochs import (
    DeviceEpochRunner,
    EarlyStopping,
    Epoch,
    EpochRunner,
    HostEpochRunner,
    Watcher,
    finite_score,
)
from gnas_fast.searches.jobs import Workers, in_process
from gnas_fast.searches.replay import Replay
from gnas_fast.spaces import Network, Outputs
from gnas_fast.tasks import Data, Split, Task
from gnas_fast.tasks.base import TensorScoredSplit

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # activity, steps done, steps in all

# Further training windows are planned anew at each step, which keeps memory flat.
KEPT_TRAINING_PLANS = 16
_RANDOM_STATE = ".random state"  # in a checkpoint, beside the weights


class Fit(NamedTuple):
    score: float  # the best on validation; NaN if no epoch gave one
    epochs: int
    diverged: bool
    cut_short: bool = False  # by the budget
    best_epoch: int = 0
    curve: Sequence[float] = ()  # the validation score after each epoch


class Trainer:
    """A task with its plans, and the record of a search's course."""

    data: Data  # behind the task; `Method.trainer` sets it

    def __init__(self, task: Task, device: torch.device, progress: Progress | None = None) -> None:
        self.task, self.device = task, device
        self.validation = task.validation  # what each epoch is scored on
        self.clock = Clock()
        self.checkpoint = Checkpoint(self.clock)
        self.workers: Workers = run_concurrently if device.type == "cuda" else in_process
        # Exhausts a training loop, which yields while its epochs run on the device.
        self.run_loop: Callable[[Iterator[None]], None] = _run_to_completion
        self.cut_short = False  # whether the budget has stopped or skipped anything
        self.samples: list[str] = []  # the splits of which only a sample is scored, in words
        self.backend = backend_for(torch.empty(0, device=device))
        self.progress: Progress = progress or (lambda activity, done, total: None)
        self.search_epochs = 0
        self.history: list[dict[str, Any]] = []  # an entry per round or stage
        self.finalists: list[dict[str, Any]] = []  # an entry per finalist judged
        self.compared_architectures: list[object] = []  # of those finalists
        self.notes: list[str] = []  # what the user should know, such as what diverged
        self._kept = {*task.train[-KEPT_TRAINING_PLANS:], task.validation, task.test}
        self._plans: dict[Split, Any] = {}
        self._plan_key: Hashable = None

    def outputs(self, network: Network, split: Split, training: bool = False) -> Outputs:
        if network.training != training:
            network.train(training)
        if network.plan_key != self._plan_key:
            self._plans, self._plan_key = {}, network.plan_key
        plan = self._plans.get(split) or self._plan(network, split, training)
        if split in self._kept:
            self._plans[split] = plan
        return network(plan)

    def _plan(self, network: Network, split: Split, training: bool) -> object:
        return network.plan(split.query)

    def batch(self, split: Split) -> Split:
        """The examples of `split` that one step takes."""
        return split

    @property
    def epoch_steps(self) -> int:
        return len(self.task.train)

    def loss(self, network: Network, split: Split, training: bool = False) -> Tensor:
        """On a `batch` of the split."""
        return self._loss(network, self.batch(split), training)

    def _loss(self, network: Network, split: Split, training: bool) -> Tensor:
        return split.loss(self.outputs(network, split, training))

    def score(self, network: Network, split: Split) -> float:
        with torch.no_grad():
            return finite_score(split, self.outputs(network, split))

    def train_weights(
        self,
        network: Network,
        optimiser: Adam,
        splits: Sequence[Split] | None = None,
        brief: bool = False,
    ) -> None:
        """An epoch's steps, while there is time. A `brief` one takes a single mini-batch."""
        for split in self._steps(splits or self.task.train, brief):
            optimiser.minimise(partial(self._loss, network, split, training=True))
            if self.clock.left <= 0 and not self.can_replay:  # a CUDA graph must hold every step
                break

    def _steps(self, splits: Sequence[Split], brief: bool) -> Iterable[Split]:
        return splits

    def _guests(self, splits: Sequence[Split]) -> set[Split]:
        """Those whose plans are kept while a network trains on them."""
        kept = splits if self.can_replay else splits[-KEPT_TRAINING_PLANS:]  # a capture cannot plan
        return set(kept) - self._kept

    def replayed(self, epoch: Callable[[], T]) -> Callable[[], T]:
        """`epoch` as a CUDA graph where that is possible, else as it is."""
        return Replay(epoch, self.device) if self.can_replay else epoch

    @property
    def can_replay(self) -> bool:
        """Planning waits on the host, and so may the reference, so neither can be captured."""
        fused_on_gpu = self.device.type == "cuda" and self.backend != "reference"
        return fused_on_gpu and self._kept.issuperset(self.task.train)

    def decide(self, answer: bool) -> bool:
        """An answer that depends on the time. A resumed run gets the one given at first."""
        return self.checkpoint.recall(lambda: Outcome(answer)).value

    def out_of_time(self) -> bool:
        answer = self.decide(self.clock.left <= 0)
        self.cut_short |= answer
        return answer

    def resumable(
        self, network: Network, train: Callable[[], Fit], after_epoch: Callable[[], None]
    ) -> Fit:
        """`train`, which calls `after_epoch`, as a step that a resumed run does not repeat."""
        step = self.checkpoint.next_step()
        if (saved := self.checkpoint.read(step)) is None:
            fit = train()
            state = network.state_dict() | {_RANDOM_STATE: random_state(self.device)}
            self.checkpoint.write(step, Outcome(fit, state))
        else:
            fit, state = Fit(*saved.value), dict(saved.tensors)
            set_random_state(state.pop(_RANDOM_STATE), self.device)
            network.load_state_dict(state)
            for _ in range(fit.epochs):
                after_epoch()
        self.cut_short |= fit.cut_short
        return fit

    def run_to_best(
        self,
        network: Network,
        epoch: Epoch,
        epochs: int,
        patience: float | None = math.inf,
        after_epoch: Callable[[], None] = lambda: None,
        watch: Watcher | None = None,
    ) -> Fit:
        """Repeat `epoch`, which returns the validation outputs, then go back to the best one.

        Without a `patience`, the last finite one counts as the best.
        """

        def train() -> Fit:
            runner = self._build_runner(network, epoch)
            state = EarlyStopping(self.task.merit, patience, watch)
            try:
                self.run_loop(self._iterate_epochs(runner, state, epochs, after_epoch))
            finally:
                runner.restore_weights()
            flags = state.has_diverged, state.is_out_of_time
            return Fit(state.best_score, state.epoch_count, *flags, state.best_epoch, state.curve)

        return self.resumable(network, train, after_epoch)

    def _iterate_epochs(
        self,
        runner: EpochRunner,
        state: EarlyStopping,
        epochs: int,
        after_epoch: Callable[[], None],
    ) -> Iterator[None]:
        """Yields while epochs run on the device. None is launched beyond a possible early stop."""
        done, epoch_seconds = 0, 0.0
        while done < epochs and not (state.should_stop or state.is_out_of_time):
            limit = min(runner.max_epoch_count, min(epochs, state.earliest_stop_epoch) - done)
            count, start = self._limit_epoch_count(limit, done, epoch_seconds), self.clock.elapsed
            runner.launch_epochs(count)
            if runner.is_asynchronous:
                yield
            for score in runner.read_scores():
                after_epoch()
                state.record_score(score)
                if state.should_stop:
                    break
            if state.best_epoch > done:
                runner.save_weights(state.best_epoch - done - 1)
            done = state.epoch_count
            # The first epoch also plans, so its length says little about the next.
            epoch_seconds = (self.clock.elapsed - start) / count if 1 < done < epochs else 0
            state.is_out_of_time = not state.should_stop and self.clock.left <= epoch_seconds

    def _limit_epoch_count(self, limit: float, done: int, epoch_seconds: float) -> int:
        """Under a time budget, launch no more epochs than were timed so far and fit in it."""
        if (seconds_left := self.clock.left) < math.inf:
            limit = min(limit, done, seconds_left / epoch_seconds if epoch_seconds else 1)
        return max(1, int(limit))

    def _build_runner(self, network: Network, epoch: Epoch) -> EpochRunner:
        weights, split = [parameter.detach() for parameter in network.parameters()], self.validation
        if not network.replayable:
            return HostEpochRunner(epoch, split, weights)
        # A subclass that overrides `score` has a metric that `compute_score` does not compute.
        has_tensor_score = getattr(type(split), "score", None) is TensorScoredSplit.score
        if not (
            self.can_replay and has_tensor_score and DeviceEpochRunner.supports_weights(weights)
        ):
            return HostEpochRunner(self.replayed(epoch), split, weights)
        captured_plans: list[Any] = []  # the graph reads them, and a concurrent job may evict them

        def run_epoch() -> Outputs:
            outputs = epoch()
            captured_plans[:] = self._plans.values()
            return outputs

        return DeviceEpochRunner(run_epoch, cast(TensorScoredSplit, split), weights)

    def fit(
        self,
        network: Network,
        rate: float,
        decay: float,
        epochs: int,
        patience: int | None,
        splits: Sequence[Split] | None = None,
        watch: Watcher | None = None,
        averaged: bool = False,
    ) -> Fit:
        """Train a network's weights, stopping early on the validation score.

        If `averaged`, what is scored and kept is a running mean of the weights.
        """
        optimiser = Adam(network.weights(), rate, decay, network.undecayed_weights())
        guests = self._guests(splits or ())
        train: Callable[[], None] = partial(self.train_weights, network, optimiser, splits)
        if averaged:
            train = averaging(train, network)

        def epoch() -> Outputs:
            train()
            with torch.no_grad():
                return self.outputs(network, self.validation)

        self._kept |= guests
        try:
            with frozen(network):
                return self.run_to_best(network, epoch, epochs, patience, watch=watch)
        finally:
            self._kept -= guests
            self._plans = {split: x for split, x in self._plans.items() if split in self._kept}


def _run_to_completion(loop: Iterator[None]) -> None:
    for _ in loop:
        pass
