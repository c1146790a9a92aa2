"""In every task, held-out labels and events change no earlier choice, statistic or prediction.

Each builder returns its data for a seed, with the test part as drawn or perturbed.
"""

from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

import gnas_fast as gf
from gnas_fast.tasks import StaticData

BUYS = ("user", "buys", "item")
NODE_COUNT, SLICE_COUNT, EVENTS_PER_SLICE = 40, 7, 60
LAST = SLICE_COUNT - 1
NODE_IDS = np.arange(NODE_COUNT)
SPLITS = np.split(NODE_IDS, [20, 30])


def draw_labels(random, count, is_class, perturbed_mask):
    labels = random.permutation(count) % 2 if is_class else random.normal(size=count)
    return np.where(perturbed_mask, 5 if is_class else 1e6, labels)


def draw_events(random, is_perturbed):
    """The last slice is the test. Perturbed, it has other pairs, new nodes and other weights."""
    day = np.arange(SLICE_COUNT).repeat(EVENTS_PER_SLICE)
    is_changed = (day == LAST) & is_perturbed
    ends, other_ends = random.integers(30, size=(2, 2, len(day)))
    user, item = np.where(is_changed, other_ends + 10, ends)
    weight = np.where(is_changed, 1e6, random.random(len(day)) + 1)
    return pd.DataFrame({"user": user, "item": item, "day": day, "cost": weight})


def build_graph(events):
    slices = [{BUYS: torch.tensor(x[["user", "item"]].values.T)} for _, x in events.groupby("day")]
    return gf.TemporalGraph(dict.fromkeys(BUYS[::2], NODE_COUNT), slices)


def draw_features(random, is_perturbed):
    """Users from 30 on have no edge before the test; items have features in each slice."""
    users = random.normal(size=(NODE_COUNT, 3)) * [1, 1, 5000]
    items = random.normal(size=(SLICE_COUNT, NODE_COUNT, 2))
    users[30:] *= 1 + 1e4 * is_perturbed
    items[LAST] *= 1 + 1e4 * is_perturbed
    return {"user": users, "item": items}


def build_static_nodes(data_type, random, is_perturbed):
    y = draw_labels(random, NODE_COUNT, data_type is gf.NodeData, (NODE_IDS >= 30) & is_perturbed)
    x, edges = random.normal(size=(NODE_COUNT, 4)), random.integers(NODE_COUNT, size=(2, 90))
    return data_type(x, edges, y, *SPLITS)


def build_static_links(random, is_perturbed):
    x, edges = random.normal(size=(NODE_COUNT, 4)), random.integers(NODE_COUNT, size=(2, 200))
    data = gf.EdgeData(x, edges)
    if is_perturbed:  # the split is drawn from the links, so it is replaced afterwards
        links = {*map(frozenset, edges.T.tolist())}
        pairs = [
            x for x in torch.combinations(torch.arange(NODE_COUNT)).tolist() if {*x} not in links
        ]
        data.test = torch.tensor(pairs[: data.test.shape[1]]).T
        data.edge_index = torch.cat([data.train, data.validation, data.test], 1)
    return data


def build_temporal_links(data_type, random, is_perturbed):
    graph = build_graph(draw_events(random, is_perturbed))
    return data_type(graph, window=2, features=draw_features(random, is_perturbed))


def build_temporal_edge_column(data_type, random, is_perturbed):
    events = draw_events(random, is_perturbed)
    is_changed = (events.day == LAST) & is_perturbed
    labels = draw_labels(random, len(events), data_type is gf.EdgeClasses, is_changed)
    features = draw_features(random, is_perturbed)
    return data_type(build_graph(events), BUYS, np.split(labels, SLICE_COUNT), features=features)


def build_static_edge_values(random, is_perturbed):
    graph = build_graph(events := draw_events(random, False).assign(day=0))
    folds = gf.EdgeValues(graph, BUYS, [events.cost.to_numpy(copy=True)]).schedule.folds
    values = draw_labels(random, len(events), False, (folds == 0) & is_perturbed)
    return gf.EdgeValues(graph, BUYS, [values])


def build_temporal_nodes(data_type, random, is_perturbed):
    is_class = data_type is gf.TemporalNodeData
    y = draw_labels(random, NODE_COUNT, is_class, (NODE_IDS >= 30) & is_perturbed)
    return data_type(build_graph(draw_events(random, False)), "user", y, window=2, splits=SPLITS)


def build_forecast(random, is_perturbed):
    values = random.random((SLICE_COUNT, NODE_COUNT))
    values[LAST] *= 1 + 1e4 * is_perturbed
    graph = build_graph(draw_events(random, is_perturbed))
    features = {"item": draw_features(random, is_perturbed)["item"]}
    return gf.ForecastData(graph, "user", values, window=2, features=features)


def read_events(events, **options):
    roles = {"source": "user", "target": "item", "source_type": "user", "target_type": "item"}
    return gf.read(events, time="day", every="1", window=2, weight="cost", **roles, **options)


def read_links(random, is_perturbed):
    users = pd.DataFrame(draw_features(random, is_perturbed)["user"], columns=[*"abc"])
    return read_events(draw_events(random, is_perturbed), nodes=users.assign(user=NODE_IDS))


def read_edge_column(is_class, random, is_perturbed):
    events = draw_events(random, is_perturbed)
    labels = draw_labels(random, len(events), is_class, (events.day == LAST) & is_perturbed)
    kind = "classes" if is_class else "numbers"
    return read_events(events.assign(y=labels), predict="y", predict_as=kind)


def read_node_column(is_class, is_temporal, random, is_perturbed):
    y = draw_labels(random, NODE_COUNT, is_class, (NODE_IDS >= 30) & is_perturbed)
    split = np.repeat(["train", "val", "test"], [20, 10, 10])
    nodes = pd.DataFrame({"user": NODE_IDS, "x": random.random(NODE_COUNT), "y": y, "split": split})
    events = draw_events(random, False)
    if is_temporal:
        return read_events(events, nodes=nodes, predict="y")
    edges = pd.DataFrame({"from": events.user, "to": events.item})
    return gf.read(edges, nodes=nodes.rename(columns={"user": "id"}), predict="y")


def read_dated_labels(is_class, has_one_row_per_node, random, is_perturbed):
    """A test row's label and features change, and so do the events from its date on."""
    user = np.arange(30) if has_one_row_per_node else np.tile(np.arange(30), 3)
    day = LAST - 2 + np.arange(len(user)) * 3 // len(user)
    is_changed = (day == LAST) & is_perturbed
    x = np.where(is_changed, 1e6, random.random(len(user)))
    y = draw_labels(random, len(user), is_class, is_changed)
    labels = pd.DataFrame({"user": user, "day": day, "x": x, "y": y})
    goal = {"predict": "y", "predict_as": "classes" if is_class else "numbers"}
    return read_events(draw_events(random, is_perturbed), nodes=labels, **goal)


def read_series(random, is_perturbed):
    day = np.arange(SLICE_COUNT).repeat(30)
    x, y = random.random((2, len(day))) * np.where((day == LAST) & is_perturbed, 1e4, 1)
    series = pd.DataFrame({"user": np.arange(len(day)) % 30, "day": day, "x": x, "y": y})
    events = draw_events(random, is_perturbed)
    events["user"] %= 30  # a new user would add a masked row, and so change the loss's rounding
    return read_events(events, nodes=series, predict="y")


BUILDERS = {
    "node classes": partial(build_static_nodes, gf.NodeData),
    "node values": partial(build_static_nodes, gf.NodeValues),
    "static links": build_static_links,
    "temporal links": partial(build_temporal_links, gf.LinkData),
    "ranking": partial(build_temporal_links, gf.RankingData),
    "edge classes": partial(build_temporal_edge_column, gf.EdgeClasses),
    "edge values": partial(build_temporal_edge_column, gf.EdgeValues),
    "static edge values": build_static_edge_values,
    "temporal node classes": partial(build_temporal_nodes, gf.TemporalNodeData),
    "temporal node values": partial(build_temporal_nodes, gf.TemporalNodeValues),
    "forecast": build_forecast,
    "table links": read_links,
    "table edge classes": partial(read_edge_column, True),
    "table edge values": partial(read_edge_column, False),
    "table static node classes": partial(read_node_column, True, False),
    "table static node values": partial(read_node_column, False, False),
    "table temporal node classes": partial(read_node_column, True, True),
    "table dated classes": partial(read_dated_labels, True, False),
    "table dated classes, a row per node": partial(read_dated_labels, True, True),
    "table dated values, a row per node": partial(read_dated_labels, False, True),
    "table series": read_series,
}


def run_search(source, preset):
    """The result, and all of it that the test part must not influence."""
    data = source.data if isinstance(source, gf.Tables) else source
    settings = {"runs": 1, "epochs": 1, "retrain_epochs": 2, "refit": False, "rivals": ()}
    if isinstance(data, StaticData):
        candidates = ["gcn-sum-relu", "gat-mean-elu", "const-max-tanh", "cos-sum-linear"]
        settings |= {"candidates": candidates, "subset": 4, "keep": 1, "retrain_channels": 8}
        settings["contest"] = False  # it is slow, and test_finalists.py covers it
    else:
        settings |= {"layers": 2, "channels": 8}
    result = gf.search(source, preset=preset, **settings)
    statistics = asdict(result.model.space)
    statistics.pop("num_nodes", None)  # the test may bring new nodes
    with torch.no_grad():
        validation = data.task(torch.device("cpu")).validation
        outputs = result.model.eval()(result.model.plan(validation.query))
    predictions = [x.tolist() for x in outputs.values()]
    choices = result.searched, result.architecture, result.history, result.finalists, result.curves
    return result, (statistics, choices, predictions)


@pytest.mark.parametrize(("seed", "preset"), [(0, "default"), (1, "paper")])
@pytest.mark.parametrize("task_name", BUILDERS)
def test_the_test_part_changes_nothing_before_it(task_name, seed, preset):
    (original, expected), (perturbed, actual) = (
        run_search(BUILDERS[task_name](np.random.default_rng(seed), is_perturbed), preset)
        for is_perturbed in (False, True)
    )
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert actual_part == expected_part
    assert (perturbed.test, perturbed.baselines) != (original.test, original.baselines)


def test_a_series_that_starts_in_the_test_changes_no_scale():
    graph = build_graph(draw_events(np.random.default_rng(0), False))
    known = np.tile(NODE_IDS < 30, (SLICE_COUNT, 1))
    known[LAST] = True
    data = gf.ForecastData(
        graph,
        "user",
        np.where(NODE_IDS < 30, 2.0, 9.0) * np.ones(known.shape),
        window=2,
        known=known,
    )
    assert data.describe()["scales"] == {"user": 2}
