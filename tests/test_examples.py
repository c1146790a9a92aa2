"""The programs in examples/ run, and learn what they set out to."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
CLASSIFIERS = ["pyg_object.py", "fused_layers.py", "own_loop.py"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_every_example_is_listed_and_tested():
    listed = re.findall(r"\]\((\w+\.py)\)", (EXAMPLES / "README.md").read_text())
    tested = [*CLASSIFIERS, "own_tables.py", "two_processes.py"]
    assert sorted(path.name for path in EXAMPLES.glob("*.py")) == sorted(listed) == sorted(tested)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_classifier_learns(name):
    assert run(name)["accuracy"] > 0.8


def test_tables_give_predictions_and_a_report():
    run("own_tables.py")
    best = pd.read_csv("next.csv")
    assert len(best) == 300
    own_shelf = best["customer"].map(lambda name: "ABCDE"[int(name[1:]) % 5])
    assert (best["product"].str[0] == own_shelf).mean() > 0.8
    assert "MRR" in Path("runs/shop/report.html").read_text("utf-8")


def test_two_processes_lower_the_loss():
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, EXAMPLES / "two_processes.py"]
    printed = subprocess.check_output(command, env=os.environ | loopback, text=True, timeout=300)
    first, _, last = map(float, re.findall(r"loss (\S+)", printed))
    assert last < first
