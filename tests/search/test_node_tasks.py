"""Labels and values on typed graphs, refits, and embeddings."""

import pytest
import torch

import gnas_fast as gf
from gnas_fast.randomness import seeded
from gnas_fast.searches import Trainer
from gnas_fast.spaces import NODE
from gnas_fast.tasks.temporal_nodes import TemporalNodeData, TemporalNodeValues

CPU = torch.device("cpu")
RATES = ("user", "rates", "item")


@pytest.fixture
def graph():
    with seeded(0):
        ends = torch.stack([torch.arange(100), torch.randint(20, (100,))])
    return gf.TemporalGraph({"user": 100, "item": 20}, [{RATES: ends}])


def test_values_come_from_neighbours_in_their_own_unit(graph, quick):
    price = torch.linspace(-1, 1, 20)
    y = 5000 + 300 * price[graph.slices[0][RATES].edge_index[1]]
    known = y.index_fill(0, torch.arange(10), torch.nan)
    data = TemporalNodeValues(graph, "user", known, features={"item": price[:, None]})
    result = quick(data, layers=1, retrain_epochs=30)
    assert result.test[0] < result.baselines["median"] / 3
    assert (result.predict(data)[:10] - y[:10]).abs().mean() < 60
    embeddings = data.embed(result.model, CPU)
    assert {c: x.shape for c, x in embeddings.items()} == {"user": (100, 8), "item": (20, 8)}


def test_given_splits_are_kept_and_checked(graph):
    y = (torch.arange(100) % 2).index_fill(0, torch.tensor(99), -1)
    y[60] = 5  # a class that only the test has
    splits = torch.arange(100) < 40, [41, 40], [60, 61]
    task = TemporalNodeData(graph, "user", y, splits=splits).task(CPU)
    assert task.validation.query.nodes["user"].tolist() == [40, 41]
    assert task.everything()[0].query.nodes["user"].tolist() == [*range(42), 61]
    for test, message in {(3,): "in both train and test", (99,): "99 of test has no label"}.items():
        with pytest.raises(ValueError, match=message):
            TemporalNodeData(graph, "user", y, splits=(*splits[:2], test))
    with pytest.raises(ValueError, match="each need a node"):
        TemporalNodeData(graph, "user", y, splits=(*splits[:2], [])).task(CPU)


def test_everything_holds_the_held_out_examples(nodes, graph):
    assert nodes.task(CPU).everything()[0].query.nodes[NODE].tolist() == list(range(45))
    edges = gf.EdgeData(nodes.x, nodes.edge_index)
    (whole,) = edges.task(CPU).everything()
    assert 2 * len(whole) == edges.edge_index.shape[1] == whole.query.graph.num_edges - 150
    series = gf.ForecastData(graph, "user", torch.ones(12, 100), window=2)
    assert [split.query.time for split in series.task(CPU).everything()] == list(range(2, 12))


def test_a_consistent_refit_sees_all_labels(node_fields, quick):
    other = node_fields["y"].index_fill(0, node_fields["test"], 0)
    one, two = (
        quick(data, "oneshot", refit=True, retrain_consistency=1.0).predict(data)
        for data in (gf.NodeData(**node_fields), gf.NodeData(**node_fields | {"y": other}))
    )
    assert not torch.equal(one, two)


def test_a_replayed_refit_keeps_the_plans_of_all_its_splits(graph, monkeypatch):
    task = gf.ForecastData(graph, "user", torch.ones(20, 100), window=2).task(CPU)
    splits, trainer = task.everything(), Trainer(task, CPU)
    assert len(task.train) <= len(trainer._guests(splits)) < len(splits)
    monkeypatch.setattr(Trainer, "can_replay", True)
    assert trainer._guests(splits) == set(splits)
