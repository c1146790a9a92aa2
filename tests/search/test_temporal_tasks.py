"""Tasks on graphs with types, and the statistics of the past that their networks read."""

import math
import weakref

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score
from torch.testing import assert_close

import gnas_fast as gf
from gnas_fast.datasets import aminer, covid, events
from gnas_fast.searches import DHGAS, Trainer
from gnas_fast.searches.trainer import KEPT_TRAINING_PLANS
from gnas_fast.spaces import affinity, history, pair_table
from gnas_fast.spaces.heads import Level
from gnas_fast.spaces.window_query import PairQuery, WindowQuery
from gnas_fast.tasks.link_rules import rule_scores
from gnas_fast.tasks.metrics import macro_f1

CPU = torch.device("cpu")
KNOWS, BUYS = ("a", "knows", "a"), ("a", "buys", "b")


def random_graph(slices, seed=0, edges=25):
    ends = torch.randint(20, (slices, 2, 2, edges), generator=torch.Generator().manual_seed(seed))
    return gf.TemporalGraph({"a": 20, "b": 20}, [{KNOWS: x, BUYS: y} for x, y in ends])


def weekly(times=60):
    days = torch.arange(times)[:, None]
    return (1 + torch.arange(20)) * (2.0 + (days + torch.arange(20)) % 4)


def test_macro_f1_is_scikit_learns():
    logits, labels = torch.randn(50, 5), torch.randint(4, (50,))
    expected = f1_score(labels, logits.argmax(1), average="macro")
    assert macro_f1(logits, labels) == pytest.approx(expected)


def test_windows_are_padded_before_the_start_and_may_hold_the_backlog():
    def sizes(time, **more):
        window = WindowQuery(random_graph(6), {}, {}, time, **more).window(3)
        return [part[BUYS].edge_index.shape[1] if part else 0 for part in window.slices]

    assert (sizes(2), sizes(5), sizes(5, backlog=True)) == ([0, 25, 25], [25] * 3, [75, 25, 25])


def test_walks_equal_dense_matrix_powers(monkeypatch):
    monkeypatch.setattr(pair_table, "_BUFFER", 100)  # several blocks
    matrix = history.History(random_graph(3).with_reverse_relations(), 3).adjacency(0.6)
    u, v = np.divmod(np.arange(0, 1600, 7), 40)
    dense = matrix.toarray()
    linked = (dense > 0).astype(float)
    expected = [linked @ linked, 1e4 * dense @ dense, 1e5 * dense @ dense @ dense]
    expected = np.log1p(np.stack(expected, 2)[u, v]) / [1, 2, 2]
    assert_close(affinity.walks(matrix, u, v), expected, rtol=1.3e-6, atol=1e-5)


def test_a_pair_history_counts_meetings_by_lag():
    slices = [{BUYS: torch.tensor(x)} for x in ([[0, 0], [1, 1]], [[1], [0]], [[0], [1]])]
    graph = gf.TemporalGraph({"a": 2, "b": 2}, slices).with_reverse_relations()
    x = history.History(graph, 2).pairs(("a", "b"), torch.tensor([[1, 0, 0], [0, 1, 0]]), {})
    assert x.shape[1] == history.pair_width(graph.relations, ("a", "b"), 0)
    assert_close(x[:, :4].expm1(), torch.tensor([[1, 1, 1, 1], [0, 1, 1.6, 2], [0, 0, 0, 0]]))


@pytest.mark.parametrize("ends", [("a", "a"), ("a", "b")])
def test_a_pair_history_reads_neither_the_future_nor_other_pairs(ends):
    graph, other = random_graph(5), random_graph(5, seed=1)
    mixed = [{r: x for r, (x, _) in part.items()} for part in graph.slices[:3] + other.slices[3:]]
    pairs, features = torch.randint(20, (2, 30)), {"b": torch.randn(20, 3)}
    whole, part = (
        history.History(g.with_reverse_relations(), 3).pairs(ends, asked, features)
        for g, asked in [(graph, pairs), (gf.TemporalGraph(graph.num_nodes, mixed), pairs[:, :9])]
    )
    assert_close(part, whole[:9])


def test_link_rules_on_a_path():
    graph = gf.TemporalGraph({"a": 4}, [{KNOWS: torch.tensor([[0, 0, 2], [1, 1, 1]])}])
    pairs = torch.tensor([[1, 0, 0], [0, 2, 3]])
    query = PairQuery(graph, {}, {"a": torch.arange(4)}, 1, ends=("a", "a"), pairs=pairs)
    assert {name: x.tolist() for name, x in rule_scores(query, [KNOWS]).items()} == {
        "popularity": [6, 2, 0],
        "pair history": [2, 0, 0],
        "common neighbours": [0, 1, 0],
    }


def test_history_finds_pairs_that_repeat_and_scores_new_nodes(quick):
    pairs = torch.randint(60, (2, 150), generator=torch.Generator().manual_seed(0))
    slices = [{BUYS: pairs}] * 6
    result = quick(gf.LinkData(gf.TemporalGraph({"a": 60, "b": 60}, slices)), retrain_epochs=10)
    assert result.test[0] > 0.99
    assert result.baselines["pair history"] == 1
    slices = [{BUYS: torch.cat([pairs, torch.tensor([[60], [3]])], 1)}] * 6
    grown = gf.LinkData(gf.TemporalGraph({"a": 61, "b": 60}, slices))
    met, unmet = result.predict(grown, [[60, 60], [3, 4]])
    assert met > unmet


def test_a_static_link_and_its_reverse_are_one_link_in_one_split():
    ends = random_graph(1, edges=80).slices[0][KNOWS].edge_index
    both = gf.TemporalGraph({"a": 20}, [{KNOWS: torch.cat([ends, ends.flip(0)], 1)}])
    task = gf.TypedEdgeData(both).task(CPU)

    def undirected(pairs):
        return [frozenset(pair) for pair in pairs.T.tolist()]

    splits = [*task.train, task.validation, task.test]
    links = [undirected(split.query.ids[:, : split.links.shape[1]]) for split in splits]
    assert sum(map(len, links)) == len(set().union(*links)) == len(set(undirected(ends)))
    for split, own in zip(splits, links, strict=True):
        seen = set(undirected(split.query.graph.slices[0][KNOWS].edge_index))
        assert not seen & {*own, *links[-2], *links[-1]}
    assert not set(undirected(task.test.query.ids.chunk(2, 1)[1])) & set(undirected(ends))


def test_a_forecast_learns_a_cycle_and_a_constant_graph_may_be_given_once(quick):
    graph = random_graph(1)
    data = gf.ForecastData(graph, "a", weekly(), window=4)
    result = quick(data, layers=1, epochs=1, retrain_epochs=12)
    assert result.baselines["previous value"] == pytest.approx(1.5 * 10.5, rel=0.05)
    assert result.test[0] < 0.2 * result.baselines["previous value"]
    assert_close(result.predict(data), weekly(61)[-1], rtol=0.2, atol=0)
    result = quick(data, layers=1, epochs=1, retrain_epochs=1, history=False)
    edges = {r: x for r, (x, _) in graph.slices[0].items()}
    repeated = gf.ForecastData(gf.TemporalGraph(graph.num_nodes, [edges] * 60), "a", weekly())
    assert_close(result.predict(repeated), result.predict(data))


def test_a_long_history_keeps_few_plans_alive():
    data = gf.LinkData(random_graph(300), BUYS, window=7)
    trainer = Trainer(data.task(CPU), CPU)
    network = DHGAS().supernet(data, layers=1)
    plan, alive, most = network.plan, weakref.WeakSet(), []

    def watched(query):
        (made,) = plan(query)
        alive.add(made.hops[0])
        most.append(len(alive))
        return [made]

    network.plan = watched
    trainer.fit(network, 0.01, 0, epochs=1, patience=1)
    assert len(most) == 292
    assert max(most) <= KEPT_TRAINING_PLANS + 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: gf.TemporalNodeData(g, "c", [0]), "node_type 'c'"),
        (lambda g: gf.TemporalNodeData(g, "a", [0, 1]), r"y must have shape \[20\]"),
        (lambda g: gf.TemporalNodeData(g, "a", [0] * 20), "two classes"),
        (lambda g: gf.TemporalNodeData(g, "a", [0, 1] * 10, window=6), "window is 6"),
        (lambda g: gf.ForecastData(g, "a", weekly(9)), "9 times, but the graph 5"),
        (lambda g: gf.ForecastData(g, "a", weekly(5), window=3), "needs 6 slices"),
        (lambda g: gf.ForecastData(g, "a", weekly(5) * math.nan), r"values\[0\] holds NaN"),
        (lambda g: gf.LinkData(g, BUYS, features={"a": torch.ones(4, 20, 1)}), "4 slices, not 5"),
        (lambda g: gf.TypedEdgeData(g, BUYS), "one slice"),
        (lambda g: gf.TypedEdgeData(random_graph(1, edges=4), BUYS), "splitting needs 10"),
    ],
)
def test_bad_data_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        gf.search(build(random_graph(5)))


def test_events_in_any_order_give_the_same_slices():
    rows = np.random.default_rng(0).integers(4, size=(3, 30))
    one, other = (events.sliced({"a": 4}, {KNOWS: x}) for x in (rows, rows[:, ::-1]))
    for time, (first, second) in enumerate(zip(one.slices, other.slices, strict=True)):
        assert torch.equal(first[KNOWS].edge_index, second[KNOWS].edge_index)
        assert first[KNOWS].edge_index.shape[1] == (rows[2] == time).sum()


def test_later_abstracts_do_not_shape_the_embedding():
    words = np.random.default_rng(0).integers(60, size=(90, 12))
    texts, early = [" ".join(f"w{i}" for i in row) for row in words], np.arange(80) < 70
    one, other = (aminer.embed_texts(texts[:70] + texts[i : i + 10], early) for i in (70, 80))
    assert np.array_equal(one[:70], other[:70])


def test_covid_says_that_it_cannot_be_downloaded():
    with pytest.raises(FileNotFoundError, match="cannot be downloaded"):
        covid.load(None)


def test_the_public_sets_have_their_sizes(data_dir):
    papers, areas, cases, forum = (
        gf.datasets.load(name, data_dir) for name in ("aminer", "dblp", "covid", "mathoverflow")
    )
    assert papers.graph.num_nodes == {"author": 23034, "paper": 18460, "venue": 22}
    assert papers.task(CPU).test.links.shape[1] == 2144
    assert (len(areas.train), len(areas.validation), len(areas.test)) == (3247, 405, 405)
    assert (cases.length, len(cases.test)) == (304, 30)
    assert round(cases.baselines(cases.task(CPU))["previous value"]) == 481
    assert (forum.graph.num_nodes, len(forum.graph.relations)) == ({"user": 24818}, 3)


def test_the_papers_regression_head_recovers_from_below_zero():
    head = Level("a", channels=2, scale=10.0)
    torch.nn.init.constant_(head.linear.bias, -5)
    value = head({"a": torch.zeros(1, 2)}, None)["a"]
    assert value.item() == 0
    assert torch.autograd.grad(value, head.linear.bias)[0].item() == 10
