"""What all tasks on a temporal graph share."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.spaces import Network, Outputs
from gnas_fast.spaces.scaling import fit_column_scales
from gnas_fast.spaces.window import WindowSpace
from gnas_fast.spaces.window_query import WindowQuery
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Data, Task, outputs_for

TARGETS = 3  # a slice each for training, validation and test, at the least
_USUAL_WINDOW = 7
_MOST_TRAINING_TARGETS = 128
USEFUL_LINKS = 2000  # in validation, and again in test
USEFUL_LABELS = 20_000  # the same for labels of edges, among which a class may be rare
_MOST_HELD_OUT = 0.15  # the share of all events at which either stops short of that


class WindowedData(Data):
    """A temporal graph with types, of which a prediction reads the newest `window` slices."""

    def __init__(
        self,
        graph: TemporalGraph,
        window: int | None,
        features: Mapping[str, Any] | None,
        name: str,
        length: int | None = None,
    ) -> None:
        if not isinstance(graph, TemporalGraph):
            raise TypeError(f"graph must be a TemporalGraph, not {type(graph).__name__}")
        self.name = name
        self.graph = graph
        self.history = graph.with_reverse_relations()  # what the networks read
        self.length = length or len(graph)  # in time steps
        if window is None:
            window = max(1, min(_USUAL_WINDOW, self.length - TARGETS))
        self.window = check_count("window", window, least=1)
        self.features = {
            node_type: self._checked_features(f"features[{node_type!r}]", node_type, x)
            for node_type, x in (features or {}).items()
        }

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        """By default, every target that follows a whole window trains.

        Given `examples`, the newest targets that hold so many do; for links, half a window serves.
        """
        raise NotImplementedError

    def describe_head(self) -> dict[str, Any]:
        """The fields of `WindowSpace` that say what is predicted."""
        raise NotImplementedError

    def describe(self) -> dict[str, Any]:
        """The fields of `WindowSpace` that follow from the data."""
        return self.describe_head() | {
            "num_nodes": self.graph.num_nodes,
            "in_channels": {name: x.shape[-1] for name, x in self.features.items()},
            "feature_scales": self.feature_scales,
            "relations": self.history.metadata()[1],
            "window": self.window,
        }

    @cached_property
    def feature_scales(self) -> dict[str, tuple[float, ...]]:
        """For features that are constant over time, fitted on the nodes that training reads."""
        scales = {
            name: fit_column_scales(x, self._find_training_nodes(name))
            for name, x in self.features.items()
            if x.dim() == 2
        }
        return {name: factors for name, factors in scales.items() if factors}

    def _count_training_slices(self) -> int | None:
        """How many slices precede the held-out ones, or None if the split is not by time."""
        return None

    def _find_training_nodes(self, node_type: str) -> Tensor | None:
        """The nodes with an edge before the held-out slices, or None for all nodes."""
        if len(self.graph) == 1 or (slice_count := self._count_training_slices()) is None:
            return None
        has_edge = torch.zeros(self.graph.num_nodes[node_type], dtype=torch.bool)
        for edges in self.history.slices[:slice_count]:
            for relation, links in edges.items():
                if relation[0] == node_type:
                    has_edge[links.edge_index[0].cpu()] = True
                if relation[2] == node_type:
                    has_edge[links.edge_index[1].cpu()] = True
        return has_edge.nonzero()[:, 0]

    def embed(self, network: Network, device: torch.device) -> Outputs:
        self._check_history(network)
        nodes = {c: torch.arange(n, device=device) for c, n in self.graph.num_nodes.items()}
        return outputs_for(network.body(), self._latest(device).about(nodes))

    def _latest(self, device: torch.device) -> WindowQuery:
        """What a prediction may read."""
        return WindowQuery(*self._inputs(device), {}, self.length)

    def _node_outputs(
        self, network: Network, node_type: str, nodes: Any, device: torch.device
    ) -> Tensor:
        """A row for each of `nodes`, or for every node of the type."""
        self._check_history(network)
        ids, position = self._node_ids(node_type, nodes).to(device).unique(return_inverse=True)
        query = self._latest(device).about({node_type: ids})
        return outputs_for(network, query)[node_type][position]

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {name}" for name, count in self.graph.num_nodes.items())
        sizes = f"{counts}, {self.length} slices, window {self.window}"
        return f"{type(self).__name__}({self.name!r}: {sizes})"

    def _inputs(self, device: torch.device) -> tuple[TemporalGraph, dict[str, Tensor]]:
        features = {name: x.to(device) for name, x in self.features.items()}
        return self.history.to(device), features

    def _check_length(self) -> None:
        if self.length < self.window + TARGETS:
            raise ValueError(
                f"a window of {self.window} needs {self.window + TARGETS} slices (one each to "
                f"train, validate and test on), but the graph has {self.length}"
            )

    def _check_history(self, network: Network) -> None:
        space = network.space
        assert isinstance(space, WindowSpace)
        if self.length < space.window:
            raise ValueError(f"the network reads {space.window} slices, but got {self.length}")
        targets = tuple(self.describe_head()["targets"])
        if space.targets and tuple(space.targets) != targets:
            raise ValueError(f"the network predicts on {tuple(space.targets)}, not on {targets}")

    def _count(self, name: str, node_type: str) -> int:
        if node_type not in self.graph.num_nodes:
            raise ValueError(
                f"{name} belongs to none of the node types {list(self.graph.num_nodes)}"
            )
        return self.graph.num_nodes[node_type]

    def _checked_features(self, name: str, node_type: str, value: Any) -> Tensor:
        count, x = self._count(name, node_type), checks.as_tensor(name, value)
        if x.dim() != 3:
            x = checks.as_features(name, value).to_dense()
        elif len(x) == self.length:
            mapped = isinstance(value, np.memmap)  # and stays so
            rows = enumerate(value if mapped else x)
            checked = [checks.as_features(f"{name}[{t}]", row) for t, row in rows]
            x = x if mapped else torch.stack(checked)
        else:
            raise ValueError(f"{name} has {len(x)} slices, not {self.length}")
        if x.shape[-2] != count:
            raise ValueError(f"{name} has {x.shape[-2]} rows for {count} nodes")
        return x

    def _node_ids(self, node_type: str, nodes: Any) -> Tensor:
        count = self.graph.num_nodes[node_type]
        return torch.arange(count) if nodes is None else checks.as_ids("nodes", nodes, count)


def held_out(events: Sequence[int], useful: int = USEFUL_LINKS) -> tuple[int, int]:
    """The first validation slice and the first test slice, given the events of each slice.

    Each spans the fewest slices that hold a `useful` number of events, but leaves two slices with
    events for training: one to read, and one to predict. With fewer than four, nothing is held out.
    """
    counts = np.asarray(events, np.int64)
    filled = np.flatnonzero(counts)
    if len(filled) <= TARGETS:
        return len(counts), len(counts)
    before = np.concatenate([[0], counts[filled].cumsum()])
    wanted = min(useful, _MOST_HELD_OUT * before[-1])
    test = max(before.searchsorted(before[-1] - wanted, "right") - 1, 3)
    validation = max(before.searchsorted(before[test] - wanted, "right") - 1, 2)
    return int(filled[validation]), int(filled[test])


def newest(sizes: Mapping[int, int], examples: int | None) -> list[int]:
    """Of times with their numbers of examples: the newest that reach `examples`, oldest first."""
    if examples is None:
        return sorted(sizes)
    times: list[int] = []
    for time in sorted(sizes, reverse=True)[:_MOST_TRAINING_TARGETS]:
        if examples > 0:
            times.insert(0, time)
            examples -= sizes[time]
    return times
