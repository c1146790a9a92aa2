"""FusedConv against PyTorch Geometric's layers."""

import pytest
import torch
from oracle import assert_close, assert_matches_reference, randomised, skewed_edges
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

import gnas_fast as gf


def assert_takes_over(layer, x, edge_index, *more):
    layer = randomised(layer).to(edge_index.device)
    conv = gf.nn.FusedConv.from_pyg(layer)
    leaves = [t.requires_grad_() for t in (x if isinstance(x, tuple) else [x]) if t is not None]
    ours, theirs = conv(x, edge_index, *more), layer(x, edge_index, *more)
    assert_close("y", ours, theirs)
    feed, linear = torch.randn_like(ours), layer.lin or layer.lin_src
    *found, project = torch.autograd.grad(ours, [*leaves, conv.project[0]], feed)
    *expected, weight = torch.autograd.grad(theirs, [*leaves, linear.weight], feed)
    for name, pair in enumerate(
        zip([*found, project.mT.flatten(0, 1)], [*expected, weight], strict=True)
    ):
        assert_close(f"gradient {name}", *pair)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"add_self_loops": False}, {"normalize": False}, {"bias": False}]
)
def test_gcn(anywhere, options, weighted):
    edge_index = torch.cat([skewed_edges(30, 30, 118), torch.tensor([[4, 5], [4, 5]])], 1)
    edge_index = edge_index.unique(dim=1).to(anywhere)
    weight = torch.rand(edge_index.shape[1]).to(anywhere) if weighted else None
    assert_takes_over(GCNConv(7, 5, **options), torch.randn(30, 7).to(anywhere), edge_index, weight)


@pytest.mark.parametrize(
    "options", [{}, {"heads": 3}, {"heads": 3, "concat": False}, {"add_self_loops": False}]
)
def test_gat(anywhere, options):
    x = torch.randn(30, 7).to(anywhere)
    assert_takes_over(GATConv(7, 5, **options), x, skewed_edges(30, 30, 120, anywhere))


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize(("widths", "targets"), [((7, 4), 12), ((7, 4), 45), (7, 12)])
def test_bipartite_gat(anywhere, widths, targets, loops):
    x = torch.randn(30, 7), torch.randn(targets, 7 if widths == 7 else 4)
    layer = GATConv(widths, 5, heads=2, add_self_loops=loops)
    x = tuple(part.to(anywhere) for part in x)
    assert_takes_over(layer, x, skewed_edges(30, targets, 90, anywhere))


def test_targets_without_features(anywhere):
    layer = GATConv((7, 4), 5, add_self_loops=False)
    x = torch.randn(30, 7).to(anywhere), None
    assert_takes_over(layer, x, skewed_edges(30, 12, 90, anywhere), None, (30, 12))


def test_attention_weights_are_gat_convs(anywhere):
    layer, x = GATConv(7, 5, heads=2).to(anywhere), torch.randn(30, 7).to(anywhere)
    edge_index = skewed_edges(30, 30, 120, anywhere)
    _, (edges, weights) = gf.nn.FusedConv.from_pyg(layer)(x, edge_index, None, None, True)
    _, expected = layer(x, edge_index, return_attention_weights=True)
    assert torch.equal(edges, expected[0])
    assert_close("weights", weights, expected[1])


@pytest.mark.parametrize("candidate", ["sym_gat-max-elu", "gene_linear-mlp-tanh", "cos-mean-relu"])
def test_heads_of_any_candidate(fused, candidate):
    conv = randomised(gf.nn.FusedConv((7, 4), 5, candidate, 3, add_self_loops=False)).to(fused)
    inputs = {"x": torch.randn(30, 7).to(fused), "own": torch.randn(12, 4).to(fused)}
    edge_index = skewed_edges(30, 12, 90, fused)
    assert_matches_reference(conv, inputs, lambda f, i: f((i["x"], i["own"]), edge_index))


def test_sparse_features_and_a_prepared_graph():
    conv, edge_index = gf.nn.FusedConv(7, 5), skewed_edges(30, 30, 120)
    x = torch.randn(30, 7).relu()
    assert_close("y", conv(x.to_sparse(), gf.Graph(edge_index, 30)), conv(x, edge_index))
    with pytest.raises(ValueError, match="self_loops=True"):
        conv(x, gf.Graph(edge_index, 30, self_loops=False))


@pytest.mark.parametrize(
    "make",
    [
        lambda: gf.nn.FusedConv((3, 2), 4, "gat-mlp-elu", heads=2),
        lambda: gf.nn.MixedOp(4, ["gat-mlp-elu", "none"]),
        lambda: gf.nn.DHGAConv(4, (["a"], [("a", "to", "a")]), 2),
    ],
)
def test_reset_parameters_resets_them_all(make):
    layer = make()
    for parameter in layer.parameters():
        parameter.data.fill_(torch.nan)
    layer.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        (GCNConv(3, 3, improved=True), "improved"),
        (GATConv(3, 3, edge_dim=2), "edge_dim"),
        (GATConv(3, 3, negative_slope=0.1), "negative_slope"),
        (GCNConv(-1, 3), "in_channels"),
        (SAGEConv(3, 3), "SAGEConv"),
    ],
)
def test_a_layer_that_no_candidate_computes_is_refused(layer, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        gf.nn.FusedConv.from_pyg(layer)


@pytest.mark.parametrize("layer_type", [GCNConv, GATConv])
def test_frozen_parameters_stay_frozen(layer_type):
    layer = layer_type(3, 3).requires_grad_(False)
    assert not any(x.requires_grad for x in gf.nn.FusedConv.from_pyg(layer).parameters())
    layer.bias.requires_grad_()
    parameters = gf.nn.FusedConv.from_pyg(layer).named_parameters()
    assert [name for name, x in parameters if x.requires_grad] == ["bias"]


class RenamedConv(GCNConv):
    pass


class SquaredMessageConv(GCNConv):
    def message(self, x_j, edge_weight):
        return x_j**2


def test_a_subclass_is_copied_only_if_it_computes_the_same():
    assert_takes_over(RenamedConv(3, 3), torch.randn(30, 3), skewed_edges(30, 30, 90))
    with pytest.raises(TypeError, match="overrides its method message"):
        gf.nn.FusedConv.from_pyg(SquaredMessageConv(3, 3))
    (layer := GCNConv(3, 3)).register_message_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="message_forward_hooks"):
        gf.nn.FusedConv.from_pyg(layer)


def test_a_gat_convs_copy_refuses_the_argument_that_pyg_ignores():
    conv = gf.nn.FusedConv.from_pyg(GATConv(3, 3))
    with pytest.raises(ValueError, match="edge_attr"):
        conv(torch.randn(30, 3), skewed_edges(30, 30, 90), torch.rand(90))
