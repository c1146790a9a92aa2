"""What happens between a search and its retraining, and the methods that DSS is compared with."""

import copy

import pytest
import torch

import gnas_fast as gf
from gnas_fast.searches import DSS, Trainer
from gnas_fast.searches.adam import averaging
from gnas_fast.searches.static import BASELINES
from gnas_fast.spaces import NODE, Cell, Propagation, PropagationSpace

CPU = torch.device("cpu")


def chains(count=60, length=7):
    """Directed chains. The class of a chain's last node shows only in its first."""
    ids = torch.arange(count * length).view(count, length)
    y = (torch.arange(count) % 2).repeat_interleave(length)
    x = torch.eye(2)[y].index_fill(0, ids[:, 1:].flatten(), 0)
    edges = torch.stack([ids[:, :-1].flatten(), ids[:, 1:].flatten()])
    return gf.NodeData(x, edges, y, *ids[:, -1].chunk(3))


@pytest.mark.parametrize("steps", [0, 2, 12])
@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_propagation_is_the_mean_of_powers(node_fields, steps, separate, sparse):
    x = node_fields["x"].index_fill(0, torch.tensor([3]), 0)
    data = gf.NodeData(**node_fields | {"x": x.to_sparse() if sparse else x})
    network = PropagationSpace(40, 3, normalise=True).network(Propagation(steps, separate)).eval()
    found = Trainer(task := data.task(CPU), CPU).outputs(network, task.train[0])[NODE]

    counts = torch.zeros(150, 150).index_put_(tuple(data.edge_index.flip(0)), torch.ones(1), True)
    root = counts.fill_diagonal_(1).sum(1).sqrt()
    step = counts / root.outer(root)
    hidden = torch.nn.functional.normalize(x) @ network.feature_weight + network.feature_bias
    terms = network.head(hidden.relu()).split(3, 1)[::-1]
    powers = [step.matrix_power(k) @ terms[k % len(terms)] for k in range(steps + 1)]
    torch.testing.assert_close(found, torch.stack(powers).mean(0)[data.train])


def test_the_contest_finds_the_depth_and_says_who_won(quick, tmp_path):
    data = chains()
    result = quick(data, contest=True, retrain_epochs=40, out=tmp_path)
    assert (result.architecture, result.test) == (Propagation(6), [1.0])
    assert "chose '6 propagation steps' over what the search found" in str(result)
    assert "searched cell" in [entry["name"] for entry in result.finalists]
    loaded = gf.load(tmp_path)
    assert isinstance(loaded.searched, Cell)
    assert str(loaded) == str(result)
    assert torch.equal(loaded.predict(data), result.predict(data))


def test_test_labels_choose_no_finalist(nodes, quick):
    other = copy.copy(nodes)
    other.y = nodes.y.index_fill(0, nodes.test, 0)
    before, after = (quick(data, contest=True, trials=2) for data in (nodes, other))
    assert before.finalists == after.finalists
    assert torch.equal(before.predict(nodes), after.predict(nodes))


def test_consistency_sharpens_the_predictions_for_unlabelled_nodes(nodes):
    def confidence(weight):
        method = DSS(retrain_channels=8, retrain_rate=0.02, retrain_consistency=weight)
        finalist = method.finalist(nodes, Cell((((0, "identity"),), ((1, "identity"),))))
        trainer = Trainer(nodes.task(CPU), CPU)
        trainer.run_to_best = lambda network, epoch, *_, **__: [epoch() for _ in range(60)]
        torch.manual_seed(0)
        network, _ = finalist.train(trainer)
        return nodes.predict(network.eval(), None, CPU)[45:].amax(1).mean()

    assert confidence(3.0) > confidence(0.0) + 0.03


def test_averaging_shows_the_mean_but_trains_the_latest_weights():
    network = torch.nn.Linear(1, 1, bias=False)
    network.weight.data.zero_()
    train = averaging(lambda: network.weight.data.add_(1), network)
    train()
    train()
    assert network.weight.item() == pytest.approx(0.95 * 0.05 + 0.05 * 2)


@pytest.mark.parametrize("trials", [4, 6])
def test_a_diverging_trial_is_reported_and_never_chosen(nodes, quick, monkeypatch, capfd, trials):
    monkeypatch.setattr(DSS, "grid", {"retrain_rate": (1e37, 0.01), "retrain_channels": (2, 3, 4)})
    result = quick(nodes, trials=trials)
    assert len(result.finalists) == trials
    assert {entry["changes"]["retrain_rate"] for entry in result.finalists} == {1e37, 0.01}
    for entry in result.finalists:
        assert (entry["validation"] is None) == (entry["changes"]["retrain_rate"] == 1e37)
    assert result.finalist_changes["retrain_rate"] == 0.01
    assert result.model.space.channels == result.finalist_changes["retrain_channels"]
    assert "diverged and was passed over" in str(result)
    assert capfd.readouterr() == ("", "")


def test_hopeless_trials_are_pruned(nodes, quick, monkeypatch):
    monkeypatch.setattr(DSS, "grid", {"retrain_rate": (*(1e-9 * n for n in range(9)), 0.02, 0.05)})
    assert 5 <= len(quick(nodes, trials=10, retrain_epochs=26).finalists) < 10


def test_no_runs_means_no_finalists_and_no_baselines(nodes, quick):
    result = quick(nodes, runs=0, contest=True, trials=3, rivals=["mlp"])
    assert (result.finalists, result.baselines) == ([], {})


def test_the_summary_says_when_a_baseline_wins(nodes, quick):
    result = quick(nodes, retrain_rate=0, rivals=["mlp"])
    assert result.baselines["majority"] == pytest.approx(1 / 3)
    assert result.baselines["mlp"] > result.test[0]
    assert "mlp" in str(result).partition("A baseline wins on test:")[2]


@pytest.mark.parametrize("method", BASELINES)
def test_baselines_learn_and_survive_saving(method, node_fields, tmp_path):
    alike = torch.stack([torch.arange(150), torch.arange(150).roll(3)])
    nodes = gf.NodeData(**node_fields | {"edge_index": alike})
    result = gf.search(nodes, method.name, runs=1, retrain_epochs=20, out=tmp_path)
    assert result.validation[0] > 0.8
    assert torch.equal(gf.load(tmp_path).predict(nodes), result.predict(nodes))


@pytest.mark.parametrize("method", ["fixed-space", "random-space"])
def test_the_smaller_spaces_take_one_round(method, nodes):
    assert gf.search(nodes, method, runs=0, epochs=2).search_epochs == 2


def test_random_search_stops_at_its_count_or_its_time(nodes):
    settings = {"runs": 0, "samples": 3, "retrain_epochs": 2, "retrain_channels": 4}
    assert len(gf.search(nodes, "random", **settings).history) == 3
    assert len(gf.search(nodes, "random", seconds=1e-9, **settings).history) == 1


def test_tuning_repeats_no_point(nodes):
    result = gf.search(nodes, "mlp", trials=60, runs=1, retrain_epochs=1)
    assert len({tuple(sorted(entry["changes"].items())) for entry in result.finalists}) == 60
