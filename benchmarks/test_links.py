"""The top ten among all targets: its recall on validation, and its cost."""

import os
import resource
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import gnas_fast as gf
from gnas_fast.tasks.link_facts import links_from
from gnas_fast.tasks.rounds import VALIDATION

CPU, K = torch.device("cpu"), 10
ONE_NETWORK = {"runs": 1, "layers": 1, "explore": False, "history": True, "refit": False}
EXAMPLES = Path(__file__).parents[1] / "examples/tables"


def timed(call):
    start = time.process_time()
    with torch.no_grad():
        return call(), time.process_time() - start


def cells(data, sources, targets):
    return np.asarray(sources, np.int64) * data.shape[1] + np.asarray(targets)


def agreement(data, model, sources):
    """The share of the exact top that the shortlist finds."""
    with torch.no_grad():
        exact, listed = (data.top(model, K, CPU, sources, exact=x)[:2] for x in (True, False))
    return np.isin(cells(data, *exact), cells(data, *listed)).mean()


def rule_scores(past, sources):
    """Dense [sources, targets]. Popularity breaks the ties of pair history."""
    events = links_from(np.arange(past.shape[0]), past.events, past.shape)
    one_type, popularity = past.ends[0] == past.ends[1], events.sum(0).astype(float)
    links = (events + events.T if one_type else events).sign()
    near = links[sources] if one_type else links[sources] @ links.T
    yield "popularity", np.tile(popularity, (len(sources), 1))
    yield "pair history", events[sources].toarray() + popularity / (popularity.max() + 1)
    yield "common neighbours", (near @ links).toarray()


@pytest.mark.parametrize("name", ["ecomm", "mathoverflow"])
def test_the_top_ten_beats_the_rules_on_validation(name):
    if not (folder := os.environ.get("GNAS_FAST_DATA")):
        pytest.skip("GNAS_FAST_DATA does not name a folder with the public data sets")
    data = gf.read(EXAMPLES / f"{name}.toml", data_dir=folder).data
    model = gf.search(data, "dhga-full", **ONE_NETWORK).model
    first = next(data.schedule.held_out(VALIDATION))
    past, true = gf.RankingData(data.graph[: first.time]), data.events[:, first.asked]
    one_type = data.ends[0] == data.ends[1]
    true = true[:, (true[0] != true[1]) | (not one_type)]
    sources, wanted = np.unique(true[0]), np.unique(cells(data, *true))
    (u, v, _), seconds = timed(lambda: past.top(model, K, CPU))
    recall = {"model": np.isin(wanted, cells(data, u, v)).mean()}
    for rule, scores in rule_scores(past, sources):
        if one_type:
            scores[np.arange(len(sources)), sources] = -1
        best = np.argpartition(-scores, K, 1)[:, :K]
        recall[rule] = np.isin(wanted, cells(data, sources[:, None], best)).mean()
    found = agreement(past, model, sources[:: len(sources) // 200])
    print(f"\n{name}: recall@{K} of {len(wanted)} links")
    print(", ".join(f"{rule} {share:.4f}" for rule, share in recall.items()))
    print(f"{seconds:.1f} CPU s for {data.shape[0]} sources; {found:.1%} of the exact top")
    assert max(recall, key=recall.get) == "model"
    assert found > 0.97


def test_a_million_targets(pytestconfig):
    """10 million events in 50 slices; a source keeps to two of 10,000 shelves of 100 targets."""
    if not pytestconfig.option.large:
        pytest.skip("needs --large")
    random, slices = np.random.default_rng(0), []
    for _ in range(50):
        u = (random.random(200_000) ** 2 * 500_000).astype(np.int32)
        shelf = np.where(random.random(len(u)) < 0.7, u, u * 7 // 13) % 10_000
        v = shelf + 10_000 * (random.random(len(u)) ** 2 * 100).astype(np.int32)
        slices.append({("user", "buys", "item"): torch.from_numpy(np.stack([u, v]))})
    data = gf.RankingData(gf.TemporalGraph({"user": 500_000, "item": 10**6}, slices), window=2)
    start = time.process_time()
    result = gf.search(data, "dhga-full", retrain_epochs=10, **ONE_NETWORK)
    print(f"\none network: {time.process_time() - start:.0f} CPU s, MRR {result.validation[0]:.3f}")
    for step in (500, 50):  # the first call also indexes the past
        sources = torch.arange(0, 500_000, step)
        _, seconds = timed(lambda sources=sources: data.top(result.model, K, CPU, sources))
        print(f"top {K} for {len(sources)} sources: {seconds:.1f} CPU s")
    found = agreement(data, result.model, torch.arange(0, 500_000, 25_001))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"{found:.1%} of the exact top; peak {peak / 1e9:.1f} GB")
    assert peak < 4e9
