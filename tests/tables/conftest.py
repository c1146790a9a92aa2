import sys

import numpy as np
import pandas as pd
import pytest

import gnas_fast as gf
from gnas_fast import cli


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def events():
    """Sixteen days of a shop, in time order. Tests must not change it."""
    random, rows = np.random.default_rng(0), 800
    user = random.integers(30, size=rows)
    seconds = np.sort(random.integers(16 * 86_400, size=rows))
    return pd.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "item": user % 4 * 15 + random.integers(15, size=rows),
            "action": random.choice(["view", "buy"], rows),
            "ts": pd.Timestamp("2024-03-08") + pd.to_timedelta(seconds, unit="s"),
            "amount": random.integers(100, 500_000, rows) / 100,
        }
    )


@pytest.fixture(scope="session")
def users():
    number = np.arange(30)
    return pd.DataFrame(
        {
            "user": [f"u{x}" for x in number],
            "age": 20.5 + number % 11,
            "city": np.array(["Köln", "Paris, TX", "Oslo"])[number % 3],
            "group": np.array(["a", "b"])[number % 2],
        }
    )


@pytest.fixture(scope="session")
def shop():
    """`gf.read` with the shop's options."""
    usual = {"source": "user", "target": "item", "relation": "action", "time": "ts", "every": "1d"}
    return lambda table, **options: gf.read(table, **usual | options)


@pytest.fixture(scope="session")
def content():
    """All that a search would read of some tables, as plain lists."""

    def of(tables):
        data = tables.data
        slices = [
            {r: [None if x is None else x.tolist() for x in links] for r, links in part.items()}
            for part in data.graph.slices
        ]
        labels = [getattr(data, name, None) for name in ("y", "labels", "values", "train", "test")]
        return {
            "ids": {name: ids.to_pylist() for name, ids in tables.fitted.ids.items()},
            "slices": slices,
            "features": {name: x.tolist() for name, x in data.features.items()},
            "labels": [
                np.nan_to_num(np.asarray(x), nan=-9).tolist() for x in labels if x is not None
            ],
        }

    return of


@pytest.fixture(scope="session")
def brief():
    """The default search, cut to a few steps."""

    def search(tables, **changes):
        settings = {"runs": 1, "epochs": 1, "retrain_epochs": 2, "rivals": (), "refit": False}
        if isinstance(tables.data, gf.NodeData | gf.NodeValues):
            settings = settings | {"method": "gcn", "contest": False}
            del settings["epochs"], settings["contest"]
        else:
            settings |= {"layers": 1, "channels": 8, "explore": False, "examples": 200}
        return gf.search(tables, **settings | changes)

    return search


@pytest.fixture
def run(monkeypatch, capfd):
    """Runs a line of `gnas-fast`, and gives its exit code (or error message) and its output."""

    def line(text):
        monkeypatch.setattr(sys, "argv", ["gnas-fast", *text.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, capfd.readouterr()

    return line
