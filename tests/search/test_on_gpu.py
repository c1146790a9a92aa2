"""Searches on a GPU. All layers are 8 wide, so that Triton compiles few kernels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import gnas_fast as gf
from gnas_fast.datasets import demo
from gnas_fast.searches import Trainer, concurrency
from gnas_fast.searches.replay import Replay
from gnas_fast.searches.rounds import ReusingRoundTrainer, RoundTrainer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")

CANDIDATES = ["gcn-sum-relu", "gat-mean-elu", "const-max-tanh", "cos-mlp-linear", "linear-sum-elu"]
COMMON = {"runs": 2, "epochs": 3, "retrain_epochs": 5, "channels": 8, "rivals": ()}
# Two rounds, the second with fewer candidates than the others.
STATIC = COMMON | {"candidates": CANDIDATES[:4], "subset": 5, "keep": 1, "retrain_channels": 8}
STATIC |= {"contest": False}
TEMPORAL = COMMON | {"layers": 1, "explore": False, "examples": 200, "epoch_steps": None}
BATCHES = {"neighbours": 3, "epochs": 1, "retrain_epochs": 2, "runs": 1}
PAIRS = [[0, 1, 2], [5, 7, 9]]


def build_static_data(kind):
    y = torch.arange(150) % 3
    x = (torch.rand(150, 40) < 0.04).float().scatter(1, y[:, None], 1.0)
    edge_index = torch.randint(150, (2, 600))
    if kind is gf.EdgeData:
        return kind(x, edge_index)
    return kind(x, edge_index, y, *torch.arange(90).chunk(3))


def build_links():
    return demo.generate(users=30, slices=8)


def build_temporal_nodes(kind):
    return kind(build_links().graph, "user", torch.arange(30) % 2)


def build_forecast():
    graph, known = build_links().graph[:1], torch.rand(14, 30) > 0.1
    return gf.ForecastData(graph, "user", torch.rand(14, 30), window=3, known=known)


def build_ranking():
    links = build_links()
    return gf.RankingData(links.graph, links.target)


def build_edge_labels(kind):
    links = build_links()
    graph, relation = links.graph, links.target[0]
    sizes = [part[relation].edge_index.shape[1] for part in graph.slices]
    return kind(graph, relation, [torch.randint(3, (size,)) for size in sizes])


build_nodes = partial(build_static_data, gf.NodeData)

# name -> (the data's builder, the settings, the ids to predict)
FULL_BATCH_CASES = {
    "node classes": (build_nodes, STATIC | {"refit": True}, None),
    "consistency": (build_nodes, STATIC | {"retrain_consistency": 1.0}, None),
    "node values": (partial(build_static_data, gf.NodeValues), STATIC, None),
    "static links": (partial(build_static_data, gf.EdgeData), STATIC, PAIRS),
    "links": (build_links, TEMPORAL, PAIRS),
    "links, paper preset": (build_links, TEMPORAL | {"preset": "paper", "layers": 2}, PAIRS),
    "typed classes": (partial(build_temporal_nodes, gf.TemporalNodeData), TEMPORAL, None),
    "typed values": (partial(build_temporal_nodes, gf.TemporalNodeValues), TEMPORAL, None),
    "forecast": (build_forecast, TEMPORAL | {"refit": True}, None),
    "ranking": (build_ranking, TEMPORAL, PAIRS),
    "edge classes": (partial(build_edge_labels, gf.EdgeClasses), TEMPORAL, PAIRS),
    "edge values": (partial(build_edge_labels, gf.EdgeValues), TEMPORAL, PAIRS),
}
CASES = FULL_BATCH_CASES | {
    "node classes, mini-batches": (build_nodes, STATIC | BATCHES | {"batch_size": 16}, None),
    "links, mini-batches": (build_links, TEMPORAL | BATCHES | {"batch_size": 256}, PAIRS),
    "ranking, mini-batches": (build_ranking, TEMPORAL | BATCHES | {"batch_size": 128}, PAIRS),
}


@pytest.fixture(autouse=True)
def seed_generators():
    torch.manual_seed(0)


def search_on_gpu(data, settings, method=None):
    result = gf.search(data, method, device="cuda", **settings)
    assert result.backend != "reference"
    assert result.test
    return result


def assert_same_bits(actual, expected):
    for name in ("history", "architecture", "finalists", "curves", "test"):
        assert getattr(actual, name) == getattr(expected, name), name
    weights = [result.model.state_dict() for result in (actual, expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def record_calls(monkeypatch, owner, name):
    """The list to which each call of the method appends its result."""
    results, method = [], getattr(owner, name)

    def call(*arguments, **options):
        results.append(method(*arguments, **options))
        return results[-1]

    monkeypatch.setattr(owner, name, call)
    return results


@pytest.mark.parametrize("case", CASES)
def test_a_search_is_reproducible_and_its_model_loads_on_a_cpu(case, tmp_path):
    build_data, settings, ids = CASES[case]
    data = build_data()
    result = search_on_gpu(data, settings | {"out": tmp_path})
    loaded = gf.load(tmp_path)
    assert next(result.model.parameters()).is_cuda
    assert next(loaded.model.parameters()).is_cpu
    actual, expected = result.predict(data, ids).cpu(), loaded.predict(data, ids)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert_same_bits(search_on_gpu(data, settings), result)


@pytest.mark.parametrize("method", ["gcn", "gat", "rgcn", "hgt", "htgnn"])
def test_a_replayed_baseline_equals_an_eager_baseline(method, monkeypatch):
    data, settings = build_links(), {"runs": 1, "retrain_epochs": 3, "channels": 8, "layers": 1}
    replayed = search_on_gpu(data, settings, method)
    monkeypatch.setattr(Trainer, "can_replay", False)
    assert_same_bits(replayed, search_on_gpu(data, settings, method))


def test_a_search_on_tables_loads_on_a_cpu(tmp_path):
    generator = np.random.default_rng(0)
    users, seconds = generator.integers(30, size=800), generator.integers(16 * 86400, size=800)
    events = pd.DataFrame(
        {
            "user": [f"u{user}" for user in users],
            "item": users % 4 * 15 + generator.integers(15, size=800),
            "time": pd.Timestamp("2024-03-08") + pd.to_timedelta(np.sort(seconds), unit="s"),
        }
    )
    tables = gf.read(events, source="user", target="item", time="time", every="1d")
    result = search_on_gpu(tables, TEMPORAL | {"out": tmp_path})
    pairs = [("u1", 17), ("u2", 31)]
    actual, expected = (x.predict(pairs=pairs) for x in (result, gf.load(tmp_path)))
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", FULL_BATCH_CASES)
def test_replayed_epochs_equal_eager_epochs(case, monkeypatch):
    """One round: a reused supernet's kernels need not round as those of a new supernet do."""
    build_data, settings, _ = CASES[case]
    data, captures = build_data(), record_calls(monkeypatch, Replay, "_capture_graph")
    settings = settings | ({"subset": 7} if "subset" in settings else {})
    replayed = search_on_gpu(data, settings)
    assert captures
    captures.clear()
    monkeypatch.setattr(Trainer, "can_replay", False)
    assert_same_bits(replayed, search_on_gpu(data, settings))
    assert not captures


def test_replayed_sparse_features_equal_eager_ones(monkeypatch):
    monkeypatch.setattr("gnas_fast.spaces.features._MAX_DENSE_GPU_ENTRIES", 0)
    data, settings = build_nodes(), STATIC | {"subset": 7, "retrain_normalise": True}
    replayed = search_on_gpu(data, settings)
    monkeypatch.setattr(Trainer, "can_replay", False)
    assert_same_bits(replayed, search_on_gpu(data, settings))


def test_all_rounds_share_one_graph_and_train_as_new_supernets_do(monkeypatch):
    data, settings = build_nodes(), STATIC | {"candidates": CANDIDATES, "subset": 4, "runs": 0}
    captures = record_calls(monkeypatch, Replay, "_capture_graph")
    rounds = record_calls(monkeypatch, RoundTrainer, "train_supernet")
    gf.search(data, device="cuda", **settings)
    assert (len(captures), len(rounds)) == (1, 4)
    monkeypatch.setattr(Trainer, "can_replay", False)
    gf.search(data, device="cuda", **settings)
    for (actual, _), (expected, _) in zip(rounds[:4], rounds[4:], strict=True):
        assert actual.subsets == expected.subsets
        torch.testing.assert_close(actual.alpha, expected.alpha, rtol=0, atol=1e-3)


def test_a_round_does_not_synchronise(monkeypatch):
    def forbid_synchronisation(activity, done, total):
        is_checked = 20 < done < 40  # within the second round
        torch.cuda.set_sync_debug_mode("error" if is_checked else "default")

    rounds = record_calls(monkeypatch, ReusingRoundTrainer, "_fit_supernet")
    settings = STATIC | {"epochs": 20, "runs": 0, "progress": forbid_synchronisation}
    try:
        gf.search(build_nodes(), device="cuda", **settings)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [fit.epochs for fit in rounds] == [20, 20]


@pytest.mark.parametrize("case", ["node classes", "links, paper preset", "ranking"])
def test_concurrent_seeds_equal_serial_seeds(case, monkeypatch):
    build_data, settings, _ = CASES[case]
    data, settings = build_data(), settings | {"runs": 9, "retrain_epochs": 40, "refit": False}
    groups = record_calls(monkeypatch, concurrency._JobGroup, "run_jobs")
    concurrent = search_on_gpu(data, settings | {"retrain_patience": 18})
    assert [len(outcomes) for outcomes in groups] == [8, 1]
    monkeypatch.setattr(concurrency, "MAX_CONCURRENT_JOBS", 1)
    assert_same_bits(concurrent, search_on_gpu(data, settings | {"retrain_patience": 18}))
