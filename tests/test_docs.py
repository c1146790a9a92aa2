"""The manual's examples run."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
RUNNABLE = ["layers", "extending", "pyg", "module", "report"]


def run(page, names):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    assert examples
    exec("\n".join(examples), names)


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in RUNNABLE)])
def test_the_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(page, {})


def test_the_examples_from_tables_to_predictions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    user, item = np.random.default_rng(0).integers(30, size=(2, 600))
    times = pd.date_range("2024-01-01", periods=600, freq="20min")
    events = pd.DataFrame({"user": [f"u{x}" for x in user], "item": item, "ts": times})
    events.assign(action="buy")[:500].to_csv("events.csv")
    events.assign(action="buy")[500:].to_csv("newer_events.csv")
    names = {}
    run("docs/tables.md", names)
    run("docs/predictions.md", names)
    assert len(names["result"].predict(top=2)) == 60
