"""Node regression over time: a window predicts each node's next value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.spaces import Network, Outputs, Query
from gnas_fast.spaces.window_query import Queries, WindowQuery
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Task, TensorScoredSplit
from gnas_fast.tasks.metrics import compute_mae, mae
from gnas_fast.tasks.node_splits import select_nodes
from gnas_fast.tasks.windows import WindowedData, newest

_PARTS = 10  # one each for validation and test


class ForecastData(WindowedData):
    """A graph with types, on which one type's nodes have a value at each time.

    Args:
        graph: Without reverse relations. A slice per time, or a single one if it never changes.
        node_type: The type that has the values.
        values: [times, nodes]. Their past is the first feature of that type.
        window: How many times a prediction reads. By default 7, or as many as there are to spare.
        features: [nodes, features] or [times, nodes, features] for any of the types.
        known: [times, nodes]: which values are real. The others are read, but are no targets.
    """

    kind: ClassVar[str] = "series"

    def __init__(
        self,
        graph: TemporalGraph,
        node_type: str,
        values: Any,
        *,
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        known: Any = None,
        name: str = "data",
    ) -> None:
        values = checks.as_tensor("values", values)
        if values.dim() != 2 or not values.numel():
            raise ValueError(f"values must have shape [times, nodes], not {list(values.shape)}")
        super().__init__(graph, window, features, name, length=len(values))
        if len(graph) not in (1, len(values)):
            raise ValueError(f"values has {len(values)} times, but the graph {len(graph)} slices")
        x = self._checked_features("values", node_type, values.unsqueeze(2))
        self.node_type, self.values = node_type, x[:, :, 0]
        self.known = None if known is None else checks.as_tensor("known", known).bool().cpu()
        if self.known is not None and self.known.shape != values.shape:
            raise ValueError(f"known must have the shape of values, {list(values.shape)}")
        if node_type in self.features:
            x = torch.cat([x, self.features[node_type].expand(len(x), -1, -1)], 2)
        self.features[node_type] = x
        held = max(1, round((self.length - self.window) / _PARTS))
        self.validation = range(self.length - 2 * held, self.length - held)  # times
        self.test = range(self.length - held, self.length)

    def describe_head(self) -> dict[str, Any]:
        scales = {name: self._scale(x, name) for name, x in self.features.items() if x.dim() == 3}
        return {
            "predicts": "series",
            "targets": [self.node_type],
            "scales": scales,
            "period": self.window,
            "new_nodes": True,
        }

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        """The times after the first window split 80/10/10, in order."""
        self._check_length()
        values, scale = self.values.to(device), self._scale(self.values, self.node_type)
        query_at = self._queries(device)

        def split(span: Sequence[int]) -> NextValues:
            query = Queries.of([query_at(time) for time in span])
            known = None if self.known is None else self.known[list(span)].flatten().to(device)
            if known is not None and not known.any():
                raise ValueError(f"no value is known from time {span[0]} to {span[-1]}")
            return NextValues(query, self.node_type, values[list(span)].flatten(), scale, known)

        def splits_before(stop: int) -> list[NextValues]:
            counts = self._known().sum(1).tolist()
            sizes = {time: counts[time] for time in range(self.window, stop) if counts[time]}
            if not sizes:
                raise ValueError("no value is known between the first window and validation")
            return [split([time]) for time in newest(sizes, examples)]

        return Task(
            "mae",
            splits_before(self.validation.start),
            split(self.validation),
            split(self.test),
            lower_is_better=True,
            everything=lambda: splits_before(self.length),
        )

    def predict(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        """The values at the time after the last, [nodes]; for every node if `nodes` is None."""
        return self._node_outputs(network, self.node_type, nodes, device)[:, 0]

    def baselines(self, task: Task) -> dict[str, float]:
        times = torch.tensor(self.test)
        before = self.values[times[:, None] - 1 - torch.arange(self.window)]
        rules = {"previous value": before[:, 0], "window's mean": before.mean(1)}
        known = self._known()[times]
        return {name: mae(x[known], self.values[times][known]) for name, x in rules.items()}

    def _count_training_slices(self) -> int | None:
        return self.validation.start

    def _known(self) -> Tensor:
        return torch.ones(self.values.shape, dtype=torch.bool) if self.known is None else self.known

    def _scale(self, series: Tensor, node_type: str) -> float:
        """The root mean square over the training times, and the nodes that appear in them."""
        stop = max(self.validation.start, 1)
        is_target = node_type == self.node_type
        nodes = self._known()[:stop].any(0) if is_target else self._find_training_nodes(node_type)
        seen = series[:stop, slice(None) if nodes is None else nodes].double()
        return float(seen.square().mean().sqrt().nan_to_num()) or 1.0

    def _latest(self, device: torch.device) -> WindowQuery:
        return self._queries(device)(self.length)

    def _queries(self, device: torch.device) -> Callable[[int], WindowQuery]:
        """From a time to the query for all values at that time."""
        graph, features = self._inputs(device)
        nodes = {self.node_type: torch.arange(self.values.shape[1], device=device)}
        shared: dict[Any, Any] | None = {} if len(graph) == 1 else None
        return partial(WindowQuery, graph, features, nodes, shared=shared)


@dataclass(eq=False)
class NextValues(TensorScoredSplit):
    query: Query
    node_type: str
    values: Tensor  # [times · nodes]
    scale: float
    known: Tensor | None = None  # which of the values count

    def __len__(self) -> int:
        return len(self.values)

    def part(self, index: Tensor) -> "NextValues":
        query = select_nodes(self.query, self.node_type, index)
        known = None if self.known is None else self.known[index]
        return replace(self, query=query, values=self.values[index], known=known)

    def loss(self, outputs: Outputs) -> Tensor:
        errors = (outputs[self.node_type][:, 0] - self.values).abs()
        if self.known is None:
            return errors.mean() / self.scale
        return (errors * self.known).sum() / self.known.sum().clamp(min=1) / self.scale

    def compute_score(self, outputs: Outputs) -> Tensor:
        index = self._known_index
        return compute_mae(outputs[self.node_type][index, 0], self.values[index])

    @cached_property
    def _known_index(self) -> Tensor | slice:
        """Indexing by the mask itself would synchronise in every epoch."""
        return slice(None) if self.known is None else self.known.nonzero()[:, 0]
