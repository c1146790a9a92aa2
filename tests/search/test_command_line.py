import json
import sys

import pytest

from gnas_fast import cli, diagnosis

QUICK = ["--set", "epochs=1", "--set", "layers=1", "--set", "retrain_epochs=2"]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `gnas-fast`, and gives its exit code (or error message) and what it printed."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gnas-fast", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capsys.readouterr()

    return run


def test_search_prints_and_saves_what_it_found(command, tmp_path):
    code, printed = command("search", "demo", "--runs", 2, "--out", tmp_path, *QUICK)
    record = json.loads((tmp_path / "result.json").read_text())
    assert code == 0
    assert "user reads item along" in printed.out
    assert f"{sum(record['test']) / 2:.4f}" in printed.out
    assert "retrain" in printed.err
    assert (record["metric"], record["search_epochs"], len(record["validation"])) == ("auc", 3, 2)
    assert record["backend"] in printed.out
    assert record["search_seconds"] > 0
    assert "already holds a run" in command("search", "demo", "--out", tmp_path)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["corra"], "citeseer, citeseer-full, cora"),
        (["cora", "--data-dir", "nowhere"], "is missing"),
        (["demo", "--method", "dss"], "choose from dhgas"),
        (["demo", "--set", "heads=3"], "multiple of heads"),
        (["demo", "--set", "epochs"], "NAME=VALUE"),
        (["demo", "--set", "epochs=1.5"], "epochs must be an integer"),
    ],
)
def test_mistakes_get_a_message_and_no_traceback(command, arguments, message):
    code, printed = command("search", *arguments)
    assert code != 0
    assert message in f"{code} {printed.err}"


def test_reproduce_lists_the_studies_and_refuses_others(command):
    assert "dss-spaces" in command("reproduce")[1].out
    assert "choose from" in command("reproduce", "dds")[0]


def test_help_does_not_import_torch(new_process):
    printed = new_process(
        "import sys\n"
        "from gnas_fast.cli import app\n"
        "for arguments in (['--help'], ['search', '--help'], ['predict', '--help']):\n"
        "    app(arguments, standalone_mode=False)\n"
        "assert not {'torch', 'numpy', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    assert "doctor" in printed
    assert "--preset" in printed


def test_doctor_passes_here(command):
    code, printed = command("doctor")
    assert code == 0
    assert "threads" in printed.out
    assert printed.out.count(" ok\n") >= 2


def test_doctor_fails_on_a_mismatch(command, monkeypatch):
    def off_in_float32(probe):
        return {"the output": probe.h * (1.001 if probe.h.element_size() == 4 else 1)}

    monkeypatch.setattr(diagnosis, "_PROBES", {"attention": diagnosis._PROBES["attention"]})
    monkeypatch.setattr(diagnosis, "_results", lambda p: off_in_float32(p.requires_grad_(False)))
    code, printed = command("doctor")
    assert code == 1
    assert "MISMATCH in the output" in printed.out
