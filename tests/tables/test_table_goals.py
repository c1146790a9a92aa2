"""Node tables, and what is predicted."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import gnas_fast as gf

RING = pd.DataFrame({"from": range(40), "to": np.roll(range(40), 1)})
NUMBER = np.arange(40)


def nodes(**columns):
    return pd.DataFrame({"id": NUMBER, **columns})


def roles(tables):
    return tables.records.description.nodes[0].roles


def test_each_column_gets_its_role():
    table = nodes(
        height=NUMBER % 7 * 1.5,
        colour=np.array(["red", "RED", "blue", "NA"])[NUMBER % 4],
        genres=np.array(["A|B", "B", "C|A|B", ""])[NUMBER % 4],
        joined=[f"{day % 28 + 1}/2/2020" for day in NUMBER],
        name=[f"Person {x}, the" for x in NUMBER * 7],
        row=NUMBER + 100,
        zip=NUMBER % 3 + 10_000,
        label=NUMBER % 2,
    )
    table.to_csv("nodes.csv")
    tables = gf.read(RING, nodes="nodes.csv", predict="label")
    assert [role.split(":")[0] for role in roles(tables).values()] == [
        *("left out", "id", "number", "category", "list", "date"),
        *("left out", "left out", "category", "value"),
    ]
    colour, zips, joined, genres, height = tables.data.x.split([3, 3, 1, 3, 1], 1)
    assert colour.sum(0).tolist() == [20, 10, 10]
    assert genres.sum(1)[:4].tolist() == [2, 1, 3, 0]
    assert (zips.sum(1) == 1).all()
    assert (joined[:28].diff(dim=0) > 0).all()
    assert (height[:7].diff(dim=0) > 0).all()
    changed = gf.read(RING, nodes=table, predict="label", features="row", categories="height")
    assert changed.data.x.shape[1] == 1 + 7


def test_missing_features_and_a_lone_class_are_handled_and_said():
    table = nodes(x=np.where(NUMBER % 5, NUMBER % 7, np.nan), y=["rare", *["a", "b", "NA"] * 13])
    data = gf.read(RING, nodes=table[:-1], predict="y").data
    assert data.x[:, 1].nonzero().flatten().tolist() == [*range(0, 40, 5), 39]
    assert sorted(data.y[data.train].unique().tolist()) == [0, 1, 2]
    assert len(data.train) + len(data.validation) + len(data.test) == 27
    assert "missing values, taken as unknown, in 'x' (9)" in " ".join(data.notes)
    assert "one member, which only trains: rare" in " ".join(data.notes)


def test_held_out_nodes_do_not_move_the_scaler():
    table = nodes(x=NUMBER**1.5, y=NUMBER % 2)
    data = gf.read(RING, nodes=table, predict="y").data
    table.loc[data.test.numpy(), "x"] = 1e9
    changed = gf.read(RING, nodes=table, predict="y").data
    assert torch.equal(changed.x[data.train], data.x[data.train])


def test_a_matrix_and_vectors_follow_their_rows(content):
    order = np.random.default_rng(0).permutation(40)
    sparse.save_npz("x.npz", sparse.csr_array(np.eye(40, 50)[order]))
    table = nodes(y=NUMBER % 2, v=[[x / 2, 1.0] for x in NUMBER]).iloc[order]
    x = gf.read(RING, nodes=table, matrix="x.npz", predict="y").data.x
    assert x.is_sparse
    assert torch.equal(x.to_dense()[:, :50], torch.eye(40, 50))
    assert x.to_dense()[:, 50].tolist() == (NUMBER / 2).tolist()
    with pytest.raises(ValueError, match=r"shape \(40, 3\); it is \(2, 3\)"):
        gf.read(RING, nodes=table, matrix=np.ones((2, 3)), predict="y")


def test_several_tables_describe_one_type():
    whole = nodes(a=NUMBER % 3 / 2, b=NUMBER % 5 / 2, y=np.where(NUMBER < 30, NUMBER % 2, np.nan))
    parts = [whole[:30][["id", "a", "y"]], whole[30:][["id", "a"]], whole[["id", "b"]]]
    one, other = (gf.read(RING, nodes=table, predict="y").data for table in (whole, parts))
    assert torch.equal(one.x, other.x)
    assert torch.equal(one.y, other.y)


def test_a_column_can_give_the_split():
    table = nodes(y=NUMBER % 2, part=np.array(["train", "train", "Val", "test"])[NUMBER // 10])
    data = gf.read(RING, nodes=table, predict="y", split="part").data
    assert not data.features
    assert (data.validation.tolist(), data.test.tolist()) == ([*range(20, 30)], [*range(30, 40)])


@pytest.mark.parametrize(
    ("columns", "options", "kind"),
    [
        ({"x": NUMBER / 2, "y": NUMBER % 3}, {}, gf.NodeData),
        ({"x": NUMBER / 2, "y": NUMBER % 3}, {"predict_as": "numbers"}, gf.NodeValues),
        ({"x": NUMBER / 2, "y": NUMBER % 3 / 2}, {}, gf.NodeValues),
        ({"x": NUMBER / 2, "y": NUMBER % 3 / 2}, {"predict_as": "classes"}, gf.NodeData),
        ({"y": NUMBER % 2 == 0}, {}, gf.TemporalNodeData),
        ({"y": NUMBER / 3}, {}, gf.TemporalNodeValues),
        ({"y": NUMBER % 2, "t": 1980 + NUMBER}, {"time": "t"}, gf.TemporalNodeData),
    ],
)
def test_a_node_column_gives_its_kind_of_data(columns, options, kind, brief):
    tables = gf.read(RING, nodes=nodes(**columns), predict="y", **options)
    assert type(tables.data) is kind
    assert getattr(tables.data, "x", torch.zeros(1, 1)).shape[1] == 1  # y is no feature
    newer = pd.DataFrame({"from": [77], "to": [3]})
    answer = brief(tables).predict(newer, nodes=[77, 5])
    assert answer.columns[:2].tolist() == ["id", "y"]
    assert answer.id.tolist() == [77, 5]
    assert answer.y.dtype.kind == columns["y"].dtype.kind or "predict_as" in options
    assert answer.notna().all().all()
    assert "new nodes (1, such as '77')" in answer.attrs["notes"][0]


def test_a_short_window_still_holds_every_edge():
    table = nodes(y=NUMBER % 2, t=1980 + NUMBER)
    graph = gf.read(RING, nodes=table, predict="y", time="t", every="1y", window=3).data.graph
    assert [x.edge_index.shape[1] for part in graph.slices for x in part.values()] == [37, 1, 2]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            pd.concat([nodes(x=0.5, y=NUMBER % 2), nodes(x=0.7, y=0)[:1]]),
            "repeats '0' with another",
        ),
        (nodes(x=["lots", *NUMBER[1:] / 2], y=NUMBER % 2), "'lots'.*--categories"),
        (nodes(x=[f"{x + 1},500" for x in NUMBER], y=NUMBER % 2), "decimals or thousands"),
        (nodes(y=NUMBER % 2).assign(id=NUMBER + 100), "no id in the column 'id'"),
        (nodes(y=1), "one class only"),
        (nodes(y=np.nan), "no value to learn from"),
    ],
)
def test_a_faulty_node_table_is_refused(table, message):
    with pytest.raises(ValueError, match=message):
        gf.read(RING, nodes=table, predict="y")


def test_a_node_table_of_doubtful_type_is_refused():
    edges = RING.set_axis(["user", "item"], axis=1)
    with pytest.raises(ValueError, match="may describe 'user' or 'item'"):
        gf.read(edges, nodes=nodes(x=NUMBER / 2))
    assert list(gf.read(edges, nodes={"item": nodes(x=NUMBER / 2)}).data.features) == ["item"]


def test_a_static_link_listed_both_ways_is_not_doubled(content):
    both = pd.concat([RING, RING.set_axis(["to", "from"], axis=1), RING])
    assert content(gf.read(both)) == content(gf.read(RING))
    assert not gf.read(both).data.directed
    assert gf.read(both, directed=True).data.events.shape[1] == 80
    table = nodes(x=NUMBER / 2, y=NUMBER % 2)
    assert gf.read(both, nodes=table, predict="y").data.edge_index.shape[1] == 80


def test_links_of_named_relations_or_of_all(events, shop):
    assert [name for _, name, _ in shop(events).data.target] == ["buy", "view"]
    assert shop(events, predict="buy").data.target == [("user", "buy", "item")]


def test_other_spellings_join_a_relation_or_class_but_not_an_id(events, shop, content):
    typed = events.assign(action=events.action.mask(events.index < 5, events.action.str.upper()))
    assert content(shop(typed)) == content(shop(events))
    assert "the relation 'VIEW' is taken as 'view'" in shop(typed).data.notes
    labels = nodes(y=["Yes.", *["yes", "a", "A"] * 13])
    assert gf.read(RING, nodes=labels, predict="y").goal.balance == {"A": 13, "a": 13, "yes": 14}
    twins = gf.read(pd.DataFrame({"from": ["Zo\xeb", "Zoe\u0308"], "to": "Al"}))
    assert twins.data.graph.num_nodes == {"node": 3}
    assert "look alike" in twins.data.notes[0]


def test_edges_without_a_time_are_in_every_slice(events):
    kinds = pd.DataFrame({"item": range(60), "shelf": np.arange(60) % 4})
    data = gf.read({"on": kinds, "took": events}, time="ts", every="1d").data
    assert data.target == [("user", "took", "item")]
    assert {part["item", "on", "shelf"].edge_index.shape[1] for part in data.graph.slices} == {60}


def test_an_untimed_table_cannot_show_the_future(events, shop, content):
    ever = events[["user", "item"]]
    tables = gf.read({"link": events, "ever": ever}, time="ts")
    assert content(tables) == content(gf.read(events, time="ts"))
    assert "could show the future" in tables.data.notes[0]
    kept = gf.read({"link": events, "ever": {"file": ever, "time": ""}}, time="ts")
    assert len(kept.data.graph.relations) == 2


def test_named_relations_and_citations_keep_their_direction():
    triples = RING.set_axis(["head", "tail"], axis=1).assign(relation=["in", "of"] * 20)
    data = gf.read(triples).data
    assert (data.directed, [name for _, name, _ in data.target]) == (True, ["in", "of"])
    cites = RING.set_axis(["citing", "cited"], axis=1)
    assert gf.read(cites).data.directed
    assert not gf.read(pd.concat([cites, RING.set_axis(["cited", "citing"], axis=1)])).data.directed


def test_a_cell_that_lists_ids_gives_an_edge_for_each(content):
    mails = pd.DataFrame({"From": ["a", "b", "c"], "To": ["b, c", "c;a;", "a"], "t": [1, 2, 3]})
    rows = pd.DataFrame({"From": [*"aabbc"], "To": [*"bccaa"], "t": [1, 1, 2, 2, 3]})
    assert content(gf.read(mails, time="t", lists="To")) == content(gf.read(rows, time="t"))
    assert "--lists" in gf.read(mails, time="t").data.notes[0]
    names = pd.DataFrame({"from": ["Doe, Jo", "Roe, Al"], "to": ["Roe, Al", "Poe, Ed"]})
    assert gf.read(names).data.graph.num_nodes == {"node": 3}


def test_a_table_s_times_are_not_overlooked(events):
    views = events.rename(columns={"ts": "viewed_at"})
    with pytest.raises(ValueError, match='time = "viewed_at", or time = ""'):
        gf.read({"buy": events, "view": views}, time="ts")
    tables = gf.read({"buy": events, "view": {"file": views, "time": ""}}, time="ts")
    assert "in every slice" in str(tables)
    assert "'ts' is not used, so the split ignores time" in gf.read(events).data.notes[0]


def test_an_edge_column_stays_with_its_edge(events, shop, content):
    table = events.assign(stars=events.item % 5 + 1, late=events.item % 2 == 0)
    tables = shop(table, predict="stars", weight="amount", relation=None)
    items = np.array(tables.fitted.ids["item"].to_pylist(), int)
    assert type(tables.data) is gf.EdgeValues
    assert tables.data.labels.tolist() == (items[tables.data.events[1]] % 5 + 1).tolist()
    shuffled = table.sample(frac=1, random_state=0)
    assert content(shop(shuffled, predict="stars", weight="amount", relation=None)) == content(
        tables
    )
    assert type(shop(table, predict="late").data) is gf.EdgeClasses
    assert type(shop(table, predict="stars", predict_as="classes").data) is gf.EdgeClasses


def test_a_node_column_of_the_predicted_name_is_no_feature(events, users, shop):
    table = users.assign(amount=users.age * 2)[["user", "amount"]]
    with pytest.raises(ValueError, match=r"predict edges\.amount or user\.amount"):
        shop(events, nodes=table, predict="amount")
    assert not shop(events, nodes=table, predict="edges.amount").data.features


@pytest.mark.parametrize(
    ("beat", "apart", "width"),
    [
        ("h", "0s", "1h"),
        ("h", "71s", "1h"),
        ("4D", "0s", "4d"),
        ("ME", "0s", "1mo"),
        ("YS", "0s", "1y"),
    ],
)
def test_a_series_is_cut_at_its_own_beat(beat, apart, width):
    times = pd.date_range("2001-01-01", periods=9, freq=beat)
    rows = [(x, t + x * pd.Timedelta(apart), x / 2) for x in range(40) for t in times]
    table = pd.DataFrame(rows, columns=["id", "t", "y"])
    assert (
        f"9 slices of {width}," in gf.read(RING, nodes=table, time="t", predict="y").facts()["Time"]
    )


def test_filled_values_do_not_flatter_a_series(brief):
    """Only 3 of the 40 nodes have values, and those rise by 2 a step."""
    rows = [(x, t, 2.0 * t + 0.5) for x in range(3) for t in range(20) if t != 9]
    table = pd.DataFrame(rows, columns=["id", "t", "y"])
    result = brief(gf.read(RING, nodes=table, time="t", predict="y"))
    data = result.tables.data
    assert data.known.sum() == len(table)
    assert result.baselines["previous value"] == pytest.approx(2)


def test_a_node_table_over_time_is_a_series(brief):
    hours = pd.date_range("2024-01-01", periods=30, freq="h")
    rows = [(x, t, x + i / 4, i % 3 / 2) for x in range(40) for i, t in enumerate(hours)]
    table = pd.DataFrame(rows, columns=["id", "t", "level", "wind"]).drop(5)
    past = table[table.t < hours[-3]].sample(frac=1, random_state=0)
    tables = gf.read(RING, nodes=past, time="t", predict="level")
    assert type(tables.data) is gf.ForecastData
    assert tables.data.values[3:7, 0].tolist() == [0.75, 1, 1, 1.5]  # the gap takes the past's
    assert tables.data.features["node"].shape == (27, 40, 2)
    result = brief(tables)
    answer = result.predict(table[table.t >= hours[-3]])
    pd.testing.assert_frame_equal(answer, result.predict(table))
    assert answer.columns.tolist() == ["id", "t", "level"]
    assert (answer.t == pd.Timestamp("2024-01-02 06:00")).all()
    summed = gf.read(RING, nodes=past, time="t", predict="level", every="3h", aggregate="sum")
    assert summed.data.values[:2, 0].tolist() == [0.75, 1.75]
