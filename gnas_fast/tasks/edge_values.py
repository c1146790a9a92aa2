"""Predicting a number on the edges, such as a rating or an amount."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces.scaling import clamp_to_range
from gnas_fast.tasks import checks
from gnas_fast.tasks.edge_columns import EdgeColumn
from gnas_fast.tasks.labelled_edges import Coding, Means
from gnas_fast.tasks.metrics import compute_mae, mae

_HEAVY_TAILS = 1.6  # root mean square over mean deviation; a normal distribution has 1.25
_MOST = 40.0  # of asinh(value / unit), so that no answer overflows
_SMOOTH = 0.25  # errors below this many units are squared in the loss


class _Values(Coding):
    """Outputs are in units of `scale` around `median`.

    Given `unit`, those are of asinh(value / unit): for amounts, which multiply rather than add.
    Both forms have the same median, which is what MAE asks for.
    """

    metric, lower_is_better, outputs = "mae", True, 1

    def __init__(
        self,
        median: float,
        scale: float,
        unit: float | None = None,
        out_range: Sequence[float] | None = None,
    ) -> None:
        self.median, self.scale, self.unit, self.out_range = median, scale, unit, out_range

    @classmethod
    def fitted(cls, values: Array) -> "_Values":
        def fit(x: Array, unit: float | None) -> tuple[float, _Values]:
            median = float(np.median(x))
            scale = float(np.abs(x - median).mean()) or 1.0
            return float(np.square(x - median).mean() ** 0.5) / scale, cls(
                median, scale, unit, out_range
            )

        values = values.astype(np.float64)
        out_range = [float(values.min()), float(values.max())]
        tails, coding = fit(values, None)
        if tails > _HEAVY_TAILS:
            unit = float(np.quantile(np.abs(values[values != 0]), 0.1))
            lighter, other = fit(np.arcsinh(values / unit), unit)
            return other if lighter < 0.9 * tails else coding
        return coding

    def options(self) -> dict[str, Any]:
        return {
            "median": self.median,
            "scale": self.scale,
            "unit": self.unit,
            "out_range": self.out_range,
        }

    def centred(self, labels: Array) -> Array:
        return self._centred(torch.from_numpy(labels)).numpy()[:, None]

    def _centred(self, labels: Tensor) -> Tensor:
        return (
            (labels if self.unit is None else (labels / self.unit).asinh()) - self.median
        ) / self.scale

    def losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        wanted = self._centred(labels).to(scores.dtype)
        return functional.smooth_l1_loss(scores[:, 0], wanted, reduction="none", beta=_SMOOTH)

    def answers(self, scores: Tensor) -> Tensor:
        x = scores[:, 0] * self.scale + self.median
        x = x if self.unit is None else x.clamp(-_MOST, _MOST).sinh() * self.unit
        return clamp_to_range(x, self.out_range)

    def compute_score(self, answers: Tensor, labels: Tensor) -> Tensor:
        return compute_mae(answers, labels)

    def measures(self, answers: Tensor, labels: Tensor) -> dict[str, float]:
        return {
            "mae": mae(answers, labels),
            "rmse": float((answers - labels).double().square().mean().sqrt()),
        }

    def rules(self, labels: Array, means: Means) -> dict[str, Tensor]:
        median = float(np.median(labels))
        found = means(labels[:, None] - median)
        rules = {"median": 0 * found["source"]} | {f"{end}'s mean": x for end, x in found.items()}
        return {name: torch.from_numpy(x[:, 0] + median) for name, x in rules.items()}


class EdgeValues(EdgeColumn):
    """A graph in which one relation's edges have a number to predict. The metric is MAE.

    Args:
        graph: Without reverse relations. With one slice it is static, and edges split at random.
        relation: The one whose edges have values.
        values: A tensor per slice, with a value or NaN for each of the relation's edges there.
        window: How many slices the layers read. By default 7, or as many as the history allows.
        features: [nodes, features] or [slices, nodes, features] for any of the types.
        seed: Draws the samples of edges, and a static graph's split.
    """

    kind: ClassVar[str] = "edge values"
    coding_type: ClassVar[Any] = _Values

    def __init__(
        self, graph: TemporalGraph, relation: Relation, values: Sequence[Any], **options: Any
    ) -> None:
        super().__init__(graph, relation, values, **options)

    def _checked(self, name: str, labels: Any) -> Array:
        values = checks.as_tensor(name, labels).float()
        if values.isinf().any():
            raise ValueError(f"{name} holds infinity at edge {int(values.isinf().nonzero()[0, 0])}")
        return values.numpy(force=True)

    def _coding_for(self, trained: Array) -> Coding:
        if not len(trained):
            raise ValueError("too few edges have a label to train on")
        return _Values.fitted(trained)
