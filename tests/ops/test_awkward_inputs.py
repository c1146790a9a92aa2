"""Inputs that break graph libraries, and their right results."""

import io

import pytest
import torch
from oracle import (
    assert_close,
    assert_matches_reference,
    assert_same,
    differentiate,
    features,
    on,
    random_history,
    skewed_edges,
)

import gnas_fast as gf
from gnas_fast.ops.mixed.candidates import ACTIVATIONS, AGGREGATORS, COEFFICIENTS

SOFTMAXES = COEFFICIENTS[2:]
NAMES = ["gat-max-elu", "gcn-mlp-tanh", "cos-mean-sigmoid", "identity", "none"]
SIZES, RELATIONS = {"a": 12, "b": 7}, [("a", "to", "b"), ("b", "to", "a")]


def passing_on(candidate, device):
    """A layer whose messages are its one-channel inputs."""
    conv = gf.nn.FusedConv(1, 1, candidate, add_self_loops=False).to(device)
    conv.project[0].data.fill_(1)
    return conv


def both_layers(device, channels=8):
    """Yields a layer, its inputs and its graph, for each operator."""
    x = torch.randn(20, channels).to(device)
    yield gf.nn.MixedOp(channels, NAMES).to(device), {"x": x}, skewed_edges(20, 20, 70, device)
    history = random_history(SIZES, RELATIONS, 2, 30, device)
    layer = gf.nn.DHGAConv(channels, history.metadata(), 2, 2).to(device)
    yield layer, features(history, channels), history


@pytest.mark.parametrize("coefficient", SOFTMAXES)
def test_the_softmax_runs_over_each_targets_edges(anywhere, coefficient):
    edge_index = torch.tensor([[0, 1, 0], [2, 2, 1]], device=anywhere)
    conv = gf.nn.FusedConv(4, 4, f"{coefficient}-sum-linear", add_self_loops=False).to(anywhere)
    x = torch.randn(3, 4).to(anywhere)
    y, (_, weights) = conv(x, edge_index, return_attention_weights=True)
    assert [weights[:2].sum().item(), weights[2].item()] == pytest.approx([1, 1])
    assert_close("y", y[2], weights[:2, 0] @ x[:2] @ conv.project[0][0])
    y.sum().backward()
    assert conv.attention.grad[0, 0].norm() > 1e-4


def test_the_order_of_dictionaries_does_not_matter(anywhere):
    edges = {r: skewed_edges(SIZES[r[0]], SIZES[r[2]], 30, anywhere) for r in RELATIONS}
    history = gf.TemporalGraph(SIZES, [edges])
    turned = gf.TemporalGraph(dict(reversed(SIZES.items())), [dict(reversed(edges.items()))])
    layer, h = gf.nn.DHGAConv(8, history.metadata(), 1).to(anywhere), features(history, 8)
    y, other = layer(h, history), layer(dict(reversed(h.items())), turned)
    assert turned.metadata() == history.metadata()
    assert all(torch.equal(y[c], other[c]) for c in SIZES)


def test_empty_types_relations_and_slices(anywhere):
    nothing = torch.empty(2, 0, dtype=torch.int64, device=anywhere)
    first = {("a", "to", "b"): skewed_edges(12, 7, 20, anywhere), ("b", "never", "b"): nothing}
    slices = [first, {}, {("void", "to", "b"): nothing, ("a", "to", "void"): nothing}]
    history = gf.TemporalGraph(SIZES | {"void": 0, "alone": 3}, slices)
    layer = gf.nn.DHGAConv(8, history.metadata(), 3, 2).to(anywhere)
    found = assert_matches_reference(layer, features(history, 8), on(history))
    assert all(value.isfinite().all() for value in found.values())


def test_a_history_without_relations(anywhere):
    history = gf.TemporalGraph(SIZES, [{}, {}]).to(anywhere)
    h = features(history, 4)
    found = differentiate(gf.nn.DHGAConv(4, history.metadata(), 2).to(anywhere), h, on(history))
    assert torch.equal(found["y[a]"], h["a"])


@pytest.mark.parametrize(("nodes", "loops"), [(0, True), (5, True), (5, False)])
def test_a_graph_without_edges(anywhere, nodes, loops):
    graph = gf.Graph(skewed_edges(nodes, nodes, 0, anywhere), nodes, self_loops=loops)
    x = torch.randn(nodes, 4).to(anywhere)
    assert_matches_reference(gf.nn.MixedOp(4, NAMES).to(anywhere), {"x": x}, on(graph))


@pytest.mark.parametrize(
    ("messages", "result", "gradient"),
    [([-3.0, -1.0], -1, [0, 1]), ([0.0, -1.0], 0, [1, 0]), ([2.0, 2.0], 2, [1, 0])],
)
def test_max_has_one_winner(anywhere, messages, result, gradient):
    x = torch.tensor([*messages, 9.0], device=anywhere, requires_grad=True)
    edge_index = torch.tensor(
        [[1, 0, 1], [2, 2, 0]], device=anywhere
    )  # the higher id is listed first
    y = passing_on("const-max-linear", anywhere)(x[:, None], edge_index)[2]
    y.backward()
    assert (y.item(), x.grad[:2].tolist()) == (result, gradient)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.slow_to_interpret
def test_a_hub_with_huge_scores_in_half_precision(anywhere, dtype):
    count = 70_000
    star = torch.stack([torch.arange(1, count + 1), torch.zeros(count).long()]).to(anywhere)
    x = torch.ones(count + 1, 1, dtype=dtype, device=anywhere)
    x[1::100] = -1  # a sum of the 69,300 others would overflow float16 and stall bfloat16

    conv = passing_on("gat-sum-linear", anywhere).to(dtype)
    conv.attention.data[0, :, 0] = torch.tensor([60_000.0, 0, 0])
    found = differentiate(conv, {"x": x}, on(star))
    assert found["y"][0].item() == pytest.approx(1, abs=torch.finfo(dtype).eps)
    assert all(value.isfinite().all() for value in found.values())
    assert passing_on("const-mean-linear", anywhere).to(dtype)(x, star)[0].item() == pytest.approx(
        0.98, abs=torch.finfo(dtype).eps
    )

    history = gf.TemporalGraph({"a": count + 1}, [{("a", "to", "a"): star}])
    layer = gf.nn.DHGAConv(1, history.metadata(), 1, norm=False).to(anywhere, dtype)
    for weight in (layer.node_maps, layer.update):
        weight.data[..., 0, :], weight.data[..., 1, :] = 1, 0
    layer.relation_maps.data.fill_(1), layer.prior.data.fill_(60_000)
    found = differentiate(layer, {"a": x[None]}, on(history))
    gelu_of_one = 0.841345
    assert found["y[a]"][0, 0].item() == pytest.approx(1 + gelu_of_one, abs=torch.finfo(dtype).eps)
    assert all(value.isfinite().all() for value in found.values())


@pytest.mark.parametrize("aggregator", AGGREGATORS)
@pytest.mark.parametrize("coefficient", COEFFICIENTS)
@pytest.mark.slow_to_interpret(coefficient=["gcn", "gat"], aggregator=["max", "mlp"])
def test_nan_reaches_only_the_rows_that_depend_on_it(anywhere, coefficient, aggregator):
    edge_index, x = skewed_edges(40, 40, 100, anywhere), torch.randn(40, 5).to(anywhere)
    sick = edge_index[0].mode().values
    x[sick] = torch.nan
    expected = torch.zeros(40, dtype=torch.bool, device=anywhere)
    expected[edge_index[1, edge_index[0] == sick]] = expected[sick] = True
    names = [f"{coefficient}-{aggregator}-{activation}" for activation in ACTIVATIONS]
    layer = gf.nn.MixedOp(5, names).to(anywhere)
    apart = gf.ops.Candidates(names, outputs=range(8))
    y = gf.ops.mixed_op(x, edge_index, apart, layer.weights(layer.project))
    assert torch.equal(y.isnan(), expected[:, None, None].expand_as(y))


def test_nan_in_the_attention(anywhere):
    edges = torch.tensor([[0, 1, 1], [2, 2, 3]], device=anywhere)
    history = gf.TemporalGraph({"a": 5}, [{("a", "to", "a"): edges}] * 3)
    layer, h = gf.nn.DHGAConv(6, history.metadata(), 3, 2).to(anywhere), features(history, 6)
    h["a"][1, 0] = torch.nan
    sick = layer(h, history)["a"].isnan()
    assert (
        sick.any(2).nonzero().tolist() == sick.all(2).nonzero().tolist() == [[1, 0], [1, 2], [2, 2]]
    )


@pytest.mark.parametrize("scale", [1e2, 1e4])
@pytest.mark.parametrize("aggregator", ["sum", "mean", "max"])
@pytest.mark.slow_to_interpret(scale=[1e4])
def test_mixed_gradients_under_a_saturated_softmax(fused, scale, aggregator):
    # Under `max`, parallel edges have score gradients of ±scale², whose sum is ill-conditioned.
    edge_index = skewed_edges(20, 20, 60, fused)
    graph = gf.Graph(edge_index.unique(dim=1) if aggregator == "max" else edge_index, 20)
    names = [f"{coefficient}-{aggregator}-linear" for coefficient in ("cos", "gat", "sym_gat")]
    inputs = {"x": scale * torch.randn(20, 16).to(fused)}
    assert_matches_reference(gf.nn.MixedOp(16, names).to(fused), inputs, on(graph))


def test_attention_gradients_under_a_saturated_softmax(fused):
    history = random_history({"a": 20, "b": 6}, RELATIONS, 2, 40, fused)
    inputs = {c: 1e4 * h for c, h in features(history, 8).items()}
    assert_matches_reference(
        gf.nn.DHGAConv(8, history.metadata(), 2, 2, norm=False).to(fused), inputs, on(history)
    )


def test_a_negative_weighted_degree_is_refused_under_gcn(anywhere):
    edge_index, x = torch.tensor([[0, 1], [2, 2]], device=anywhere), torch.ones(3, 1).to(anywhere)
    gcn, const = (passing_on(f"{name}-sum-linear", anywhere) for name in ("gcn", "const"))
    weight = torch.tensor([-2.0, 1.0], device=anywhere)
    with pytest.raises(ValueError, match="edge_weight sums to a negative value"):
        gcn(x, edge_index, weight)
    assert const(x, edge_index, weight)[2] == -1
    assert gcn(x, edge_index, -weight).isfinite().all()


def test_views_and_int32_indices(anywhere):
    for layer, inputs, graph in both_layers(anywhere):
        graph = graph.int().T.contiguous().T if torch.is_tensor(graph) else graph

        def call(layer, wide, graph=graph):
            y = on(graph)(layer, {name: x[..., ::2] for name, x in wide.items()})
            return {c: t.mT for c, t in y.items()} if isinstance(y, dict) else y.mT

        wide = {name: x.repeat_interleave(2, -1) for name, x in inputs.items()}
        assert_matches_reference(layer, wide, call)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_rounds_only_the_results(anywhere, dtype):
    for layer, inputs, graph in both_layers(anywhere):
        inputs = {name: x.to(dtype) for name, x in inputs.items()}
        found = assert_matches_reference(layer, inputs, on(graph), torch.finfo(dtype).eps)
        assert next(iter(found.values())).dtype == dtype


def test_autocast_changes_nothing(anywhere):
    for layer, inputs, graph in both_layers(anywhere):

        def call(layer, inputs, graph=graph):
            with torch.autocast(anywhere.type, torch.bfloat16):
                return on(graph)(layer, inputs)

        assert_same(differentiate(layer, inputs, call), differentiate(layer, inputs, on(graph)))


def test_a_half_precision_type_does_not_round_the_others():
    history = random_history(SIZES, RELATIONS, 2, 30)
    layer, h = gf.nn.DHGAConv(8, history.metadata(), 2), features(history, 8)
    h["a"] = h["a"].bfloat16()
    assert torch.equal(layer(h, history)["b"], layer(h | {"a": h["a"].float()}, history)["b"])


def test_no_stale_index(anywhere):
    conv, x = passing_on("const-sum-linear", anywhere), torch.arange(3.0).to(anywhere)[:, None]
    edge_index = torch.tensor([[1], [0]], dtype=torch.int32, device=anywhere)
    snapshot = gf.Graph(edge_index, 3, self_loops=False)
    assert conv(x, edge_index)[0] == 1
    edge_index.data[0] = 2  # leaves the tensor's version as it was
    assert conv(x, edge_index)[0] == 2
    assert conv(x, torch.tensor([[2], [1]], device=anywhere))[:, 0].tolist() == [0, 2, 0]
    assert conv(x, snapshot)[0] == 1


@pytest.mark.slow_to_interpret
def test_node_pairs_past_two_to_the_31(anywhere):
    n = 50_000
    edge_index = torch.tensor([[n - 1, n - 2, 3], [n - 2, n - 1, n - 1]], device=anywhere).int()
    x = torch.arange(float(n), device=anywhere)[:, None]
    y = passing_on("const-sum-linear", anywhere)(x, edge_index)
    assert y[-2:, 0].tolist() == [n - 1, n + 1]
    history = gf.TemporalGraph({"a": n}, [{("a", "to", "a"): edge_index}])
    layer = gf.nn.DHGAConv(3, history.metadata(), 1, norm=False).to(anywhere)
    assert_matches_reference(layer, features(history, 3), on(history))


def test_any_names_work_and_survive_saving(anywhere):
    sizes = {"a.b": 5, "a__b": 6, "training": 4, "顧客": 3}
    relations = [("a.b", "to", "顧客"), ("a__b", "to", "training"), ("顧客", "x.y", "a.b")]
    history = random_history(sizes, relations, 2, 20, anywhere)
    layer, twin = (gf.nn.DHGAConv(4, history.metadata(), 2).to(anywhere) for _ in range(2))
    torch.save(layer.state_dict(), file := io.BytesIO())
    twin.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    h = features(history, 4)
    assert_matches_reference(layer, h, on(history))
    assert all(torch.equal(y, twin(h, history)[c]) for c, y in layer(h, history).items())
