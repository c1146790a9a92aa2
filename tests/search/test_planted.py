"""Each search finds the one thing that solves a planted task."""

import pytest
import torch

import gnas_fast as gf
from gnas_fast.datasets import demo


def largest_leaf_task(roots=240, leaves=4):
    """A root's class is the channel in which one of its leaves stands out.

    Each channel sums to zero over a root's leaves, and all roots have equally many. So a linear
    function of sums or means is the same for every root, and only a maximum sees the class.
    """
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(roots) % 2
    x = torch.randn(roots, leaves, 2, generator=generator) * (0.2 + 2 * torch.eye(2)[y, None])
    x = torch.cat([torch.zeros(roots, 2), (x - x.mean(1, keepdim=True)).flatten(0, 1)])
    leaf = torch.arange(roots * leaves)
    edge_index = torch.stack([roots + leaf, leaf // leaves])
    labels = torch.cat([y, torch.full_like(leaf, -1)])
    return gf.NodeData(x, edge_index, labels, *torch.arange(roots).chunk(3))


BLIND = [f"{e}-{aggregator}-linear" for e in ("const", "gcn") for aggregator in ("sum", "mean")]
SMALL = {"runs": 1, "epochs": 30, "channels": 8, "dropout": 0.0, "retrain_epochs": 40}
SMALL |= {"retrain_channels": 8, "retrain_dropout": 0.0, "retrain_rate": 0.02}
SMALL |= {"contest": False, "rivals": ()}


@pytest.mark.parametrize(("method", "more"), [("dss", {"subset": 4, "keep": 1}), ("oneshot", {})])
def test_cell_search_finds_the_maximum(method, more):
    candidates = [*BLIND, "const-max-linear"]
    result = gf.search(largest_leaf_task(), method, candidates=candidates, **SMALL, **more)
    assert "const-max-linear" in str(result.architecture)
    assert result.test[0] > 0.9


def test_no_cell_solves_it_without_the_maximum():
    result = gf.search(largest_leaf_task(), "oneshot", candidates=BLIND, **SMALL | {"epochs": 3})
    assert result.test[0] < 0.65


@pytest.mark.parametrize("lag", [0, 2])
def test_dhgas_finds_the_lag_and_the_relation(lag):
    data = demo.generate(users=150, slices=8, lag=lag)
    result = gf.search(data, runs=1, budget=2, layers=1, explore=False, retrain_epochs=60)
    layout = result.architecture
    named = [(t - s, layout.relations[r]) for t, s, r in layout.layers[0].blocks]
    assert [block for block in named if block[1][2] == "user"] == [
        (lag, ("item", "rev_view", "user"))
    ]
    assert result.test[0] > 0.85
