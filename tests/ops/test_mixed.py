"""The mixed operation's kernels against the float64 reference."""

import random

import pytest
import torch
from oracle import SEEDS, assert_close, assert_matches_reference, on, randomised, skewed_edges

import gnas_fast as gf
from gnas_fast.ops.mixed.candidates import AGGREGATORS, COEFFICIENTS

EVERYTHING = [*gf.ops.CANDIDATES, "identity", "none"]
ONE_OF_EACH = [f"{c}-{a}-tanh" for c in COEFFICIENTS for a in AGGREGATORS]


def check(device, names, channels, nodes=30, edges=120, dropout=0.0, weighted=False, loops=True):
    weight = torch.rand(edges).to(device) + 0.1 if weighted else None
    graph = gf.Graph(skewed_edges(nodes, nodes, edges, device), nodes, weight, loops)
    layer = randomised(gf.nn.MixedOp(channels, names, dropout)).to(device)
    assert_matches_reference(layer, {"x": torch.randn(nodes, channels).to(device)}, on(graph))


@pytest.mark.parametrize("name", gf.ops.CANDIDATES)
@pytest.mark.slow_to_interpret  # there, the next test checks them all
def test_each_candidate(fused, name):
    # Twice, as α's gradient for one alone is a single sum, which can cancel down to its rounding.
    check(fused, [name, name, "none"], 12)


def test_all_candidates_at_once(fused):
    check(fused, EVERYTHING, 16)


@pytest.mark.parametrize("channels", [1, 3, 20, 40, 257])
@pytest.mark.slow_to_interpret(channels=[3])
def test_any_width(fused, channels):
    check(fused, [*ONE_OF_EACH, "identity"], channels)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow_to_interpret
def test_random_subsets_and_graphs(fused, seed):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    names = [*draw.sample(EVERYTHING, draw.randint(2, 10)), "identity"]
    sizes = draw.randint(1, 70), draw.randint(2, 150), draw.randint(0, 800)
    check(fused, names, *sizes, draw.choice([0, 0.4]), weighted=seed % 2, loops=seed % 3 > 0)


@pytest.mark.slow_to_interpret
def test_a_graph_of_many_tiles_on_several_threads(fused, threads):
    smooth = [name for name in ONE_OF_EACH if "-sum-" in name or "-mean-" in name]
    check(fused, [*smooth, "identity"], 16, nodes=1500, edges=9000, dropout=0.2)


@pytest.mark.slow_to_interpret
@pytest.mark.parametrize("name", ["gene_linear-sum-elu", "cos-mean-tanh", "sym_gat-sum-linear"])
def test_one_candidate_shared_by_several_threads(fused, threads, name):
    check(fused, [name], 40, nodes=1500, edges=9000)


def test_scores_that_need_their_maximum_subtracted(fused):
    graph = gf.Graph(skewed_edges(30, 30, 120, fused), 30)
    layer = gf.nn.MixedOp(8, [f"{c}-sum-linear" for c in COEFFICIENTS]).to(fused)
    layer.attention.data *= 12
    assert_matches_reference(layer, {"x": torch.randn(30, 8).to(fused)}, on(graph))


def test_several_cell_edges_equal_the_sum_of_each(anywhere):
    lists = [["gat-max-elu", "identity"], ["none"], ["cos-mlp-tanh", "gcn-sum-relu", "identity"]]
    graph = gf.Graph(skewed_edges(30, 30, 120, anywhere), 30)
    layer = randomised(gf.nn.MixedEdges(6, lists)).to(anywhere)
    x, mix = torch.randn(30, 3, 6).to(anywhere), torch.rand(6).to(anywhere)
    assert_matches_reference(layer, {"x": x, "mix": mix}, lambda f, i: f(i["x"], graph, i["mix"]))
    names, weights = gf.ops.Candidates(layer.candidates.names), layer.weights(layer.project)
    masks = torch.nn.functional.one_hot(torch.tensor([0, 0, 1, 2, 2, 2])).T.to(anywhere)
    parts = [gf.ops.mixed_op(x[:, i], graph, names, weights, mix * masks[i]) for i in range(3)]
    assert_close("y", layer(x, graph, mix), sum(parts))


def test_a_list_of_inputs_of_which_one_is_constant(fused):
    graph, fixed = gf.Graph(skewed_edges(30, 30, 120, fused), 30), torch.randn(30, 6).to(fused)
    layer = gf.nn.MixedEdges(6, [["gat-sum-elu", "identity"]] * 2).to(fused).requires_grad_(False)
    inputs = {"x": torch.randn(30, 6).to(fused), "mix": torch.rand(4).to(fused)}
    for _ in range(2):
        assert_matches_reference(
            layer, inputs, lambda f, i: f([fixed.to(i["x"]), i["x"]], graph, i["mix"])
        )
        layer.requires_grad_()


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.slow_to_interpret(compact=[True])
def test_chosen_rows_equal_the_whole_pass_under_dropout(anywhere, compact):
    graph = gf.Graph(skewed_edges(60, 60, 150, anywhere), 60, torch.rand(150).to(anywhere))
    layer = randomised(gf.nn.MixedOp(5, [*ONE_OF_EACH, "identity"], 0.3)).to(anywhere)
    rows = torch.randperm(60)[:9].to(anywhere)
    inputs = graph.reach(rows) if compact else None
    part = graph.restrict(rows, inputs)

    def call(layer, given):
        if given["x"].dtype == torch.float64:
            return layer(given["x"], graph)[rows]
        return layer(given["x"][inputs] if compact else given["x"], part)

    assert_matches_reference(layer, {"x": torch.randn(60, 5).to(anywhere)}, call)


@pytest.mark.parametrize("trained", ["alpha", "bias", "project", "attention", "mlp_weight"])
@pytest.mark.slow_to_interpret(trained=["alpha", "mlp_weight"])
def test_one_gradient_alone(fused, trained):
    graph, x = gf.Graph(skewed_edges(30, 30, 120, fused), 30), torch.randn(30, 5).to(fused)
    layer = randomised(gf.nn.MixedOp(5, [*ONE_OF_EACH, "identity"])).to(fused)
    getattr(layer.requires_grad_(False), trained).requires_grad_()
    assert_matches_reference(layer, {}, lambda f, _: f(x.to(f.alpha.dtype), graph))


@pytest.mark.slow_to_interpret
def test_inference_equals_training(fused):
    graph, x = gf.Graph(skewed_edges(900, 900, 999, fused), 900), torch.randn(900, 16).to(fused)
    layer = gf.nn.MixedOp(16, ONE_OF_EACH).to(fused)
    with torch.no_grad():
        y = layer(x, graph)
    assert torch.equal(y, layer(x, graph))


@pytest.mark.many_rows
def test_dropout_keeps_the_stated_share_and_draws_anew(anywhere):
    star = torch.stack([torch.arange(1, 4001), torch.zeros(4000, dtype=torch.int64)]).to(anywhere)
    conv = gf.nn.FusedConv(1, 1, "const-mean-linear", 2, dropout=0.75, add_self_loops=False)
    conv.to(anywhere).project[0].data.fill_(1)
    x = torch.ones(4001, 1, device=anywhere)
    draws = torch.cat([conv(x, star)[0] for _ in range(2)]).tolist()
    assert len(set(draws)) == 4
    assert draws == pytest.approx([1] * 4, abs=0.11)  # four deviations
    assert conv.eval()(x, star)[0].tolist() == pytest.approx([1, 1])
