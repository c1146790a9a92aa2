"""The shortcuts for hubs and for many small slices change no statistic."""

import numpy as np
import pytest
import torch
from scipy import sparse

import gnas_fast as gf
from gnas_fast.spaces import history
from gnas_fast.tasks import link_rules


@pytest.mark.parametrize("has_hub", [False, True])
def test_paths_are_counted_from_the_cheaper_side(has_hub):
    dense = np.random.default_rng(0).random((200, 30)) < (0.02 if has_hub else 0.6)
    dense[:, 0] |= has_hub
    links = sparse.csr_array(dense.astype(np.float32))
    u, v = divmod(np.arange(10 * 30), 30)
    paths = link_rules.count_paths_by_target(links[:10], links, links.T.tocsr())
    assert (paths is not None) == has_hub
    expected = (dense.astype(int) @ dense.T @ dense)[u, v]
    np.testing.assert_array_equal(link_rules.common_neighbours(links, u, v, False), expected)


@pytest.mark.parametrize("time", [0, 1, 37, 80])
def test_joining_slices_once_gives_the_same_pair_features(time, monkeypatch):
    edges = torch.randint(9, (80, 2, 3), generator=torch.Generator().manual_seed(0))
    slices = [{("a", f"r{t % 3}", "b"): x} if t % 7 else {} for t, x in enumerate(edges)]
    graph = gf.TemporalGraph({"a": 9, "b": 9}, slices).with_reverse_relations()
    pairs = torch.cartesian_prod(torch.arange(9), torch.arange(9)).T
    actual = history.History(graph, time).pairs(("a", "b"), pairs, {})
    monkeypatch.setattr(history, "_MANY_SLICES", 1000)
    assert torch.equal(actual, history.History(graph, time).pairs(("a", "b"), pairs, {}))
