import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gnas_fast as gf
from gnas_fast.datasets import demo
from gnas_fast.tasks import StaticData

FEW = ["gcn-sum-relu", "gat-mean-elu", "const-max-tanh", "cos-mlp-linear", "linear-sum-sigmoid"]


@pytest.fixture
def node_fields():
    """The arguments of a small NodeData with sparse features, whose classes can be learned."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(150) % 3
    x = (torch.rand(150, 40, generator=generator) < 0.04).float()
    x[torch.arange(150), y] = 1
    edge_index = torch.randint(150, (2, 160), generator=generator)
    train, validation, test = torch.arange(45).chunk(3)
    return dict(x=x, edge_index=edge_index, y=y, train=train, validation=validation, test=test)  # noqa: C408


@pytest.fixture
def nodes(node_fields):
    return gf.NodeData(**node_fields)


@pytest.fixture
def links():
    return demo.generate(users=30, slices=8)


@pytest.fixture
def quick():
    """`gf.search` with a few epochs and candidates."""

    def search(data, method=None, **changes):
        settings = {"runs": 1, "epochs": 2, "retrain_epochs": 3}
        if isinstance(data, StaticData):
            settings |= {"candidates": FEW, "retrain_channels": 8, "contest": False, "rivals": ()}
            if method != "oneshot":
                settings |= {"subset": 5, "keep": 1}
        else:
            settings |= {"layers": 2, "channels": 8, "explore": False}
        return gf.search(data, method, **settings | changes)

    return search


@pytest.fixture
def new_process():
    def run(code, *arguments):
        command = [sys.executable, "-c", code, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def data_dir():
    if not os.environ.get("GNAS_FAST_DATA"):
        pytest.skip("GNAS_FAST_DATA does not name a folder with the public data sets")
    return Path(os.environ["GNAS_FAST_DATA"])
