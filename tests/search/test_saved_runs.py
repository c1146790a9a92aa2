import json
import os
import pickle
from pathlib import Path

import pytest
import torch
from baseline_examples import make_example

import gnas_fast as gf

FILES = ["architecture.json", "result.json", "weights.safetensors"]
PAIRS = [[0, 1, 2], [5, 50, 100]]


@pytest.fixture
def saved(nodes, quick, tmp_path):
    quick(nodes, out=tmp_path / "run")
    return tmp_path / "run"


def test_a_new_process_gives_the_same_predictions(nodes, links, quick, new_process, tmp_path):
    jobs = [(tmp_path / "a", nodes, None), (tmp_path / "b", links, PAIRS)]
    expected = [str(quick(data, out=out).predict(data, ids).tolist()) for out, data, ids in jobs]
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    printed = new_process(
        "import pickle, sys, gnas_fast as gf\n"
        "jobs = pickle.load(open(sys.argv[1], 'rb'))\n"
        "def forbid(event, arguments):\n"
        "    assert event != 'pickle.find_class', 'loading unpickled something'\n"
        "sys.addaudithook(forbid)\n"
        "for out, data, ids in jobs:\n"
        "    print(gf.load(out).predict(data, ids).tolist())",
        tmp_path / "jobs",
    )
    assert printed.splitlines() == expected


def test_loading_and_saving_again_gives_the_same_files(saved, tmp_path):
    gf.load(saved).save(tmp_path / "copy")
    assert sorted(path.name for path in (tmp_path / "copy").iterdir()) == sorted(
        [*FILES, "report.html"]
    )
    assert all((saved / n).read_bytes() == (tmp_path / "copy" / n).read_bytes() for n in FILES)


def format_example(kind):
    """The data and the ids behind a saved example, made without a random generator."""
    i = torch.arange(12)
    x, edges = (
        torch.outer(i, i[1:4]).sin(),
        [torch.stack([i, (i // 2 * 5 + t) % 12]) for t in range(5)],
    )
    if kind in ("cell", "propagation", "standard"):
        return gf.NodeData(x, edges[1], i % 2, *i.chunk(3)), [0, 5, 11]
    graph = gf.TemporalGraph({"a": 12, "b": 12}, [{("a", "to", "b"): e} for e in edges])
    if kind == "classes":
        return gf.TemporalNodeData(graph, "b", i % 2, features={"a": x}), [0, 5, 11]
    if kind == "series":
        return gf.ForecastData(graph, "a", torch.outer(i[1:6], i).cos() + 2), [0, 5, 11]
    return gf.LinkData(graph, features={"a": x}), [[0, 5, 11], [1, 2, 9]]


@pytest.mark.parametrize(
    "folder", sorted(Path(__file__).parent.glob("format_1/*")), ids=lambda p: p.name
)
def test_runs_saved_in_format_1_keep_their_predictions(folder):
    """If a change breaks this, teach `load` the old layout. Never regenerate these files."""
    expected = torch.tensor(json.loads((folder / "predictions.json").read_text()))
    torch.testing.assert_close(gf.load(folder).predict(*format_example(folder.name)), expected)


@pytest.mark.parametrize(
    "directory", sorted(Path(__file__).parent.glob("format_2/*")), ids=lambda p: p.name
)
def test_baselines_saved_in_format_2_keep_their_predictions(directory):
    """PyG's layers computed these predictions. Never regenerate the files."""
    expected = torch.tensor(json.loads((directory / "predictions.json").read_text()))
    torch.testing.assert_close(gf.load(directory).predict(*make_example(directory.name)), expected)


def test_awkward_type_names_survive(quick, tmp_path):
    names = ["a.b", "a__b", "training", "顧客"]
    edges = torch.randint(9, (5, 2, 12), generator=torch.Generator().manual_seed(0))
    slices = [{(names[0], "to", name): x for name in names[1:]} for x in edges]
    data = gf.LinkData(gf.TemporalGraph(dict.fromkeys(names, 9), slices), ("a.b", "to", "顧客"))
    result = quick(data, layers=1, out=tmp_path)
    assert gf.load(tmp_path).architecture == result.architecture
    assert gf.load(tmp_path).predict(data, [[1], [2]]) == result.predict(data, [[1], [2]])


def test_a_run_without_retraining_holds_only_its_architecture(nodes, quick, saved):
    result = quick(nodes, runs=0, out=saved, overwrite=True)
    assert not (saved / "weights.safetensors").exists()
    assert gf.load(saved).architecture == result.architecture
    with pytest.raises(ValueError, match="no model"):
        gf.load(saved).predict(nodes)


def test_a_run_is_not_overwritten_unasked(nodes, quick, saved):
    with pytest.raises(FileExistsError, match="overwrite"):
        quick(nodes, out=saved, progress=lambda *_: pytest.fail("the search started"))
    with pytest.raises(FileExistsError, match="overwrite"):
        gf.load(saved).save(saved)
    (saved / "notes.txt").write_text("mine")
    quick(nodes, seed=3, out=saved, overwrite=True)
    assert gf.load(saved).seed == 3
    assert (saved / "notes.txt").read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_refused_before_the_search(nodes, quick, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot write to"):
        quick(nodes, out=tmp_path / "file/run", progress=lambda *_: pytest.fail("it started"))


def test_a_failure_at_any_step_of_saving_leaves_one_run_whole(nodes, quick, saved, monkeypatch):
    runs = {0: gf.load(saved), 1: quick(nodes, seed=1)}
    survivors = []
    for failing_step in range(12):  # four files, each synced and renamed twice
        runs[0].save(saved, overwrite=True)
        steps = iter(range(12))

        def failing(function, steps=steps, failing_step=failing_step):
            def call(*arguments):
                if next(steps) == failing_step:
                    raise OSError("No space left on device")
                return function(*arguments)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing(os.fsync))
            patch.setattr(Path, "replace", failing(Path.replace))
            with pytest.raises(OSError, match="No space"):
                runs[1].save(saved, overwrite=True)
        survivor = gf.load(saved)
        assert torch.equal(survivor.predict(nodes), runs[survivor.seed].predict(nodes))
        survivors.append(survivor.seed)
    assert survivors == [0] * 9 + [1] * 3


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-10])
    with pytest.raises(ValueError, match=f"{name} is .*truncated"):
        gf.load(saved)


@pytest.mark.parametrize(
    ("changes", "message"), [({"format_version": 4}, "version 4"), ({"model": {}}, "damaged")]
)
def test_a_newer_or_damaged_record_is_refused(saved, changes, message):
    record = json.loads((saved / "result.json").read_text())
    (saved / "result.json").write_text(json.dumps(record | changes))
    with pytest.raises(ValueError, match=message):
        gf.load(saved)


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved run"):
        gf.load(tmp_path)
