"""Modules for many candidates at once."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.graph.checks import check_count
from gnas_fast.nn.init import glorot
from gnas_fast.ops import Candidates, MixedWeights, mixed_op
from gnas_fast.ops.checks import check_dropout
from gnas_fast.ops.mixed.candidates import ReplaceableCandidates, RowCounts


def _record_candidates(module: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """In the state dict's metadata, which `torch.save` keeps, so that its keys do not change."""
    metadata["candidates"] = list(module.candidates.names)


def _check_candidates(module: Any, state: Any, prefix: str, metadata: Any, *_: Any) -> None:
    expected = list(module.candidates.names)
    if (saved := metadata.get("candidates", expected)) != expected:
        raise ValueError(
            f"the weights {prefix}* were saved for the candidates {saved}, but this layer has "
            f"{expected}. To load them regardless, pass dict(state_dict)"
        )


def create_edge_mask_guard() -> nn.Module | None:
    """An `EdgeMaskGuard`, if the program has imported PyG's layers."""
    if not (sys.modules.get("torch_geometric") and "torch_geometric.nn" in sys.modules):
        return None
    from gnas_fast.nn.pyg import EdgeMaskGuard

    return EdgeMaskGuard()


class CandidateWeights(nn.Module):
    """What candidates hold besides their projection; see `MixedWeights` for the shapes."""

    def __init__(self, channels: int, candidates: Candidates, dropout: float) -> None:
        super().__init__()
        self.candidates, self.dropout = candidates, check_dropout(dropout)
        count, mlps = candidates.num_weights, candidates.num_mlps
        self.attention = nn.Parameter(torch.empty(count, 3, channels))
        self.bias = nn.Parameter(torch.empty(count, channels))
        self.mlp_weight = nn.Parameter(torch.empty(mlps, 2, channels, channels)) if mlps else None
        self.mlp_bias = nn.Parameter(torch.empty(mlps, channels)) if mlps else None
        self.register_state_dict_post_hook(_record_candidates)
        self.register_load_state_dict_pre_hook(_check_candidates)

    def reset_parameters(self) -> None:
        channels = self.attention.shape[-1]
        glorot(self.attention, channels, 1)
        if self.mlp_weight is not None:
            glorot(self.mlp_weight, channels, channels)
        for bias in (self.bias, self.mlp_bias):
            if bias is not None:
                nn.init.zeros_(bias)

    def weights(self, project: Tensor | None) -> MixedWeights:
        return MixedWeights(project, self.attention, self.bias, self.mlp_weight, self.mlp_bias)


class MixedEdges(CandidateWeights):
    """The edges that enter one node of a cell, in one call: a list of candidates for each input.

    With `capacities`, the row counts of the stacked weights, the candidates are replaceable.
    """

    def __init__(
        self,
        channels: int,
        candidates: Sequence[Sequence[str]],
        dropout: float = 0.0,
        *,
        capacities: RowCounts | None = None,
    ) -> None:
        check_count("channels", channels, least=1)
        lists = [Candidates(names).names for names in candidates]
        inputs = [i for i, names in enumerate(lists) for _ in names]
        table = Candidates([name for names in lists for name in names], inputs)
        if capacities is not None:
            table = ReplaceableCandidates(table.names, inputs, capacities=capacities)
        super().__init__(channels, table, dropout)
        self.project = nn.Parameter(torch.empty(table.num_weights, channels, channels))
        MixedEdges.reset_parameters(self)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        glorot(self.project, *self.project.shape[1:])

    def forward(
        self, x: Tensor | Sequence[Tensor], graph: Graph | Tensor, mix: Tensor | None = None
    ) -> Tensor:
        """A list of [nodes, C], or their stack, to [nodes, C]. `mix` weights every candidate."""
        dropout = self.dropout if self.training else 0.0
        return mixed_op(x, graph, self.candidates, self.weights(self.project), mix, dropout)

    def extra_repr(self) -> str:
        return f"{self.project.shape[-1]}, {list(self.candidates.names)}"


class MixedOp(MixedEdges):
    """`Σ softmax(alpha)[k] · candidates[k](x)`, from [nodes, C] to [nodes, C]."""

    def __init__(self, channels: int, candidates: Sequence[str], dropout: float = 0.0) -> None:
        super().__init__(channels, [candidates], dropout)
        self.edge_mask_guard = create_edge_mask_guard()
        self.alpha = nn.Parameter(torch.empty(len(self.candidates)))
        nn.init.normal_(self.alpha, std=1e-3)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.normal_(self.alpha, std=1e-3)

    def forward(
        self, x: Tensor | Sequence[Tensor], graph: Graph | Tensor, mix: Tensor | None = None
    ) -> Tensor:
        """A `mix` takes the place of `softmax(alpha)`."""
        if mix is not None:
            return super().forward(x, graph, mix)
        dropout, weights = self.dropout if self.training else 0.0, self.weights(self.project)
        return mixed_op(x, graph, self.candidates, weights, self.alpha, dropout, softmax=True)
