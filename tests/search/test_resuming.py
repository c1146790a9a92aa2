"""Checkpoints: a run that stops at any moment can carry on, and ends as it would have."""

import os
import pickle
import signal
import subprocess
import sys

import pytest
import torch

import gnas_fast as gf
from gnas_fast.searches import Trainer

STATIC = {"contest": True, "trials": 2, "runs": 2, "rivals": ["mlp"], "retrain_edge_dropout": 0.2}
TEMPORAL = {"explore": True, "runs": 2, "refit": False}


def interrupt_at(call):
    calls = iter(range(1, call + 1))

    def progress(*_):
        if next(calls) == call:
            raise KeyboardInterrupt

    return progress


def assert_same(found, expected):
    for name in ("architecture", "searched", "validation", "test", "baselines", "finalists"):
        assert getattr(found, name) == getattr(expected, name), name
    for name in ("history", "curves", "notes", "search_epochs", "refitted"):
        assert getattr(found, name) == getattr(expected, name), name
    torch.testing.assert_close(
        found.model.state_dict(), expected.model.state_dict(), rtol=0, atol=0
    )


@pytest.mark.parametrize(("data", "settings"), [("nodes", STATIC), ("links", TEMPORAL)])
def test_a_run_that_is_interrupted_again_and_again_ends_the_same(
    data, settings, request, quick, tmp_path
):
    data, calls = request.getfixturevalue(data), []
    expected = quick(data, progress=lambda *call: calls.append(call), **settings)
    for attempt in range(1, 9):
        with pytest.raises(KeyboardInterrupt):
            # Reading a step back reports no more progress than computing it, so this advances.
            quick(data, out=tmp_path, resume=True, progress=interrupt_at(attempt), **settings)
    for activity in dict.fromkeys(activity for activity, _, _ in calls[8:]):

        def stop(now, done, total, activity=activity):
            if now == activity and done:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            quick(data, out=tmp_path, resume=True, progress=stop, **settings)
    assert_same(quick(data, out=tmp_path, resume=True, **settings), expected)
    assert not (tmp_path / ".checkpoint").exists()


def test_finished_steps_are_not_trained_again(nodes, quick, tmp_path, monkeypatch):
    def stop(activity, done, total):
        if (activity, done) == ("retrain", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(nodes, runs=2, out=tmp_path, progress=stop)
    monkeypatch.setattr(Trainer, "train_weights", lambda *_: pytest.fail("it trained"))
    resumed = quick(nodes, runs=2, out=tmp_path, resume=True)
    assert len(resumed.test) == 2
    assert_same(quick(nodes, runs=2, out=tmp_path, resume=True), resumed)  # now a finished run


def test_a_killed_process_is_resumed_in_another(links, tmp_path):
    settings = {"runs": 2, "epochs": 2, "retrain_epochs": 3, "layers": 1}
    (tmp_path / "call").write_bytes(pickle.dumps((links, settings)))
    code = (
        "import os, pickle, sys, gnas_fast as gf\n"
        "data, settings = pickle.load(open(sys.argv[1], 'rb'))\n"
        "syncs = iter(range(6, -1, -1))\n"
        "os.fsync = lambda _: next(syncs) or os.kill(os.getpid(), 9)\n"
        "gf.search(data, out=sys.argv[2], **settings)"
    )
    command = [sys.executable, "-c", code, tmp_path / "call", tmp_path / "run"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("run/.checkpoint/*.safetensors"))
    resumed = gf.search(links, out=tmp_path / "run", resume=True, **settings)
    assert_same(resumed, gf.search(links, **settings))


@pytest.mark.parametrize("syncs", [0, 1, 3, 5])
def test_a_full_disk_leaves_a_run_that_resumes(syncs, nodes, quick, tmp_path, monkeypatch):
    room = iter(range(syncs))

    def sync(_):
        if next(room, None) is None:
            raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", sync)
        with pytest.raises(OSError, match="No space"):
            quick(nodes, out=tmp_path)
    assert_same(quick(nodes, out=tmp_path, resume=True), quick(nodes))


@pytest.fixture
def unfinished(nodes, quick, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        quick(nodes, out=tmp_path, progress=interrupt_at(4))
    return tmp_path


def test_only_the_same_run_is_resumed(nodes, node_fields, quick, unfinished):
    other = gf.NodeData(**node_fields | {"x": node_fields["x"].roll(1, 0)})
    for data, changes, cause in [
        (other, {}, "data"),
        (nodes, {"seed": 1}, "seed"),
        (nodes, {"epochs": 3}, "settings"),
    ]:
        with pytest.raises(ValueError, match=f"differs in: {cause}$"):
            quick(data, out=unfinished, resume=True, **changes)
    quick(gf.NodeData(**node_fields), out=unfinished, resume=True)
    with pytest.raises(FileExistsError, match="already holds a run"):
        quick(other, out=unfinished, resume=True)


def test_an_unfinished_run_is_not_replaced_unasked(nodes, quick, unfinished):
    with pytest.raises(FileExistsError, match="--resume"):
        quick(nodes, seed=1, out=unfinished)
    with pytest.raises(FileExistsError, match="--resume"):
        quick(nodes).save(unfinished)
    with pytest.raises(FileNotFoundError, match="--resume"):
        gf.load(unfinished)
    assert_same(quick(nodes, seed=1, out=unfinished, overwrite=True), quick(nodes, seed=1))


def test_a_damaged_step_is_named_and_can_be_repeated(nodes, quick, unfinished):
    step = unfinished / ".checkpoint/00001.safetensors"
    step.write_bytes(step.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"00001\.safetensors is damaged"):
        quick(nodes, out=unfinished, resume=True)
    step.unlink()
    assert_same(quick(nodes, out=unfinished, resume=True), quick(nodes))


def test_resuming_needs_a_folder(nodes, quick):
    with pytest.raises(ValueError, match="resume needs out"):
        quick(nodes, resume=True)


def test_data_that_a_run_has_used_is_still_the_same_data(links, quick, tmp_path):
    data = gf.RankingData(links.graph, links.target)
    with pytest.raises(KeyboardInterrupt):
        quick(data, out=tmp_path, refit=True, progress=interrupt_at(6))
    expected = quick(data, refit=True)
    expected.predict(data, top=1)
    assert_same(quick(data, out=tmp_path, refit=True, resume=True), expected)
