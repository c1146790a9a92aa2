"""A peer that computed something else would make every speed-up meaningless."""

from functools import partial

import pytest
import torch

from gnas_fast.bench import graphs, problems
from gnas_fast.bench.names import HGT, OURS, TORCH
from gnas_fast.bench.trials import is_available, tensors
from gnas_fast.ops import CANDIDATES
from gnas_fast.randomness import seeded

static = partial(graphs.static, 30, 120)
shop = partial(graphs.shop, 600, 3)
attention = partial(problems.attention, channels=6, heads=2)
PROBLEMS = {
    "mixed": (static, partial(problems.mixed, channels=5, names=CANDIDATES[::3])),
    "attention": (shop, attention),
    "sparse mask": (shop, partial(attention, sparse=True)),
    "relaxed": (shop, partial(attention, gates=True, prototypes=True)),
    "hgt": (partial(graphs.shop, 600, 1), partial(attention, norm=False)),
    "gcn": (static, partial(problems.conv, channels=6)),
    "gat": (static, partial(problems.conv, channels=6, heads=2)),
    "sampled": (
        lambda: graphs.neighbourhoods(static(), batches=1, seeds=4),
        partial(problems.batches, channels=6),
    ),
    "small graphs": (
        partial(graphs.small_graphs, batches=1, graphs=3),
        partial(problems.batches, channels=6, heads=2),
    ),
}


def output_and_gradient(entrant):
    call = entrant.calls[0]
    y = torch.cat([part.flatten() for part in tensors(entrant.layer(*call))])
    gradients = torch.autograd.grad(y, tensors(call[0]), torch.arange(len(y)).sin())
    return y.detach(), torch.cat([part.flatten() for part in gradients])


@pytest.mark.parametrize(("graph", "build"), PROBLEMS.values(), ids=PROBLEMS)
def test_peers_compute_what_the_layer_does(graph, build):
    with seeded(0):
        entrants = build(graph(), torch.device("cpu")).entrants
        ours = entrants.pop(OURS)()
        for name, weight in ours.layer.named_parameters():  # biases start at 0, priors at 1
            if not name.startswith("relaxed"):
                weight.data += 0.1 * torch.randn_like(weight)
    expected = output_and_gradient(ours)
    assert TORCH in entrants
    for name in filter(is_available, entrants):
        make = entrants[name]
        scale = 2 if name == HGT else 1
        for found, wanted in zip(output_and_gradient(make()), expected, strict=True):
            assert (scale * found - wanted).norm() <= 1e-4 * wanted.norm(), name


def test_the_mixed_peer_drops_edges_too():
    with seeded(0):
        problem = problems.mixed(static(), torch.device("cpu"), 4, ["const-sum-linear"], 0.5)
        peer = problem.entrants[TORCH]()
        assert not torch.equal(*(peer.layer(*peer.calls[0]) for _ in range(2)))
