import math
import re
from dataclasses import dataclass, replace
from html.parser import HTMLParser
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import gnas_fast as gf
from gnas_fast.report import page
from gnas_fast.report.charts import learning_curves
from gnas_fast.report.drawings import drawing
from gnas_fast.report.words import number, verdict
from gnas_fast.spaces import AttentionLayout, Propagation
from gnas_fast.spaces.attention_layout import LayerLayout
from gnas_fast.spaces.attention_named import named_layout
from gnas_fast.spaces.standard import Standard
from gnas_fast.spaces.typed_standard import TypedStandard

OLD = Path(__file__).parent / "format_1"
NAMES = ["<script>alert(1)</script>", "=1+1", "顧客", '"><img src=x onerror=y>', "{a} {{b}}"]
VOID = {"meta"}


class Page(HTMLParser):
    """A report's text, once it is known to be well formed and to load nothing."""

    def __init__(self, result):
        super().__init__()
        self.open, self.parts, self.html = [], [], page(result)
        self.feed(self.html)
        assert not self.open
        assert not re.search(r"url\(|@import|https?:", self.html)
        self.text = " ".join("".join(self.parts).split())
        assert not re.search(r"\b(nan|inf|Undefined)\b", self.html)

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "img", "link", "iframe")
        for name, value in attributes:
            assert name != "src"
            assert not name.startswith("on")
            assert name != "href" or value.startswith("#")
        if tag not in VOID:
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        if self.open[-1:] != ["style"]:
            self.parts.append(data)


@pytest.fixture
def result():
    return gf.load(OLD / "cell")


@pytest.mark.parametrize("kind", sorted(path.parent.name for path in OLD.glob("*/result.json")))
def test_a_run_of_the_last_release_has_a_report(kind):
    result = gf.load(OLD / kind)
    assert f"is {number(result.test[0])}" in Page(result).text


@pytest.mark.parametrize(
    ("test", "baselines", "lower", "headline"),
    [
        ([0.8], {"a": 0.5, "b": 0.7}, False, "The model beats every baseline"),
        ([0.8], {"a": 0.5, "b": 0.9}, False, "A baseline wins: b"),
        ([0.8], {"a": 0.5, "b": 0.9}, True, "A baseline wins: a"),
        ([0.4], {"a": 0.5, "b": 0.9}, False, "2 baselines win: a, b"),
        ([0.4], {"a": 0.5}, True, "The model beats the baseline"),
        ([0.5], {"a": 0.5}, False, "The model ties with a baseline: a"),
        ([0.8] * 3, {"a": 0.8}, False, "The model ties with a baseline: a"),
        ([0.8], {"a": 0.800000012}, False, "The model ties with a baseline: a"),
        ([0.6, 0.8], {"a": 0.69}, False, "The model is narrowly ahead of a"),
        ([0.0], {"a": math.nan}, False, "Scored, with no baseline to compare"),
    ],
)
def test_the_verdict_follows_the_scores(result, test, baselines, lower, headline):
    changes = {"test": test, "validation": test, "baselines": baselines, "lower_is_better": lower}
    assert f">{headline}</h1>" in Page(replace(result, **changes)).html


@pytest.mark.parametrize(
    ("metric", "example_count", "baseline", "outcome"),
    [
        ("accuracy", 100, 0.77, "ties"),  # the standard error is 0.04
        ("accuracy", 100, 0.83, "ties"),
        ("accuracy", 10_000, 0.77, "beats"),
        ("accuracy", 10_000, 0.83, "wins"),
        ("mae", 100, 0.85, "ties"),
        ("mae", 10_000, 0.85, "beats"),
    ],
)
def test_a_gap_within_the_standard_error_is_a_tie(result, metric, example_count, baseline, outcome):
    result.test, result.baselines, result.test_example_count = [0.8], {"a": baseline}, example_count
    result.metric, result.lower_is_better = metric, metric == "mae"
    assert outcome in verdict(result).headline
    assert ("A baseline ties" in str(result)) == (outcome == "ties")
    assert ("A baseline wins" in str(result)) == (outcome == "wins")


def test_a_lead_is_no_win_while_a_baseline_has_no_score(result):
    result.test, result.baselines = [0.8], {"majority": 0.3}
    result.unscored_baselines = {"gcn": "did not fit in the budget"}
    assert verdict(result)[:2] == ("even", "The model was not compared with gcn")


def test_a_search_reports_its_stages_scores_and_curves(nodes, links, quick):
    for data in (nodes, links):
        result = quick(data, runs=2)
        report = Page(result)
        assert all(stage["stage"] in report.text for stage in result.history)
        assert all(number(x) in report.text for x in [*result.test, *result.baselines.values()])
        assert report.html.split('id="curves"')[1].count("<polyline") == 2
    assert "next links between “user” nodes and “item” nodes" in report.text


def test_a_result_without_a_model_says_why(nodes, quick):
    assert "Searched, but not scored" in Page(quick(nodes, runs=0)).text
    text = Page(quick(nodes, retrain_rate=1e30, retrain_dropout=0.0)).text
    assert "No model could be trained" in text
    assert "diverged" in text


def test_names_stay_text(result):
    relations = [(name, name, NAMES[0]) for name in NAMES]
    report = Page(
        replace(
            result,
            data=NAMES[0],
            task=NAMES[4],
            metric=NAMES[3],
            architecture=named_layout("full", (NAMES, relations), 2, 3),
            baselines=dict.fromkeys(NAMES, 0.9),
            details={name: {name: 0.5} for name in NAMES},
            notes=[*NAMES, "a file named \udcff"],
            settings={name: name for name in NAMES},
            history=[{"stage": name, "validation": 0.5, "curve": [0.5]} for name in NAMES],
            finalists=[
                {"name": name, "validation": None, "runs": 1, "changes": {name: name}}
                for name in NAMES
            ],
        )
    )
    assert all(report.text.count(name) >= 10 for name in NAMES)
    assert report.html.encode()


def test_a_method_of_ones_own_may_record_anything(result):
    history = [
        {"stage": "by seed", "validation": [0.5, 0.6], "curve": "steep"},
        {"stage": "unscored", "validation": None, "curve": [0.25, None, 0.75]},
        {"stage": "other nodes", "architecture": {"nodes": 3}},
    ]
    report = Page(replace(result, history=history))
    assert all(entry["stage"] in report.text for entry in history)


@dataclass(frozen=True)
class Own:
    kind: ClassVar[str] = "own"

    def __str__(self):
        return "three <layers>"


@pytest.mark.parametrize(
    ("winner", "words"),
    [
        (Propagation(0), "reads no edges"),
        (Propagation(2, separate=True), "its own last layer"),
        (Propagation(60), "60 steps"),
        (Standard("appnp"), "PageRank"),
        (TypedStandard("hgt"), "HGT layer"),
        (Own(), "three <layers>"),
    ],
)
def test_what_won_is_drawn_before_what_was_searched(result, winner, words):
    won, searched = Page(replace(result, architecture=winner)).text.split("What the search found")
    assert words in won
    assert "gat max elu" in searched


def test_each_block_is_drawn_in_its_place_and_its_prototypes_colour():
    mask = torch.rand(6, 6, 2, generator=torch.Generator().manual_seed(0)) < 0.7
    blocks = [(t, s, r) for t, s, r in mask.nonzero().tolist() if s <= t]
    choice = ((0, 1), (0, 1), (2, 1), (2, 0), (2, 0), (1, 0))
    relations = (("a", "x", "a"), ("a", "y", "a"))
    layout = AttentionLayout(("a",), relations, (LayerLayout(tuple(blocks), ((0,),) * 6, choice),))
    drawn = {
        (int(t), int(s) + i, relations.index(relation)): prototype
        for relation, grid in drawing(layout, None).layers[0].relations
        for prototype, path in grid.paths.items()
        for s, t, length in re.findall(r"M(\d+) (\d+)\.5h(\d+)", path)
        for i in range(int(length))
    }
    assert drawn == {(t, s, r): choice[t - s][r] for t, s, r in blocks}


def test_a_large_layout_makes_a_small_page(result):
    metadata = ["a"], [("a", str(r), "a") for r in range(80)]
    layout = named_layout("full", metadata, 3, 40)
    assert len(Page(replace(result, architecture=layout, searched=layout)).html) < 400_000


@pytest.mark.parametrize(
    "curve",
    [[0.5], [0.0, 0.0], [3e9, 2e9], [1e-9, 2e-9], [-2.0, None, math.nan, 1.0], [*range(5000)]],
)
def test_a_curve_stays_within_its_chart(curve):
    chart = learning_curves([curve], lower_is_better=True)
    (line,) = chart.series
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in line.points)
    assert line.mark[1] == max(y for _, y in line.points)
    assert len({tick.label for tick in chart.y_ticks}) == len(chart.y_ticks) > 1


def test_numbers_keep_their_digits_at_any_size():
    given = [0.0, 0.00997, 0.81234, 12.3456, 48123.4, 0.000234, 3e-7, -2.5, None]
    want = [
        "0.0000",
        "0.0100",
        "0.8123",
        "12.35",
        "48,123",
        "0.0002340",
        "3.000e-07",
        "-2.500",
        "—",
    ]
    assert list(map(number, given)) == want


def test_a_description_stays_short_with_many_relations():
    relations = tuple(("a", f"r{i}", "a") for i in range(50))
    blocks = (*((1, 1, r) for r in range(50)), (1, 0, 7))
    layer = LayerLayout(blocks, ((0,),) * 2, ((0,) * 50,) * 2)
    assert str(AttentionLayout(("a",), relations, (layer,))).splitlines()[1:] == [
        "  a reads a along r0, r1, r2, r3 and 45 more at lag 0",
        "  a reads a along r7 at lag 0 1",
    ]
