"""The baselines' layers compute PyG's, from the same `state_dict`."""

import pytest
import torch
from baseline_examples import make_edges
from torch_geometric import nn as pyg

from gnas_fast.graph import Graph, TemporalGraph
from gnas_fast.ops import AttentionPlan, Blocks
from gnas_fast.randomness import seeded
from gnas_fast.spaces import baseline_layers as layers

EDGES = make_edges(0)
GRAPH = Graph(EDGES, 12)
LOOPED_EDGES = torch.stack(GRAPH.edges[:2]).long()
RELATION_EDGES = [make_edges(1), EDGES[:, :0], make_edges(2)[:, ::2]]
METADATA = ["0", "1", "2"], [("0", "0", "0"), ("0", "1", "1"), ("1", "2", "0")]


def build_hgt_calls():
    edges = dict(zip(METADATA[1], RELATION_EDGES, strict=True))
    graph = TemporalGraph(dict.fromkeys(METADATA[0], 12), [edges])

    def call_with(index):
        def call(layer, x):
            h = {"0": x, "1": x.flip(0), "2": 2 * x}
            return torch.cat([*(h | layer(h, index)).values()])

        return call

    return call_with(AttentionPlan(graph, Blocks(METADATA, 1))), call_with(edges)


# name -> (our layer, PyG's, a call of ours, a call of PyG's)
CASES = {
    "gcn": lambda: (
        layers.GCNConv(6, 5),
        pyg.GCNConv(6, 5),
        lambda layer, x: layer(x, GRAPH),
        lambda layer, x: layer(x, EDGES),
    ),
    "gat": lambda: (
        layers.GATConv(6, 5, 3),
        pyg.GATConv(6, 5, 3),
        lambda layer, x: layer(x, GRAPH),
        lambda layer, x: layer(x, EDGES),
    ),
    "bipartite gat": lambda: (
        layers.GATConv(6, 5, 3, bipartite=True),
        pyg.GATConv((6, 6), 5, 3, add_self_loops=False),
        lambda layer, x: layer((x, x[1:]), Graph(EDGES, (12, 11), self_loops=False)),
        lambda layer, x: layer((x, x[1:]), EDGES),
    ),
    "arma": lambda: (
        layers.ARMAConv(6, 5, 2, 3),
        pyg.ARMAConv(6, 5, 2, 3, act=None),
        lambda layer, x: layer(x, GRAPH),
        lambda layer, x: layer(x, LOOPED_EDGES),
    ),
    "appnp": lambda: (
        torch.nn.Identity(),
        pyg.APPNP(K=4, alpha=0.2),
        lambda _, x: layers.propagate_pagerank(x, GRAPH, 4, 0.2),
        lambda layer, x: layer(x, EDGES),
    ),
    "rgcn": lambda: (
        layers.RGCNConv(6, 3),
        pyg.RGCNConv(6, 6, 3),
        lambda layer, x: layer(x, layers.RelationalIndex.from_edges(RELATION_EDGES, 12)),
        lambda layer, x: layer(
            x,
            torch.cat(RELATION_EDGES, 1),
            torch.cat([torch.full_like(edges[0], r) for r, edges in enumerate(RELATION_EDGES)]),
        ),
    ),
    "hgt": lambda: (
        layers.HGTConv(6, METADATA, 2),
        pyg.HGTConv(6, 6, METADATA, 2),
        *build_hgt_calls(),
    ),
}


def compute_output_and_gradients(layer, call, x):
    y = call(layer, x)
    leaves = {"x": x} | dict(layer.named_parameters())
    cotangent = torch.arange(y.numel()).sin().view_as(y)
    gradients = torch.autograd.grad(y, [*leaves.values()], cotangent, materialize_grads=True)
    return y, dict(zip(leaves, gradients, strict=True))


@pytest.mark.parametrize("name", CASES)
def test_a_baseline_layer_matches_pyg(name):
    with seeded(0):
        layer, oracle, *calls = CASES[name]()
        x = torch.randn(12, 6, requires_grad=True)
        layer.load_state_dict(
            {k: v + 0.3 * torch.randn_like(v) for k, v in oracle.state_dict().items()}
        )
    oracle.load_state_dict(layer.state_dict())
    actual, expected = map(compute_output_and_gradients, (layer, oracle), calls, (x, x))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)
