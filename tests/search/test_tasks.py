from collections import Counter

import pytest
import torch
from sklearn.metrics import roc_auc_score

import gnas_fast as gf
from gnas_fast.tasks.metrics import auc
from gnas_fast.tasks.negatives import NonLinks

CPU = torch.device("cpu")
BUYS = ("user", "buys", "item")


def history(*slices, relation=BUYS, window=1):
    edges = [{relation: torch.tensor(pairs, dtype=torch.int64).view(-1, 2).T} for pairs in slices]
    return gf.LinkData(gf.TemporalGraph({"user": 5, "item": 5}, edges), window=window)


def kept_links(split):
    nodes = split.query.nodes
    pairs = torch.stack([nodes["user"][split.links[0]], nodes["item"][split.links[1]]])
    return list(map(tuple, pairs.T.tolist()))


def test_auc_counts_ties_half():
    assert auc(torch.ones(5), torch.ones(7)) == 0.5
    scores = torch.randint(6, (200,), generator=torch.Generator().manual_seed(0)).float()
    expected = roc_auc_score([1] * 80 + [0] * 120, scores)
    assert auc(scores[:80], scores[80:]) == pytest.approx(expected)


def test_negatives_are_uniform_over_exactly_the_non_links():
    links = [(0, 0), (0, 1), (1, 2), (1, 2), (2, 3)]
    drawn = NonLinks(torch.tensor(links).T, 3, 4).draw(16_000, torch.Generator().manual_seed(0))
    counts = Counter(map(tuple, drawn.T.tolist()))
    assert set(counts) == {(u, v) for u in range(3) for v in range(4)} - set(links)
    assert all(1800 < count < 2200 for count in counts.values())


def test_negatives_within_one_type_avoid_loops_and_reversed_links():
    path = [(0, 1), (1, 2)]
    split = history(*[path] * 4, relation=("user", "knows", "user")).task(CPU).train[0]
    assert set(map(tuple, split.non_links.draw(100).T.tolist())) == {(0, 2), (2, 0)}


def test_targets_keep_links_between_nodes_known_early_enough():
    later = [(0, 1), (1, 0), (2, 2), (3, 3)]
    task = history(
        [(0, 0), (1, 1)],
        [(0, 1), (0, 1), (1, 0), (2, 2)],
        later,  # the last training target, where node 3 first appears
        later,
        later,
    ).task(CPU)
    assert [split.query.time for split in (*task.train, task.validation, task.test)] == [1, 2, 3, 4]
    assert kept_links(task.train[0]) == [(0, 1), (0, 1), (1, 0)]
    for split in (task.train[1], task.validation, task.test):
        assert kept_links(split) == later[:3]


def test_only_training_negatives_are_drawn_afresh(links):
    task = links.task(CPU)
    for split, fixed in [(task.train[0], False), (task.validation, True), (task.test, True)]:
        outputs = {name: torch.randn(len(ids), 4) for name, ids in split.query.nodes.items()}
        assert (split.loss(outputs) == split.loss(outputs)) == fixed


CROSS, COMPLETE = [(0, 0), (1, 1)], [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("slices", "message"),
    [
        ([COMPLETE] * 4, "slice 1 links every pair"),
        ([CROSS] * 3, "window of 1 needs 4 slices"),
        ([CROSS, CROSS, [], CROSS], "validation slice, 2"),
        ([CROSS, CROSS, CROSS, [(4, 4)]], "test slice, 3"),
        ([CROSS, [(4, 4)], CROSS, CROSS], "nothing to train on"),
    ],
)
def test_histories_without_a_task_are_refused(slices, message):
    with pytest.raises(ValueError, match=message):
        gf.search(history(*slices))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"target": ("user", "sells", "item")}, "sells"),
        ({"target": "buy"}, "target 'buy' is none of"),
        ({"target": []}, "one pair of types"),
        ({"window": 0}, "window"),
        ({"features": {"shop": torch.ones(1, 1)}}, "shop"),
        ({"features": {"user": torch.ones(3, 1)}}, "3 rows for 30 nodes"),
    ],
)
def test_bad_link_data_is_refused(links, changes, message):
    with pytest.raises(ValueError, match=message):
        gf.LinkData(links.graph, **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": torch.ones(150)}, "x must have shape"),
        ({"x": torch.ones(150, 2).index_fill(0, torch.tensor(9), torch.nan)}, "row 9"),
        ({"x": [["a"]]}, "x must be a tensor"),
        ({"edge_index": [[0], [150]]}, "edge_index.* 150"),
        ({"edge_index": torch.zeros(5, 2).long()}, "edge_index must"),
        ({"edge_weight": torch.ones(3)}, "edge_weight"),
        ({"y": torch.zeros(150)}, "y must hold integers"),
        ({"y": torch.zeros(7).long()}, "y must have shape"),
        ({"y": torch.zeros(150).long()}, "two classes"),
        ({"y": torch.arange(150) - 1}, "node 0 of train has a negative label"),
        ({"train": []}, "train holds no node"),
        ({"train": [0, 1, 1]}, "node 1 twice"),
        ({"validation": [-1]}, "validation holds -1"),
        ({"test": [3, 100]}, "node 3 is in both train and test"),
        ({"test": torch.ones(9, dtype=torch.bool)}, "mask of shape"),
    ],
)
def test_bad_node_data_is_refused(node_fields, changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        gf.NodeData(**node_fields | changes)


def test_node_data_takes_arrays_and_masks(node_fields, nodes):
    arrays = {name: value.numpy() for name, value in node_fields.items()}
    data = gf.NodeData(**arrays | {"train": torch.arange(150) < 15})
    assert torch.equal(data.train, nodes.train)
    assert torch.equal(data.x, nodes.x)
