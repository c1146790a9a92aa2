"""The fused layers rewritten on gather and scatter primitives, each with a fused layer's weights.

They are written to be fast: rows are projected once, and whatever depends on the graph alone is
prepared when they are built.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gnas_fast.graph import TemporalGraph
from gnas_fast.nn import DHGAConv, FusedConv, MixedOp
from gnas_fast.ops.mixed.reference import ACTIVATE
from gnas_fast.ops.segments import segment_extreme

Rows = dict[str, Tensor]


class Primitives(NamedTuple):
    reduce: Callable[[Tensor, Tensor, int, str], Tensor]  # values, groups, count, how
    softmax: Callable[[Tensor, Tensor, int], Tensor]


def _reduce_groups(values: Tensor, groups: Tensor, count: int, reduction: str) -> Tensor:
    result = values.new_zeros(count, *values.shape[1:])
    if reduction == "sum":
        return result.index_add_(0, groups, values)
    index = groups.unsqueeze(1).expand_as(values)
    return result.scatter_reduce_(0, index, values, "amax", include_self=False)


def _normalize_groups(scores: Tensor, groups: Tensor, count: int) -> Tensor:
    row_max = segment_extreme(scores, groups, count, "amax")
    weights = (scores - row_max.index_select(0, groups)).exp()
    return weights / _reduce_groups(weights, groups, count, "sum").index_select(0, groups)


TORCH_PRIMITIVES = Primitives(_reduce_groups, _normalize_groups)


def torch_scatter() -> Primitives:
    from torch_scatter import scatter, scatter_softmax

    return Primitives(
        lambda values, groups, count, how: scatter(values, groups, 0, dim_size=count, reduce=how),
        lambda values, groups, count: scatter_softmax(values, groups, 0, dim_size=count),
    )


def _own(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().clone())


def add_loops(edge_index: Tensor, node_count: int) -> Tensor:
    """The edges with exactly one loop per node."""
    loops = torch.arange(node_count, device=edge_index.device).expand(2, -1)
    return torch.cat([edge_index[:, edge_index[0] != edge_index[1]], loops], 1)


def compute_gcn_coefficients(edge_index: Tensor) -> Tensor:
    """For edges that include a loop on every node."""
    scale = edge_index[1].bincount().rsqrt()
    return scale.index_select(0, edge_index[0]) * scale.index_select(0, edge_index[1])


def prepare_edges(edge_index: Tensor, node_count: int) -> tuple[Tensor, Tensor]:
    """The edges sorted by target, with one loop per node, and their GCN coefficients."""
    edge_index = add_loops(edge_index, node_count)
    edge_index = edge_index[:, edge_index[1].argsort(stable=True)].contiguous()
    return edge_index, compute_gcn_coefficients(edge_index)


def build_csr_adjacency(edge_index: Tensor, node_count: int) -> Tensor:
    """GCN's normalised adjacency, with a row per target."""
    edge_index, coefficients = prepare_edges(edge_index, node_count)
    with warnings.catch_warnings(action="ignore"):  # that sparse tensors are in beta
        size = node_count, node_count
        return torch.sparse_coo_tensor(edge_index.flip(0), coefficients, size).to_sparse_csr()


class Conv(nn.Module):
    """`FusedConv` as a GAT or a GCN. Unless `prepared`, each call adds the loops itself."""

    def __init__(self, layer: FusedConv, is_gat: bool, prepared: bool) -> None:
        super().__init__()
        self.is_gat, self.prepared = is_gat, prepared
        self.weight = _own(layer.project[0].transpose(0, 1).flatten(1))
        self.bias = _own(layer.bias.flatten())
        if is_gat:
            self.source_vector, self.target_vector, _ = map(_own, layer.attention.unbind(1))

    def forward(self, x: Tensor, edges: Tensor, coefficients: Tensor | None = None) -> Tensor:
        """`edges` is an `edge_index`, or the result of `build_csr_adjacency`."""
        z = x @ self.weight
        if edges.layout != torch.strided:
            return edges @ z + self.bias
        edges = edges if self.prepared else add_loops(edges, len(x))
        source, target = edges
        if self.is_gat:
            z = z.unflatten(1, self.source_vector.shape)
            scores = (z * self.source_vector).sum(2).index_select(0, source)
            scores = scores + (z * self.target_vector).sum(2).index_select(0, target)
            coefficients = _normalize_groups(F.leaky_relu(scores, 0.2), target, len(x))
        elif coefficients is None:
            coefficients = compute_gcn_coefficients(edges)
        messages = coefficients.unsqueeze(-1) * z.index_select(0, source)
        return _reduce_groups(messages.flatten(1), target, len(x), "sum") + self.bias


class _Operation(nn.Module):
    """One candidate's weights, apart from the others' so that no gradient is a slice."""

    def __init__(self, layer: MixedOp, k: int) -> None:
        super().__init__()
        unit = layer.candidates.units[k]
        self.place, self.parts = k, layer.candidates.names[k].split("-")
        self.project, self.bias = _own(layer.project[unit.weights]), _own(layer.bias[unit.weights])
        self.left, self.right, self.out = map(_own, layer.attention[unit.weights])
        if unit.mlp >= 0:
            assert layer.mlp_weight is not None
            assert layer.mlp_bias is not None
            self.first, self.second = map(_own, layer.mlp_weight[unit.mlp])
            self.hidden_bias = _own(layer.mlp_bias[unit.mlp])

    def scores(self, z: Tensor, sent: Tensor, u: Tensor, v: Tensor) -> Tensor:
        match self.parts[0]:
            case "linear":
                return torch.tanh(z @ self.left).index_select(0, u)
            case "cos":
                return torch.sum(sent * (self.left * self.right * z).index_select(0, v), 1)
            case "gene_linear":
                inner = torch.addcmul((self.right * z).index_select(0, v), sent, self.left)
                return torch.tanh(inner) @ self.out
        as_source, as_target = z @ self.left, z @ self.right

        def gat(a: Tensor, b: Tensor) -> Tensor:
            return F.leaky_relu(as_source.index_select(0, a) + as_target.index_select(0, b), 0.2)

        return gat(u, v) if self.parts[0] == "gat" else gat(u, v) + gat(v, u)


class Mixed(nn.Module):
    """`MixedOp` on one graph."""

    def __init__(self, layer: MixedOp, edge_index: Tensor, nodes: int, using: Primitives) -> None:
        super().__init__()
        names = layer.candidates.names
        self.using, self.dropout, self.alpha = using, layer.dropout, _own(layer.alpha)
        self.identities = [k for k, name in enumerate(names) if name == "identity"]
        self.operations = nn.ModuleList(
            _Operation(layer, k)
            for k, unit in enumerate(layer.candidates.units)
            if unit.weights >= 0
        )
        (self.u, self.v), self.gcn = prepare_edges(edge_index, nodes)
        self.inverse_degree = 1 / self.v.bincount()[:, None]

    def forward(self, x: Tensor) -> Tensor:
        shares = self.alpha.softmax(0).unbind()
        terms = [(k, x) for k in self.identities]
        for operation in self.operations:
            assert isinstance(operation, _Operation)
            terms.append((operation.place, self._apply_one(operation, x)))
        total = shares[terms[0][0]] * terms[0][1]
        for k, term in terms[1:]:
            total = torch.addcmul(total, shares[k], term)
        return total

    def _apply_one(self, operation: _Operation, x: Tensor) -> Tensor:
        coefficient, aggregator, activation = operation.parts
        z = x @ operation.project
        sent = z.index_select(0, self.u)
        e = self.gcn if coefficient == "gcn" else None
        if coefficient not in ("const", "gcn"):
            e = self.using.softmax(operation.scores(z, sent, self.u, self.v), self.v, len(x))
        if self.dropout:
            e = F.dropout(torch.ones_like(self.gcn) if e is None else e, self.dropout)
        if e is not None:
            sent = e.unsqueeze(1) * sent
        y = self.using.reduce(sent, self.v, len(x), "max" if aggregator == "max" else "sum")
        if aggregator == "mean":
            y = y * self.inverse_degree
        if aggregator == "mlp":
            y = torch.addmm(operation.hidden_bias, y, operation.first).relu() @ operation.second
        return ACTIVATE[activation](y + operation.bias)


class Attention(nn.Module):
    """`DHGAConv` on one graph, with any mask and a prototype per type and per relation.

    `relaxed` may hold the layer's `gate`, `node_mix` and `relation_mix`.
    """

    def __init__(
        self, layer: DHGAConv, relaxed: Rows, graph: TemporalGraph, using: Primitives
    ) -> None:
        super().__init__()
        blocks = layer.blocks
        self.using, self.heads, self.types = using, layer.heads, blocks.types
        given = dict(layer.named_parameters()) | relaxed
        self.weights = nn.ParameterDict({f"w_{name}": _own(w) for name, w in given.items()})
        self.source_type = blocks.source_type
        edges = {
            (s, r): graph.slices[s][blocks.relations[r]].edge_index.long()
            for s, r in blocks.mask.any(0).nonzero().tolist()
        }
        self.sources = [(s, r, ends[0]) for (s, r), ends in edges.items()]
        # For each type and time: its entries of `sources`, and each edge's target and gate.
        self.incoming: list[list[tuple[list[int], Tensor, Tensor] | None]] = []
        numbers = torch.arange(blocks.mask.numel()).view(blocks.mask.shape)
        for c in range(len(self.types)):
            self.incoming.append([])
            for t, mask in enumerate(blocks.mask):
                on = [(s, r) for s, r in edges if mask[s, r] and blocks.target_type[r] == c]
                if not on:
                    self.incoming[c].append(None)
                    continue
                targets = [edges[lane][1] for lane in on]
                gates = [torch.full_like(edges[s, r][1], int(numbers[t, s, r])) for s, r in on]
                lanes = [list(edges).index(lane) for lane in on]
                self.incoming[c].append((lanes, torch.cat(targets), torch.cat(gates)))

    def _weight(self, name: str, mix: str = "") -> Tensor:
        weight = self.weights[f"w_{name}"]
        if f"w_{mix}" not in self.weights:
            return weight
        return torch.tensordot(self.weights[f"w_{mix}"], weight, 1)

    def forward(self, x: Rows) -> Rows:
        h = [x[c].unbind() for c in self.types]
        node_maps = self._weight("node_maps", "node_mix")
        sent = self._keys_and_messages(h, node_maps)
        out = {}
        for c, name in enumerate(self.types):
            query, update = _affine(node_maps[c, 0]), _affine(self._weight("update")[c])
            norm = self._weight("norm")[c].unbind() if "w_norm" in self.weights else None
            times = []
            for rows, incoming in zip(h[c], self.incoming[c], strict=True):
                if incoming is not None:
                    m = self._attend(rows, query, sent, *incoming)
                    rows = rows + F.linear(F.gelu(m), *update)
                    if norm is not None:
                        rows = F.layer_norm(rows, rows.shape[1:], norm[0], norm[1])
                times.append(rows)
            out[name] = torch.stack(times)
        return out

    def _keys_and_messages(
        self, h: list[tuple[Tensor, ...]], node_maps: Tensor
    ) -> list[tuple[Tensor, ...]]:
        """Two of [E, H, w] for each slice and relation; they serve every target time."""
        a, m = self._weight("relation_maps", "relation_mix").unbind(1)
        a = a * self._weight("prior", "relation_mix")[..., None, None] * a.shape[-1] ** -0.5
        key_value = node_maps[self.source_type, 1:].unflatten(-1, (self.heads, -1))
        folded = torch.einsum("rpchi,rphij->rcphj", key_value, torch.stack([a, m], 1))
        maps = [_affine(matrix) for matrix in folded.flatten(2)]
        return [
            _project(h[self.source_type[r]][s], maps[r], u)
            .unflatten(1, (2, self.heads, -1))
            .unbind(1)
            for s, r, u in self.sources
        ]

    def _attend(
        self,
        rows: Tensor,
        query: tuple[Tensor, Tensor],
        sent: list[tuple[Tensor, ...]],
        lanes: list[int],
        v: Tensor,
        gates: Tensor,
    ) -> Tensor:
        keys = torch.cat([sent[lane][0] for lane in lanes])
        messages = torch.cat([sent[lane][1] for lane in lanes])
        scores = torch.sum(_project(rows, query, v).view_as(keys) * keys, 2)
        if "w_gate" in self.weights:
            scores = scores + self._weight("gate").view(-1, 1).index_select(0, gates)
        weighted = self.using.softmax(scores, v, len(rows)).unsqueeze(2) * messages
        return self.using.reduce(weighted.flatten(1), v, len(rows), "sum")


def _affine(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """[C + 1, out] as the weight and bias of `F.linear`."""
    return matrix[:-1].T, matrix[-1]


def _project(rows: Tensor, affine: tuple[Tensor, Tensor], ids: Tensor) -> Tensor:
    if len(rows) <= len(ids):
        return F.linear(rows, *affine).index_select(0, ids)
    return F.linear(rows.index_select(0, ids), *affine)
