"""Predicting a class on the edges, such as a flag for fraud."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.spaces.pair_table import sample
from gnas_fast.tasks import checks
from gnas_fast.tasks.edge_columns import EdgeColumn
from gnas_fast.tasks.labelled_edges import Coding, Means
from gnas_fast.tasks.metrics import accuracy, auc, compute_macro_f1

MOST_CLASSES = 100


class _Classes(Coding):
    """Outputs are logs of the ratios of each class's chance to its overall share."""

    metric, lower_is_better = "macro_f1", False
    shares: Array

    def __init__(self, shares: Sequence[float]) -> None:
        self.shares, self.outputs = np.array(shares, np.float32), len(shares)
        self._logs: dict[torch.device, Tensor] = {}

    def options(self) -> dict[str, Any]:
        return {"shares": self.shares.tolist()}

    def centred(self, labels: Array) -> Array:
        """A class that came after training counts as no evidence."""
        one_hot = labels[:, None] == np.arange(self.outputs)
        return (one_hot - self.shares) * one_hot.any(1, keepdims=True)

    def sampled(self, labels: Array, most: int, seed: int) -> tuple[Array, Array]:
        """Rare classes lose no example to the sample, and weigh as `_tilt` says."""
        chosen, weights = [], []
        for label, share in enumerate(self.shares):
            edges = np.flatnonzero(labels == label)
            quota = max(most * len(edges) // max(len(labels), 1), most // (2 * self.outputs), 1)
            kept = edges[sample(len(edges), quota, seed)]
            chosen.append(kept)
            weights.append(np.full(len(kept), len(edges) / max(len(kept), 1) * share**-0.5))
        weight = np.hstack(weights).astype(np.float32)
        return np.hstack(chosen), weight * len(weight) / max(float(weight.sum()), 1e-9)

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(
            scores + self._tilt(scores), labels.long(), reduction="none"
        )

    def answers(self, scores: Tensor) -> Tensor:
        return (scores + 2 * self._tilt(scores)).softmax(1)

    def decisive(self, chances: Tensor) -> Tensor:
        return chances / self._tilt(chances).exp()

    def compute_score(self, answers: Tensor, labels: Tensor) -> Tensor:
        return compute_macro_f1(self.decisive(answers), labels.long())

    def measures(self, answers: Tensor, labels: Tensor) -> dict[str, float]:
        found = {"macro_f1": self.score(answers, labels)}
        found["accuracy"] = accuracy(self.decisive(answers), labels)
        present = [c for c in labels.long().unique().tolist() if c < self.outputs]
        if len(present) > 1:
            each = [auc(answers[labels == c, c], answers[labels != c, c]) for c in present]
            found["auc"] = sum(each) / len(each)
        return found

    def rules(self, labels: Array, means: Means) -> dict[str, Tensor]:
        found = means(self.centred(labels))
        rules = {"majority": 0 * found["source"]} | {f"{end}'s mean": x for end, x in found.items()}
        return {name: torch.from_numpy(x + self.shares) for name, x in rules.items()}

    def _tilt(self, like: Tensor) -> Tensor:
        """Halfway, in logs, between the classes' true shares and equal ones.

        The likeliest class would hardly ever be a rare one, and under equal shares far too often.
        """
        if like.device not in self._logs:
            self._logs[like.device] = torch.from_numpy(self.shares).log().to(like.device) / 2
        return self._logs[like.device]


class EdgeClasses(EdgeColumn):
    """As `EdgeValues`, with a class from 0 up, or −1, for each edge. The metric is macro-F1.

    `predict` gives each class's chance, [pairs, classes], and `decide` the class to name.
    """

    kind: ClassVar[str] = "edge classes"
    coding_type: ClassVar[Any] = _Classes

    def __init__(
        self, graph: TemporalGraph, relation: Relation, classes: Sequence[Any], **options: Any
    ) -> None:
        super().__init__(graph, relation, classes, **options)

    def decide(self, network: Network, chances: Tensor) -> Tensor:
        """The class whose chance is largest against the square root of its share in training."""
        coding = self._coding_of(network)
        assert isinstance(coding, _Classes)
        return coding.decisive(chances).argmax(1)

    def _checked(self, name: str, labels: Any) -> Array:
        classes = checks.as_integers(name, labels)
        if classes.numel() and (largest := int(classes.max())) >= MOST_CLASSES:
            raise ValueError(
                f"{name} holds the class {largest}, but edges take {MOST_CLASSES} at most"
            )
        return classes.float().where(classes >= 0, np.nan).numpy(force=True)

    def _coding_for(self, trained: Array) -> Coding:
        if len(np.unique(trained)) < 2:
            raise ValueError("the edges to train on must have two classes or more")
        # Test labels choose nothing, not even the width of the last layer.
        classes = int(np.nanmax(self.labels[self.schedule.untested])) + 1
        counts = np.bincount(trained.astype(np.int64), minlength=classes) + 1
        return _Classes((counts / counts.sum()).tolist())
