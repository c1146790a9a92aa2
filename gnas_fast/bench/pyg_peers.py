"""PyG's primitives and layers, each layer with a fused layer's weights."""

import torch
from torch import nn
from torch_geometric import utils
from torch_geometric.nn import GATConv, GCNConv, HGTConv

from gnas_fast.bench.peers import Primitives, Rows
from gnas_fast.graph import TemporalGraph
from gnas_fast.nn import DHGAConv, FusedConv

PRIMITIVES = Primitives(
    lambda values, groups, count, how: utils.scatter(values, groups, 0, count, how),
    lambda values, groups, count: utils.softmax(values, groups, num_nodes=count),
)


@torch.no_grad()
def copy_conv(layer: FusedConv, is_gat: bool, prepared: bool) -> nn.Module:
    """A `GATConv` or `GCNConv`. A `prepared` one expects loops, and GCN's coefficients."""
    sizes = layer.in_channels, layer.out_channels
    if is_gat:
        conv = GATConv(*sizes, layer.heads, add_self_loops=not prepared)
        conv.att_src.copy_(layer.attention[:, 0])
        conv.att_dst.copy_(layer.attention[:, 1])
    else:
        conv = GCNConv(*sizes, normalize=not prepared)
    conv.lin.weight.copy_(layer.project[0].mT.flatten(0, 1))
    conv.bias.copy_(layer.bias.flatten())
    return conv.to(layer.bias.device)


class HGT(nn.Module):
    """PyG's `HGTConv`. It computes half of a `DHGAConv` of one slice without LayerNorm."""

    def __init__(self, layer: DHGAConv, graph: TemporalGraph) -> None:
        super().__init__()
        types, relations = metadata = graph.metadata()
        # In the metadata's order, which HGTConv silently assumes.
        self.edges = {r: graph.slices[0][r].edge_index.long() for r in relations}
        self.conv = conv = HGTConv(layer.channels, layer.channels, metadata, layer.heads)
        with torch.no_grad():
            for c, name in enumerate(types):
                q, k, v = layer.node_maps[c]
                for linear, matrix in (
                    (conv.kqv_lin.lins[name], torch.cat([k, q, v], 1)),
                    (conv.out_lin.lins[name], layer.update[c]),
                ):
                    linear.weight.copy_(matrix[:-1].T)
                    linear.bias.copy_(matrix[-1])
                conv.skip[name].zero_()
            by_head = layer.relation_maps.permute(1, 2, 0, 3, 4).flatten(1, 2)
            conv.k_rel.weight.copy_(by_head[0])
            conv.v_rel.weight.copy_(by_head[1])
            for relation, prior in zip(relations, layer.prior, strict=True):
                conv.p_rel["__".join(relation)].copy_(prior)
        self.to(graph.device)

    def forward(self, x: Rows) -> Rows:
        y = self.conv({c: rows.squeeze(0) for c, rows in x.items()}, self.edges)
        return {c: y[c].unsqueeze(0) for c in x}
