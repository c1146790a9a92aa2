"""Ranking links among all known targets, and each source's best ones."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.testing import assert_close

import gnas_fast as gf
from gnas_fast.randomness import seeded
from gnas_fast.searches import DHGAS, METHODS
from gnas_fast.spaces import affinity, history, pair_table
from gnas_fast.spaces.window_query import PAIRS
from gnas_fast.tasks import RankingData, link_facts, shortlist, top
from gnas_fast.tasks.candidates import Candidates
from gnas_fast.tasks.link_facts import PAIR_HISTORY
from gnas_fast.tasks.windows import held_out

CPU = torch.device("cpu")
BUYS, WRITES = ("a", "buys", "b"), ("a", "writes", "a")
SIZES = {"a": 60, "b": 200}


def events(relation=BUYS, slices=8, count=150, seed=0):
    """[slices, 2, count]: nodes link within their own tenth of all, and more targets come up."""
    random = np.random.default_rng(seed)
    source = random.integers(60, size=(slices, count))
    reach = np.linspace(0.6, 1, slices)[:, None] * SIZES[relation[2]] // 10
    target = source % 10 + 10 * (random.random((slices, count)) * reach).astype(int)
    return torch.from_numpy(np.stack([source, target], 1))


def ranking(ends, relation=BUYS, sizes=SIZES, **options):
    return RankingData(gf.TemporalGraph(sizes, [{relation: x} for x in ends]), **options)


def untrained(data, **settings):
    finalist = DHGAS.configure("default", settings).unsearched(data, "", 1, data.window)
    with seeded(0):
        return finalist.space.network(finalist.architecture).eval().requires_grad_(False)


def pairs_of(ends):
    return set(map(tuple, ends.T.tolist()))


def lists_of(split):
    """Each link's past, its pair, and its rivals' pairs."""
    ids = split.pairs.ids
    for link, row in zip(split.links, split.lists, strict=True):
        rivals = ids[:, split.rivals[row][split.weights[row] > 0]]
        yield split.pairs.pasts[split.pairs.round[link]], tuple(ids[:, link].tolist()), rivals


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([5000] * 10, (8, 9)),
        ([5000] * 9 + [3], (7, 8)),
        ([10] * 100, (70, 85)),
        ([1, 1, 1, 9000], (2, 3)),
        ([9000, 1, 1, 1, 1], (2, 3)),
        ([0, 5, 5, 0, 5, 5, 0], (4, 5)),
        ([5, 0, 5, 5], (4, 4)),
    ],
)
def test_held_out_slices_hold_enough_and_leave_some_to_train_on(counts, expected):
    assert held_out(counts) == expected


@pytest.mark.parametrize("relation", [BUYS, WRITES])
@pytest.mark.parametrize("repeats", [True, False])
def test_rivals_were_known_and_are_no_true_links(relation, repeats):
    ends = events(relation)
    task = ranking(ends, relation, repeats=repeats).task(CPU, 2000)
    for split in (task.train[-1], task.validation, task.test):
        for past, link, rivals in lists_of(split):
            before = torch.cat(list(ends[: past.time]), 1)
            known = set((before if relation == WRITES else before[1]).flatten().tolist())
            assert link in pairs_of(ends[past.time])
            assert relation == BUYS or link[0] not in {link[1], *rivals[1].tolist()}
            assert {link[1], *rivals[1].tolist()} <= known
            assert (rivals[0] == link[0]).all()
            assert not pairs_of(rivals) & pairs_of(ends[past.time])
            assert repeats or not {link, *pairs_of(rivals)} & pairs_of(before)


def test_ties_count_by_their_mean_rank_and_unseen_targets_are_accounted_for():
    past = torch.tensor([[0, 1, 1, 1, 1], [0, 1, 2, 3, 4]])
    data = ranking([past, past, past, torch.tensor([[0, 0, 0, 2], [0, 0, 9, 1]])])
    task = data.task(CPU)
    found = task.measures(torch.zeros(len(task.test.pairs), 1))
    assert [found[f"{x}, among 100"] for x in ("mrr", "hits@1", "hits@10")] == [1 / 3, 0, 1]
    assert found["auc"] == 0.5
    assert found["mrr, among 100, unseen targets as misses"] == pytest.approx(2 / 9)
    rule = data.baseline_details(task)["pair history"]
    assert (rule["mrr, among all, repeated pairs"], rule["mrr, among 100, new pairs"]) == (1, 1 / 3)
    assert "1 of 3 test links go to a target with no earlier edge" in data.notes[0]
    assert "1 of 3 test links come from a source with no earlier edge" in data.notes[1]


@pytest.mark.parametrize(("slices", "repeats"), [(1, None), (8, True), (8, False)])
def test_ranks_among_all_equal_those_among_rivals_that_are_all(slices, repeats):
    data = ranking(events(WRITES, slices), WRITES, repeats=repeats)
    task, network = data.task(CPU, 100), untrained(data)
    model = data.details(task, network, network(network.plan(task.test.query)))
    for found in (model, *data.baseline_details(task).values()):
        assert found["mrr, among all"] == pytest.approx(found["mrr, among 100"])


def test_hits_among_all_are_the_hits_of_top():
    ends = events(count=400)
    ends[-1, 0, :60], ends[-1, 1, :60] = torch.arange(60), torch.arange(60) + 30
    data = ranking([*ends[:-1], ends[-1, :, :60].repeat(1, 10)], window=3)
    task, network = data.task(CPU, 100), untrained(data)
    found = data.details(task, network, network(network.plan(task.test.query)))
    listed = torch.stack(ranking(ends[:-1], window=3).top(network, 10, CPU)[:2])
    hits = len(pairs_of(listed) & pairs_of(ends[-1, :, :60]))
    assert found["hits@10, among all"] == pytest.approx(hits / 60)
    assert 0 < found["hits@10, among all"] < found["hits@10, among 100"]


def test_a_note_says_that_rivals_are_a_sample():
    data = ranking(events())
    data.task(CPU, 100)
    assert "against 100 random targets of the" in data.notes[0]


def test_even_rivals_are_distinct_and_telling_ones_are_unbiased():
    random, known = np.random.default_rng(0), np.arange(0, 300, 2)
    barred, rows = np.array([0, 4, 5, 302]), np.repeat([0, 1], 3000)
    lists = Candidates(rows, 300, known, barred, random)
    near = sparse.random_array((2, 150), density=0.1, rng=0) @ sparse.eye_array(300).tocsr()[known]
    even = lists.evenly(100)
    assert all(len(set(row)) == 100 for row in even[0][::100])
    value = random.random(300)
    for (targets, weights), size in [
        (even, 148),
        (lists.telling(np.arange(300), [near.tocsr()]), 150),
    ]:
        expected = (value[known].sum() - value[[0, 4]].sum()) / size
        assert (value[targets] * weights)[:3000].sum(1).mean() == pytest.approx(expected, rel=0.02)
        assert not np.isin((rows[:, None] * 300 + targets)[weights > 0], barred).any()


@pytest.mark.parametrize(("directed", "expected"), [(True, [2, 0]), (False, [2, 2])])
def test_pair_history_tells_directions_apart(directed, expected):
    data = ranking([torch.tensor([[0], [1]])] * 2, WRITES, directed=directed)
    query, row = data.query(untrained(data), [[0, 1], [1, 0]], CPU)
    assert query.facts[row, PAIR_HISTORY].expm1().tolist() == pytest.approx(expected)


def test_a_static_link_its_reverse_and_its_mirror_stay_in_one_split():
    once = events(WRITES, 1, 200)[0]
    edges = {
        WRITES: torch.cat([once, once, once.flip(0)[:, :99]], 1),
        ("a", "by", "a"): once.flip(0),
    }
    task = RankingData(gf.TemporalGraph(SIZES, [edges]), WRITES).task(CPU)

    def either_way(ends):
        return pairs_of(ends.sort(0).values)

    splits = [task.validation, task.test, *task.train]
    links = [either_way(split.pairs.ids[:, split.links]) for split in splits]
    assert sum(map(len, links)) == len(set().union(*links)) > 50
    for split, own in zip(splits, links, strict=True):
        shown = torch.cat([x.edge_index for x in split.query.graph.slices[0].values()], 1)
        assert not either_way(shown) & (own | links[0] | links[1])
    assert (
        set().union(*(either_way(x.pairs.ids[:, x.links]) for x in task.everything())) >= links[1]
    )


@pytest.mark.parametrize("slices", [1, 8])
def test_row_order_changes_nothing(slices, quick):
    ends = events(slices=slices)
    first, second = (quick(ranking(x), layers=1) for x in (ends, ends.flip(2)))
    assert (first.validation, first.details) == (second.validation, second.details)


def test_many_tiny_slices_make_few_rounds_and_a_refit_reaches_the_last():
    task = ranking(events(slices=600, count=3)).task(CPU, 20_000)
    assert len(task.train) <= 16
    assert len(task.validation.pairs.pasts) <= 16
    assert len(task.validation) > 200
    assert task.train[-1].query.time < 420 < 590 < task.everything()[-1].query.time


@pytest.mark.parametrize("slices", [1, 8])
def test_the_default_beats_the_rules(slices):
    result = gf.search(
        ranking(events(slices=slices, count=1200 // slices)),
        runs=1,
        explore=False,
        layers=1,
        epochs=1,
        retrain_epochs=8,
    )
    assert result.test[0] == result.details["model"]["mrr, among 100"]
    assert result.test[0] > 1.5 * result.baselines["popularity"]
    assert result.test[0] > result.baselines["pair history"]


@pytest.mark.parametrize(
    "method",
    [
        m
        for m in METHODS
        if m.name in ("dhgas", "rgcn", "htgnn") and issubclass(RankingData, m.takes)
    ],
)
def test_networks_without_history_serve_more_nodes_and_less_time(method, tmp_path):
    settings = {"epochs": 1} if method is DHGAS else {}
    gf.search(
        ranking(events(slices=5)),
        method,
        preset="paper",
        runs=1,
        retrain_epochs=1,
        out=tmp_path,
        **settings,
    )
    newer = ranking([torch.tensor([[70, 70], [3, 250]])], sizes={"a": 71, "b": 251})
    assert gf.load(tmp_path).predict(newer, [[70, 0], [250, 3]]).isfinite().all()


def test_a_part_scores_as_it_does_in_the_whole():
    data = ranking(events())
    split, network, index = data.task(CPU).validation, untrained(data), torch.arange(5, 200, 7)
    part = split.part(index)
    whole, some = (network(network.plan(x.query))[PAIRS] for x in (split, part))
    assert len(part) == len(index)
    assert_close(some[part.links], whole[split.links[index]])
    assert_close(some[part.rivals[part.lists]], whole[split.rivals[split.lists[index]]])


@pytest.mark.parametrize("relation", [BUYS, WRITES])
@pytest.mark.parametrize("repeats", [True, False])
def test_top_is_the_best_of_predict(relation, repeats, monkeypatch):
    monkeypatch.setattr(top, "_PAIRS", 1000)
    monkeypatch.setattr(link_facts, "_SOURCES", 25)
    ends = torch.cat(list(events(relation)), 1)
    data = ranking(events(relation), relation, features={"b": torch.randn(200, 3)})
    network, width = untrained(data), SIZES[relation[2]]
    every = torch.cartesian_prod(torch.arange(60), torch.arange(width)).T
    scores = data.predict(network, every, CPU).view(60, width)
    scores[:, ~torch.isin(torch.arange(width), ends if relation == WRITES else ends[1])] = -1
    if relation == WRITES:
        scores.fill_diagonal_(-1)
    if not repeats:
        scores[ends[0], ends[1]] = -1
    u, v, found = data.top(network, 5, CPU, repeats=repeats)
    assert u.tolist() == torch.arange(60).repeat_interleave(5).tolist()
    assert_close(found, scores.topk(5).values.flatten())
    assert_close(found, scores[u, v])


def test_a_shortlist_finds_nearly_all_of_the_exact_top(monkeypatch):
    monkeypatch.setattr(top, "_LEAST_LIST", 20)
    monkeypatch.setattr(shortlist, "_POOL", 150)
    data = ranking(events(), repeats=False)
    network = untrained(data)
    exact, listed = (data.top(network, 5, CPU, exact=x) for x in (True, False))
    assert len(pairs_of(torch.stack(exact[:2])) & pairs_of(torch.stack(listed[:2]))) > 0.97 * 300
    assert_close(listed[2], data.predict(network, torch.stack(listed[:2]), CPU))
    assert data.top(network, 5, CPU, [7], exact=False)[1].tolist() == listed[1][35:40].tolist()


def test_a_new_source_is_represented_through_its_edges():
    network = untrained(ranking(events()))
    newer = ranking(
        [*events(), torch.tensor([[60, 60, 61, 61], [3, 13, 4, 14]])], sizes={"a": 63, "b": 200}
    )
    u, v, _ = newer.top(network, 4, CPU, [60, 61, 62], repeats=False)
    assert (v % 10)[:8].tolist() == [3] * 4 + [4] * 4
    assert u[8:].tolist() == [62] * 4


def test_whether_pairs_repeat_follows_from_the_training_links():
    films = torch.stack([torch.arange(800) % 60, torch.arange(800) // 4]).split(100, 1)
    assert ranking(events()).repeats
    assert not ranking([*films, films[0]]).repeats


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (events(slices=3), "only 3 slices"),
        (events(slices=1, count=5), "splitting needs 10"),
        ([torch.tensor([[0], [t]]) for t in range(6)], "validation is empty"),
        ([torch.tensor([[0, 0], [0, 1]])] * 6, "another to rank it against"),
    ],
)
def test_too_little_data_is_refused_by_the_task_alone(ends, message):
    data = ranking(ends)
    assert data.top(untrained(data), 1, CPU, repeats=True)[2].isfinite().all()
    with pytest.raises(ValueError, match=message):
        data.task(CPU)


def test_strongest_entries_are_bounded_even_among_ties():
    dense = np.random.default_rng(0).integers(3, size=(30, 40)).astype(np.float32)
    dense[3], dense[4, 3:] = 1, 0
    kept = pair_table.strongest(sparse.csr_array(dense), 6).toarray()
    assert ((kept == dense) | (kept == 0)).all()
    assert np.array_equal(np.sort(kept)[:, -7:], np.sort(dense)[:, -7:] * (np.arange(7) > 0))


def test_walks_are_exact_among_small_degrees_and_bounded_at_a_hub():
    small = sparse.random_array((50, 50), density=0.1, rng=0, dtype=np.float32).tocsr()
    two, three = affinity.BoundedWalks(small, slice(10, 50)).reach(np.arange(50))
    assert_close(two.toarray(), (small @ small).toarray()[:, 10:])
    assert_close(three.toarray(), (small @ small @ small).toarray()[:, 10:])
    star = sparse.csr_array(
        (np.ones(9999, np.float32), (np.zeros(9999), np.arange(1, 10_000))), (10_000,) * 2
    )
    two, _ = affinity.BoundedWalks(star + star.T, slice(0, 10_000)).reach(np.arange(1, 11))
    assert two.nnz == 10 * 64


def test_activity_is_the_same_however_slices_are_grouped(monkeypatch):
    graph = ranking(events()).history
    together = history.History(graph, 7).activity
    for run in (1, 400):
        monkeypatch.setattr(history, "_RUN", run)
        assert_close(history.History(graph, 7).activity, together)
