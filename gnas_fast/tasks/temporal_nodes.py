"""Node classification and regression on a graph with types, over time or in a single slice."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.spaces import Network, Query
from gnas_fast.spaces.scaling import compute_range
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Split, Task
from gnas_fast.tasks.metrics import compute_macro_f1, macro_f1, mae
from gnas_fast.tasks.node_splits import LabelledNodes, ValuedNodes, centre_and_spread, node_task
from gnas_fast.tasks.windows import WindowedData

_PARTS = 10  # one each for validation and test


class _LabelledType(WindowedData):
    metric: ClassVar[str]

    def __init__(
        self,
        graph: TemporalGraph,
        node_type: str,
        y: Any,
        *,
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        splits: Sequence[Any] | None = None,
        split_seed: int = 0,
        name: str = "data",
    ) -> None:
        super().__init__(graph, window, features, name)
        if window is None:
            self.window = len(graph)
        if self.window > len(graph):
            raise ValueError(f"window is {self.window}, but the graph has {len(graph)} slices")
        count = self._count(f"node_type {node_type!r}", node_type)
        self.node_type, (self.y, known) = node_type, self._read_labels(y)
        if self.y.shape != (count,):
            raise ValueError(f"y must have shape [{count}], not {list(self.y.shape)}")
        splits = _at_random(known, split_seed) if splits is None else splits
        splits = checks.as_splits(splits, count)
        checks.refuse_labels(splits, ~known, "no label")
        self.train, self.validation, self.test = splits

    def _read_labels(self, y: Any) -> tuple[Tensor, Tensor]:
        """The checked labels, and where they are known."""
        raise NotImplementedError

    def _split(self, query: Query, labels: Tensor) -> Split:
        raise NotImplementedError

    def _learnable(self) -> Tensor:
        """The nodes of all three splits, as far as the outputs can express their labels."""
        return torch.cat([self.train, self.validation, self.test]).sort().values

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        splits = self.train, self.validation, self.test
        if not all(map(len, splits)):
            raise ValueError(
                f"train, validation and test each need a node, but have {[*map(len, splits)]}; "
                f"without splits, y must label at least {_PARTS} nodes"
            )
        whole = self._latest(device)

        def split(ids: Tensor) -> Split:
            query = whole.about({self.node_type: ids.to(device)})
            return self._split(query, self.y[ids].to(device))

        return node_task(self.metric, split, splits, self._learnable)


class TemporalNodeData(_LabelledType):
    """A graph with types, of which one type's nodes are to be classified.

    Args:
        graph: Without reverse relations. A static graph is a single slice.
        node_type: The type that has labels.
        y: A class from 0 up for each such node, or −1.
        window: How many slices a prediction reads. By default, all.
        features: [nodes, features] or [slices, nodes, features] for any of the types.
        splits: Ids or masks of train, validation and test. By default the labelled nodes split
            80/10/10 at random.
        split_seed: Draws that split.
    """

    kind: ClassVar[str] = "typed classes"
    metric = "macro_f1"

    def _read_labels(self, y: Any) -> tuple[Tensor, Tensor]:
        classes = checks.as_integers("y", y).cpu()
        return classes, classes >= 0

    @property
    def num_classes(self) -> int:
        """Test labels choose nothing, not even the width of the last layer."""
        seen = self.y[torch.cat([self.train, self.validation])]
        return int(seen.max()) + 1 if len(seen) else 1

    def describe_head(self) -> dict[str, Any]:
        return {"predicts": "classes", "targets": [self.node_type], "classes": self.num_classes}

    def _split(self, query: Query, labels: Tensor) -> Split:
        return LabelledNodes(query, labels, compute_macro_f1)

    def _learnable(self) -> Tensor:
        ids = super()._learnable()
        return ids[self.y[ids] < self.num_classes]

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        task = super().task(device, examples)
        if len(self.y[self.train].unique()) < 2:
            raise ValueError("y must hold two classes or more among the nodes of train")
        return task

    def predict(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        """Class probabilities, [nodes, classes]; for every node of the type if `nodes` is None."""
        return self._node_outputs(network, self.node_type, nodes, device).softmax(1)

    def baselines(self, task: Task) -> dict[str, float]:
        votes = self.y[self.train].bincount().expand(len(self.test), -1)
        return {"majority": macro_f1(votes, self.y[self.test])}


class TemporalNodeValues(_LabelledType):
    """A graph with types, with a number to predict for one type's nodes.

    The arguments are those of `TemporalNodeData`. `y` holds NaN where a value is unknown.
    """

    kind: ClassVar[str] = "typed values"
    metric = "mae"

    def _read_labels(self, y: Any) -> tuple[Tensor, Tensor]:
        values = checks.as_tensor("y", y).float().cpu()
        if values.isinf().any():
            raise ValueError(f"y holds infinity at node {int(values.isinf().nonzero()[0, 0])}")
        return values, ~values.isnan()

    def describe_head(self) -> dict[str, Any]:
        shift, scale = self._origin_and_unit()
        head = {"predicts": "values", "targets": [self.node_type]}
        out_range = compute_range(self.y[self.train])
        return head | {"out_shift": shift, "out_scale": scale, "out_range": out_range}

    def _split(self, query: Query, labels: Tensor) -> Split:
        return ValuedNodes(query, labels, self._origin_and_unit()[1])

    def _origin_and_unit(self) -> tuple[float, float]:
        return centre_and_spread(self.y[self.train]) if len(self.train) else (0.0, 1.0)

    def predict(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        """A value for each of `nodes`, or for every node of the type if that is None."""
        return self._node_outputs(network, self.node_type, nodes, device)[:, 0]

    def baselines(self, task: Task) -> dict[str, float]:
        wanted = self.y[self.test]
        return {"median": mae(torch.full_like(wanted, self._origin_and_unit()[0]), wanted)}


def _at_random(known: Tensor, seed: int) -> tuple[Tensor, ...]:
    labelled = known.nonzero().flatten()
    order = torch.randperm(len(labelled), generator=torch.Generator().manual_seed(seed))
    held = len(labelled) // _PARTS
    return labelled[order].tensor_split([held, 2 * held])[::-1]
