"""A layer of HTGNN (Fan et al. 2022): attention within relations, between them, and over time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.spaces.base import Outputs
from gnas_fast.spaces.baseline_layers import GATConv
from gnas_fast.spaces.indexing import add_rows, gather_rows
from gnas_fast.spaces.window import WindowSpace


class RelationRows(NamedTuple):
    """One relation's edges in all slices, between the rows `time · N + node` that have any."""

    sources: Tensor
    targets: Tensor
    graph: Graph  # bipartite, between positions in those two

    @classmethod
    def of(cls, edges: Tensor, sources: int, targets: int) -> "RelationRows":
        u, v, time = edges
        u, first = (time * sources + u).unique(return_inverse=True)
        v, second = (time * targets + v).unique(return_inverse=True)
        return cls(u, v, Graph(torch.stack([first, second]), (len(u), len(v)), self_loops=False))


class HTGNNLayer(nn.Module):
    def __init__(self, space: WindowSpace) -> None:
        super().__init__()
        self.node_types, self.relations = space.metadata
        width, heads = space.channels, space.heads
        self.within = nn.ModuleList(
            GATConv(width, width // heads, heads, bipartite=True) for _ in self.relations
        )
        self.types = nn.ModuleList(_TypeUpdate(space) for _ in self.node_types)

    def forward(
        self, h: Outputs, edges: Sequence[RelationRows], asked: Mapping[str, Tensor] | None = None
    ) -> Outputs:
        """[times, nodes, channels] per type, in and out; only the nodes `asked`, if given."""
        flat = {name: x.flatten(0, 1) for name, x in h.items()}
        outputs = {}
        for name, update in zip(self.node_types, self.types, strict=True):
            if asked is None or name in asked:
                arriving = [
                    (v, conv((gather_rows(flat[a], u), gather_rows(flat[b], v)), graph))
                    for (a, _, b), conv, (u, v, graph) in zip(
                        self.relations, self.within, edges, strict=True
                    )
                    if b == name and len(v)
                ]
                outputs[name] = update(
                    h[name], arriving, slice(None) if asked is None else asked[name]
                )
        return outputs


class _TypeUpdate(nn.Module):
    positions: Tensor

    def __init__(self, space: WindowSpace) -> None:
        super().__init__()
        width = space.channels
        self.merit = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, False))
        self.project, self.out, self.skip = (nn.Linear(width, width) for _ in range(3))
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.gate = nn.Parameter(torch.zeros(()))
        self.norm = nn.Identity() if space.predicts == "series" else nn.LayerNorm(width)
        channel = torch.arange(width)
        angles = torch.arange(1, space.window + 1)[:, None] / 1e4 ** (channel // 2 * 2 / width)
        self.register_buffer("positions", (angles + channel % 2 * torch.pi / 2).sin(), False)

    def forward(
        self, own: Tensor, arriving: Sequence[tuple[Tensor, Tensor]], nodes: Tensor | slice
    ) -> Tensor:
        times, count, width = own.shape
        mixed = own.new_zeros(times * count, width)
        if arriving:  # a relation's weight in a slice comes from its rows' mean merit
            totals = [
                add_rows(own.new_zeros(times), rows // count, self.merit(x)[:, 0])
                / add_rows(own.new_zeros(times), rows // count, own.new_ones(len(rows))).clamp(
                    min=1
                )
                for rows, x in arriving
            ]
            for (rows, x), weight in zip(arriving, torch.stack(totals).softmax(0), strict=True):
                mixed.index_add_(0, rows, x * weight[rows // count, None])
        x = self.project(mixed.view(own.shape)[:, nodes].transpose(0, 1)) + self.positions
        q, k, v = self.qkv(x).chunk(3, 2)
        x = ((q @ k.mT) * width**-0.5).softmax(2) @ v
        x = self.out(x).relu().transpose(0, 1)
        return self.norm(torch.lerp(self.skip(own[:, nodes]), x, self.gate.sigmoid()))
