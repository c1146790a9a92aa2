"""The caller's torch settings and threads change no result."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from test_resuming import assert_same

import gnas_fast as gf
from gnas_fast import memory, torch_state
from gnas_fast.datasets import demo


@contextmanager
def use_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def read_events():
    user, item, day = np.random.default_rng(0).integers(10, size=(3, 400))
    events = pd.DataFrame({"user": user, "item": item, "day": day})
    return gf.read(events, source="user", target="item", time="day")


@pytest.mark.parametrize("kind", ["nodes", "links", "tables"])
def test_search_and_predict_ignore_the_callers_modes(kind, node_fields, quick, tmp_path):
    graph = demo.generate(users=20, slices=6).graph
    slices = [{r: x.edge_index for r, x in part.items()} for part in graph.slices]

    def search_and_predict():
        if kind == "nodes":
            data = gf.NodeData(**{name: x.clone() for name, x in node_fields.items()})
        elif kind == "links":
            data = gf.LinkData(gf.TemporalGraph(graph.num_nodes, slices))
        else:
            data = read_events()
        arguments = {"nodes": [data], "links": [data, [[0, 1], [2, 3]]], "tables": []}[kind]
        result = quick(data, out=tmp_path, overwrite=True)
        return result, np.asarray(gf.load(tmp_path).predict(*arguments))

    expected, expected_predictions = search_and_predict()
    with use_float64(), torch.autocast("cpu"), torch.inference_mode():
        result, predictions = search_and_predict()
    assert_same(result, expected)
    np.testing.assert_array_equal(predictions, expected_predictions)


def test_searches_and_loads_in_threads_give_the_serial_result(nodes, quick, tmp_path):
    expected = quick(nodes, out=tmp_path)
    with ThreadPoolExecutor(3) as pool:
        searches = [pool.submit(quick, nodes) for _ in range(2)]
        loaded = list(pool.map(gf.load, [tmp_path] * 5))
    for result in [*(search.result() for search in searches), *loaded]:
        assert_same(result, expected)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000\n", "a/b/cpu.max": "max 100000\n"}, 2),
        ("0::/", {"cpu.max": "max 100000\n"}, None),
        (
            "5:cpuset:/\n4:cpu,cpuacct:/a",
            {"cpu/a/cpu.cfs_quota_us": "50000\n", "cpu/a/cpu.cfs_period_us": "100000\n"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_the_cpu_quota_is_read_from_control_groups(groups, files, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.read_cpu_quota(tmp_path) == expected


def test_a_search_uses_no_more_threads_than_the_quota(nodes, quick, monkeypatch, request):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(torch_state, "read_cpu_quota", lambda: 1)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    thread_counts = set()
    quick(nodes, progress=lambda *_: thread_counts.add(torch.get_num_threads()))
    assert (thread_counts, torch.get_num_threads()) == ({1}, 3)
