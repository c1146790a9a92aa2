"""What only the Triton back end has: segments of hubs, tiles, and a limit on widths.

These cases are small enough for Triton's interpreter, which skips the suite's random ones.
"""

import pytest
import torch
from oracle import assert_matches_reference, features, on, random_history, randomised, skewed_edges
from test_attention import RELATIONS, random_layer
from test_awkward_inputs import passing_on

import gnas_fast as gf
from gnas_fast.graph import segments
from gnas_fast.ops.gpu import passes
from gnas_fast.ops.mixed.candidates import ReplaceableCandidates, RowCounts

pytestmark = pytest.mark.parametrize("fused", ["triton"], indirect=True)


def star(count, device):
    return torch.stack([torch.arange(1, count + 1), torch.zeros(count).long()]).to(device)


@pytest.mark.real_tiles
@pytest.mark.parametrize(("channels", "nodes"), [(20, 70), (130, 6)])
def test_the_mixed_operation_on_several_tiles(fused, channels, nodes):
    edges = skewed_edges(nodes, nodes, 3 * nodes, fused)
    graph = gf.Graph(edges, nodes, torch.rand(3 * nodes).to(fused) + 0.1, self_loops=False)
    names = ["sym_gat-max-elu", "gene_linear-mlp-tanh", "identity"]
    layer = randomised(gf.nn.MixedOp(channels, names, 0.4)).to(fused)
    assert_matches_reference(layer, {"x": torch.randn(nodes, channels).to(fused)}, on(graph))


@pytest.mark.many_rows
def test_weight_gradients_in_several_chunks(fused):
    graph = gf.Graph(torch.randint(600, (2, 900)).to(fused), 600)
    candidates = gf.ops.Candidates(["cos-mlp-tanh"])
    layer = torch.nn.ParameterList(
        torch.randn(1, *shape) / 3 for shape in [(18, 5), (3, 5), (5,), (2, 5, 5), (5,)]
    )

    def call(layer, inputs):
        return gf.ops.mixed_op(inputs["x"], graph, candidates, gf.ops.MixedWeights(*layer))

    assert_matches_reference(layer.to(fused), {"x": torch.randn(600, 18).to(fused)}, call)


@pytest.mark.real_tiles
@pytest.mark.parametrize(("width", "heads"), [(4, 3), (10, 2)])
def test_the_attention_on_several_tiles(fused, width, heads):
    history = random_history({"a": 50, "b": 6}, RELATIONS, 2, 80, fused, weighted=True)
    inputs = features(history, width * heads) | {
        "gate": torch.randn(2, 2, 3).to(fused),
        "node_mix": torch.randn(4, 3).softmax(1).to(fused),  # its last row is never chosen
        "relation_mix": torch.randn(2, 2).softmax(1).to(fused),
    }
    assert_matches_reference(random_layer(history, width, heads, 0.8), inputs, on(history))


def test_a_tie_across_segments_goes_to_the_lowest_source(fused):
    # Scores rise as messages fall, so their maximum changes between the tied sources 2, 4 and 33.
    x = -torch.linspace(1, 3, 41, device=fused)[:, None]
    x[[2, 4, 33]] = 0.7
    conv = passing_on("linear-max-linear", fused)
    conv.attention.data[0, 0] = -0.3
    conv(x.requires_grad_(), star(40, fused))[0].backward()
    assert x.grad[2] > 0
    assert x.grad[4] == x.grad[33] != x.grad[2]


@pytest.mark.many_rows
def test_a_hub_with_huge_scores(fused):
    x = torch.ones(301, 1, dtype=torch.float16, device=fused)
    x[1::3] = -1
    conv = passing_on("gat-sum-linear", fused).half()
    conv.attention.data[0, :, 0] = torch.tensor([60_000.0, 0, 0])
    y = conv(x.requires_grad_(), star(300, fused))[0]
    y.backward()
    assert y == 1
    assert x.grad.isfinite().all()


def test_a_hub_of_degree_d_has_sqrt_d_segments(fused):
    ptr = torch.tensor([0, 10_000, 10_000, 10_002], dtype=torch.int32, device=fused)
    (split,) = segments.split_rows(segments.RowRanges(ptr[:-1], ptr[1:], 10_002))
    hub = [[0, 100 * i, 100, 3 + i] for i in range(100)]
    # Each other row has one segment, which writes the row's own slot and is not merged.
    assert split.table.tolist() == [*hub, [2, 10_000, 2, 2], [1, 10_000, 0, 1]]
    assert split.partials[:, 1].tolist() == [100, 0, 0]


def test_replaced_candidates_and_their_unused_weight_rows(fused):
    graph, x = gf.Graph(skewed_edges(20, 20, 70, fused), 20), torch.randn(20, 4).to(fused)
    capacities = RowCounts(num_weights=3, num_mlps=2, num_maxima=2)
    candidates = ReplaceableCandidates(["gat-mlp-elu"] * 2, capacities=capacities)
    shapes = [(3, 4, 4), (3, 3, 4), (3, 4), (2, 2, 4, 4), (2, 4)]
    layer = torch.nn.ParameterList(torch.randn(shape) / 2 for shape in shapes).to(fused)

    def call(layer, inputs):
        return gf.ops.mixed_op(inputs["x"], graph, candidates, gf.ops.MixedWeights(*layer))

    assert_matches_reference(layer, {"x": x}, call)
    candidates.replace_names(["cos-max-tanh", "identity"])
    assert_matches_reference(layer, {"x": x}, call)


def test_past_the_widest_rows_the_reference_takes_over(fused, monkeypatch):
    monkeypatch.setattr(passes, "MAX_WIDTH", 4)
    graph, layer = gf.Graph(star(9, fused), 10), gf.nn.MixedOp(5, ["gat-mlp-elu"]).to(fused)
    with pytest.warns(UserWarning, match="reference above 4 channels"):
        assert_matches_reference(layer, {"x": torch.randn(10, 5).to(fused)}, on(graph))
