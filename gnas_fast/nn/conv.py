"""One candidate, in the manner of a PyTorch Geometric layer."""

from typing import Any

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.graph.checks import check_count, check_device, describe
from gnas_fast.nn.init import glorot
from gnas_fast.nn.mixed import CandidateWeights, create_edge_mask_guard
from gnas_fast.ops import Candidates, mixed_op
from gnas_fast.ops.mixed.function import as_graph, edge_coefficients

WIDEST_FUSED_INPUT = 256  # wider features are projected by the matrix library


class FusedConv(CandidateWeights):
    """One candidate with `heads` sets of weights, whose outputs are concatenated or averaged.

    `"gcn-sum-linear"` computes `GCNConv`, and `"gat-sum-linear"` computes `GATConv`. A pair of
    `in_channels` gives sources and targets their own projections. `dropout` acts on the edges.
    """

    accepts_edge_weight = True  # False in a GATConv's copy, as its third argument is `edge_attr`

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        candidate: str = "gcn-sum-linear",
        heads: int = 1,
        concat: bool = True,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        bias: bool = True,
    ) -> None:
        slots = range(check_count("heads", heads, least=1))
        candidates = Candidates([candidate] * heads, slots, slots if concat else None)
        if not candidates.num_weights:
            raise ValueError(f"candidate {candidate!r} passes no messages; use it in a MixedOp")
        super().__init__(check_count("out_channels", out_channels, least=1), candidates, dropout)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self._projecting = Candidates(candidates.names, None, slots if concat else None)
        self.concat, self.add_self_loops = concat, add_self_loops
        widths = in_channels if isinstance(in_channels, tuple) else (in_channels,)
        self.project = nn.ParameterList(
            torch.empty(heads, check_count("in_channels", width, least=1), out_channels)
            for width in widths
        )
        self.edge_mask_guard = create_edge_mask_guard()
        self.mix: Tensor
        self.register_buffer("mix", torch.ones(heads), persistent=False)
        if not bias:
            del self.bias
            self.register_buffer("bias", torch.empty(heads, out_channels), persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.mix.fill_(1)
        for matrix in self.project:
            glorot(matrix, matrix.shape[1], self.heads * self.out_channels)

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Tensor | Graph,
        edge_weight: Tensor | None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """The targets' rows; on request also `(edge_index with loops, coefficients [E, heads])`.

        `x` may be sparse. A pair holds the sources' and the targets' features; where the latter are
        None, `size` counts the targets. A `Graph` in place of `edge_index` saves indexing it.
        """
        if edge_weight is not None and not self.accepts_edge_weight:
            raise ValueError(
                "the GATConv that this layer copies ignores its third argument, edge_attr. Omit "
                "it, or set accepts_edge_weight = True on this layer to weight the edges by it"
            )
        num_nodes: int | tuple[int, int]
        if isinstance(x, Tensor) and not return_attention_weights and self._fuses(x, size):
            z, num_nodes = x, self._check("x", x, self.project[0]).shape[0]
            candidates, weights = self._projecting, self.weights(self.project[0])
        else:
            z, num_nodes = self._project(x, size)
            candidates, weights = self.candidates, self.weights(None)
        if isinstance(edge_index, Graph):
            if edge_weight is not None:
                raise ValueError("edge_weight belongs in the Graph: Graph(..., edge_weight=...)")
            if edge_index.self_loops != self.add_self_loops:
                raise ValueError(f"this layer needs a Graph with self_loops={self.add_self_loops}")
        graph = as_graph(edge_index, num_nodes, edge_weight, self.add_self_loops)
        dropout = self.dropout if self.training else 0.0
        key = torch.randint(2**31, (), device=z.device) if dropout else None
        y = mixed_op(z, graph, candidates, weights, self.mix, dropout, key).flatten(1)
        y = y if self.concat else y / self.heads
        if not return_attention_weights:
            return y
        return y, edge_coefficients(z, graph, self.candidates, self.attention, dropout, key)

    def _fuses(self, x: Tensor, size: tuple[int, int] | None) -> bool:
        """Whether the kernels project x themselves, while its rows are in the cache."""
        narrow = isinstance(self.in_channels, int) and self.in_channels <= WIDEST_FUSED_INPUT
        return narrow and size is None and x.is_cpu and x.layout == torch.strided

    def _project(
        self, x: Tensor | tuple[Tensor, Tensor | None], size: tuple[int, int] | None
    ) -> tuple[Tensor, int | tuple[int, int]]:
        """[rows, heads, out_channels], and the graph's `num_nodes`."""
        if not isinstance(x, tuple) and len(self.project) == 1:
            z = self._times("x", x, self.project[0])
            if size is not None and tuple(size) != (z.shape[0],) * 2:
                raise ValueError(f"size is {size}: pass x as a pair (sources, targets)")
            return z, z.shape[0]
        sources, targets = x if isinstance(x, tuple) else (x, x)
        z = self._times("x[0]", sources, self.project[0])
        if targets is None:
            own = z.new_zeros(z.shape[0] if size is None else size[1], *z.shape[1:])
        else:
            own = self._times("x[1]", targets, self.project[-1])
        sides = z.shape[0], own.shape[0]
        if size is not None and tuple(size) != sides:
            raise ValueError(f"size is {size}, but x has {sides} rows")
        return torch.cat([z, own]), sides

    def _times(self, name: str, x: Tensor, matrix: Tensor) -> Tensor:
        z = self._check(name, x, matrix) @ matrix.transpose(0, 1).flatten(1)
        return z.view(x.shape[0], self.heads, self.out_channels)

    def _check(self, name: str, x: Tensor, matrix: Tensor) -> Tensor:
        width = matrix.shape[1]
        if not isinstance(x, Tensor) or x.dim() != 2 or x.shape[1] != width:
            raise ValueError(f"{name} must have shape [nodes, {width}], not {describe(x)}")
        check_device(name, x, matrix.device)
        return x

    @classmethod
    def from_pyg(cls, layer: nn.Module) -> "FusedConv":
        """The equal of this `GCNConv` or `GATConv`, with copies of its weights."""
        from gnas_fast.nn.pyg import take_over

        return take_over(cls, layer)

    def extra_repr(self) -> str:
        name = self.candidates.names[0]
        return f"{self.in_channels}, {self.out_channels}, {name!r}, heads={self.heads}"
