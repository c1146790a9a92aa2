"""Large graphs, each in its own process: `pytest benchmarks/test_large.py --large -s`."""

import json
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

import gnas_fast as gf
from benchmarks import planted
from gnas_fast.bench import graphs
from gnas_fast.bench.measure import _high_water_mark
from gnas_fast.searches import method_for
from gnas_fast.searches.cost import estimate

SEEDS = 5

needs_data = pytest.mark.skipif(not graphs.has_real_data(), reason="GNAS_FAST_DATA is not set")


@pytest.fixture(autouse=True)
def on_request(pytestconfig):
    if not pytestconfig.option.large:
        pytest.skip("runs with --large")


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = pool.submit(function, *arguments).result()
    if found is not None:
        print(json.dumps(found, indent=1))
    return found


def search_and_predict(folder, task, settings, options):
    """Peak memory is the whole process's, with the pages of mapped files that it has read."""
    start = time.process_time()
    data = planted.read_static(folder) if task == "static" else planted.read_temporal(folder, task)
    method = method_for(data, None).configure(options.get("preset", "default"), settings)
    result = gf.search(data, runs=1, **options, **settings)
    record = {name: getattr(result, name) for name in ("batches", "seconds", "search_epochs")}
    record |= {name: getattr(result, name) for name in ("finalist", "test", "baselines", "notes")}
    record |= {"cpu_seconds": time.process_time() - start, "search_peak": _high_water_mark()}
    if task != "links":
        start = time.process_time()
        right = result.predict(data).argmax(1) == data.y
        record["predict_cpu_seconds"] = time.process_time() - start
        record |= {"predicted": len(right), "accuracy": float(right[data.test].float().mean())}
    return record | {"peak": _high_water_mark(), "estimated_peak": estimate(data, method).bytes}


@pytest.mark.parametrize("preset", ["paper", "default"])
def test_full_batch_within_4_gb(preset, tmp_path):
    """Every stage and finalist, for an epoch each: more epochs take no more memory."""
    apart(planted.write_temporal, tmp_path, 340_000, 4_800_000, 128)
    settings = {"batch_size": "full", "channels": 32, "heads": 4, "epochs": 1, "retrain_epochs": 1}
    record = apart(search_and_predict, tmp_path, "links", settings, {"preset": preset})
    assert record["peak"] < 4e9


@pytest.mark.parametrize("task", ["static", "nodes"], ids=["static", "temporal"])
def test_five_million_nodes_within_12_gb(task, tmp_path):
    write = planted.write_static if task == "static" else planted.write_temporal
    apart(write, tmp_path, 5_000_000, 50_000_000, 32)
    record = apart(search_and_predict, tmp_path, task, {"memory": "12GB"}, {"time_budget": "5m"})
    assert record["batches"].startswith("mini-batches")
    assert record["accuracy"] > planted.OWN_FEATURES_ACCURACY + 0.05
    assert record["peak"] < 12e9


def scores(name, settings):
    """A run under the default preset, with several retraining seeds."""
    data, start = gf.datasets.load(name), time.process_time()
    result = gf.search(data, runs=SEEDS, rivals=(), **settings)
    record = {name: getattr(result, name) for name in ("batches", "finalist", "validation", "test")}
    return record | {"cpu_seconds": time.process_time() - start, "peak": _high_water_mark()}


@needs_data
def test_a_capped_search_on_ecomm_scores_as_full_batches():
    full = apart(scores, "ecomm", {})["test"]
    mini = apart(scores, "ecomm", {"batch_size": 1024, "neighbours": (16, 4, 2, 1)})["test"]
    assert statistics.mean(mini) >= min(full)


@needs_data
def test_a_search_on_cora_scores_as_full_batches():
    """With all neighbours, as the library chooses for a graph of this size."""
    full = apart(scores, "cora", {"seed": 100})["test"]
    mini = apart(scores, "cora", {"seed": 100, "batch_size": 64})["test"]
    assert statistics.mean(mini) >= min(full)
