"""What a search needs from data and its task."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from gnas_fast.spaces import Network, Outputs, Query
from gnas_fast.spaces.layered import LayeredNetwork
from gnas_fast.spaces.sweep import sweep

ONE_PASS_SIZE = 2_000_000  # nodes plus edges, up to which a prediction takes a single pass


class Split(Protocol):
    """Examples that one forward pass can serve.

    To be cut into mini-batches, it also has `__len__`, and `part(index)`: the split of the examples
    at these sorted places, at a cost in proportion to their number.
    """

    @property
    def query(self) -> Query: ...

    def loss(self, outputs: Outputs) -> Tensor:
        """Runs inside CUDA graphs: fixed shapes, and no waiting on the host."""

    def score(self, outputs: Outputs) -> float:
        """The task's metric."""


class TensorScoredSplit:
    """A split whose metric is computed on the device, within an epoch's CUDA graph."""

    def compute_score(self, outputs: Outputs) -> Tensor:
        """The task's metric as a scalar tensor, under the same constraints as `Split.loss`."""
        raise NotImplementedError

    def score(self, outputs: Outputs) -> float:
        return float(self.compute_score(outputs))


@dataclass(frozen=True)
class Task:
    metric: str
    train: Sequence[Split]  # an epoch takes one step on each
    validation: Split
    test: Split
    lower_is_better: bool = False
    # Makes training splits that also hold the examples of validation and test, for a refit.
    everything: Callable[[], Sequence[Split]] | None = None

    def merit(self, score: float) -> float:
        """A key under which better scores are larger, and NaN is the smallest."""
        if math.isnan(score):
            return -math.inf
        return -score if self.lower_is_better else score


class Data:
    """A graph with something to predict on it."""

    kind: ClassVar[str]  # of the predictions; a model serves only data of its own kind
    name: str = "data"
    out_channels: int | None = None  # of the rows that a loss reads; None if any width serves
    paper_settings: Mapping[str, Any] = {}  # published for this data, beyond the `paper` preset
    notes: Sequence[str] = ()  # what the user should know about how the data was taken
    pyg_options: Mapping[str, Any] = {}  # if it came from a PyG object, how to read a newer one

    @property
    def cuttable(self) -> bool:
        """Whether its task's splits have `part`, as all of the library's own do."""
        return str(self.task.__module__).startswith(f"{__package__}.")

    def task(self, device: torch.device) -> Task:
        raise NotImplementedError

    def predict(self, network: Network, ids: Any, device: torch.device) -> Tensor:
        raise NotImplementedError

    def embed(self, network: Network, device: torch.device) -> Outputs:
        """Every node's row before the network's last step, [nodes, channels] per type."""
        raise NotImplementedError

    def baselines(self, task: Task) -> dict[str, float]:
        """The test scores of rules that need no training, by name."""
        return {}

    def details(self, task: Task, network: Network, outputs: Outputs) -> dict[str, float]:
        """Further measures of a network, which gave `outputs` on `task.test`, by name."""
        return {}

    def baseline_details(self, task: Task) -> dict[str, dict[str, float]]:
        """The same measures for each of the `baselines`."""
        return {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def outputs_for(network: Network, query: Query) -> Outputs:
    """Run a network once, for a prediction: on a large graph, layer by layer in bounded chunks.

    The query may stay on the host while the network is on a GPU. The outputs lie with the query.
    """
    device = query.graph.device
    if isinstance(network, LayeredNetwork) and network.cuttable:
        small = query.graph.size <= ONE_PASS_SIZE
        if any(network.caps) or not small or network.device != device:
            return {name: rows.to(device) for name, rows in sweep(network, query).items()}
    return network(network.plan(query))
