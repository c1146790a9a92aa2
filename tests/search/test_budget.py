"""The time budget, on a clock that only training moves: a step on the weights takes a second."""

from types import SimpleNamespace

import pytest
import torch

import gnas_fast as gf
from gnas_fast.report import page
from gnas_fast.searches import DHGAS, clock
from gnas_fast.searches.adam import Adam


@pytest.fixture
def steps(monkeypatch):
    taken, minimise = [], Adam.minimise
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: float(len(taken))))
    monkeypatch.setattr(Adam, "minimise", lambda *call: taken.append(1) or minimise(*call))
    return taken


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("5 min", 300), ("1h30m", 5400), ("0.5H", 1800), (7, 7)],
)
def test_times_are_read(text, seconds):
    assert clock.seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "5ms", "-5m", "1h30", "0s", 0, float("nan"), True])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="time budget"):
        clock.seconds_in(text)


def test_the_block_budget_is_no_time(links):
    with pytest.raises(ValueError, match="time_budget"):
        gf.search(links, budget="5m")


@pytest.mark.parametrize(
    ("data", "method", "settings"),
    [
        ("nodes", "dss", {"trials": 7, "refit": True}),
        ("nodes", "oneshot", {"candidates": ["gcn-sum-relu"]}),
        ("nodes", "random", {}),
        ("links", "dhgas", {}),
        ("links", "darts", {"preset": "paper"}),
        ("links", "random", {}),
    ],
)
def test_the_budget_bounds_the_run_and_leaves_a_model(data, method, settings, request, steps):
    data = request.getfixturevalue(data)
    result = gf.search(data, method, time_budget="1m", **settings)
    assert 30 < len(steps) == result.seconds <= 60
    assert result.cut_short
    assert "The budget cut" in str(result)
    assert result.predict(data, [[0], [1]] if data.kind == "links" else [0]).isfinite().all()


def test_a_budget_that_is_not_reached_changes_nothing(links, quick):
    ample, free = (quick(links, explore=True, time_budget=limit) for limit in ("1d", None))
    assert (ample.architecture, ample.test) == (free.architecture, free.test)
    assert not ample.cut_short


@pytest.mark.parametrize("data", ["nodes", "links"])
def test_a_hopeless_budget_still_gives_a_model_and_says_so(data, request, steps):
    result = gf.search(request.getfixturevalue(data), time_budget=0.01)
    assert len(result.test) == 1
    assert len(steps) <= 3
    assert "more than its budget" in result.notes[-1]


def test_a_baseline_that_was_cut_short_gives_no_score(nodes, quick, steps):
    result = quick(nodes, rivals=["mlp"], time_budget=80)
    assert "mlp" not in result.baselines
    assert "the baseline mlp did not fit in the budget" in result.notes


def test_a_last_epoch_that_lost_steps_counts_as_cut_short(links, steps):
    trainer = DHGAS().trainer(links, torch.device("cpu"))
    trainer.clock = clock.Clock(1)
    fit = trainer.fit(DHGAS().supernet(links, layers=1), 0.01, 0, epochs=1, patience=None)
    assert len(steps) == 1 < len(trainer.task.train)
    assert fit.cut_short


def test_a_resumed_run_has_only_the_rest_of_its_budget(links, tmp_path, steps):
    def stop(activity, done, total):
        if activity == "retrain":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gf.search(links, time_budget=100, out=tmp_path, progress=stop)
    resumed = gf.search(links, time_budget=100, out=tmp_path, resume=True)
    assert len(steps) <= 100
    assert resumed.seconds == len(steps)


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (0.01, "No finalists were compared within the time budget, so the model is"),
        (60, "what the search found was not trained within the time budget"),
    ],
)
def test_the_summary_says_what_the_budget_left_untrained(budget, expected, nodes, steps):
    result = gf.search(nodes, time_budget=budget)
    assert "searched cell" not in [entry["name"] for entry in result.finalists]
    assert expected in str(result)
    assert expected in page(result)
    assert str(result.architecture) in str(result)
