"""A batch, and a sweep, give what the whole pass gives."""

import numpy as np
import pytest
import torch

import gnas_fast as gf
from gnas_fast.graph.hops import hop_into
from gnas_fast.graph.neighbours import Neighbours
from gnas_fast.ops import Candidates, MixedWeights, mixed_op
from gnas_fast.randomness import seeded
from gnas_fast.searches import method_for
from gnas_fast.spaces import NODE, Cell, CellSpace, Propagation, PropagationSpace, Query, sweep
from gnas_fast.spaces.standard import Standard, StandardSpace
from gnas_fast.spaces.window_query import WindowQuery

NODES = 300
MIXED = ["gcn-sum-relu", "gat-mean-elu", "const-mlp-tanh", "cos-max-linear", "identity", "none"]
CELL = Cell((((0, MIXED[0]), (1, MIXED[1])), ((1, MIXED[2]), (2, MIXED[3]))))
STATIC = {
    "cell": lambda **x: CellSpace(6, 3, 8, **x).network(CELL),
    "supernet": lambda **x: CellSpace(6, 3, 8, **x).supernet([MIXED] * 5),
    "propagation": lambda **x: PropagationSpace(6, 3, normalise=True, **x).network(Propagation(3)),
    "separate": lambda **x: PropagationSpace(6, 3, **x).network(Propagation(2, True)),
    "no steps": lambda **x: PropagationSpace(6, 3, **x).network(Propagation(0)),
    "mlp": lambda **x: StandardSpace(6, 3, **x).network(Standard("mlp")),
    "gcn": lambda **x: StandardSpace(6, 3, **x).network(Standard("gcn")),
    "gat": lambda **x: StandardSpace(6, 3, **x).network(Standard("gat")),
}
BUYS, KNOWS = ("user", "buys", "item"), ("user", "knows", "user")


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sweep, "_FIRST_CHUNK", 40)
    monkeypatch.setattr(sweep, "_READ_ROWS", 250)
    with seeded(0):
        yield


def skewed(sources, targets, count):
    return (torch.rand(2, count).square() * torch.tensor([[sources], [targets]])).long()


def static_query(awkward):
    """Loops and repeated edges occur anyway; `awkward` adds weights and sparse features."""
    x, edges = torch.randn(NODES, 6), skewed(NODES, NODES, 700)
    weight = torch.rand(700) + 0.5 if awkward else None
    x = x.relu().to_sparse() if awkward else x
    return Query(gf.Graph(edges, NODES, weight), {NODE: x}, {NODE: torch.randperm(NODES)})


def temporal_data(changing, slices=None):
    slices = slices or [{BUYS: skewed(60, 90, 80), KNOWS: skewed(60, 60, 30)} for _ in range(6)]
    weights = [{BUYS: 1 + part[BUYS][0] % 3.0} for part in slices]
    graph = gf.TemporalGraph({"user": 60, "item": 90}, slices, weights)
    x = torch.randn((6, 90, 4) if changing else (90, 4), generator=torch.Generator().manual_seed(0))
    return gf.TemporalNodeData(graph, "user", torch.arange(60) % 3, window=3, features={"item": x})


def temporal_network(name, data, **settings):
    method = method_for(data, "random" if name in ("supernet", "derived") else name)
    method = method.configure("paper", settings)
    if name not in ("supernet", "derived"):
        return method.retraining_space(data).network(method.search(data, None))
    supernet = type(method).configure("paper", settings | {"budget": 3}).supernet(data, 2)
    for decision in supernet.decisions():
        torch.nn.init.normal_(decision.logits)
        decision.relax() if name == "supernet" else supernet.settle(decision)
    return supernet if name == "supernet" else supernet.space.network(supernet.derive())


def window_query(data, time, **options):
    nodes = {"user": torch.randperm(60, generator=torch.Generator().manual_seed(0))}
    return WindowQuery(data.history, data.features, nodes, time, **options)


def check_agreement(network, query):
    """The whole plan, batches of it and a sweep; for one batch, the gradients too."""
    ((name, ids),) = query.nodes.items()
    whole = network.eval()(network.plan(query))[name]
    parts = [network(network.plan_batch(query.about({name: x})))[name] for x in ids.chunk(4)]
    torch.testing.assert_close(torch.cat(parts), whole, rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(sweep.sweep(network, query)[name], whole, rtol=1e-4, atol=1e-5)
    few = sweep.sweep(network, query.about({name: ids[:3]}))[name]
    torch.testing.assert_close(few, whole[:3], rtol=1e-4, atol=1e-5)
    found, expected = (
        torch.autograd.grad(y.square().sum(), [*network.parameters()], materialize_grads=True)
        for y in (parts[0], whole[: len(parts[0])])
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)
    return whole


@pytest.mark.parametrize("awkward", [False, True])
@pytest.mark.parametrize("name", STATIC)
def test_static_batches_equal_the_whole_pass(name, awkward):
    network, query = STATIC[name](), static_query(awkward)
    check_agreement(network, query)
    body = network.body()
    embeddings = body(body.plan(query))[NODE]
    assert embeddings.shape == (NODES, 16)
    torch.testing.assert_close(sweep.sweep(body, query)[NODE], embeddings)


@pytest.mark.parametrize("name", ["supernet", "propagation", "gcn"])
def test_capped_static_outputs_do_not_depend_on_the_batch(name):
    network, query = STATIC[name](neighbours=(4, 2)), static_query(True)
    capped = check_agreement(network, query)
    free = network.altered(caps=[None] * len(network.caps))
    assert not torch.allclose(free(free.plan(query))[NODE], capped, atol=1e-3)
    assert not torch.allclose(network(network.plan_batch(query, 7))[NODE], capped, atol=1e-3)


@pytest.mark.parametrize("changing", [False, True])
@pytest.mark.parametrize("name", ["supernet", "derived", "dhga-full", "mlp", "gat", "rgcn", "hgt"])
def test_temporal_batches_equal_the_whole_pass(name, changing):
    data = temporal_data(changing)
    network = temporal_network(name, data, history=changing)
    check_agreement(network, window_query(data, 5, backlog=changing))


@pytest.mark.parametrize("neighbours", ["all", (2, 1)])
def test_batches_of_a_padded_window_and_of_all_types(neighbours):
    data = temporal_data(False)
    network = temporal_network("supernet", data, neighbours=neighbours)
    check_agreement(network, window_query(data, 2))
    query = window_query(data, 6).about({"user": torch.arange(60), "item": torch.arange(90)})
    body = network.body()
    torch.testing.assert_close(sweep.sweep(body, query), body(body.plan(query)))


@pytest.mark.parametrize("backlog", [False, True])
def test_a_capped_batch_reads_nothing_from_the_future(backlog):
    data = temporal_data(False)
    past = [{r: x.edge_index for r, x in part.items()} for part in data.graph.slices[:4]]
    other = temporal_data(False, [*past, *({BUYS: skewed(60, 90, 500)} for _ in range(2))])
    network = temporal_network("supernet", data, neighbours=2, history=True).eval()
    one, two = (
        network(network.plan_batch(window_query(x, 4, backlog=backlog), 5)) for x in (data, other)
    )
    assert torch.equal(one["user"], two["user"])


def test_samples_are_even_distinct_and_nested():
    star = torch.stack([torch.arange(1, 14), torch.zeros(13, dtype=torch.int64)])
    index, counts = Neighbours([star], 14), np.zeros(13)
    for draw in range(2600):
        four, two = (index.sample(np.array([0, 5]), cap, draw).ids for cap in (4, 2))
        assert len(set(four)) == 4
        assert set(two) < set(four)
        counts[four] += 1
    assert abs(counts / 800 - 1).max() < 0.1


def test_capped_sums_are_unbiased_and_means_are_not_inflated():
    graph, rows = gf.Graph(skewed(50, 50, 900), 50, torch.rand(900) + 0.5), torch.arange(8)
    names = ["const-sum-linear", "gcn-sum-linear", "const-mean-linear", "gat-sum-linear"]
    candidates, x = Candidates(names, outputs=range(4)), torch.rand(50, 2) + 1
    weights = MixedWeights(None, torch.zeros(4, 3, 2), torch.zeros(4, 2))
    hops = (hop_into(graph, rows, 4, draw) for draw in range(400))
    mean = torch.stack([mixed_op(x[read], hop, candidates, weights) for hop, read in hops]).mean(0)
    expected = mixed_op(x, graph, candidates, weights)[rows]
    torch.testing.assert_close(mean[:, :2], expected[:, :2], rtol=0.03, atol=0)
    # A node's own loop is always kept, so in a mean it counts for more.
    torch.testing.assert_close(mean[:, 2:], expected[:, 2:], rtol=0.2, atol=0)


def test_the_reference_agrees_on_capped_hops():
    network, query = STATIC["supernet"](neighbours=(4, 2)).eval(), static_query(True)
    plan = network.plan_batch(query.about({NODE: torch.arange(20)}), 3)
    with gf.backend("reference"):
        expected = network(plan)
    torch.testing.assert_close(network(plan), expected)
