"""Attributes of a PyG `Data` whose length does not say what they belong to."""

import pytest
import torch

import gnas_fast as gf

pyg = pytest.importorskip("torch_geometric")


def make_cycle(edge_count=120, **attributes):
    sources = torch.arange(edge_count) % 120
    edge_index = torch.stack([sources, (sources + 1 + torch.arange(edge_count) // 120) % 120])
    return pyg.data.Data(x=torch.ones(120, 2), edge_index=edge_index, **attributes)


@pytest.mark.parametrize("edge_count", [120, 121])
def test_options_select_edge_attributes_at_any_edge_count(edge_count):
    signs = torch.arange(edge_count) % 2
    graph = make_cycle(edge_count, sign=signs, cost=signs + 1.0, y=torch.arange(120) % 3)
    assert type(gf.from_pyg(graph, label="sign", target="to")) is gf.EdgeClasses
    assert gf.from_pyg(graph, weight="cost").edge_weight.tolist() == (signs + 1).tolist()


def test_a_label_that_fits_nodes_and_edges_needs_its_target():
    graph = make_cycle(sign=torch.arange(120) % 2)
    with pytest.raises(ValueError, match="target='node' or target='to'"):
        gf.from_pyg(graph, label="sign")
    assert type(gf.from_pyg(graph, label="sign", target="node")) is gf.NodeData


@pytest.mark.parametrize("name", ["time", "edge_time", "edge_label"])
def test_an_edge_attribute_of_another_length_is_refused(name):
    with pytest.raises(ValueError, match=rf"{name} has shape \[150\].* 200"):
        gf.from_pyg(make_cycle(200, **{name: torch.arange(150) % 2}))


@pytest.mark.parametrize("is_hetero", [False, True])
@pytest.mark.parametrize("remove_edge_index", [False, True])
def test_edge_labels_beside_a_sparse_adjacency_are_aligned_or_refused(remove_edge_index, is_hetero):
    def make_sparse_graph(name):
        graph = make_cycle(200)
        graph[name] = graph.edge_index[0] % 2
        transform = pyg.transforms.ToSparseTensor(None, remove_edge_index, layout=torch.sparse_csr)
        return transform(graph.to_heterogeneous() if is_hetero else graph)

    with pytest.raises(ValueError, match=r"data\.edge_y = data\.edge_label"):
        gf.from_pyg(make_sparse_graph("edge_label"))
    assert gf.from_pyg(make_sparse_graph("edge_label"), task="links").kind == gf.RankingData.kind
    data = gf.from_pyg(make_sparse_graph("edge_y"))
    assert type(data) is gf.EdgeClasses
    assert data.labels.tolist() == (data.events[0] % 2).tolist()
