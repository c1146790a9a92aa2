"""Predicting values and classes on edges."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import gnas_fast as gf
from gnas_fast.spaces.window_query import PAIRS
from gnas_fast.tasks import EdgeClasses, EdgeValues

CPU = torch.device("cpu")
RATES = ("a", "rates", "b")
BRIEF = {"runs": 1, "explore": False, "layers": 1, "epochs": 1, "retrain_epochs": 6}


def planted(count=4000):
    """Pairs, and a value that follows from each end and from how the two match."""
    random = np.random.default_rng(0)
    pairs = random.integers([[90], [70]], size=(2, count))
    a, b = random.normal(size=(90, 2))[pairs[0]], random.normal(size=(70, 2))[pairs[1]]
    values = 3 + a[:, 0] / 2 + b[:, 0] / 2 + a[:, 1] * b[:, 1] + random.normal(size=count) / 10
    return torch.from_numpy(pairs), torch.from_numpy(values)


def column(kind, pairs, labels, slices):
    graph = gf.TemporalGraph({"a": 90, "b": 70}, [{RATES: x} for x in pairs.chunk(slices, 1)])
    return kind(graph, RATES, labels.chunk(slices))


def facts_of(task):
    return [split.pairs.facts for split in (*task.train, task.validation, task.test)]


@pytest.mark.parametrize("slices", [1, 8])
@pytest.mark.parametrize("shape", [torch.clone, torch.exp])
def test_values_beat_the_median_and_both_means(slices, shape):
    pairs, values = planted()
    result = gf.search(column(EdgeValues, pairs, shape(values), slices), **BRIEF)
    assert list(result.baselines) == ["median", "source's mean", "target's mean"]
    assert result.test[0] < 0.7 * min(result.baselines.values())


@pytest.mark.parametrize("seed", range(3))
def test_a_single_epoch_stays_near_the_rule_that_fits(seed):
    """A tight budget may leave no more."""
    pairs, values = planted(20_000)
    data = column(EdgeValues, pairs, pairs[1] * 5.0 + values, 16)
    result = gf.search(data, seed=seed, **BRIEF | {"retrain_epochs": 1})
    assert result.test[0] < 3 * result.baselines["target's mean"]


@pytest.mark.parametrize("slices", [1, 8])
def test_a_rare_class_is_found_and_its_chance_is_not_inflated(slices, tmp_path):
    pairs, _ = planted(8000)
    flags = (pairs[0] < 12) & (pairs[1] < 9)  # under 2%
    data = column(EdgeClasses, pairs, flags.long(), slices)
    result = gf.search(data, out=tmp_path, refit=True, **BRIEF)
    assert result.test[0] > max(0.9, *result.baselines.values())
    chances = gf.load(tmp_path).predict(data, pairs)
    assert_close(chances, result.predict(data, pairs))
    assert float(chances[:, 1].sum()) == pytest.approx(int(flags.sum()), rel=0.3)
    assert data.decide(result.model, chances)[flags].float().mean() > 0.9


@pytest.mark.parametrize("slices", [1, 8])
def test_no_fact_holds_a_held_out_label_or_the_one_predicted(slices):
    pairs, values = planted(1200)
    data = column(EdgeValues, pairs, values, slices)
    before, changed = facts_of(data.task(CPU)), values.clone()
    held = torch.ones(1200, dtype=torch.bool)
    held[data.schedule.trained] = False
    changed[held] += 5
    assert_close(
        facts_of(column(EdgeValues, pairs, changed, slices).task(CPU)), before, rtol=0, atol=0
    )
    own = torch.arange(1200)[next(data.schedule.training(False, False)[1]).asked]
    changed[own] = values[own.flip(0)]
    after = facts_of(column(EdgeValues, pairs, changed, slices).task(CPU))
    assert torch.equal(after[-3], before[-3])
    assert not torch.equal(after[-1], before[-1])


def test_a_static_prediction_does_not_read_its_own_label():
    pairs, values = planted(1200)
    data = column(EdgeValues, pairs, values, 1)
    result, changed = gf.search(data, **BRIEF | {"retrain_epochs": 1}), values.clone()
    changed[0] += 50
    before, after = (
        result.predict(x, pairs) for x in (data, column(EdgeValues, pairs, changed, 1))
    )
    assert before[0] == after[0]
    assert not torch.equal(before, after)
    assert_close(result.predict(data, pairs[:, 5:9]), before[5:9])


@pytest.mark.parametrize("slices", [1, 8])
def test_row_order_and_unknown_labels_change_no_example(slices):
    pairs, values = planted(1200)
    values[::3] = math.nan
    order = torch.arange(1200).view(slices, -1).flip(1).flatten()
    first, second = (
        column(EdgeValues, pairs[:, x], values[x], slices).task(CPU)
        for x in (order, order.sort().values)
    )
    assert_close(facts_of(first), facts_of(second), rtol=0, atol=0)
    assert torch.equal(first.test.labels, second.test.labels)
    assert sum(map(len, first.everything())) == (800 if slices == 1 else 700)


def test_a_class_that_only_the_test_has_changes_nothing_before_it():
    pairs, values = planted(800)
    flags = (values > 3).long()
    late = torch.cat([flags[:-20], torch.full((20,), 5)])
    settings = BRIEF | {"retrain_epochs": 2, "refit": True}
    first, second = (gf.search(column(EdgeClasses, pairs, x, 8), **settings) for x in (flags, late))
    assert first.curves == second.curves
    assert second.test < first.test


def test_the_baselines_are_the_training_labels_median_and_means():
    pairs = torch.tensor([[0, 0, 1, 1, 0, 0, 0, 2], [0, 1, 1, 1, 0, 0, 0, 1]])
    data = column(EdgeValues, pairs, torch.tensor([1.0, 2, 4, 9, 99, 99, 0, 0]), 4)
    expected = {"median": 3, "source's mean": (1.5 + 3) / 2, "target's mean": (1 + 5) / 2}
    assert data.baselines(data.task(CPU)) == pytest.approx(expected)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_a_model_serves_a_part_and_newer_data_without_labels(preset):
    pairs, values = planted(600)
    data = column(EdgeClasses, pairs, values.round().clamp(0, 4).long(), 5)
    result, split = (
        gf.search(data, preset=preset, **BRIEF | {"retrain_epochs": 1}),
        data.task(CPU).test,
    )
    part, network = split.part(torch.arange(3, 50, 5)), result.model
    whole, some = (network(network.plan(x.query))[PAIRS] for x in (split, part))
    assert_close(some, whole[3:50:5])
    graph = gf.TemporalGraph({"a": 99, "b": 99}, [{}, {RATES: torch.tensor([[98], [98]])}])
    chances = result.predict(EdgeClasses(graph, RATES, [[], [-1]]), [[98, 0], [98, 5]])
    assert_close(chances.sum(1), torch.ones(2))


@pytest.mark.parametrize(
    ("kind", "labels", "message"),
    [
        (EdgeValues, [torch.ones(40)] * 2, "each of 1 slices"),
        (EdgeValues, [torch.ones(39)], "the slice has 40 edges"),
        (EdgeValues, [torch.full((40,), math.inf)], "infinity at edge 0"),
        (EdgeValues, [torch.full((40,), math.nan)], "too few edges have a label"),
        (EdgeClasses, [torch.zeros(40, dtype=torch.int64)], "two classes"),
        (EdgeClasses, [torch.arange(40) * 9], "100 at most"),
    ],
)
def test_bad_labels_are_refused(kind, labels, message):
    graph = gf.TemporalGraph({"a": 90, "b": 70}, [{RATES: planted(40)[0]}])
    with pytest.raises(ValueError, match=message):
        kind(graph, RATES, labels).task(CPU)
