"""The variants of DHGAS, its named architectures, and the baselines for temporal graphs."""

import pytest
import torch

import gnas_fast as gf
from gnas_fast import studies
from gnas_fast.searches import METHODS
from gnas_fast.searches.dhgas_variants import BetaDARTS
from gnas_fast.studies import temporal
from gnas_fast.tasks import WindowedData

KNOWS, BUYS = ("a", "knows", "a"), ("a", "buys", "b.c")
NAMES = [method.name for method in METHODS if method.takes is WindowedData]


def example(task):
    """Small data with an idle type and an empty slice, and what to predict on it."""
    generator = torch.Generator().manual_seed(0)
    slices = [{KNOWS: x, BUYS: y} for x, y in torch.randint(20, (6, 2, 2, 25), generator=generator)]
    graph = gf.TemporalGraph({"a": 20, "b.c": 20, "idle": 2}, [slices[0], {}, *slices[2:]])
    features = {"b.c": torch.randn(20, 3, generator=generator)}
    if task == "links":
        return gf.LinkData(graph, BUYS, features=features), [[0, 1], [2, 3]]
    if task == "static links":
        return gf.TypedEdgeData(graph[:1], BUYS, features=features), [[0, 1], [2, 3]]
    if task == "series":
        values = torch.rand(6, 20, generator=generator)
        return gf.ForecastData(graph, "a", values, features=features), None
    return gf.TemporalNodeData(graph[:1] if task == "static" else graph, "a", [0, 1] * 10), [3, 3]


CASES = [(name, task) for name in ("dhgas", "gat", "htgnn") for task in ("classes", "series")]
CASES += [("dhgas", "static"), ("dhgas", "static links"), *((name, "links") for name in NAMES)]


@pytest.mark.parametrize(("method", "task"), CASES)
def test_every_model_saves_loads_and_predicts_the_same(method, task, tmp_path):
    data, ids = example(task)
    short = {"samples": 2} if method == "random" else {}
    short |= {"epochs": 1} if method.endswith(("dhgas", "darts")) else {}
    result = gf.search(data, method, runs=1, retrain_epochs=2, out=tmp_path, **short)
    loaded, predicted = gf.load(tmp_path), result.predict(data, ids)
    assert loaded.architecture == result.architecture
    assert predicted.isfinite().all()
    assert torch.equal(loaded.predict(data, ids), predicted)


@pytest.mark.parametrize("method", ["gcn", "gat", "rgcn", "hgt", "htgnn", "dhga-gat", "dhga-hgt"])
def test_a_baseline_learns_a_class_that_only_a_neighbour_shows(method):
    y, ids = torch.arange(100) % 2, torch.arange(100)
    graph = gf.TemporalGraph({"a": 100, "b.c": 100}, [{BUYS: ids.expand(2, -1)}])
    data = gf.TemporalNodeData(graph, "a", y, features={"a": torch.ones(100, 1), "b.c": y[:, None]})
    result = gf.search(data, method, runs=1, layers=1, retrain_epochs=25, retrain_rate=0.03)
    assert result.test == [1]
    assert result.baselines["majority"] < 0.5


@pytest.mark.parametrize(
    ("method", "lags", "own", "prototypes"),
    [
        ("dhga-gat", {0}, {False}, 1),
        ("dhga-hgt", {0}, {False}, 2),
        ("dhga-temporal", {0, 1, 2, 3}, {True}, 2),
        ("dhga-mlp", {0}, {True}, 1),
    ],
)
def test_named_architectures_have_their_blocks(links, method, lags, own, prototypes):
    layout = gf.search(links, method, runs=0).architecture
    for layer in layout.layers:
        assert {t - s for t, s, _ in layer.blocks} == lags
        assert {layout.relations[r][1] == "self" for _, _, r in layer.blocks} == own
        assert len(set(layer.node_choice[0])) == prototypes


@pytest.mark.parametrize("method", ["dhgas", "darts", "beta-darts", "random"])
def test_every_search_keeps_to_a_smaller_space(links, method):
    space = {"budget": 2, "temporal": False, "node_prototypes": 1, "relation_prototypes": 1}
    short = {"samples": 1} if method == "random" else {"epochs": 1}
    result = gf.search(links, method, runs=1, retrain_epochs=1, **space, **short)
    assert "all blocks" not in [finalist["name"] for finalist in result.finalists]
    for layer in result.architecture.layers:
        times = [t for t, _, _ in layer.blocks]
        assert all(t == s and times.count(t) <= 2 for t, s, _ in layer.blocks)
        assert not torch.tensor([*layer.node_choice]).any()


def test_darts_relaxes_everything_at_once_for_as_long(links, quick):
    staged, joint = (quick(links, method, runs=0) for method in ("dhgas", "darts"))
    assert (len(staged.history), len(joint.history)) == (6, 1)
    assert staged.search_epochs == joint.search_epochs


def test_the_beta_penalty_grows_from_nothing():
    penalty = BetaDARTS().penalty([torch.zeros(3, 2), torch.zeros(2, 2, 1)], epochs=2)
    assert [penalty().item() for _ in range(3)] == pytest.approx([0, 17.329, 34.657], abs=1e-3)


def test_validation_chooses_the_depth_that_reaches_the_signal():
    y, ids = torch.arange(100) % 2, torch.arange(100).expand(2, -1)
    counts = dict.fromkeys("abc", 100)
    graph = gf.TemporalGraph(counts, [{("a", "to", "b"): ids, ("b", "to", "c"): ids}])
    data = gf.TemporalNodeData(graph, "a", y, features={"c": y[:, None]})
    result = gf.search(data, runs=1, epochs=5, embeddings=False, retrain_epochs=40)
    assert len(result.architecture.layers) == 2
    assert result.test == [1]


def test_the_budget_study_gives_latencies_and_a_curve(links, monkeypatch, tmp_path):
    monkeypatch.setattr(gf.datasets, "load", lambda name, data_dir: links)
    short = {"epochs": 1, "layers": 1, "retrain_epochs": 1}
    table = studies.reproduce(temporal.STUDIES["dhgas-budget"], tmp_path, runs=1, settings=short)
    rows = [line.split("|") for line in table.splitlines() if "DHGAS, budget" in line]
    assert [float(row[-2]) > 0 for row in rows] == [True] * 5
    assert "budget 40" in (tmp_path / "curve.svg").read_text()
