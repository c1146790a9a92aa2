"""What every task on a static graph has: features and edges."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph import Graph
from gnas_fast.graph.checks import check_weights
from gnas_fast.graph.hops import LazyGraph
from gnas_fast.spaces import NODE, Network, Outputs, Query
from gnas_fast.spaces.scaling import fit_column_scales
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Data, outputs_for


class StaticData(Data):
    out_channels: int
    out_shift: float = 0.0  # a network's outputs are multiplied by the scale, then shifted
    out_scale: float = 1.0
    out_range: tuple[float, float] | None = None  # of the training labels, in a regression
    few_labels = False  # whether consistency training is worth a try

    def __init__(self, x: Any, edge_index: Any, edge_weight: Any = None, name: str = "data"):
        self.name = name
        self.x = checks.as_features("x", x)
        self.edge_index = checks.as_edges("edge_index", edge_index, len(self.x))
        if edge_weight is not None:
            edge_weight = checks.as_tensor("edge_weight", edge_weight).float()
        self.edge_weight = check_weights("edge_weight", edge_weight, self.edge_index)

    def inputs(self, device: torch.device) -> tuple[Graph, dict[str, Tensor]]:
        """The graph and the features, as a `Query` takes them."""
        return self._graph.to(device), {NODE: self.x.to(device)}

    @cached_property
    def feature_scales(self) -> tuple[float, ...]:
        return fit_column_scales(self.x)

    @cached_property
    def _graph(self) -> Graph:
        """Kept, as its index of neighbours serves every later prediction."""
        return LazyGraph(self.edge_index, len(self.x), self.edge_weight)

    def embed(self, network: Network, device: torch.device) -> Outputs:
        return outputs_for(network.body(), self._everyone(device))

    def _everyone(self, device: torch.device) -> Query:
        return Query(*self.inputs(device), {NODE: torch.arange(len(self.x), device=device)})

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.name!r}: {len(self.x)} nodes, "
            f"{self.edge_index.shape[1]} edges, {self.x.shape[1]} features)"
        )
