import json
import platform
from functools import partial
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from gnas_fast.bench import graphs, machine, problems, tables
from gnas_fast.bench.cases import Case
from gnas_fast.bench.measure import plain_timer, watch_memory
from gnas_fast.bench.names import OURS, PYG, STEP
from gnas_fast.bench.trials import Trial
from gnas_fast.cli import app

CPU = torch.device("cpu")
ROOT = Path(__file__).parents[2]
LIMITS = {"bytes_per_second": 10**10, "flops_per_second": 10**11}
TINY = Case("mixed-tiny", partial(graphs.static, 20, 60), partial(problems.mixed, channels=4))


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks import page, store

    return page, store


def test_the_command_times_a_case_beside_its_peer(monkeypatch, tmp_path):
    monkeypatch.delenv("GNAS_FAST_DATA", raising=False)
    out = tmp_path / "results.json"
    arguments = ["bench", "--only", "conv-gat-small", "--seconds", "0", "--out", str(out)]
    shown = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    records = json.loads(out.read_text())["records"]
    assert {record["contestant"] for record in records} == {OURS, "PyTorch eager", "GATConv"}
    assert all(0 < r["p10"] <= r["median"] <= r["p90"] for r in records)
    assert tables.duration(records[0]["median"]) in shown
    assert "new file" in str(CliRunner().invoke(app, arguments).exception)


def test_an_unknown_case_is_answered_with_the_known_ones():
    assert "mixed-paper" in str(CliRunner().invoke(app, ["bench", "--only", "nope"]).exception)


def test_a_peer_may_run_out_of_memory_but_our_layer_may_not():
    def exhausted(step, rounds):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        Trial(TINY, OURS, STEP, CPU).run(exhausted, 0)
    records = [
        Trial(TINY, OURS, STEP, CPU).run(plain_timer, 0),
        Trial(TINY, PYG, STEP, CPU).run(exhausted, 0),
    ]
    results = {"machine": machine.describe(CPU), "limits": LIMITS, "records": records}
    made = {name: make(results) for name, make in tables.TABLES.items()}
    assert made["layers"].rows[0][-3:] == ["n/a", "n/a", "PyG eager: out of memory"]


def test_memory_counts_what_torch_does_not_see():
    growth = watch_memory(CPU)
    if platform.libc_ver()[0] != "glibc" or growth() is None:
        pytest.skip("needs Linux and glibc")
    block = b"x" * 40_000_000
    del block
    assert 35e6 < growth() < 50e6


def test_a_rerun_replaces_only_its_own_records(suite):
    _, store = suite
    old = {"machine": {"threads": 2}, "records": [{"case": c, "median": 1} for c in "ab"]}
    merged = store.merged(old, [{"case": "a", "median": 2}])
    assert merged["records"] == [{"case": "a", "median": 2}, {"case": "b", "median": 1}]
    with pytest.raises(ValueError, match="threads is 4"):
        store.check_same_machine(old, {"machine": {"threads": 4}})


def test_the_docs_show_the_saved_results(suite):
    page, store = suite
    text = page.PAGE.read_text("utf-8")
    assert text == page.filled(text, store.read("cpu"), store.read("cuda")), (
        "run python -m benchmarks --redraw"
    )
