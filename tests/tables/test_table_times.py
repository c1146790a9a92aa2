"""Times, and how they are cut."""

import numpy as np
import pandas as pd
import pytest

import gnas_fast as gf


def seconds(ts):
    return (ts - pd.Timestamp(0)) // pd.Timedelta("1s")


def zoned(ts, zone):
    return ts.dt.tz_localize("UTC").dt.tz_convert(zone)


FORMS = {
    "ISO": lambda ts: ts.dt.strftime("%Y-%m-%dT%H:%M:%S"),
    "Z": lambda ts: ts.dt.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "offsets that change": lambda ts: zoned(ts, "America/New_York").map(pd.Timestamp.isoformat),
    "some with zones": lambda ts: ts.astype(str) + np.where(ts.index % 2, "+00:00", ""),
    "zoned timestamps": lambda ts: zoned(ts, "Asia/Tokyo"),
    "dates": lambda ts: ts.dt.date,
    "yyyymmdd": lambda ts: ts.dt.strftime("%Y%m%d").astype(int),
    "yyyymmddhh": lambda ts: ts.dt.strftime("%Y%m%d%H").astype(int),
    "seconds": seconds,
    "fractions": lambda ts: seconds(ts) + 0.25,
    "milliseconds": lambda ts: seconds(ts) * 1000,
    "nanoseconds": lambda ts: seconds(ts) * 10**9,
    "day first": lambda ts: ts.dt.strftime("%d.%m.%Y %H:%M"),
    "month first": lambda ts: ts.dt.strftime("%m/%d/%y %I:%M %p"),
    "month's name": lambda ts: zoned(ts, "Asia/Tokyo").dt.strftime("%a %b %d %H:%M:%S %z %Y"),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_instants_give_the_same_slices(form, events, shop, content):
    written = events.assign(ts=FORMS[form](events.ts))
    written.to_csv("e.csv", index=False)
    assert content(shop("e.csv")) == content(shop(written)) == content(shop(events))


def sizes(times, **options):
    table = pd.DataFrame({"user": range(len(times)), "item": 0, "t": times})
    graph = gf.read(table, time="t", **options).data.graph
    return [sum(x.edge_index.shape[1] for x in part.values()) for part in graph.slices]


@pytest.mark.parametrize(
    ("times", "options", "wanted"),
    [
        ([2001, 2002, 2002, 2004], {}, [1, 2, 0, 1]),
        ([2001, 2002, 2002, 2004], {"every": "2y"}, [3, 1]),
        ([201911, 201912, 202002], {}, [1, 1, 0, 1]),
        (["2024-01-31", "2024-02-01", "2024-02-29", "2024-03-01"], {"every": "1mo"}, [1, 2, 1]),
        (["2024-03-31", "2024-04-01", "2024-06-30"], {"every": "3 months"}, [1, 2]),
        (["2024-03-10", "2024-03-11", "2024-03-17"], {"every": "1w"}, [1, 2]),  # a Sunday first
        (["2024-03-10 23:59", "2024-03-11 00:00"], {"every": "1d"}, [1, 1]),
        (
            ["3/4/2024 12:05 AM", "3/4/2024 12:05 PM"],
            {"every": "12h", "time_format": "day-first"},
            [1, 1],
        ),
        ([0, 1, 1, 3], {}, [1, 2, 0, 1]),
        ([0.5, 1.2, 1.4, 2.1], {"every": 1}, [1, 2, 1]),
        ([0, 100, 90_000], {"every": "1d", "time_format": "s"}, [2, 1]),
        ([45000.5, 45001.0, 45001.9], {"every": "1d", "time_format": "excel"}, [1, 2]),
        (range(10), {"slices": 5}, [2] * 5),
        (range(2001, 2007), {"since": 2002, "before": 2005}, [1, 1, 1]),
    ],
)
def test_time_is_cut_by_the_calendar_or_by_count(times, options, wanted):
    assert sizes(times, **options) == wanted


def test_a_chosen_width_is_round_and_ignores_a_stray_time(events, shop):
    assert "16 slices of 1d" in shop(events, every=None).facts()["Time"]
    stray = events.assign(ts=events.ts.mask(events.index == 0, pd.Timestamp("2020-01-01")))
    assert "16 slices of 1d" in shop(stray, every=None).facts()["Time"]
    late = events.assign(ts=events.ts.mask(events.index == 0, pd.Timestamp("2042-03-09")))
    with pytest.raises(ValueError, match=r"the last is at 2042-03-09.*--before"):
        shop(late)
    assert len(shop(late, before="2025-01-01").data.graph) == 16


def test_doubtful_days_and_months_are_refused_with_the_option():
    dates = ["01/02/2024", "03/02/2024"]
    with pytest.raises(ValueError, match=r"'01/02/2024'.*day-first or month-first.*--time-format"):
        sizes(dates, every="1d")
    assert len(sizes(dates, every="1d", time_format="day-first")) == 3
    assert len(sizes(dates, every="1d", time_format="%m/%d/%Y")) == 61


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["2020-01-01", "2024-01-01"], {"every": "1s"}, "126,230,401 slices.*--every"),
        ([0, 5], {"slices": 10**7}, "limit is 100,000"),
        (["2020-01-01", "2024-01-01"], {"every": "1m"}, "min for minutes, or mo for months"),
        (["2020-01-01", "2024-01-01"], {"every": "0d"}, "every must be a width"),
        ([0, 5], {"every": "1d"}, "plain numbers.*--time-format"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], {}, "holds '01/15/2024'"),
        ([20240101] * 9 + [20241301], {}, "holds '20241301'"),
        ([1_700_000_000, 1_700_000_001, 1_700_000_002_000], {}, "holds '1700000002000'"),
    ],
)
def test_impossible_times_and_cuts_are_refused(times, options, message):
    with pytest.raises(ValueError, match=message):
        sizes(times, **options)


def test_one_slice_of_time_is_not_split_at_random(events, shop):
    with pytest.raises(ValueError, match="narrower slices"):
        gf.search(shop(events, every="1y"))


def test_later_events_change_no_earlier_number_slice_or_scaler(events, users, shop, content):
    def read(events, users):
        return shop(events, nodes=users, weight="amount")

    before = read(events, users)
    cutoff = before.goal.held[0]
    late = events.ts >= pd.Timestamp("2024-03-08") + pd.Timedelta(days=cutoff)
    scrambled = events.assign(
        user=events.user.mask(late, "a" + events.user),
        item=events.item.mask(late, -events.item),
        amount=events.amount.mask(late, 1e9),
    )
    strangers = users.assign(user="a" + users.user, age=900.0, city="Lima")
    after = read(scrambled, pd.concat([strangers, users]))
    old, new = content(before), content(after)
    assert new["slices"][:cutoff] == old["slices"][:cutoff]
    assert new["slices"][cutoff:] != old["slices"][cutoff:]
    assert new["ids"]["user"][:30] == old["ids"]["user"]
    assert new["features"]["user"][:30] == old["features"]["user"]
    assert after.fitted.choices == before.fitted.choices


def parse_times(texts, **options):
    table = pd.DataFrame({"user": range(len(texts)), "item": 0, "t": texts})
    ticks = gf.read(table, time="t", slices=2, **options).records.edges[0]["time"]
    return pd.to_datetime(ticks.to_numpy(), unit="us").strftime("%Y-%m-%d %H:%M").tolist()


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("24-03-01", {"time_format": "year-first"}, "2024-03-01 00:00"),
        ("99-03-01", {}, "1999-03-01 00:00"),
        ("13/05/50", {"max_year": 2022}, "1950-05-13 00:00"),
        ("13/05/60", {"max_year": 2022, "time_format": "%d/%m/%y"}, "1960-05-13 00:00"),
        ("Sat Mar 09 2024 09:55:00 GMT+0900 (Japan Standard Time)", {}, "2024-03-09 00:55"),
        ("2024/03/09 09:55 UTC-3:30", {}, "2024-03-09 13:25"),
        ("2024-03-09 09:55:00 UTC", {}, "2024-03-09 09:55"),
        ("September 5th, 2024 at 2:10 p.m.", {}, "2024-09-05 14:10"),
        ("05-Mar-24", {}, "2024-03-05 00:00"),
        ("2020-W01", {}, "2019-12-30 00:00"),
        ("2020/01", {"time_format": "%G/%V"}, "2019-12-30 00:00"),
        ("2024Q2", {}, "2024-04-01 00:00"),
    ],
)
def test_written_times_give_the_right_instant(text, options, expected):
    assert parse_times([text], time_zone="UTC", **options) == [expected]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["24-03-01", "24-03-15"], "day-first or year-first.*--time-format"),
        (["13/05/22", "13/05/68"], "1968 or 2068.*--max-year"),
        ([1_700_000_000_000, 1_700_000_002_000, 1_700_000_001], "holds '1700000001'"),
        (["2024-03-09 09:55", "2024-03-09 10:55 CST"], "holds '2024-03-09 10:55 CST'"),
        (["2024-03-09", "now"], "holds 'now'"),
    ],
)
def test_ambiguous_times_are_refused(texts, message):
    with pytest.raises(ValueError, match=message):
        parse_times(texts)


RING = pd.DataFrame({"from": range(4), "to": [1, 2, 3, 0]})


def make_series(times):
    rows = [(node, time, step + 0.5) for step, time in enumerate(times) for node in range(4)]
    return pd.DataFrame(rows, columns=["id", "t", "y"])


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2024-03-20", periods=21, tz="Europe/Berlin"),
        pd.date_range("2024-03-20", periods=21, tz="Europe/London"),
        pd.date_range("2024-10-20 16:00", periods=21, tz="America/New_York"),
        pd.date_range("2022-01-01", periods=21, freq="MS", tz="Asia/Tokyo"),
        pd.bdate_range("2024-06-03", periods=21),
    ],
    ids=["Berlin", "London", "New York", "months", "business days"],
)
def test_a_series_follows_its_own_zone_and_calendar(times, brief):
    make_series(times[:-1]).to_csv("n.csv", index=False)
    for source in ("n.csv", make_series(times[:-1])):
        tables = gf.read(RING, nodes=source, time="t", predict="y")
        assert tables.data.values[:, 0].tolist() == [step + 0.5 for step in range(20)]
    assert {*brief(tables).predict().t} == {times[-1]}


def test_an_hourly_series_is_summed_by_local_days():
    series = make_series(pd.date_range("2024-06-01", periods=240, freq="h", tz="Asia/Tokyo"))
    options = {"time": "t", "predict": "y", "every": "1d", "aggregate": "sum"}
    tables = gf.read(RING, nodes=series.assign(y=1.0), predict_as="numbers", **options)
    assert tables.data.values[:, 0].tolist() == [24] * 10


def test_blank_future_rows_do_not_postpone_a_forecast(brief):
    days = pd.date_range("2024-06-01", periods=27)
    series = make_series(days)
    blanked = series.assign(y=series.y.mask(series.t >= days[20]))
    result = brief(gf.read(RING, nodes=blanked, time="t", predict="y"))
    assert {*result.predict().t} == {days[20]}
    assert {*result.predict(series.assign(y=series.y.mask(series.t >= days[22]))).t} == {days[22]}


@pytest.mark.parametrize(
    "weeks",
    [
        [*range(201734, 201753), *range(201801, 201810)],
        [*range(201440, 201454), *range(201501, 201510)],  # epidemiological weeks
        [
            f"{year}-W{week:02}"
            for year, last in ((2020, 53), (2021, 9))
            for week in range(1, last + 1)
        ],
    ],
)
def test_year_weeks_give_a_slice_per_week(weeks):
    tables = gf.read(RING, nodes=make_series(weeks), time="t", predict="y")
    assert tables.facts()["Time"].startswith(f"{len(weeks)} slices of 1w")


def test_a_duplicate_row_does_not_change_a_dated_node_table(content):
    nodes = pd.DataFrame({"id": range(4), "t": range(2001, 2005), "x": [0.5, 1, 2, 4]})
    duplicated = pd.concat([nodes, nodes[:1]])
    assert content(gf.read(RING, nodes=duplicated, time="t")) == content(
        gf.read(RING, nodes=nodes, time="t")
    )


def test_a_far_future_row_is_refused_in_newer_data(events, shop, brief):
    result = brief(shop(events[:670]))
    newer = events[670:].assign(ts=events.ts.mask(events.index == 675, pd.Timestamp("2042-03-22")))
    with pytest.raises(ValueError, match=r"row 5 \(from 0\): 'ts' holds '2042-03-22"):
        result.predict(newer)
    with pytest.raises(ValueError, match=r"row 0 \(from 0\): 'ts' holds '2042-03-22"):
        result.predict(newer[5:6])


def test_a_far_future_row_is_refused_after_a_long_history():
    days = [*pd.date_range("2019-01-01", "2024-01-01"), pd.Timestamp("2042-01-01")]
    with pytest.raises(ValueError, match="the last is at 2042"):
        sizes(days)
