"""Nothing in an output directory is lost, mixed with another run, or read when damaged."""

import json
import random
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from test_budget import steps  # noqa: F401
from test_resuming import assert_same, interrupt_at, unfinished  # noqa: F401

import gnas_fast as gf
from gnas_fast.files import write_whole
from gnas_fast.runs import identity

RUN_FILES = ["architecture.json", "report.html", "result.json", "weights.safetensors"]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_second_writer_is_refused(options, nodes, quick, tmp_path):
    other_result, attempts = quick(nodes, seed=1), []

    def start_second_writers(*_):
        if not attempts:
            with ThreadPoolExecutor() as pool:
                attempts.append(pool.submit(quick, nodes, seed=1, out=tmp_path, **options))
                attempts.append(pool.submit(other_result.save, tmp_path, overwrite=True))

    quick(nodes, out=tmp_path, progress=start_second_writers)
    assert ["another search is writing" in str(x.exception()) for x in attempts] == [True, True]
    assert_same(gf.load(tmp_path), quick(nodes))
    assert list_names(tmp_path) == RUN_FILES


def test_a_search_that_wrote_nothing_leaves_no_directory(nodes, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        gf.search(nodes, "mlp", out=tmp_path / "a/b", progress=interrupt_at(1))
    assert list_names(tmp_path) == []


def test_overwriting_keeps_modes_and_links(nodes, quick, tmp_path):
    run, weights = tmp_path / "run", tmp_path / "model.safetensors"
    quick(nodes, out=run)
    (run / "weights.safetensors").rename(weights)
    (run / "weights.safetensors").symlink_to(weights)
    for path in (weights, run / "result.json"):
        path.chmod(0o640)
    expected = quick(nodes, seed=1, out=run, overwrite=True)
    assert (run / "weights.safetensors").readlink() == weights
    assert {stat.S_IMODE(x.stat().st_mode) for x in (weights, run / "result.json")} == {0o640}
    assert_same(gf.load(run), expected)


def test_replacing_a_file_keeps_its_mode_and_link(tmp_path):
    target, link = tmp_path / "target.csv", tmp_path / "link.csv"
    target.touch(0o600)
    link.symlink_to(target)
    write_whole(link, b"new")
    assert (link.is_symlink(), target.read_bytes()) == (True, b"new")
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize("options", [{}, {"overwrite": True}, {"resume": True}])
def test_a_users_own_checkpoint_directory_is_kept(options, nodes, quick, tmp_path):
    (directory := tmp_path / ".checkpoint").mkdir()
    (directory / "epoch_9.pt").write_text("mine")
    quick(nodes, out=tmp_path, **options)
    quick(nodes, out=tmp_path, resume=True).save(tmp_path, overwrite=True)
    assert list_names(directory) == ["epoch_9.pt"]
    (directory / "00001.safetensors").write_text("mine")
    with pytest.raises(FileExistsError, match="would replace"):
        quick(nodes, out=tmp_path, overwrite=True)
    assert (directory / "00001.safetensors").read_text() == "mine"


@pytest.mark.parametrize("name", RUN_FILES)
def test_resuming_completes_an_interrupted_save(name, nodes, quick, tmp_path, monkeypatch):
    replace = Path.replace

    def replace_or_interrupt(path, target):
        if target.name == name:
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_or_interrupt)
        with pytest.raises(KeyboardInterrupt):
            quick(nodes, out=tmp_path)
    assert_same(quick(nodes, out=tmp_path, resume=True), quick(nodes))
    assert list_names(tmp_path) == RUN_FILES


@pytest.mark.parametrize("damage", ["zeroed tensors", "another step", "empty identity"])
def test_a_damaged_checkpoint_is_refused_by_name(damage, nodes, quick, unfinished):  # noqa: F811
    first = unfinished / ".checkpoint/00001.safetensors"
    path, content = {
        "zeroed tensors": (first, first.read_bytes()[:-6000] + bytes(6000)),
        "another step": (first.with_stem("00002"), first.read_bytes()),
        "empty identity": (first.with_name("identity.json"), b""),
    }[damage]
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        quick(nodes, out=unfinished, resume=True)


def test_an_edited_record_is_refused_but_a_reformatted_one_loads(nodes, quick, tmp_path):
    expected, path = quick(nodes, out=tmp_path), tmp_path / "result.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record, indent=4, sort_keys=True), newline="\r\n")
    assert torch.equal(gf.load(tmp_path).predict(nodes), expected.predict(nodes))
    record["model"]["normalise"] ^= True
    path.write_text(json.dumps(record))
    with pytest.raises(ValueError, match=r"result\.json is changed"):
        gf.load(tmp_path)


@pytest.mark.parametrize(
    "build",
    [torch.tensor, np.array, pd.Series, set, bytes, lambda x: np.array(x, object)],
    ids=["tensor", "array", "series", "set", "bytes", "objects"],
)
def test_private_attributes_are_part_of_the_data(build, nodes):
    checksums = []
    for labels in ([0, 1], [0, 1], [0, 2]):
        nodes._labels = build(labels)
        checksums.append(identity.identity(data=nodes))
    assert checksums[0] == checksums[1] != checksums[2]


def test_tables_with_other_ids_are_not_resumed(quick, tmp_path):
    user, item, day = np.random.default_rng(0).integers(10, size=(3, 400))

    def search_tables(prefix):
        events = pd.DataFrame({"user": [f"{prefix}{x}" for x in user], "item": item, "day": day})
        tables = gf.read(events, source="user", target="item", time="day")
        return quick(tables, runs=0, layers=1, out=tmp_path, resume=True)

    assert search_tables("a").seconds == search_tables("a").seconds
    with pytest.raises(FileExistsError, match="differs in: data"):
        search_tables("b")


def test_another_version_does_not_resume(nodes, quick, unfinished, monkeypatch):  # noqa: F811
    monkeypatch.setattr(identity, "compute_source_checksum", lambda: "other")
    with pytest.raises(ValueError, match="differs in: the version of gnas_fast"):
        quick(nodes, out=unfinished, resume=True)


def test_a_larger_budget_improves_a_truncated_run(nodes, quick, tmp_path, steps):  # noqa: F811
    assert quick(nodes, time_budget=5, out=tmp_path).cut_short
    step_count = len(steps)
    assert quick(nodes, time_budget=5, out=tmp_path, resume=True).cut_short
    assert len(steps) == step_count
    with pytest.raises(KeyboardInterrupt):
        quick(nodes, time_budget="1h", out=tmp_path, resume=True, progress=interrupt_at(4))
    assert gf.load(tmp_path).time_budget == 5
    assert_same(quick(nodes, time_budget="1h", out=tmp_path, resume=True), quick(nodes))
    assert not gf.load(tmp_path).cut_short


def mutate_bytes(content, generator):
    start = generator.randrange(len(content))
    stop = generator.choice([start, start + 1, start + 20, len(content)])
    return content[:start] + generator.randbytes(generator.randrange(3)) + content[stop:]


def mutate_value(value, generator):
    """`value` with one of its nested JSON values replaced."""
    if isinstance(value, dict | list) and value and generator.random() < 0.8:
        keys = list(value) if isinstance(value, dict) else range(len(value))
        key = "model" if "model" in keys and generator.random() < 0.5 else generator.choice(keys)
        value[key] = mutate_value(value[key], generator)
        return value
    return generator.choice([None, True, -1, 0, 3, 0.5, "text", [], [1], {}, {"a": 1}])


def test_loading_a_mutated_run_gives_a_result_or_a_clear_error(tmp_path):
    """The committed runs have no checksum of their record, so mutations reach every reader."""
    generator, errors = random.Random(0), []
    runs = sorted(
        path.parent for path in Path(__file__).parents[1].glob("*/format_*/*/result.json")
    )
    for number in range(400):
        run = shutil.copytree(generator.choice(runs), tmp_path / str(number))
        if number % 2:
            record = json.loads((run / "result.json").read_text())
            (run / "result.json").write_text(json.dumps(mutate_value(record, generator)))
        else:
            path = generator.choice([run / "result.json", generator.choice(sorted(run.iterdir()))])
            path.write_bytes(mutate_bytes(path.read_bytes(), generator))
        try:
            gf.load(run)
        except ValueError as error:
            errors.append((str(run), str(error)))
    assert len(errors) > 150
    assert [message for run, message in errors if run not in message] == []
