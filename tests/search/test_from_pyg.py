import json
import re

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric import transforms as T
from torch_geometric.data import Data, HeteroData, TemporalData
from torch_geometric.datasets import KarateClub

import gnas_fast as gf
from gnas_fast import tasks
from gnas_fast.datasets.pyg import for_prediction, from_pyg, is_pyg
from gnas_fast.datasets.splits import split_nodes

N = 60
BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")
LINKS = ("node", "to", "node")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def graph(**attributes):
    usual = {"x": torch.randn(N, 4), "y": torch.arange(N) % 3}
    return Data(**usual | {"edge_index": torch.randint(N, (2, 200))} | attributes)


def shop(**of_buys):
    data = HeteroData()
    data["user"].num_nodes, data["item"].x = 40, torch.randn(25, 3)
    data[BUYS].edge_index = torch.stack([torch.randint(40, (300,)), torch.randint(25, (300,))])
    data[BUYS].update(of_buys)
    return data


def between(start, stop):
    return (torch.arange(N) >= start) & (torch.arange(N) < stop)


def splits(data):
    return [ids.tolist() for ids in (data.train, data.validation, data.test)]


def edges(data, relation):
    """Sorted (slice, source, target)."""
    return sorted(
        (time, *pair)
        for time, part in enumerate(data.graph.slices)
        for pair in part[relation].edge_index.T.tolist()
    )


def test_masks_and_tensors_are_taken_as_they_are():
    masks = {"train_mask": between(0, 9), "val_mask": between(20, 25), "test_mask": between(50, 52)}
    given = graph(**masks, edge_weight=torch.rand(200))
    data = from_pyg(given)
    assert isinstance(data, tasks.NodeData)
    assert splits(data) == [[*range(9)], [*range(20, 25)], [50, 51]]
    for name in ("x", "y", "edge_index", "edge_weight"):
        assert torch.equal(getattr(data, name), given[name])
    assert from_pyg(given, weight=False).edge_weight is None
    assert not data.notes


def test_one_of_several_splits_is_chosen():
    train = torch.stack([between(0, 9), between(9, 20)], 1).byte()
    given = graph(train_mask=train, val_mask=train.flip(1), test_mask=between(50, 60))
    assert splits(from_pyg(given))[0] == [*range(9)]
    assert "split=" in from_pyg(given).notes[0]
    assert splits(from_pyg(given, split=1)) == [[*range(9, 20)], [*range(9)], [*range(50, 60)]]


def test_missing_masks_never_change_the_given_ones():
    train, validation, test = splits(
        from_pyg(graph(train_mask=between(0, 30), test_mask=between(50, 60)))
    )
    assert (sorted(train + validation), test) == ([*range(30)], [*range(50, 60)])
    train, validation, test = splits(from_pyg(graph(train_mask=between(0, 30))))
    assert (train, sorted(validation + test)) == ([*range(30)], [*range(30, 60)])
    assert len(from_pyg(KarateClub()).train) == 4


def test_without_masks_the_labelled_nodes_split_by_class():
    y = torch.tensor([0] * 30 + [1] * 19 + [2] + [-1] * 10)
    given = graph(y=y)
    state = torch.get_rng_state()
    parts = splits(from_pyg(given))
    assert torch.equal(state, torch.get_rng_state())
    assert [y[ids].bincount().tolist() for ids in parts] == [[18, 11, 1], [6, 4], [6, 4]]
    assert parts == splits(from_pyg(given)) != splits(from_pyg(given, seed=1))
    for count in range(5, 12):
        assert all(map(len, split_nodes(torch.arange(count), torch.arange(count) % 2)))


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (torch.arange(N)[:, None] % 3, "node classes"),
        (torch.eye(3).repeat(20, 1), "node classes"),
        (torch.arange(N) % 2 == 0, "node classes"),
        (torch.arange(N) % 2.0, "node classes"),
        (torch.arange(N) / 7, "node values"),
        (torch.arange(N) * 1000.0, "node values"),
        (torch.where(between(0, 40), torch.arange(N) / 7, torch.nan), "node values"),
        (None, "ranked links"),
    ],
)
def test_the_labels_tell_the_task(y, kind):
    assert from_pyg(graph(y=y)).kind == kind


def test_features_and_edges_come_in_any_of_pygs_forms():
    given = T.RemoveDuplicatedEdges()(graph())
    want = from_pyg(given)
    sparse = from_pyg(graph(x=given.x.to_sparse_csr(), edge_index=EdgeIndex(given.edge_index)))
    assert torch.equal(sparse.x.to_dense(), want.x)
    assert torch.equal(sparse.edge_index, want.edge_index)
    transposed = from_pyg(T.ToSparseTensor(layout=torch.sparse_csr)(given))
    assert sorted(transposed.edge_index.T.tolist()) == sorted(want.edge_index.T.tolist())
    assert torch.equal(from_pyg(graph(x=None)).x.to_dense(), torch.eye(N))


def test_an_undirected_graphs_links_count_once():
    given = T.ToUndirected()(graph(y=None))
    data = from_pyg(given)
    assert not data.directed
    kept = [(u, v) for _, u, v in edges(data, LINKS)]
    assert sorted(map(sorted, kept)) == [[u, v] for u, v in given.edge_index.T.tolist() if u <= v]
    assert 0.3 < sum(u < v for u, v in kept) / len(kept) < 0.7
    assert from_pyg(graph(y=None)).directed


@pytest.mark.parametrize("timed", [False, True])
def test_reverse_relations_are_neither_doubled_nor_a_leak(timed):
    given = shop(**{"time": torch.arange(300) // 30} if timed else {})
    want = from_pyg(given)
    both_ways, renamed = T.ToUndirected()(given), given.clone()
    renamed["item", "sold to", "user"].edge_index = given[BUYS].edge_index.flip(0)
    most = given.clone()
    most["item", "sold to", "user"].edge_index = given[BUYS].edge_index.flip(0)[:, :250]
    foretold = [from_pyg(most, target="buys")] * timed  # a static split hides such edges itself
    for data in (from_pyg(both_ways), from_pyg(renamed), *foretold):
        assert data.history.relations == [("item", "rev_buys", "user"), BUYS]
        assert edges(data, BUYS) == edges(want, BUYS)
    assert from_pyg(both_ways, target="rev_buys").graph.relations == [("item", "rev_buys", "user")]
    assert len(both_ways.edge_types) == 2


def test_times_become_slices_and_a_relation_without_them_is_in_all():
    given = shop(time=1_700_000_000 + 60 * torch.arange(300))
    given[VIEWS].edge_index = torch.tensor([[1], [2]])
    data = from_pyg(given, target=BUYS, every=3600)
    pairs = given[BUYS].edge_index.T.tolist()
    assert edges(data, BUYS) == sorted((i // 60, *pair) for i, pair in enumerate(pairs))
    assert edges(data, VIEWS) == [(time, 1, 2) for time in range(5)]
    assert len(from_pyg(given, target=BUYS, slices=12).graph) == 12
    assert len(from_pyg(given, target=BUYS, time=False).graph) == 1


@pytest.mark.parametrize("unit", [0.1, 86400, 10**9])
def test_the_slices_that_are_chosen_hold_whole_steps_and_can_be_had_again(unit):
    given = shop(time=torch.arange(300) // 6 * unit)
    data = from_pyg(given)
    assert [part[BUYS].edge_index.shape[1] for part in data.graph.slices] == [12] + [24] * 12
    every = float(re.search(r"every=(\S+)", data.notes[0])[1])
    assert edges(from_pyg(given, every=every), BUYS) == edges(data, BUYS)


def test_edge_labels_and_weights_stay_with_their_edges():
    given = shop(time=torch.randint(5, (300,)), edge_label=torch.arange(300) + 0.5)
    given[BUYS].edge_weight = 1000 - given[BUYS].edge_label
    data = from_pyg(T.ToUndirected()(given))
    assert isinstance(data, tasks.EdgeValues)
    event = torch.as_tensor(data.labels).long()
    assert torch.equal(given[BUYS].edge_index[:, event], torch.as_tensor(data.events).long())
    weights = torch.cat([part[BUYS].weight for part in data.graph.slices])
    assert torch.equal(weights, given[BUYS].edge_weight[event])
    assert from_pyg(shop(edge_label=torch.arange(300) % 2)).kind == "edge classes"


def test_a_types_labels_and_masks_are_read():
    given = shop()
    given["user"].update({"y": torch.arange(40) % 2, "train_mask": torch.arange(40) < 20})
    given["item"].y = torch.rand(25)
    data = from_pyg(given)
    assert (data.kind, data.node_type, splits(data)[0]) == ("typed classes", "user", [*range(20)])
    assert from_pyg(given, target="item").kind == "typed values"
    assert from_pyg(given, task="links").target == [BUYS]


def test_snapshots_may_grow_and_their_values_are_forecast():
    x = torch.randn(N, 4)
    growing = [Data(x=x[:n], edge_index=torch.randint(n, (2, 50))) for n in range(51, N + 1)]
    data = from_pyg(growing)
    assert (data.kind, len(data.graph), data.graph.num_nodes) == ("ranked links", 10, {"node": N})
    assert torch.equal(data.features["node"], x)
    values, edge_index = torch.rand(12, N), torch.randint(N, (2, 90))
    data = from_pyg([graph(y=y, edge_index=edge_index) for y in values])
    assert (data.kind, len(data.graph), data.features["node"].shape) == ("series", 1, (12, N, 5))
    assert torch.equal(data.values, values)
    assert from_pyg([graph() for _ in range(3)]).kind == "typed classes"
    assert len(from_pyg([shop() for _ in range(5)]).graph) == 5


def test_events_keep_their_ids():
    src, t = torch.randint(20, (400,)), torch.arange(400) // 40
    for offset, relation in [(0, LINKS), (20, ("src", "to", "dst"))]:
        dst = torch.randint(20, (400,)) + offset
        data = from_pyg(TemporalData(src=src, dst=dst, t=t, msg=torch.ones(400, 2), y=t % 2))
        assert edges(data, relation) == sorted(
            zip(*(x.tolist() for x in (t, src, dst)), strict=True)
        )
        assert (data.kind, data.notes[0]) == ("ranked links", "msg is not read")


def test_edge_types_become_relations():
    data = from_pyg(graph(edge_type=torch.arange(200) % 2))
    assert [len(edges(data, relation)) for relation in data.graph.relations] == [100, 100]


def again(given, data):
    return for_prediction(given, json.loads(json.dumps(data.pyg_options)))


def test_an_object_to_predict_on_is_read_as_the_first_was():
    given = shop(when=torch.arange(300), stars=torch.arange(300) % 5, trust=torch.rand(300))
    options = {"time": "when", "slices": 7, "weight": "trust", "window": 2}
    first = from_pyg(given, label="stars", task="values", **options)
    newer = given.clone()
    newer[BUYS].when = torch.cat([torch.arange(299), torch.tensor([940])])
    second = again(newer, first)
    assert (second.kind, second.window, len(second.graph)) == ("edge values", 2, 22)
    assert edges(second, BUYS)[:250] == edges(first, BUYS)[:250]
    assert second.graph.slices[0][BUYS].weight is not None
    assert len(again(shop(time=torch.arange(300)), from_pyg(shop())).graph) == 1


@pytest.mark.parametrize(
    ("events", "sizes"), [(300, [60] * 5), (290, [60] * 4 + [50]), (243, [3] + [60] * 4)]
)
def test_a_barely_begun_last_slice_is_filled_from_its_end(events, sizes):
    newer = shop(time=torch.arange(300)).edge_subgraph({BUYS: torch.arange(events)})
    data = again(newer, from_pyg(shop(time=torch.arange(300)), every=60))
    assert [part[BUYS].edge_index.shape[1] for part in data.graph.slices] == sizes


@pytest.mark.parametrize("slices", [None, 16])
@pytest.mark.parametrize(
    "time", [torch.linspace(0, 1, 300) ** 4, torch.arange(300) ** 5], ids=["float", "integer"]
)
def test_the_last_of_finely_spaced_times_gets_no_slice_of_its_own(time, slices):
    first = from_pyg(shop(time=time), slices=slices)
    assert len(first.graph) == len(again(shop(time=time), first).graph) == 16


def test_an_object_that_cannot_be_read_as_the_first_is_refused():
    given = shop(edge_label=torch.rand(300))
    with pytest.raises(ValueError, match=r"given as a tensor.*from_pyg"):
        again(given, from_pyg(given, label=torch.rand(300)))
    one_way = graph(y=None)
    both_ways = T.ToUndirected()(one_way.clone())
    assert not again(both_ways, from_pyg(both_ways)).directed
    with pytest.raises(ValueError, match="both ways in the search's graph, but not in this"):
        again(one_way, from_pyg(both_ways))
    with pytest.raises(ValueError, match="both ways in this graph, but not in the search's"):
        again(both_ways, from_pyg(one_way))


def test_a_saved_run_reads_an_object_with_the_options_of_its_search(quick, tmp_path):
    given, pairs = shop(time=torch.arange(300)), [[0, 1], [2, 3]]
    data = from_pyg(given, every=40)
    result = quick(data, out=tmp_path, layers=1)
    assert torch.equal(gf.load(tmp_path).predict(given, pairs), result.predict(data, pairs))
    assert not torch.equal(result.predict(from_pyg(given), pairs), result.predict(data, pairs))


def test_nodes_to_predict_on_need_no_labels():
    series = [graph(y=torch.rand(N)) for _ in range(5)]
    assert again(series, from_pyg(series)).kind == "series"
    for y in (torch.arange(N) % 3, torch.rand(N)):
        first, newer = from_pyg(graph(y=y)), graph(y=None, train_mask=between(0, 1))
        second = again(newer, first)
        assert second.kind == first.kind
        assert torch.equal(second.x, newer.x)
        assert "train_mask" in newer


def two_relations():
    given = shop()
    given[VIEWS].edge_index = given[BUYS].edge_index[:, :9]
    return given


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda: graph(y=torch.arange(N) % 5.0), {}, "task='classes' or task='values'"),
        (lambda: graph(y=1990 + torch.arange(N) % 9), {}, "task='classes' or task='values'"),
        (lambda: shop(edge_label=torch.arange(300) % 5), {}, "task='classes' or task='values'"),
        (lambda: graph(y=torch.rand(N)), {"task": "classes"}, "fractions"),
        (lambda: graph(y=torch.ones(N, 3)), {}, "label="),
        (lambda: graph(y=torch.tensor([1])), {}, "task='links'"),
        (lambda: graph(y=None), {"task": "classes"}, "label="),
        (graph, {"label": "age"}, "age"),
        (graph, {"task": "rank"}, "task must be one of"),
        (graph, {"time": "when"}, "time is 'when'"),
        (graph, {"every": 3}, "time="),
        (graph, {"split": 1}, "no masks"),
        (lambda: graph(train_mask=torch.ones(N, 2).bool()), {"split": 2}, "columns 0 to 1"),
        (lambda: graph(edge_attr=torch.rand(200, 2)), {"weight": "edge_attr"}, "edge_attr"),
        (lambda: graph(edge_index=None), {}, "no edge_index"),
        (lambda: graph(y=None, edge_index=torch.tensor([[0], [N]])), {}, "edge_index.* holds 60"),
        (lambda: graph(y=None, train_mask=torch.ones(200).bool()), {}, "train_mask holds a split"),
        (lambda: T.RandomLinkSplit()(graph(y=None)), {}, "edge_label_index holds a split"),
        (lambda: shop(time=torch.arange(300) * 10**6), {"every": 1}, "every is 1"),
        (lambda: shop(time=torch.full([300], torch.nan)), {}, "time of .* NaN"),
        (two_relations, {}, "target="),
        (two_relations, {"target": "likes"}, "'likes' must be one of"),
    ],
)
def test_what_is_unclear_is_refused_with_its_option(make, options, cause):
    with pytest.raises(ValueError, match=cause):
        from_pyg(make(), **options)


def test_only_pygs_objects_are_taken(nodes):
    assert all(map(is_pyg, [graph(), [shop()], KarateClub()]))
    assert not any(map(is_pyg, [nodes, [], "cora"]))
    with pytest.raises(TypeError, match="not Data, HeteroData"):
        from_pyg([graph(), shop()])
