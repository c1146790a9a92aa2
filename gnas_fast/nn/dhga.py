"""The attention layer of DHGAS."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnas_fast.graph import Metadata, TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.nn.init import glorot, like_linear
from gnas_fast.ops import AttentionPlan, AttentionWeights, Blocks, dhga


class DHGAConv(nn.Module):
    """Relation-aware attention across a window of time slices.

    `mask`, `node_choice` and `relation_choice` are those of `Blocks`, and `self.blocks` may be
    replaced later. The layer holds as many prototypes as they choose from, unless told otherwise.
    See `AttentionWeights` for the parameters' shapes.
    """

    def __init__(
        self,
        channels: int,
        metadata: Metadata,
        window: int,
        heads: int = 1,
        *,
        mask: Any = None,
        node_choice: Any = None,
        relation_choice: Any = None,
        node_prototypes: int | None = None,
        relation_prototypes: int | None = None,
        norm: bool = True,
    ) -> None:
        super().__init__()
        width, rest = divmod(check_count("channels", channels, 1), check_count("heads", heads, 1))
        if rest:
            raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
        self.channels, self.heads = channels, heads
        self.blocks = blocks = Blocks(metadata, window, mask, node_choice, relation_choice)
        nodes = blocks.node_prototypes if node_prototypes is None else node_prototypes
        relations = (
            blocks.relation_prototypes if relation_prototypes is None else relation_prototypes
        )
        check_count("node_prototypes", nodes, least=1)
        check_count("relation_prototypes", relations, least=1)
        self.node_maps = nn.Parameter(torch.empty(nodes, 3, channels + 1, channels))
        self.relation_maps = nn.Parameter(torch.empty(relations, 2, heads, width, width))
        self.prior = nn.Parameter(torch.empty(relations, heads))
        self.update = nn.Parameter(torch.empty(len(blocks.types), channels + 1, channels))
        self.norm = nn.Parameter(torch.empty(len(blocks.types), 2, channels)) if norm else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        like_linear(self.node_maps, self.channels)
        like_linear(self.update, self.channels)
        glorot(self.relation_maps, *self.relation_maps.shape[-2:])
        nn.init.ones_(self.prior)
        if self.norm is not None:
            nn.init.ones_(self.norm[:, 0])
            nn.init.zeros_(self.norm[:, 1])

    def forward(
        self,
        h: Mapping[str, Tensor],
        graph: TemporalGraph | AttentionPlan,
        *,
        gate: Tensor | None = None,
        node_mix: Tensor | None = None,
        relation_mix: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """[T, N, C] per type, in and out; see `dhga`. A plan brings its own blocks and rows."""
        blocks = graph.blocks if isinstance(graph, AttentionPlan) else self.blocks
        if blocks.types != self.blocks.types or blocks.relations != self.blocks.relations:
            raise ValueError("the plan was made for other metadata than the layer")
        weights = AttentionWeights(
            self.node_maps, self.relation_maps, self.prior, self.update, self.norm
        )
        return dhga(
            h, graph, weights, blocks, gate=gate, node_mix=node_mix, relation_mix=relation_mix
        )

    def extra_repr(self) -> str:
        return f"{self.channels}, heads={self.heads}, {self.blocks}"
