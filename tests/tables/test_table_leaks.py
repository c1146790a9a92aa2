"""Users' splits, dated labels, and relations that would show held-out data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import gnas_fast as gf

NODE_IDS = np.arange(40)
RING = pd.DataFrame({"from": NODE_IDS, "to": np.roll(NODE_IDS, 1)})
NODES = pd.DataFrame({"id": NODE_IDS, "x": NODE_IDS % 7 / 2, "y": NODE_IDS % 2})
SPLIT = np.array(["train", "val", "test", "test"])[NODE_IDS // 10]
MONTHS = pd.date_range("2023-01-01", periods=6, freq="MS")


@pytest.mark.parametrize(
    "columns",
    [
        {"split": SPLIT},
        {"partition": np.char.upper(SPLIT)},
        {f"{name}_mask": name == SPLIT for name in ("train", "val", "test")},
        {f"is_{name}": (name == SPLIT).astype(int) for name in ("train", "val")},
    ],
)
def test_split_columns_give_the_split_and_are_no_features(columns):
    NODES.assign(**columns).to_csv("n.csv", index=False)
    data = gf.read(RING, nodes="n.csv", predict="y").data
    assert [x.tolist() for x in data.splits] == [[*range(10)], [*range(10, 20)], [*range(20, 40)]]
    assert data.x.shape[1] == 1
    ignored = gf.read(RING, nodes="n.csv", predict="y", ignore=list(columns)).data
    assert (len(ignored.train), ignored.x.shape[1]) == (24, 1)
    assert gf.read(RING, nodes="n.csv", ignore="y").data.features["node"].shape[1] == 1


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"split": NODE_IDS % 3}, "not train, validation or test"),
        ({"split": SPLIT, "fold": SPLIT[::-1]}, "defines several splits"),
        ({"train_mask": NODE_IDS < 30, "test_mask": NODE_IDS > 20}, "another mask also selects"),
    ],
)
def test_an_unclear_split_is_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        gf.read(RING, nodes=NODES.assign(**columns), predict="y")


def test_a_split_of_the_edges_is_refused_until_rows_are_selected():
    edges = RING.assign(split=SPLIT)
    with pytest.raises(ValueError, match=r"'split' defines a split.*--where.*--ignore"):
        gf.read(edges)
    assert gf.read(edges, where="split=train").facts()["Edges"].startswith("10 ")
    assert gf.read(edges, ignore="split").facts()["Edges"].startswith("40 ")


def test_the_default_refit_spares_a_users_test_rows(brief):
    tables = gf.read(RING, nodes=NODES.assign(split=SPLIT), predict="y")
    result = brief(tables, refit=None)
    assert not result.refitted
    assert (result.predict().y == NODES.y)[20:].mean() == pytest.approx(result.test[0])
    assert brief(tables, refit=True).refitted
    assert brief(gf.read(RING, nodes=NODES, predict="y"), refit=None).refitted


@pytest.mark.parametrize("text", ["2024-03-09", "09.03.2024 10:00", "1709978400", "20240309"])
def test_dates_are_recognised_under_any_column_name(text, events):
    undated = pd.DataFrame({"from_item": range(60), "to_item": np.arange(60) % 4, "Datum": text})
    assert "'Datum' is not used" in gf.read(undated).data.notes[0]
    with pytest.raises(ValueError, match='time = "Datum"'):
        gf.read({"buy": events, "on": undated}, time="ts")
    undated.to_csv("on.csv", index=False, header=False)
    with pytest.raises(ValueError, match="'column 3', but no time"):
        gf.read({"buy": events, "on": {"file": "on.csv", "columns": "item,shelf"}}, time="ts")


def test_a_dated_file_gives_no_undated_relation():
    Path("e.txt").write_text("".join(f"u{k % 5} i{k % 7} s{k % 3} {k // 9}\n" for k in range(90)))
    dated = {"columns": "user,item,shop,step", "source": "user", "target": "item", "time": "step"}
    undated = {"columns": "user,item,shop", "source": "user", "target": "shop"}
    with pytest.raises(ValueError, match="'step', but no time"):
        gf.read({"buy": {"file": "e.txt", **dated}, "visit": {"file": "e.txt", **undated}})


def test_times_from_a_node_table_do_not_date_a_copy_of_the_target(events):
    users = pd.DataFrame({"user": events.user.unique(), "ts": events.ts.min()})
    tables = gf.read({"buy": events, "ever": events[["user", "item"]]}, nodes=users, time="ts")
    assert tables.data.graph.relations == [("user", "buy", "item")]


@pytest.mark.parametrize(
    ("rows", "is_reversed"), [(1100, True), (3000, True), (300, True), (1500, False)]
)
def test_a_mirror_relation_shows_no_held_out_pair(rows, is_reversed):
    pairs = pd.DataFrame(np.random.default_rng(0).integers(300, size=(3000, 2)))
    pairs.columns = ["user", "item"]
    ends = {"source": "item", "target": "user"} if is_reversed else {}
    data = gf.read(
        {"buy": pairs[:1000], "copy": {"file": pairs[:rows], **ends}}, predict="buy"
    ).data
    (test_round,) = data.schedule.held_out(0)
    relation = ("item", "copy", "user") if is_reversed else ("user", "copy", "item")
    visible = test_round.graph.slices[0][relation].edge_index.numpy()[:: -1 if is_reversed else 1]
    assert visible.size
    assert {*map(tuple, data.schedule.links([0]).T)}.isdisjoint(map(tuple, visible.T))


def make_churn(months, user_count=60, offset_days=14):
    """Labels are coin flips that decide whether a purchase lies `offset_days` after their date."""
    random = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([[f"u{k}" for k in range(user_count)], months])
    labels = index.to_frame(index=False, name=["user", "date"])
    labels["churn"] = random.choice(["yes", "no"], len(labels))
    buyers = labels[labels.churn == "no"]
    purchases = buyers[["user"]].assign(date=buyers.date + pd.Timedelta(days=offset_days))
    first = labels[["user"]].drop_duplicates().assign(date=months[0] - pd.Timedelta(days=70))
    purchases = pd.concat([first, purchases], ignore_index=True)
    return purchases.assign(item=random.integers(9, size=len(purchases))), labels


@pytest.mark.parametrize("every", [None, "1mo", "5d"])
@pytest.mark.parametrize("month_count", [1, 2, 6])
@pytest.mark.parametrize("day", [0, 9])
def test_a_dated_label_reads_no_slice_that_reaches_past_its_date(every, month_count, day):
    purchases, labels = make_churn(MONTHS[:month_count] + pd.Timedelta(days=day), offset_days=0)
    tables = gf.read(purchases, time="date", every=every, nodes=labels, predict="churn")
    data, slicing = tables.data, tables.fitted.slicing
    cutoffs = pd.to_datetime([slicing.start(time) for time in data.times.tolist()], unit="us")
    assert (cutoffs <= np.sort(labels.date)).all()
    assert every or (cutoffs == np.sort(labels.date)).all()
    if month_count > 1:
        assert data.times[data.validation].max() < data.times[data.test].min()
    if month_count > 2:
        assert data.times[data.train].max() < data.times[data.validation].min()
    test = data.task(torch.device("cpu")).test
    assert {piece.time for piece in test.query.pieces()} == {*data.times[data.test].tolist()}


@pytest.mark.parametrize(("offset_days", "low", "high"), [(14, 0, 0.65), (-5, 0.95, 1)])
def test_dated_labels_are_learned_from_the_past_only(offset_days, low, high, brief):
    purchases, labels = make_churn(MONTHS, 150, offset_days)
    tables = gf.read(purchases, time="date", nodes=labels, predict="churn")
    assert low <= brief(tables, retrain_epochs=30).test[0] <= high


def test_irregular_label_dates_in_a_long_history_each_get_a_slice():
    dates = pd.Timestamp("2023-01-01") + pd.to_timedelta([0, 30, 60, 101, 131, 161], "D")
    purchases, labels = make_churn(dates)
    old = purchases.assign(date=purchases.date - pd.to_timedelta(purchases.index * 20, "D"))
    tables = gf.read(pd.concat([old, purchases]), time="date", nodes=labels, predict="churn")
    assert (str(tables.fitted.slicing), len(tables.data.y)) == ("30d", len(labels))


def test_events_after_the_test_date_change_nothing(brief):
    purchases, labels = make_churn(MONTHS)
    late = purchases.date >= MONTHS[-1]
    changed = purchases.assign(
        item=purchases.item.mask(late, 0), user=purchases.user.mask(late, "u0")
    )
    first, second = (
        brief(gf.read(x, time="date", nodes=labels, predict="churn")) for x in (purchases, changed)
    )
    assert (first.curves, first.test) == (second.curves, second.test)


@pytest.mark.parametrize("batch_size", ["full", 16])
def test_dated_values_keep_a_users_split_and_predict_after_loading(batch_size, brief):
    purchases, labels = make_churn(MONTHS)
    split = np.array(["train"] * 2 + ["val"] * 2 + ["test"] * 2)[labels.date.dt.month - 1]
    labels = labels.assign(spend=labels.index % 9 / 2, visits=labels.index % 4, split=split)
    tables = gf.read(purchases, time="date", nodes=labels.drop(columns="churn"), predict="spend")
    assert tables.goal.splits == [120, 120, 120]
    brief(tables, batch_size=batch_size, out="run")
    newer = purchases[:1].assign(user="new", date=pd.Timestamp("2023-07-31"))
    answer = gf.load("run").predict(newer)
    assert answer.columns.tolist() == ["user", "date", "spend"]
    assert (len(answer), {*answer.date}) == (61, {pd.Timestamp("2023-08-01")})


@pytest.mark.parametrize("predict", ["churn", "spend"])
def test_a_split_in_another_node_table_holds_for_labels_over_time(predict):
    purchases, labels = make_churn(MONTHS, user_count=40)
    users = pd.DataFrame({"user": [f"u{k}" for k in NODE_IDS], "split": SPLIT})
    nodes = [labels.assign(spend=labels.index / 2), users]
    tables = gf.read(purchases, time="date", nodes=nodes, predict=predict)
    train_ids = tables.fitted.ids["user"].take(tables.data.nodes[tables.data.train].numpy())
    assert {*train_ids.to_pylist()} == {*users.user[:10]}


def test_a_label_reads_the_features_of_its_own_row_but_of_no_later_one():
    purchases, labels = make_churn(MONTHS)
    labels["month"] = labels.date.dt.month
    data = gf.read(purchases, time="date", nodes=labels, predict="churn", categories="month").data
    newest_rows = data.features["user"][data.times - 1, data.nodes]
    train_months = data.times[data.train] - data.times.min()
    assert newest_rows[data.train].argmax(1).tolist() == train_months.tolist()
    assert not newest_rows[data.test].any()  # categories are fitted on training rows


def test_a_nodes_only_label_row_is_visible_from_its_date_on():
    purchases, labels = make_churn(MONTHS)
    labels = labels[labels.index % 6 == labels.index // 6 % 6].assign(is_member=1)
    data = gf.read(purchases, time="date", nodes=labels, predict="churn").data
    is_visible = data.features["user"][:, data.nodes, 0] != 0
    assert torch.equal(is_visible, torch.arange(len(is_visible))[:, None] >= data.times - 1)


def test_an_undated_copy_of_the_events_is_hidden_from_dated_labels():
    purchases, labels = make_churn(MONTHS)
    edges = {"buy": purchases, "ever": purchases[["user", "item"]]}
    data = gf.read(edges, time="date", nodes=labels, predict="churn").data
    assert data.graph.relations == [("user", "buy", "item")]
