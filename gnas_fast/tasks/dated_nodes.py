"""Node labels with a cutoff time: each is predicted from the slices before its own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.spaces.window_query import Queries, WindowQuery
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Split, Task
from gnas_fast.tasks.temporal_nodes import TemporalNodeData, TemporalNodeValues, _LabelledType
from gnas_fast.tasks.windows import WindowedData, newest


class DatedLabels(_LabelledType):
    """Examples `(nodes[i], times[i], y[i])`, of which `splits` holds indices.

    Example `i` reads the `window` slices before `times[i]`. The examples are sorted by time and
    then by node, and no pair of the two repeats. `predict` reads the newest slices.
    """

    def __init__(
        self,
        graph: TemporalGraph,
        node_type: str,
        y: Any,
        *,
        nodes: Tensor,
        times: Tensor,
        splits: Sequence[Any],
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        name: str = "data",
    ) -> None:
        WindowedData.__init__(self, graph, window, features, name)
        if self.window > len(graph):
            raise ValueError(f"window is {self.window}, but the graph has {len(graph)} slices")
        self.node_type, self.nodes, self.times = node_type, nodes, times
        self.y, _ = self._read_labels(y)
        self.train, self.validation, self.test = checks.as_splits(splits, len(self.y))

    def describe(self) -> dict[str, Any]:
        """A row's features keep their magnitude: they are not divided by the node's own level."""
        scales = {name: 1.0 for name, x in self.features.items() if x.dim() == 3}
        return super().describe() | {"scales": scales, "new_nodes": True}

    def _count_training_slices(self) -> int | None:
        return int(self.times[self.train].max()) if len(self.train) else 0

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        splits = self.train, self.validation, self.test
        if not all(map(len, splits)):
            raise ValueError(
                f"train, validation and test each need a label, but have {[*map(len, splits)]}"
            )
        graph, features = self._inputs(device)

        def group_by_time(indices: Tensor) -> dict[int, Tensor]:
            indices = indices.sort().values
            times, counts = self.times[indices].unique_consecutive(return_counts=True)
            return dict(zip(times.tolist(), indices.split(counts.tolist()), strict=True))

        def build_split(groups: Mapping[int, Tensor]) -> Split:
            queries = [
                WindowQuery(graph, features, {self.node_type: self.nodes[x].to(device)}, time)
                for time, x in groups.items()
            ]
            labels = self.y[torch.cat([*groups.values()])].to(device)
            return self._split(Queries.of(queries), labels)

        def build_training_splits(indices: Tensor) -> list[Split]:
            groups = group_by_time(indices)
            times = newest({time: len(x) for time, x in groups.items()}, examples)
            return [build_split({time: groups[time]}) for time in times]

        return Task(
            self.metric,
            build_training_splits(self.train),
            build_split(group_by_time(self.validation)),
            build_split(group_by_time(self.test)),
            lower_is_better=self.metric == "mae",
            everything=lambda: build_training_splits(self._learnable()),
        )


class DatedNodeData(DatedLabels, TemporalNodeData):
    """Dated classes."""


class DatedNodeValues(DatedLabels, TemporalNodeValues):
    """Dated numbers."""
