"""Input past a limit is refused before its memory is allocated."""

import numpy as np
import pandas as pd
import pytest

import gnas_fast as gf
from gnas_fast.searches.cost import CPU, estimate
from gnas_fast.tables import encoders, node_features


def test_too_many_feature_cells_are_refused_before_encoding(monkeypatch):
    monkeypatch.setattr(node_features, "MOST_CELLS", 10_000)
    monkeypatch.setattr(encoders, "encode", lambda *_: pytest.fail("a column was allocated"))
    ids = np.arange(200)
    categories = {f"c{column}": [f"v{x % 20}" for x in ids] for column in range(5)}
    nodes = pd.DataFrame({"id": ids, "y": ids % 2, **categories})
    edges = pd.DataFrame({"source": ids, "target": ids[::-1]})
    with pytest.raises(ValueError, match="over the limit of 10,000 cells"):
        gf.search(gf.read(edges, nodes=nodes, predict="y"))


def read_events(relation_count, event_count=20_000):
    user, item, time, action = np.random.default_rng(0).integers(600, size=(4, event_count))
    actions = [f"action {x}" for x in action % relation_count]
    events = pd.DataFrame({"user": user, "item": item, "time": time % 30, "action": actions})
    return gf.read(events, source="user", target="item", time="time", relation="action").data


def test_the_estimate_covers_the_pair_features_of_many_relations():
    few, many = read_events(2, 4000), read_events(30, 4000)
    task = many.task(CPU, 20_000)
    splits = [*task.train, *task.everything(), task.validation, task.test]
    actual = sum(split.pairs.facts.nbytes for split in splits)
    assert 0.8 * actual < estimate(many).bytes - estimate(few).bytes < 2 * actual


def test_many_relations_are_refused_under_a_memory_limit():
    with pytest.raises(ValueError, match=r"merge or drop relations.*`memory`"):
        gf.search(read_events(200), memory="1GB")
