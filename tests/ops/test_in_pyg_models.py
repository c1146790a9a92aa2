"""The fused layers in the place of PyG's own, in its containers and its loaders."""

import copy

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks
from torch_geometric.loader import DataLoader

import gnas_fast as gf
from gnas_fast.nn.pyg import MessageLayer

RELATIONS = [("a", "to", "b"), ("b", "back", "a"), ("a", "beside", "a")]
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def typed_graph(widths):
    counts = {"a": 12, "b": 7}
    x = {name: torch.randn(counts[name], width) for name, width in zip("ab", widths, strict=True)}
    return x, {r: torch.stack([torch.randint(counts[c], (30,)) for c in r[::2]]) for r in RELATIONS}


def test_a_sequential_model_trains_on_batches_as_with_pygs_layers():
    graphs = [
        Data(x=torch.randn(n, 5), edge_index=torch.randint(n, (2, 20)), y=torch.tensor([n % 2]))
        for n in range(4, 16)
    ]
    theirs = [pyg.GCNConv(5, 8), pyg.GATConv(8, 2, heads=2, concat=False)]

    def losses(first, second):
        step = "x, edge_index -> x"
        steps = [(first, step), torch.nn.Tanh(), (second, step)]
        pool = (pyg.global_mean_pool, "x, batch -> x")
        model = pyg.Sequential("x, edge_index, batch", [*steps, pool])
        optimiser = torch.optim.SGD(model.parameters(), 0.2)
        for batch in DataLoader(graphs, batch_size=3):
            optimiser.zero_grad()
            logits = model(batch.x, batch.edge_index, batch.batch)
            loss = torch.nn.functional.cross_entropy(logits, batch.y)
            loss.backward()
            # Each fused head has a bias of its own, where PyG's averaged heads share one.
            second.bias.grad.zero_()
            optimiser.step()
            yield loss.detach()

    assert_close([*losses(*map(gf.nn.FusedConv.from_pyg, theirs))], [*losses(*theirs)])


def test_hetero_conv_gives_what_it_gives_with_pygs_layers():
    x, edges = typed_graph((5, 3))
    widths = {r: tuple(x[c].shape[1] for c in r[::2]) for r in RELATIONS}
    theirs = {r: pyg.GATConv(widths[r], 4, add_self_loops=False) for r in RELATIONS}
    ours = {r: gf.nn.FusedConv.from_pyg(layer) for r, layer in theirs.items()}
    assert_close(pyg.HeteroConv(ours)(x, edges), pyg.HeteroConv(theirs)(x, edges))


class Model(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).relu()


def test_to_hetero_gives_each_relation_its_own_layer():
    x, edges = typed_graph((5, 5))
    conv = gf.nn.FusedConv(5, 4, "gat-sum-linear", add_self_loops=False)
    model = pyg.to_hetero(Model(MessageLayer(conv)), (["a", "b"], RELATIONS))
    layers = {r: copy.deepcopy(model.conv["__".join(r)].layer) for r in RELATIONS}
    want = {name: rows.relu() for name, rows in pyg.HeteroConv(layers)(x, edges).items()}
    assert_close(model(x, edges), want)
    assert len({float(layer.project[0].detach().sum()) for layer in layers.values()}) == 3


def test_pygs_edge_index_class_is_an_edge_index():
    x, edges = typed_graph((4, 4))
    plain = edges[RELATIONS[2]]
    for layer in (gf.nn.FusedConv(4, 4), gf.nn.MixedOp(4, ["gat-max-elu", "identity"])):
        assert_close(layer(x["a"], EdgeIndex(plain)), layer(x["a"], plain))
    graph = gf.TemporalGraph({"a": 12}, [{RELATIONS[2]: EdgeIndex(plain)}])
    assert type(graph.slices[0][RELATIONS[2]].edge_index) is torch.Tensor


def test_to_hetero_with_bases_is_refused():
    model = Model(MessageLayer(gf.nn.FusedConv(5, 4, add_self_loops=False)))
    with pytest.raises(NotImplementedError, match="to_hetero_with_bases"):
        pyg.to_hetero_with_bases(model, (["a", "b"], RELATIONS), num_bases=2)


@pytest.mark.parametrize(
    "create_layer", [lambda: gf.nn.FusedConv(4, 4), lambda: gf.nn.MixedOp(4, ["gat-max-elu"])]
)
def test_an_explainer_is_refused_an_edge_mask_but_gets_a_node_mask(create_layer):
    x, edge_index = torch.randn(12, 4), torch.randint(12, (2, 30))
    layers = [(layer, "x, edge_index -> x") for layer in (pyg.GCNConv(4, 4), create_layer())]
    model = copy.deepcopy(pyg.Sequential("x, edge_index", layers))
    expected = model(x, edge_index)

    def explain(**mask_types):
        config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
        explainer = Explainer(model, GNNExplainer(epochs=2), "model", config, **mask_types)
        return explainer(x, edge_index, index=0)

    with pytest.raises(NotImplementedError, match="edge mask"):
        explain(edge_mask_type="object")
    clear_masks(model)
    assert_close(model(x, edge_index), expected)
    assert explain(node_mask_type="attributes").node_mask.any()
