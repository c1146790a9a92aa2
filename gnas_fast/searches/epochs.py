"""Running epochs, scoring them on validation, and keeping the weights of the best one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from gnas_fast.searches.replay import Replay
from gnas_fast.spaces import Outputs
from gnas_fast.tasks import Split
from gnas_fast.tasks.base import TensorScoredSplit

Epoch = Callable[[], Outputs]  # trains, and returns the validation outputs
Watcher = Callable[[int, float], bool]  # (epochs done, best validation score) -> whether to stop

_MAX_EPOCHS_PER_READ = 16
_MAX_SNAPSHOT_BYTES = 2**24  # of one epoch's weights


@dataclass
class EarlyStopping:
    """The validation scores so far, and whether training should stop."""

    merit: Callable[[float], float]  # larger is better
    patience: float | None  # epochs without improvement; None keeps the last finite epoch
    watch: Watcher | None = None
    curve: list[float] = field(default_factory=list)
    best_score: float = math.nan
    best_epoch: int = 0
    epoch_count: int = 0
    has_diverged: bool = False
    should_stop: bool = False
    is_out_of_time: bool = False

    @property
    def earliest_stop_epoch(self) -> float:
        """The epoch at which `patience` runs out, unless the score improves."""
        return math.inf if self.patience is None else self.best_epoch + self.patience

    def record_score(self, score: float) -> None:
        self.epoch_count += 1
        if math.isnan(score):
            self.has_diverged = self.should_stop = True
            return
        self.curve.append(score)
        if self.patience is None or self.merit(score) > self.merit(self.best_score):
            self.best_score, self.best_epoch = score, self.epoch_count
        elif self.epoch_count >= self.earliest_stop_epoch:
            self.should_stop = True
            return
        self.should_stop = self.watch is not None and self.watch(self.epoch_count, self.best_score)


class HostEpochRunner:
    """Scores each epoch on the host as soon as it ends."""

    max_epoch_count = 1  # per call of `launch_epochs`
    is_asynchronous = False

    def __init__(self, epoch: Epoch, split: Split, weights: Sequence[Tensor]) -> None:
        self._epoch, self._split, self._weights = epoch, split, list(weights)
        self._best_weights = [weight.clone() for weight in weights]

    def launch_epochs(self, count: int) -> None:
        self._score = finite_score(self._split, self._epoch())

    def read_scores(self) -> list[float]:
        return [self._score]

    def save_weights(self, index: int) -> None:
        torch._foreach_copy_(self._best_weights, self._weights)

    def restore_weights(self) -> None:
        torch._foreach_copy_(self._weights, self._best_weights)


class DeviceEpochRunner:
    """Replays several epochs between two reads by the host.

    Each replay also writes its score and a snapshot of the weights to device buffers, so the host
    makes the same decisions as if it had read every score at once.
    """

    max_epoch_count = _MAX_EPOCHS_PER_READ

    def __init__(self, epoch: Epoch, split: TensorScoredSplit, weights: Sequence[Tensor]) -> None:
        self._weights, self._best_weights = list(weights), _flatten_weights(weights)
        like, capacity = self._best_weights, self.max_epoch_count
        self._snapshots = snapshots = like.new_empty(capacity, len(like))
        self._scores = scores = like.new_empty(capacity, dtype=torch.float64)
        self._index = index = like.new_zeros(1, dtype=torch.int64)

        def record_epoch() -> None:  # no reference to `self`: a cycle would keep the graph alive
            outputs = epoch()
            score = split.compute_score(outputs).double()
            for rows in outputs.values():
                score = score + rows.sum() * 0  # NaN unless the outputs are finite
            scores.index_copy_(0, index, score.view(1))
            snapshots.index_copy_(0, index, _flatten_weights(weights).unsqueeze(0))
            index.add_(1)

        self._replay = Replay(record_epoch, like.device)

    @staticmethod
    def supports_weights(weights: Sequence[Tensor]) -> bool:
        has_one_dtype = len({weight.dtype for weight in weights}) == 1
        return has_one_dtype and sum(weight.nbytes for weight in weights) <= _MAX_SNAPSHOT_BYTES

    @property
    def is_asynchronous(self) -> bool:
        """Whether all remaining epochs run without Python, so that other jobs may run meanwhile."""
        return self._replay.is_captured

    def launch_epochs(self, count: int) -> None:
        self._launched_count = count
        self._index.zero_()
        self._replay.launch_steps(count)

    def read_scores(self) -> list[float]:
        """Wait for the launched epochs, and return their scores."""
        self._replay.join_stream()
        return self._scores[: self._launched_count].tolist()

    def save_weights(self, index: int) -> None:
        """Keep the weights after the launched epoch `index`."""
        self._best_weights.copy_(self._snapshots[index])

    def restore_weights(self) -> None:
        self._replay.join_stream()
        parts = self._best_weights.split([weight.numel() for weight in self._weights])
        pairs = zip(parts, self._weights, strict=True)
        torch._foreach_copy_(self._weights, [part.view_as(weight) for part, weight in pairs])


EpochRunner = HostEpochRunner | DeviceEpochRunner


def _flatten_weights(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([weight.flatten() for weight in weights])


def finite_score(split: Split, outputs: Outputs) -> float:
    """NaN for outputs that are not finite, to which a metric would still give a number."""
    finite = all(math.isfinite(rows.sum()) for rows in outputs.values())
    return split.score(outputs) if finite else math.nan
