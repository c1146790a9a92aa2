"""The plain module for static graphs."""

from typing import Any

import torch
from torch import Tensor

from gnas_fast.datasets.pyg.stores import as_matrix, identity
from gnas_fast.graph import Graph
from gnas_fast.plain.base import Indexed, PlainModule
from gnas_fast.spaces import NODE, Query
from gnas_fast.tasks import checks
from gnas_fast.tasks.target_links import pair_scores


class StaticModule(PlainModule):
    def forward(
        self,
        x: Tensor | None,
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        *,
        pairs: Any = None,
    ) -> Tensor:
        """[nodes, outputs]: logits of classes, a value, or rows for links; or logits of `pairs`.

        `x` is dense or sparse, or None for a network that was found on a graph without it.
        """
        space: Any = self.network.space
        x = identity(space.in_channels, edge_index.device) if x is None else as_matrix(x)
        if x.layout != torch.strided:
            x = x.to_dense() if x.requires_grad else x.to_sparse_coo().coalesce()
        graph, index = self._graphs.get(
            [len(x), edge_index, edge_weight],
            lambda: (_graph(edge_index, x, edge_weight), Indexed()),
        )
        query = Query(graph, {NODE: x}, {NODE: torch.arange(len(x), device=x.device)})
        outputs = self.network(index.plan(self.network, query))
        if pairs is None:
            return self._reaching_all_weights(outputs[NODE])
        pairs = checks.as_pairs("pairs", pairs, len(x), len(x)).to(x.device)
        return self._reaching_all_weights(pair_scores(outputs, (NODE, NODE), pairs))


def _graph(edge_index: Tensor | Graph, x: Tensor, edge_weight: Tensor | None) -> Graph:
    if not isinstance(edge_index, Graph):
        return Graph(edge_index, len(x), edge_weight)
    if edge_weight is not None:
        raise ValueError("edge_weight belongs in the Graph: Graph(..., edge_weight=...)")
    if not edge_index.self_loops or {edge_index.num_inputs, edge_index.num_outputs} != {len(x)}:
        raise ValueError(f"the network needs a Graph of {len(x)} nodes with self_loops=True")
    return edge_index
