"""The graphs' indices."""

import pytest
import torch
from oracle import random_history, skewed_edges

import gnas_fast as gf
from gnas_fast import native
from gnas_fast.graph.adjacency import index_edges
from gnas_fast.graph.sorting import group
from gnas_fast.ops.attention.plan import PLANS_PER_GRAPH, whole_plan


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("num_nodes", [0, 1, 50, (50, 9), (9, 50), (0, 4), (4, 0)])
def test_the_native_index_is_torchs(num_nodes, loops):
    torch.manual_seed(0)
    sides = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
    graph = gf.Graph(skewed_edges(*sides, 80), num_nodes, self_loops=loops)
    found, expected = graph.adjacency._asdict(), index_edges(graph.edges)._asdict()
    for index in (found, expected):  # a source's edges may come in any order
        edges, targets = index.pop("out_edge").long(), index.pop("out_target")
        assert torch.equal(edges.sort().values, torch.arange(graph.num_edges))
        assert torch.equal(index["target"][edges], targets)
        assert torch.equal(index["source"][edges], torch.repeat_interleave(index["out_ptr"].diff()))
    torch.testing.assert_close(found, expected)


def test_both_sorts_agree(monkeypatch):
    keys = torch.randint(3, 40, (500,))
    found = group(keys, 50)
    monkeypatch.setattr(native, "can_read", lambda tensor: False)
    torch.testing.assert_close(found, group(keys, 50))


def test_reach_lists_the_rows_first():
    graph = gf.Graph(torch.tensor([[4, 0, 2, 1], [3, 3, 0, 2]]), 5)
    assert graph.reach(torch.tensor([3])).tolist() == [3, 0, 4]
    assert graph.reach(torch.tensor([3, 0, 4])).tolist() == [3, 0, 4, 2]


def test_reverse_and_self_relations():
    history = gf.TemporalGraph({"a": 2, "b": 3}, [{("a", "to", "b"): torch.tensor([[1], [2]])}, {}])
    full = history.with_reverse_relations().with_self_relations()
    assert {r: links.edge_index.tolist() for r, links in full.slices[0].items()} == {
        ("a", "to", "b"): [[1], [2]],
        ("b", "rev_to", "a"): [[2], [1]],
        ("a", "self", "a"): [[0, 1], [0, 1]],
        ("b", "self", "b"): [[0, 1, 2], [0, 1, 2]],
    }
    assert full[1:].metadata() == full.metadata()


def test_a_graph_keeps_only_its_latest_plans():
    history = random_history({"a": 5}, [("a", "to", "a")], 2, 5)
    for choice in range(2 * PLANS_PER_GRAPH):
        blocks = gf.ops.Blocks(history.metadata(), 2, node_choice=[[0], [choice]])
        assert whole_plan(history, blocks) is whole_plan(history, blocks)
    assert len(history.plans) == PLANS_PER_GRAPH


def test_offsets_past_two_to_the_31():
    nodes, channels = 2**22 + 8, 512
    try:
        x = torch.empty(nodes, channels)  # 8 GB of address space, of which two rows are touched
    except RuntimeError:
        pytest.skip("this system does not overcommit memory")
    x[-2], x[-1] = 1, 2
    edge_index, row = torch.tensor([[nodes - 2], [nodes - 1]]), torch.tensor([nodes - 1])
    layer = gf.nn.MixedOp(channels, ["const-sum-linear"])
    layer.project.data[0] = torch.eye(channels)
    assert layer(x, gf.Graph(edge_index, nodes).restrict(row)).tolist() == [[3] * channels]
