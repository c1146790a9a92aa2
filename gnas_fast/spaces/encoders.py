"""The first step of a network on a temporal graph: from a type's inputs to rows of channels."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnas_fast.spaces.affinity import noise
from gnas_fast.spaces.indexing import gather_rows

_HALF_TRUSTED = 100  # the number of edges at which a node's embedding counts half
_SPARSE_BELOW = 0.1  # the share of a table's rows up to which updating only those is quicker


class Inputs(NamedTuple):
    x: Tensor | None  # [rows, width]
    ids: Tensor  # [rows]: each row's node
    sparse: bool  # whether an embedding's gradient may be
    by_node: bool = False  # whether `x` is all nodes' features, from which each pass takes its rows


def new_embedding(nodes: int, channels: int, growing: bool) -> nn.Parameter:
    """If the graph is `growing`, its later nodes change neither earlier rows nor any other draw."""
    if not growing:
        return nn.Parameter(torch.randn(nodes, channels))
    return nn.Parameter(torch.as_tensor(noise(nodes, int(torch.randint(2**31, ())), channels)))


class Encoder(nn.Module):
    """Features of that `width`, or else an embedding. Then a linear map and tanh."""

    scales: Tensor | None  # a factor per feature column

    def __init__(
        self,
        embedding: nn.Parameter | None,
        width: int | None,
        channels: int,
        scales: Sequence[float] = (),
    ) -> None:
        super().__init__()
        self.register_buffer("scales", torch.tensor(scales) if scales else None, persistent=False)
        self.embedding = embedding
        self.linear = nn.Linear(width or channels, channels)

    def forward(self, inputs: Inputs) -> Tensor:
        x = inputs.x if self.embedding is None else _embedded(self.embedding, inputs)
        if inputs.by_node and x is not None:
            x = x.index_select(0, inputs.ids)
        if self.scales is not None and x is not None:
            x = x * self.scales
        return self.linear(x).tanh()


class ActivityEncoder(nn.Module):
    """A node's activity so far, and an embedding that counts as far as the node has edges.

    Rare nodes' embeddings would only add noise and memorise labels. A new node has none.
    """

    def __init__(self, embedding: nn.Parameter | None, width: int, channels: int) -> None:
        super().__init__()
        self.embedding = embedding
        self.linear = nn.Linear(width, channels)

    def forward(self, inputs: Inputs) -> Tensor:
        assert inputs.x is not None
        h = self.linear(inputs.x)
        if self.embedding is not None:
            trust = (inputs.x[:, -1] - math.log(_HALF_TRUSTED)).sigmoid()
            h = h + _embedded(self.embedding, inputs, trust)
        return h.tanh()


def _embedded(table: Tensor, inputs: Inputs, weight: Tensor | float = 1.0) -> Tensor:
    """Rows of `table` times `weight`, with zeros for the nodes that came after it."""
    if not len(table):
        return table.new_zeros(len(inputs.ids), table.shape[1])
    ids = inputs.ids.clamp(max=len(table) - 1)
    sparse = inputs.sparse and len(ids) < _SPARSE_BELOW * len(table)
    rows = nn.functional.embedding(ids, table, sparse=True) if sparse else gather_rows(table, ids)
    return rows * (weight * (inputs.ids < len(table)))[:, None]
