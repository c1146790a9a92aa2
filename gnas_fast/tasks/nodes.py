"""Node classification and node regression on a static graph."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.spaces import NODE, Network, Query
from gnas_fast.spaces.scaling import compute_range
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Split, Task, outputs_for
from gnas_fast.tasks.metrics import accuracy, mae
from gnas_fast.tasks.node_splits import LabelledNodes, ValuedNodes, centre_and_spread, node_task
from gnas_fast.tasks.static import StaticData

_FEW_LABELS = 0.25  # share of the nodes


class _LabelledGraph(StaticData):
    metric: ClassVar[str]

    def __init__(
        self,
        x: Any,
        edge_index: Any,
        y: Any,
        train: Any,
        validation: Any,
        test: Any,
        *,
        edge_weight: Any = None,
        name: str = "data",
    ) -> None:
        super().__init__(x, edge_index, edge_weight, name)
        self.y = checks.as_tensor("y", y).cpu()
        if self.y.shape != (len(self.x),):
            raise ValueError(f"y must have shape [{len(self.x)}], not {list(self.y.shape)}")
        self.splits = checks.as_splits([train, validation, test], len(self.x))
        for split, ids in zip(checks.SPLITS, self.splits, strict=True):
            if not len(ids):
                raise ValueError(f"{split} holds no node")
        self.train, self.validation, self.test = self.splits
        self._read_labels()

    def _read_labels(self) -> None:
        """Check `y`, and size the outputs."""
        raise NotImplementedError

    def _split(self, query: Query, labels: Tensor) -> Split:
        raise NotImplementedError

    def _learnable(self) -> Tensor:
        """The nodes of all three splits, as far as the outputs can express their labels."""
        return torch.cat(self.splits).sort().values

    def task(self, device: torch.device) -> Task:
        graph, features = self.inputs(device)

        def split(ids: Tensor) -> Split:
            query = Query(graph, features, {NODE: ids.to(device)})
            return self._split(query, self.y[ids].to(device))

        return node_task(self.metric, split, self.splits, self._learnable)

    def _outputs(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        if nodes is None:
            return outputs_for(network, self._everyone(device))[NODE]
        ids = checks.as_ids("nodes", nodes, len(self.x)).to(device)
        distinct, position = ids.unique(return_inverse=True)
        return outputs_for(network, Query(*self.inputs(device), {NODE: distinct}))[NODE][position]


class NodeData(_LabelledGraph):
    """A graph whose nodes are to be classified.

    Args:
        x: Features, [nodes, features], dense or sparse.
        edge_index: [2, edges], sources first. An undirected graph lists both directions.
        y: A class from 0 up for each node. Only the splits' labels are read.
        train, validation, test: Node ids or boolean masks that share no node.
        edge_weight: An optional weight per edge.
    """

    kind = "node classes"
    metric = "accuracy"

    def _read_labels(self) -> None:
        self.y = checks.as_integers("y", self.y)
        checks.refuse_labels(self.splits, self.y < 0, "a negative label")
        # Test labels choose nothing, not even the width of the last layer.
        self.num_classes = int(self.y[torch.cat([self.train, self.validation])].max()) + 1
        self.out_channels = self.num_classes
        self.few_labels = len(self.train) < _FEW_LABELS * len(self.x)
        if len(self.y[self.train].unique()) < 2:
            raise ValueError("y must hold at least two classes among the nodes of train")

    def _split(self, query: Query, labels: Tensor) -> Split:
        return LabelledNodes(query, labels)

    def _learnable(self) -> Tensor:
        ids = super()._learnable()
        return ids[self.y[ids] < self.num_classes]

    def predict(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        """Class probabilities, [nodes, classes]; for every node if `nodes` is None."""
        return self._outputs(network, nodes, device).softmax(1)

    def baselines(self, task: Task) -> dict[str, float]:
        counts = self.y[self.train].bincount().expand(len(self.test), -1)
        return {"majority": accuracy(counts, self.y[self.test])}


class NodeValues(_LabelledGraph):
    """A graph with a number to predict for each node. The arguments are those of `NodeData`."""

    kind = "node values"
    metric = "mae"
    out_channels = 1

    def _read_labels(self) -> None:
        self.y = self.y.float()
        checks.refuse_labels(self.splits, ~self.y.isfinite(), "NaN or infinity")
        self.out_shift, self.out_scale = centre_and_spread(self.y[self.train])
        self.out_range = compute_range(self.y[self.train])

    def _split(self, query: Query, labels: Tensor) -> Split:
        return ValuedNodes(query, labels, self.out_scale)

    def predict(self, network: Network, nodes: Any, device: torch.device) -> Tensor:
        """A value for each of `nodes`, or for every node if that is None."""
        return self._outputs(network, nodes, device)[:, 0]

    def baselines(self, task: Task) -> dict[str, float]:
        wanted = self.y[self.test]
        return {"median": mae(torch.full_like(wanted, self.out_shift), wanted)}
