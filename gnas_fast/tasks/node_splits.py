"""Splits whose examples are nodes of one type, each with a class or a value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from gnas_fast.spaces import Outputs, Query
from gnas_fast.spaces.window_query import Queries
from gnas_fast.tasks.base import Split, Task, TensorScoredSplit
from gnas_fast.tasks.metrics import compute_accuracy, compute_mae


@dataclass(eq=False)
class _Nodes(TensorScoredSplit):
    query: Query
    labels: Tensor

    @property
    def node_type(self) -> str:
        (name,) = self.query.nodes
        return name

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, index: Tensor) -> Self:
        query = select_nodes(self.query, self.node_type, index)
        return replace(self, query=query, labels=self.labels[index])


@dataclass(eq=False)
class LabelledNodes(_Nodes):
    metric: Callable[[Tensor, Tensor], Tensor] = compute_accuracy

    def loss(self, outputs: Outputs) -> Tensor:
        return torch.nn.functional.cross_entropy(outputs[self.node_type], self.labels)

    def compute_score(self, outputs: Outputs) -> Tensor:
        return self.metric(outputs[self.node_type], self.labels)


@dataclass(eq=False)
class ValuedNodes(_Nodes):
    scale: float  # divides the loss, so that a weight decay means the same in any unit

    def loss(self, outputs: Outputs) -> Tensor:
        return torch.nn.functional.l1_loss(outputs[self.node_type][:, 0], self.labels) / self.scale

    def compute_score(self, outputs: Outputs) -> Tensor:
        return compute_mae(outputs[self.node_type][:, 0], self.labels)


def select_nodes(query: Query, node_type: str, index: Tensor) -> Query:
    """The query for the rows `index` of the output, which concatenates the pieces' rows."""
    if not isinstance(query, Queries):
        return query.about({node_type: query.nodes[node_type][index]})
    pieces, offset = [], 0
    for piece in query.pieces():
        nodes = piece.nodes[node_type]
        if len(rows := index[(index >= offset) & (index < offset + len(nodes))]):
            pieces.append(piece.about({node_type: nodes[rows - offset]}))
        offset += len(nodes)
    return Queries.of(pieces)


def node_task(
    metric: str,
    split: Callable[[Tensor], Split],
    ids: Sequence[Tensor],
    learnable: Callable[[], Tensor],
) -> Task:
    """From the `ids` of train, validation and test. A refit trains on the `learnable` ones."""
    train, validation, test = map(split, ids)
    return Task(metric, [train], validation, test, metric == "mae", lambda: [split(learnable())])


def centre_and_spread(values: Tensor) -> tuple[float, float]:
    """The median, and the mean distance from it: the origin and unit of a regression's outputs."""
    centre = float(values.median())
    return centre, float((values - centre).abs().mean()) or 1.0
