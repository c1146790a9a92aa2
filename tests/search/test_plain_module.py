import copy
import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import transforms as T
from torch_geometric.data import Data, HeteroData

import gnas_fast as gf
from gnas_fast import tasks
from gnas_fast.datasets.pyg import from_pyg
from gnas_fast.ops import AttentionPlan
from gnas_fast.plain import plain
from gnas_fast.spaces import Cell, CellSpace, Propagation, PropagationSpace
from gnas_fast.spaces.attention import AttentionSpace
from gnas_fast.spaces.attention_named import named_layout
from gnas_fast.spaces.standard import Standard, StandardSpace
from gnas_fast.spaces.typed_standard import TypedStandard, TypedStandardSpace

CPU = torch.device("cpu")
CELL = Cell((((0, "gat-sum-elu"), (1, "identity")), ((0, "gcn-max-relu"), (2, "cos-mlp-tanh"))))
BUY = ("user", "buy", "item")
PAIRS = torch.tensor([[3, 0, 3, 9, 3], [7, 2, 7, 1, 0]])
STATIC = [
    (CellSpace, CELL),
    (PropagationSpace, Propagation(2, separate=True)),
    (StandardSpace, Standard("gcn")),
    (StandardSpace, Standard("appnp")),
]
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def indexings(monkeypatch):
    """Grows whenever a graph is indexed."""
    calls = []

    def counting(original):
        return lambda *arguments, **options: calls.append(1) or original(*arguments, **options)

    for owner, name in [(gf.Graph, "_build_index"), (AttentionPlan, "__init__")]:
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    return calls


def static(data, space=CellSpace, architecture=CELL, **options):
    network = space(data.x.shape[1], data.out_channels, 8, **options).network(architecture).eval()
    return network, plain(network, architecture)


def temporal(data, history=True, name=None):
    sizes = data.describe() | {"history": history}
    if name is None:
        space = AttentionSpace(**sizes, relation_prototypes=6)
        architecture = named_layout("full", space.metadata, 2, data.window)
    else:
        space, architecture = TypedStandardSpace(**sizes), TypedStandard(name)
    network = space.network(architecture).eval()
    for weight in network.parameters():  # some heads start at zero
        weight.data += 0.1 * torch.randn_like(weight)
    return network, plain(network, architecture)


@pytest.mark.parametrize(("space", "architecture"), STATIC)
@pytest.mark.parametrize("options", [{"normalise": True}, {"neighbours": [1]}])
def test_a_static_module_equals_predict(node_fields, space, architecture, options):
    data = gf.NodeData(**node_fields, edge_weight=torch.rand(160))
    if architecture == Standard("appnp"):
        options = {}
    network, module = static(data, space, architecture, **options)
    want = data.predict(network, None, CPU)
    for x in (data.x, data.x.to_sparse_csr(), data.x.clone().requires_grad_()):
        assert_close(module(x, data.edge_index, data.edge_weight).softmax(1), want)
    assert_close(module(x, gf.Graph(data.edge_index, 150, data.edge_weight)).softmax(1), want)


def test_a_static_module_scores_pairs_and_does_without_features(nodes):
    data = gf.EdgeData(torch.eye(150), nodes.edge_index)
    network, module = static(data)
    scores = module(None, data.edge_index, pairs=PAIRS)
    assert_close(scores.sigmoid(), data.predict(network, PAIRS, CPU))


def test_a_graph_is_indexed_once_and_never_stale(nodes, indexings):
    network, module = static(nodes)
    x, edge_index = nodes.x.clone(), nodes.edge_index.clone()
    module(x, edge_index)
    indexings.clear()
    for features in (x, x + 1, x.clone().requires_grad_()):
        module(features, edge_index.clone())
        module(features, EdgeIndex(edge_index))
    assert not indexings
    for change in (x, edge_index):
        before = module(x, edge_index)
        change.numpy()[0, :9] = 5  # this leaves the tensor's version as it was
        after = module(x, edge_index)
        assert not torch.allclose(before, after)
        assert_close(after, plain(network, CELL)(x, edge_index))


def test_gradients_reach_sparse_looking_features(nodes):
    module, x = static(nodes)[1].double(), nodes.x.double()

    def loss(shift):
        return module(x + shift * (x > 0), nodes.edge_index).sin().sum()

    assert torch.autograd.gradcheck(loss, torch.zeros((), dtype=x.dtype, requires_grad=True))


def test_a_module_is_a_copy_that_resets_trains_and_pickles(nodes):
    network, module = static(nodes, dropout=0.0)
    trained = copy.deepcopy(network.state_dict())
    with torch.inference_mode():
        before = module(nodes.x, nodes.edge_index)
    optimiser = torch.optim.Adam(module.parameters(), 0.03)
    module.reset_parameters()
    assert not torch.allclose(before, module(nodes.x, nodes.edge_index))
    for _ in range(30):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(nodes.x, nodes.edge_index), nodes.y).backward()
        optimiser.step()
    after = pickle.loads(pickle.dumps(module))(nodes.x, nodes.edge_index)
    assert (after.argmax(1) == nodes.y).float().mean() > 0.9
    assert_close(network.state_dict(), trained, rtol=0, atol=0)


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("slices", [1, 8])
def test_a_temporal_module_equals_predict(links, history, slices):
    graph, x = links.graph[-slices:], {"item": links.features["item"]}
    sizes = [part[BUY].edge_index.shape[1] for part in graph.slices]
    ratings, flags = [torch.rand(n) for n in sizes], [torch.randint(3, (n,)) for n in sizes]
    pairs = torch.cat([PAIRS, graph.slices[0][BUY].edge_index[:, :4]], 1)
    series = torch.rand(8, 30)
    with_series = x | {"user": series.unsqueeze(2)}
    options = {"features": x, "window": min(slices, 3)}
    cases = [
        (gf.LinkData(graph, BUY, backlog=True, **options), x, {"backlog": True}, torch.sigmoid),
        (tasks.RankingData(graph, BUY, **options), x, {}, torch.sigmoid),
        (tasks.EdgeValues(graph, BUY, ratings, **options), x, {"labels": ratings}, torch.clone),
        (tasks.EdgeClasses(graph, BUY, flags, **options), x, {"labels": flags}, chances),
        (gf.TemporalNodeData(graph, "user", torch.arange(30) % 3, **options), x, None, chances),
        (
            tasks.TemporalNodeValues(graph, "user", torch.rand(30), **options),
            x,
            None,
            torch.flatten,
        ),
        (gf.ForecastData(graph, "user", series, **options), with_series, None, torch.flatten),
    ]
    for data, features, of_pairs, answer in cases:
        network, module = temporal(data, history)
        ids = None if of_pairs is None else pairs
        with torch.no_grad():
            want = data.predict(network, ids, CPU)
        for _ in range(2):
            assert_close(answer(module(features, graph, ids, **of_pairs or {})), want)


def chances(logits):
    return logits.softmax(1)


@pytest.mark.parametrize("name", [None, "hgt"])
def test_without_pairs_a_link_module_gives_the_embeddings(links, name):
    network, module = temporal(links, name=name)
    assert_close(module(links.features, links.graph), links.embed(network, CPU))


def test_snapshots_are_read_as_from_pyg_reads_them(links):
    snapshots = []
    for part in links.graph.slices:
        snapshot = HeteroData(user={"num_nodes": 30}, item={"x": links.features["item"]})
        snapshot[BUY].edge_index = part[BUY].edge_index.long()
        snapshots.append(T.ToUndirected()(snapshot))
    data = from_pyg(snapshots)
    network, module = temporal(data)
    want, x = data.predict(network, PAIRS, CPU), links.features["item"]
    assert_close(module(snapshots, pairs=PAIRS).sigmoid(), want)
    assert_close(module(x, [each.edge_index_dict for each in snapshots], PAIRS).sigmoid(), want)
    assert_close(module(x, [each[BUY].edge_index for each in snapshots], PAIRS).sigmoid(), want)

    graph = T.ToUndirected()(Data(x=torch.randn(40, 3), edge_index=torch.randint(40, (2, 150))))
    network, module = temporal(data := from_pyg(graph))
    want = data.predict(network, PAIRS, CPU)
    assert_close(module(graph.x, graph.edge_index, PAIRS).sigmoid(), want)


def test_labels_follow_the_edges_as_they_were_given():
    stars = torch.rand(150).index_fill(0, torch.arange(9), torch.nan)
    graph = Data(x=torch.randn(40, 3), edge_index=torch.randint(40, (2, 150)), edge_label=stars)
    graph = T.ToUndirected()(graph)
    network, module = temporal(data := from_pyg(graph))
    pairs = torch.cat([PAIRS, graph.edge_index[:, :5]], 1)
    want = data.predict(network, pairs, CPU)
    assert_close(module(graph, pairs=pairs, labels=graph.edge_label), want)


@pytest.mark.parametrize("kind", [gf.LinkData, tasks.RankingData])
def test_snapshots_are_indexed_once_and_never_stale(links, kind, indexings):
    network, module = temporal(kind(links.graph, BUY, features=links.features, window=3))
    snapshots = [{r: x.edge_index.long() for r, x in part.items()} for part in links.graph.slices]
    before = module(links.features, snapshots, PAIRS)
    indexings.clear()
    for _ in range(2):
        x = {
            name: (rows + torch.rand(())).requires_grad_() for name, rows in links.features.items()
        }
        module(x, snapshots, torch.randint(30, (2, 9))).sum().backward()
        assert x["item"].grad.any()
    assert not indexings
    snapshots[-1][BUY].numpy()[1] = 7
    after = module(links.features, snapshots, PAIRS)
    assert not torch.allclose(before, after)
    assert_close(after, plain(network, module.architecture)(links.features, snapshots, PAIRS))


def test_inputs_that_do_not_fit_are_refused(nodes, links):
    module = static(nodes)[1]
    module(nodes.x, nodes.edge_index)
    with pytest.raises(ValueError, match="takes 40 features"):
        module(nodes.x[:, :5], nodes.edge_index)
    module, x = temporal(links)[1], links.features
    with pytest.raises(ValueError, match=r"x\['user'\] has 5 rows"):
        module(x | {"user": x["user"][:5]}, links.graph)
    with pytest.raises(ValueError, match="takes features"):
        module(None, links.graph)
    with pytest.raises(ValueError, match=r"not .*'rents'"):
        module(x, [{("user", "rents", "item"): PAIRS}])
    with pytest.raises(TypeError, match="graph must be"):
        module(x, PAIRS)


@pytest.mark.parametrize(("space_type", "architecture"), STATIC[:2])
def test_a_compiled_module_gives_the_eager_outputs_and_gradients(space_type, architecture):
    torch.compiler.reset()
    module = plain(space_type(6, 3).network(architecture).eval(), architecture)
    compiled = torch.compile(module, backend="aot_eager")
    for node_count in (20, 30):
        inputs = torch.randn(node_count, 6), torch.randint(node_count, (2, 50))
        actual, expected = compiled(*inputs), module(*inputs)
        assert_close(actual, expected)
        weight = module.network.feature_weight
        assert_close(*(torch.autograd.grad(y.square().sum(), weight) for y in (actual, expected)))
