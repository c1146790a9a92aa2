"""The main commands on an installed package. `.ci/plain-install` runs this outside the checkout."""

import subprocess
from importlib.util import find_spec

import numpy as np
import pandas as pd
import torch

import gnas_fast as gf


def run_command(arguments: str) -> None:
    subprocess.run(["gnas-fast", *arguments.split()], check=True)


def check_static_search() -> None:
    labels = torch.arange(150) % 3
    features = torch.eye(3)[labels] + 0.2 * torch.randn(150, 3)
    splits = torch.arange(150).chunk(3)
    data = gf.NodeData(features, torch.randint(150, (2, 300)), labels, *splits)
    print(gf.search(data, runs=1, epochs=1, retrain_epochs=20, out="static"))
    result = gf.load("static")
    assert result.backend == "cpu", result.backend
    assert {"mlp", "gcn"} <= result.baselines.keys(), result.notes
    assert result.test[0] > 0.8, result.test
    assert len(result.predict(data)) == 150


def check_temporal_search() -> None:
    user, item, day = np.random.default_rng(0).integers(30, size=(3, 1000))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(day // 3, "D")
    pd.DataFrame({"user": user, "item": item + 100, "ts": dates}).to_csv("events.csv", index=False)
    run_command(
        "search events.csv --source user --target item --time ts --every 1d --budget 15s "
        "--runs 1 --quiet --out temporal"
    )
    assert gf.load("temporal").backend == "cpu"
    run_command("predict temporal --top 3 --out next.csv")
    assert len(pd.read_csv("next.csv")) == 90


if __name__ == "__main__":
    assert not any(map(find_spec, ["torch_geometric", "ray"])), "a plain install has no extras"
    torch.manual_seed(0)
    run_command("doctor")
    check_static_search()
    check_temporal_search()
    run_command("bench --only conv-gat-small --seconds 0")
