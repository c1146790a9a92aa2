"""Links and values on a static graph."""

import pytest
import torch

import gnas_fast as gf

CPU = torch.device("cpu")
LEARN = {"retrain_epochs": 40, "retrain_rate": 0.03, "retrain_dropout": 0.0}


def unordered(pairs):
    return {frozenset(pair) for pair in pairs.T.tolist()}


@pytest.fixture
def communities():
    """Features, and links that stay within each of ten groups."""
    source, offset = torch.randint(100, (2, 300), generator=torch.Generator().manual_seed(0))
    return torch.eye(100), torch.stack([source, source // 10 * 10 + offset % 10])


@pytest.fixture
def value_fields(node_fields):
    train, validation, test = torch.arange(150).chunk(3)
    splits = {"train": train, "validation": validation, "test": test}
    return node_fields | splits | {"y": 5000 + 1000.0 * node_fields["y"]}


def test_a_link_counts_once_however_it_is_listed(communities):
    x, edges = communities
    both = torch.cat([edges.flip(0), edges], 1)[:, torch.randperm(600)]
    once, twice = gf.EdgeData(x, edges), gf.EdgeData(x, both)
    parts = [once.train, once.validation, once.test]
    assert all(map(torch.equal, parts, [twice.train, twice.validation, twice.test]))
    links = {link for link in unordered(edges) if len(link) == 2}
    assert unordered(torch.cat(parts, 1)) == links
    assert sum(part.shape[1] for part in parts) == len(links)


def test_hidden_links_carry_no_messages_and_are_never_test_negatives(communities):
    data = gf.EdgeData(*communities, test=0.5)
    task = data.task(CPU)
    for split in (*task.train, task.validation, task.test):
        passed = unordered(torch.stack(split.query.graph.edges[:2]))
        assert {link for link in passed if len(link) == 2} == unordered(data.train)
    negatives = unordered(task.test.non_links.draw(5000))
    assert not negatives & unordered(data.edge_index)
    assert all(len(pair) == 2 for pair in negatives)


@pytest.mark.parametrize(
    ("edges", "message"),
    [(torch.combinations(torch.arange(9)).T, "every pair"), ([[0, 1], [1, 2]], "each need one")],
)
def test_a_complete_or_tiny_graph_is_refused(edges, message):
    with pytest.raises(ValueError, match=message):
        gf.EdgeData(torch.eye(9), edges)


def test_missing_links_are_learned_and_saved(communities, quick, tmp_path):
    data = gf.EdgeData(*communities)
    result = quick(data, candidates=["gcn-sum-linear"], out=tmp_path, **LEARN)
    assert result.test[0] > 0.85
    assert result.baselines["common neighbours"] > 0.8 > result.baselines["popularity"]
    pairs = [[0, 1, 0], [1, 0, 99]]
    within, reverse, across = scores = gf.load(tmp_path).predict(data, pairs)
    assert torch.equal(scores, result.predict(data, pairs))
    assert within == reverse > across


def test_values_are_learned_in_their_own_unit(value_fields, quick, tmp_path):
    data = gf.NodeValues(**value_fields)
    result = quick(data, contest=True, runs=2, out=tmp_path, **LEARN | {"retrain_epochs": 15})
    assert result.baselines == {"median": pytest.approx(660)}
    assert max(result.test) < 400
    assert not result.beaten_by()
    # The model keeps its unit, whatever the labels of the data that it is given.
    predicted = gf.load(tmp_path).predict(gf.NodeValues(**value_fields | {"y": torch.zeros(150)}))
    error = (predicted - data.y)[data.validation].abs().mean()
    assert error == pytest.approx(min(result.validation), rel=1e-4)


def test_mismatched_tasks_are_refused(value_fields, nodes, quick):
    with pytest.raises(TypeError, match="predicts node classes"):
        quick(nodes).predict(gf.NodeValues(**value_fields))
    with pytest.raises(ValueError, match="needs node classes"):
        quick(gf.NodeValues(**value_fields), retrain_consistency=1)
    with pytest.raises(ValueError, match="node 0 of train has NaN"):
        gf.NodeValues(**value_fields | {"y": torch.full([150], torch.nan)})


@pytest.mark.parametrize(
    ("name", "nodes", "sizes"),
    [("actor", 7600, [3648, 2432, 1520]), ("cora-full", 2708, [1708, 500, 500])],
)
def test_named_splits(name, nodes, sizes, data_dir):
    data = gf.datasets.load(name, data_dir)
    assert len(data.x) == nodes
    assert [len(ids) for ids in (data.train, data.validation, data.test)] == sizes
