"""A split of edges with a label each, and what depends on the kind of label."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Outputs, Query
from gnas_fast.spaces.pair_table import sample
from gnas_fast.spaces.window_query import PAIRS
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.base import TensorScoredSplit

# From a row for each label: each asked pair's "source" and "target" mean, or 0 without labels.
Means = Callable[[Array], Mapping[str, Array]]


class Coding:
    """How labels become a head's facts, and its outputs a loss, scores and predictions."""

    metric: ClassVar[str]
    lower_is_better: ClassVar[bool]
    outputs: int
    shares: Array | None = None  # of the classes

    def options(self) -> dict[str, Any]:
        """The arguments that build this coding again, as JSON."""
        raise NotImplementedError

    def centred(self, labels: Array) -> Array:
        """[labels, outputs]"""
        raise NotImplementedError

    def sampled(self, labels: Array, most: int, seed: int) -> tuple[Array, Array]:
        """The places of about `most` labels to train on, and their weights."""
        chosen = sample(len(labels), most, seed)
        return chosen, np.ones(len(chosen), np.float32)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def answers(self, scores: Tensor) -> Tensor:
        raise NotImplementedError

    def compute_score(self, answers: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def score(self, answers: Tensor, labels: Tensor) -> float:
        return float(self.compute_score(answers, labels))

    def measures(self, answers: Tensor, labels: Tensor) -> dict[str, float]:
        raise NotImplementedError

    def rules(self, labels: Array, means: Means) -> dict[str, Tensor]:
        """The baselines' answers, given the labels that may be read."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class LabelledEdges(TensorScoredSplit):
    pairs: AskedPairs
    labels: Tensor
    weights: Tensor
    coding: Coding

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        labels, weights = (
            torch.cat([x.labels for x in parts]),
            torch.cat([x.weights for x in parts]),
        )
        return cls(AskedPairs.joined([x.pairs for x in parts]), labels, weights, parts[0].coding)

    @property
    def query(self) -> Query:
        return self.pairs.query

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, index: Tensor) -> Self:
        index = index.to(self.labels.device).unique()
        pairs, _ = self.pairs.part(index)
        return type(self)(pairs, self.labels[index], self.weights[index], self.coding)

    def loss(self, outputs: Outputs) -> Tensor:
        labels, weights = (x.to(outputs[PAIRS].device) for x in (self.labels, self.weights))
        return (self.coding.losses(outputs[PAIRS], labels) * weights).mean()

    def compute_score(self, outputs: Outputs) -> Tensor:
        scores = outputs[PAIRS].detach().to(self.labels.device)
        return self.coding.compute_score(self.coding.answers(scores), self.labels)
