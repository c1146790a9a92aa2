"""The layers of the hand-designed baselines, on the fused operators.

Each computes PyTorch Geometric's layer of the same name, and has that layer's initial distributions
and `state_dict` keys. Saved runs store those keys.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph, Metadata
from gnas_fast.nn.init import glorot, like_linear
from gnas_fast.ops import (
    AttentionPlan,
    AttentionWeights,
    Candidates,
    MixedWeights,
    dhga,
    mixed_op,
)

_GCN_SUM, _PLAIN_SUM = Candidates(["gcn-sum-linear"]), Candidates(["const-sum-linear"])


def propagate(
    x: Tensor, graph: Graph, bias: Tensor | None = None, candidate: Candidates = _GCN_SUM
) -> Tensor:
    """`Â x + bias`, where Â is GCN's normalised adjacency unless `candidate` names another."""
    zeros = x.new_zeros(1, 3, x.shape[1])
    weights = MixedWeights(None, zeros, zeros[:, 0] if bias is None else bias[None])
    return mixed_op(x, graph, candidate, weights)


def _create_glorot_parameter(*shape: int) -> nn.Parameter:
    weight = nn.Parameter(torch.empty(shape))
    glorot(weight, *shape[-2:])
    return weight


def _create_projection(in_channels: int | None, out_channels: int) -> nn.Module:
    """The identity if `in_channels` is None: the input is projected already."""
    if in_channels is None:
        return nn.Identity()
    linear = nn.Linear(in_channels, out_channels, bias=False)
    glorot(linear.weight, in_channels, out_channels)
    return linear


class GCNConv(nn.Module):
    """Kipf and Welling 2017."""

    def __init__(self, in_channels: int | None, out_channels: int) -> None:
        super().__init__()
        self.lin = _create_projection(in_channels, out_channels)
        self.bias = nn.Parameter(torch.zeros(out_channels))

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        return propagate(self.lin(x), graph, self.bias)


class GATConv(nn.Module):
    """Veličković et al. 2018, with concatenated heads.

    A `bipartite` layer takes a pair `(sources, targets)`, and has a projection for each.
    """

    def __init__(
        self,
        in_channels: int | None,
        head_channels: int,
        heads: int = 1,
        dropout: float = 0.0,
        bipartite: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.candidates = Candidates(["gat-sum-linear"] * heads, range(heads), range(heads))
        if bipartite:
            self.lin_src = _create_projection(in_channels, heads * head_channels)
            self.lin_dst = _create_projection(in_channels, heads * head_channels)
        else:
            self.lin = _create_projection(in_channels, heads * head_channels)
        self.att_src = _create_glorot_parameter(1, heads, head_channels)
        self.att_dst = _create_glorot_parameter(1, heads, head_channels)
        self.bias = nn.Parameter(torch.zeros(heads * head_channels))

    def forward(self, x: Tensor | tuple[Tensor, Tensor], graph: Graph) -> Tensor:
        if isinstance(x, Tensor):
            z = self.lin(x)
        else:
            z = torch.cat([self.lin_src(x[0]), self.lin_dst(x[1])])
        shape = self.att_src.shape[1:]
        vectors = torch.cat([self.att_src, self.att_dst, torch.zeros_like(self.att_src)])
        weights = MixedWeights(None, vectors.transpose(0, 1), self.bias.view(shape))
        dropout = self.dropout if self.training else 0.0
        y = mixed_op(z.unflatten(1, shape), graph, self.candidates, weights, dropout=dropout)
        return y.flatten(1)


class ARMAConv(nn.Module):
    """Bianchi et al. 2021, without an activation: the mean of `stacks` recursive filters."""

    def __init__(self, in_channels: int, out_channels: int, stacks: int, depth: int) -> None:
        super().__init__()
        self.init_weight = _create_glorot_parameter(stacks, in_channels, out_channels)
        self.weight = _create_glorot_parameter(depth - 1, stacks, out_channels, out_channels)
        self.root_weight = _create_glorot_parameter(depth, stacks, in_channels, out_channels)
        self.bias = nn.Parameter(torch.zeros(depth, stacks, 1, out_channels))

    def forward(self, x: Tensor, graph: Graph) -> Tensor:
        y = x
        for weight, root_weight, bias in zip(
            [self.init_weight, *self.weight], self.root_weight, self.bias, strict=True
        ):
            z = (y @ weight).transpose(0, 1)  # [nodes, stacks, channels]
            y = propagate(z.flatten(1), graph).view(z.shape).transpose(0, 1)
            y = y + x @ root_weight + bias
        return y.mean(0)


def propagate_pagerank(x: Tensor, graph: Graph, steps: int, teleport: float) -> Tensor:
    """APPNP's power iteration (Gasteiger et al. 2019)."""
    y = x
    for _ in range(steps):
        y = (1 - teleport) * propagate(y, graph) + teleport * x
    return y


class RelationalIndex(NamedTuple):
    """All relations as one bipartite graph, whose sources are pairs of a relation and a node."""

    sources: Sequence[Tensor]  # for each relation, the nodes that send along it
    graph: Graph  # an edge's weight is 1 / its target's degree in its relation

    @classmethod
    def from_edges(cls, edge_indices: Sequence[Tensor], node_count: int) -> Self:
        sources, edges, weights, source_count = [], [], [], 0
        for source, target in edge_indices:
            nodes, positions = source.unique(return_inverse=True)
            sources.append(nodes)
            edges.append(torch.stack([positions + source_count, target]))
            weights.append(1 / target.bincount()[target])
            source_count += len(nodes)
        sizes = source_count, node_count
        return cls(sources, Graph(torch.cat(edges, 1), sizes, torch.cat(weights), False))


class RGCNConv(nn.Module):
    """Schlichtkrull et al. 2018, with a mean per relation and no decomposition."""

    def __init__(self, channels: int, relation_count: int) -> None:
        super().__init__()
        self.weight = _create_glorot_parameter(relation_count, channels, channels)
        self.root = _create_glorot_parameter(channels, channels)
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor, index: RelationalIndex) -> Tensor:
        pairs = zip(index.sources, self.weight, strict=True)
        messages = [x.index_select(0, nodes) @ weight for nodes, weight in pairs]
        roots = x @ self.root  # also the bipartite graph's target rows, which a sum does not read
        return roots + propagate(torch.cat([*messages, roots]), index.graph, self.bias, _PLAIN_SUM)


class _TypedLinear(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, type_count: int) -> None:
        super().__init__()
        self.lins = nn.ModuleList(nn.Linear(in_channels, out_channels) for _ in range(type_count))

    def stack_affine_maps(self) -> Tensor:
        """[types, in_channels + 1, out_channels], with the biases in the last row."""
        linears: list[nn.Linear] = list(self.lins)  # type: ignore[arg-type]
        return torch.stack([torch.cat([x.weight.T, x.bias[None]]) for x in linears])


class _RelationMaps(nn.Module):
    def __init__(self, count: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(count, channels, channels))
        like_linear(self.weight, channels)


class HGTConv(nn.Module):
    """Hu et al. 2020. It is `dhga` on one slice, with a gated residual in place of LayerNorm."""

    def __init__(self, channels: int, metadata: Metadata, heads: int) -> None:
        super().__init__()
        if channels % heads:
            raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
        types, relations = metadata
        self.heads = heads
        self.kqv_lin = _TypedLinear(channels, 3 * channels, len(types))
        self.out_lin = _TypedLinear(channels, channels, len(types))
        self.k_rel = _RelationMaps(heads * len(relations), channels // heads)
        self.v_rel = _RelationMaps(heads * len(relations), channels // heads)
        self.skip = nn.ParameterList(torch.ones(1) for _ in types)
        # From pairs, since a ParameterDict sorts the keys of a dict.
        self.p_rel = nn.ParameterDict(
            (f"{types.index(source)}__{r}__{types.index(target)}", torch.ones(1, heads))
            for r, (source, _, target) in enumerate(relations)
        )

    def forward(self, h: Mapping[str, Tensor], plan: AttentionPlan) -> dict[str, Tensor]:
        gates = torch.cat([*self.skip]).sigmoid()
        key, query, value = self.kqv_lin.stack_affine_maps().chunk(3, 2)
        relation_maps = torch.stack([self.k_rel.weight, self.v_rel.weight])
        weights = AttentionWeights(
            node_maps=torch.stack([query, key, value], 1),
            relation_maps=relation_maps.unflatten(1, (self.heads, -1)).permute(2, 0, 1, 3, 4),
            prior=torch.cat([*self.p_rel.values()]),
            update=gates[:, None, None] * self.out_lin.stack_affine_maps(),
            norm=None,
        )
        y, blocks = dhga(h, plan, weights), plan.blocks
        # `dhga` gives h + gate · update, and leaves a type that no relation targets as it is.
        return {
            name: y[name] - gates[c] * h[name] if c in blocks.target_type else y[name]
            for c, name in enumerate(blocks.types)
        }
