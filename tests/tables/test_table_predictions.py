"""Predictions under the user's ids, on newer data, and from the command line."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gnas_fast as gf
from gnas_fast.tables import output
from gnas_fast.tables.newer import extended

OLD = 670  # rows; they end in the middle of a day
OPTIONS = "--source user --target item --relation action --time ts --every 1d"
QUICK = "--runs 1 --quiet --set epochs=1 --set layers=1 --set retrain_epochs=2 --set explore=false"


@pytest.fixture(scope="module")
def saved(events, users, shop, brief, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    brief(shop(events[:OLD], nodes=users), out=folder)
    return folder


@pytest.fixture(scope="module")
def result(saved):
    return gf.load(saved)


def test_the_top_is_under_the_user_s_names_and_agrees_with_pairs(result, events):
    top = result.predict(top=3)
    assert top.columns.tolist() == ["user", "item", "score", "rank"]
    assert top["rank"].tolist() == [1, 2, 3] * 30
    assert (top.groupby("user").score.diff().dropna() <= 0).all()
    assert top.item.dtype == np.int64
    assert set(top.item) <= set(events.item)
    asked = top.sample(frac=1, random_state=0, ignore_index=True)
    scored = result.predict(pairs=asked[["item", "user"]])
    assert_frame_equal(scored, asked[["user", "item", "score"]], atol=1e-6)
    assert_frame_equal(result.predict(top=3, nodes=top.user[:1]), top[:3], atol=1e-6)


def test_new_rows_the_whole_history_and_an_overlap_agree(result, events, shop):
    events[OLD:].to_csv("new.csv", index=False, sep=";")
    wanted = result.predict(events)
    assert not wanted.equals(result.predict())
    for newer in ("new.csv", events[OLD - 10 :], events[200:][::-1], shop(events[OLD:])):
        assert_frame_equal(result.predict(newer), wanted)
    assert_frame_equal(result.predict(pd.concat([events[:1], events[OLD:]])), wanted)
    assert_frame_equal(result.predict(events[:OLD]), result.predict())
    assert_frame_equal(result.predict(events[:0]), result.predict())


@pytest.mark.parametrize("time", ["ts", None])
def test_repeated_events_are_neither_doubled_nor_lost(time, events, shop):
    """With plain dates, or no times, identical rows are common."""
    table = events.assign(ts=events.ts.dt.date, item=events.item % 2)
    records = shop(table[:OLD], time=time, every=None).records
    start_of_day = int(np.argmax(table.ts == table.ts[OLD - 1]))

    def counts(edges):
        return edges.to_pandas().astype(str).value_counts().sort_index()

    wanted = counts(shop(table, time=time, every=None).records.edges[0])
    for start in (0, OLD, *([start_of_day, start_of_day - 20] if time else [])):
        assert counts(extended(records, table[start:], {}).edges[0]).equals(wanted)


def test_late_rows_are_added_and_corrected_rows_replace(events, shop):
    table = events.assign(ts=events.ts.dt.date, item=events.item % 2)
    records = shop(table[::2], weight="amount").records
    assert len(extended(records, table[1::2], {}).edges[0]) == len(table)
    corrected = extended(records, table[:40:2].assign(amount=0), {}).edges[0]
    assert (len(corrected), corrected["weight"].to_pylist().count(0)) == (len(table) // 2, 20)


def test_newer_data_may_bring_and_lack_things(result, events, users):
    later = events[OLD:].query("action == 'view'")
    strange = later[-2:].assign(user="new", item=[1, 999])
    newer = [pd.concat([later, strange, later[:1].assign(action="gift")])]
    newer.append(users[:1].assign(user="new", city="Lima"))
    answer = result.predict(newer, nodes=["new", "u1"], top=70)
    assert 999 in set(answer.item)
    assert set(answer.user) == {"new", "u1"}
    assert np.isfinite(answer.score).all()
    notes = " ".join(answer.attrs["notes"])
    for said in ("'new'", "'999'", "relation 'gift' are left out", "unseen categories"):
        assert said in notes
    assert result.embed(newer).id[:31].tolist() == [*result.embed().id[:30], "new"]


def test_a_partly_filled_slice_and_a_gap(result, events):
    def said(newer):
        return " ".join(result.predict(newer, nodes=["u1"]).attrs["notes"])

    def at(time):
        return events[:1].assign(ts=pd.Timestamp(time))

    assert "as of 2024-03-23," in said(at("2024-03-22 23:00"))
    assert "as of 2024-03-22 01:00" in said(at("2024-03-22 01:00"))
    assert "6 of the last 7 slices hold no event" in said(at("2024-06-01"))


def test_ids_are_distinct_and_returned_as_given(brief):
    ids = ["007", "7", "NA", str(2**63 - 1), "7.0", "顧客", "=1+1", "-5", "a,b", "1e3"]
    pairs = [(a, b) for i, a in enumerate(ids) for j, b in enumerate(ids) if (i + 2 * j) % 3]
    pd.DataFrame(pairs, columns=["user", "score"]).to_csv("e.csv", index=False)
    result = brief(gf.read("e.csv", source_type="user", target_type="item"))
    rows = result.embed()
    assert sorted(zip(rows.type, rows.id, strict=True)) == sorted(
        (name, x) for name in ("user", "item") for x in ids
    )
    top = result.predict(top=10)
    assert top.columns.tolist() == ["user", "score", "score_", "rank"]
    found = set(zip(top.user, top.score, strict=True))
    assert found == {(a, b) for a in ids for b in ids} - set(pairs)  # known pairs are left out
    output.write(top, Path("top.csv"))
    output.write(top, Path("top.parquet"))
    assert_frame_equal(pd.read_parquet("top.parquet"), top)
    written = pd.read_csv("top.csv", dtype=str, keep_default_na=False)
    assert set(written.user) == set(ids) - {"=1+1"} | {"'=1+1"}
    assert_frame_equal(result.predict(pairs="top.csv"), top.drop(columns="rank"), atol=1e-6)


def test_a_film_that_was_rated_low_is_not_recommended(brief):
    rows = [(u, i, 1 if (u + i) % 5 else 5) for u in range(12) for i in range(60) if i % 12 != u]
    table = pd.DataFrame(rows, columns=["user", "item", "rating"])
    result = brief(gf.read(table, where="rating>=4"))
    result.tables = gf.Tables.from_files(result.tables.files())
    top = result.predict(top=2)
    assert top["rank"].tolist() == [1, 2] * 12
    assert (top.item % 12 == top.user).all()
    assert not result.predict(top[:1].assign(rating=1), top=2).merge(top[:1]).size


def test_skipped_lines_never_cost_a_newer_file_its_rows():
    Path("e.txt").write_text("# Roads of 2020\nfrom to\n1 2\n2 3\n")
    records = gf.read("e.txt", skip=2, columns="a,b").records
    for above in ("", "# Newer\n", "# Roads of 2021\nfrom to\n"):
        Path("new.txt").write_text(above + "4 5\n5 6\n6 7\n")
        assert len(extended(records, "new.txt", {}).edges[0]) == 5


def test_large_whole_numbers_keep_their_type(brief):
    ids = np.array([2**63 - 1, 2**63 - 2, *range(0, 900, 100)])
    table = pd.DataFrame([(a, str(b)) for a in ids for b in range(9) if (a + 0 - b) % 4])
    top = brief(gf.read(table.set_axis(["user", "item"], axis=1))).predict(top=1)
    assert top.user.dtype == np.int64
    assert set(top.user) == set(ids)
    assert set(top.item) <= set("012345678")


def test_formulas_stay_text_in_a_spreadsheet():
    texts = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "-5", "+1.5", "a-b", "a=b"]
    written = output.as_csv(pd.DataFrame({"=x": texts, "n": -1.5}))
    frame = pd.read_csv(io.BytesIO(written), dtype=str)
    assert frame["'=x"].tolist() == ["'" + x for x in texts[:5]] + texts[5:]
    assert set(frame.n) == {"-1.5"}


def test_ratings_give_pairs_a_top_and_missing_values(events, shop, brief):
    table = events.assign(stars=events.item % 5 + 1)
    result = brief(shop(table[:OLD], predict="stars"))
    top = result.predict(top=2)
    assert top.columns.tolist() == ["user", "item", "stars", "rank"]
    assert top.merge(table[:OLD], on=["user", "item"]).empty
    assert_frame_equal(result.predict(pairs=top), top.drop(columns="rank"), atol=1e-5)
    answer = result.predict(events[OLD:])  # these rows lack the column
    assert answer.ts.tolist() == events.ts[OLD:].tolist()
    assert np.allclose(answer.stars, result.predict(pairs=answer).stars, atol=1e-5)
    assert_frame_equal(result.predict(events), answer)


def test_rows_that_await_a_value_pass_a_filter_and_keep_their_zone(events, shop, brief):
    table = events.assign(stars=events.item % 5 + 1, ts=events.ts.dt.tz_localize("Asia/Tokyo"))
    result = brief(shop(table[:OLD], predict="stars", where="stars>=2"))
    for newer in (table[-3:].assign(stars=np.nan), table[-3:].drop(columns="stars")):
        answer = result.predict(newer)
        assert len(answer.merge(newer, on=["user", "item", "ts"])) == len(answer) == 3
        assert str(answer.ts.dt.tz) == "Asia/Tokyo"


def test_edge_classes_come_with_probabilities(events, shop, brief):
    result = brief(shop(events.assign(bad=events.item < 9), predict="bad"))
    answer = result.predict(pairs=[("u1", 3), ("u2", 40)])
    assert answer.columns.tolist() == ["user", "item", "bad", "P(False)", "P(True)"]
    assert answer.bad.dtype == bool
    assert np.allclose(answer["P(False)"] + answer["P(True)"], 1)
    with pytest.raises(ValueError, match="--pairs"):
        result.predict()


def test_a_saved_run_names_no_folder(events, shop, tmp_path):
    events.to_csv(tmp_path / "e.csv")
    files = shop(tmp_path / "e.csv").files()
    assert str(tmp_path) not in files["tables.json"].decode()
    assert str(gf.Tables.from_files(files)) == str(shop("e.csv"))


def test_inspect_search_and_predict(run, events):
    events[:OLD].to_csv("events.csv", index=False)
    events[OLD:].to_csv("newer_events.csv", index=False)
    code, printed = run(f"inspect events.csv {OPTIONS}")
    assert code == 0
    for said in ("30 user, 60 item", "14 slices of 1d", "hubs u", "unseen", "takes roughly"):
        assert said in printed.out
    assert run(f"search events.csv {OPTIONS} --budget 5m --out runs/shop {QUICK}")[0] == 0
    assert json.loads(Path("runs/shop/result.json").read_text())["refitted"]
    assert "14 slices of 1d" in Path("runs/shop/report.html").read_text()
    assert run("predict runs/shop --data newer_events.csv --top 10 --out next.csv")[0] == 0
    wanted = gf.load("runs/shop").predict(events, top=10)
    assert_frame_equal(pd.read_csv("next.csv"), wanted, check_dtype=False)
    again = f"search events.csv {OPTIONS} --architecture runs/shop --no-refit --out again {QUICK}"
    assert run(again)[0] == 0
    assert (gf.load("again").search_epochs, gf.load("again").refitted) == (0, False)


def test_predict_writes_where_it_is_told_and_nowhere_else(run, saved, events):
    events[OLD:].to_csv("new.csv", index=False)
    Path("pairs.csv").write_text("user,item\nu1,3\n")
    before = Path("new.csv").read_bytes()
    assert "is an input" in run(f"predict {saved} --data new.csv --out new.csv --overwrite")[0]
    assert "--overwrite" in run(f"predict {saved} --out new.csv")[0]
    assert Path("new.csv").read_bytes() == before
    assert run(f"predict {saved} --pairs pairs.csv")[1].out.startswith("user,item,score\nu1,3,0.")
    assert len(run(f"predict {saved} --nodes u1,u2 --top 2")[1].out.splitlines()) == 5
    assert run(f"predict {saved} --embeddings --out rows/e.parquet")[0] == 0
    assert len(pd.read_parquet("rows/e.parquet")) == 90


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("inspect nothing.csv", "there is no file nothing.csv"),
        ("search nothing.csv --time ts", "there is no file nothing.csv"),
        ("search demo --time ts", "--time describes a file"),
        ("search demo --budget soon", "time budget"),
        ("predict nowhere", "holds no saved run"),
        ("predict RUN --top 0", "top must be"),
        ("predict RUN --out next.xlsx", "must end in .csv"),
        ("predict RUN --nodes ids.txt", "no header"),
        ("predict RUN --pairs null.csv", "line 2: 'item' has no id"),
        ("predict RUN --data other.csv", "other.csv has no column 'user'"),
        ("predict RUN --data usr=other.csv", "did you mean 'user'"),
    ],
)
def test_mistakes_on_the_command_line_get_a_message(line, message, run, saved):
    Path("other.csv").write_text("a,b\n1,2\n")
    Path("null.csv").write_text("user,item\nu1,NULL\n")
    Path("ids.txt").write_text("u1\nu2\n")
    assert message in run(line.replace("RUN", str(saved)))[0]


def test_ctrl_c_says_how_to_resume(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(gf, "search", interrupted)
    code, printed = run("search demo --out run")
    assert code == 130
    assert printed.err.endswith("run the same command with --resume.\n")


def test_predict_never_replaces_a_file_that_it_reads_indirectly(run, saved, events):
    Path("parts").mkdir()
    events[OLD:].to_parquet("parts/0.parquet")
    events[OLD:].to_csv("new.csv", index=False)
    Path("link.csv").symlink_to("new.csv")
    Path("new.toml").write_text('[[edges]]\nfile = "new.csv"\n')
    before = {path: path.read_bytes() for path in (Path("new.csv"), Path("parts/0.parquet"))}
    for data, out in (
        ("new.toml", "new.csv"),
        ("new.toml", "link.csv"),
        ("parts", "parts/0.parquet"),
        ("parts", "parts/next.parquet"),
    ):
        assert "an input" in run(f"predict {saved} --data {data} --out {out} --overwrite")[0]
    assert {path: path.read_bytes() for path in before} == before
