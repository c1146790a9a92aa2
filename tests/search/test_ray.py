"""Jobs on Ray, with real processes on loopback."""

import os
import random
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass

import pytest
import torch
from test_resuming import assert_same

import gnas_fast as gf
from gnas_fast.searches import DSS, Finalist, cluster

ray = pytest.importorskip("ray")

HEAD = """
import sys
from gnas_fast.searches.cluster import start_local
print(start_local(num_cpus=2, object_store_memory=10**8).address_info["gcs_address"], flush=True)
sys.stdin.read()
"""


def test_a_cluster_gives_the_same_result_though_a_worker_is_killed(
    nodes, quick, tmp_path, monkeypatch
):
    # Otherwise Ray swaps a loopback address for the machine's own, where this head does not listen.
    monkeypatch.setattr("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    log, priority = tmp_path / "log", os.nice(0)

    def logged(event):
        with log.open("a") as file:
            print(event, os.getpid(), file=file)
        return log.read_text().split().count(event)

    class Travelling(gf.NodeData):
        def __setstate__(self, state):
            logged("arrived")
            vars(self).update(state)

    @dataclass(frozen=True, kw_only=True, eq=False)
    class Doomed(Finalist):
        def train(self, trainer, watch=None):
            assert os.nice(0) == priority
            if logged("started") == 4:
                os.kill(os.getpid(), 9)
            return Finalist.train(self, trainer, watch)

    class Mortal(DSS):
        def finalist(self, *arguments, **changes):
            return Doomed(**vars(DSS.finalist(self, *arguments, **changes)))

    settings = {"trials": 8, "runs": 2, "retrain_epochs": 26, "refit": True, "rivals": ["mlp"]}
    expected = quick(nodes, **settings)
    nodes.__class__ = Travelling
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HEAD], **pipes) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        found = quick(nodes, Mortal, ray=address, **settings)
    assert_same(found, expected)
    events = [line.split() for line in log.read_text().splitlines()]
    workers = [pid for event, pid in events if event == "started"]
    assert len(workers) == 8 + 2 + 1 + 1  # trials, runs, the refit, and only the killed one again
    assert str(os.getpid()) not in workers
    arrivals = [pid for event, pid in events if event == "arrived"]
    assert len(arrivals) == len(set(arrivals)) <= 3


def test_a_local_ray_gives_the_same_result_and_leaves_nothing_behind(links, quick, capfd):
    before = random.getstate(), torch.get_rng_state().tolist()
    found = quick(links, explore=True, runs=2, ray="local")
    assert (random.getstate(), torch.get_rng_state().tolist()) == before
    assert not ray.is_initialized()
    assert capfd.readouterr() == ("", "")
    assert_same(found, quick(links, explore=True, runs=2))


def test_each_gpu_gets_one_process_and_the_result_is_unchanged(nodes, quick, tmp_path, monkeypatch):
    """Ray is told of two GPUs and one core. The jobs compute on the CPU."""
    log = tmp_path / "log"

    @dataclass(frozen=True, kw_only=True, eq=False)
    class LoggedFinalist(Finalist):
        def train(self, trainer, watch=None):
            with log.open("a") as file:
                print(os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"], file=file)
            deadline = time.monotonic() + 120
            while len(set(log.read_text().split()[1::2])) < 2:  # both GPUs must be busy at once
                assert time.monotonic() < deadline
                time.sleep(0.05)
            with suppress(FileExistsError):
                (tmp_path / "killed").touch(exist_ok=False)
                os.kill(os.getpid(), 9)
            return Finalist.train(self, trainer, watch)

    class LoggedDSS(DSS):
        def finalist(self, *arguments, **changes):
            return LoggedFinalist(**vars(DSS.finalist(self, *arguments, **changes)))

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(cluster, "_needs_gpu", lambda trainer: True)
    cluster.start_local(num_cpus=1, num_gpus=2, object_store_memory=10**8)
    try:
        actual = quick(nodes, LoggedDSS, ray="local", trials=6, runs=3)
    finally:
        ray.shutdown()
    assert_same(actual, quick(nodes, trials=6, runs=3))
    starts = [tuple(line.split()) for line in log.read_text().splitlines()]
    assert len(starts) == 6 + 3 + 1  # the trials, the runs, and the killed job again
    assert {gpu for _, gpu in starts} == {"0", "1"}
    assert len(set(starts)) == len({pid for pid, _ in starts}) <= 3  # no process changes its GPU


def test_an_address_without_a_cluster_is_refused_at_once(links, quick):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"127.0.0.1:{closed.getsockname()[1]}", "127.0.0.1"):
            with pytest.raises(ValueError, match=f"no Ray cluster answers at {address}:"):
                quick(links, ray=address)
