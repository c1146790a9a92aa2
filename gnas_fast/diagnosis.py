"""Checking the back ends against the reference, on the machine at hand."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gnas_fast import native, ops
from gnas_fast.graph import Graph, TemporalGraph
from gnas_fast.nn import DHGAConv, FusedConv, MixedOp
from gnas_fast.ops.backends import BACKENDS
from gnas_fast.randomness import seeded

TOLERANCE = 1e-4
_CHANNELS = 20  # wide enough for a GPU's tensor cores


class Check(NamedTuple):
    setup: str
    operator: str
    error: float  # the largest among the output and the gradients
    worst: str  # where it occurs

    @property
    def passed(self) -> bool:
        return self.error <= TOLERANCE


class _MixedProbe(nn.Module):
    """A layer on a small random graph. Inputs are parameters, to get their gradients."""

    def __init__(self, layer: nn.Module, nodes: int = 12) -> None:
        super().__init__()
        self.graph, self.layer = Graph(_generate_edges(nodes), nodes), layer
        self.x = nn.Parameter(torch.randn(nodes, _CHANNELS))

    def forward(self) -> Tensor:
        return self.layer(self.x, self.graph.to(self.x.device))


class _AttentionProbe(nn.Module):
    def __init__(self, nodes: int = 20, window: int = 3, channels: int = 8) -> None:
        super().__init__()
        slices = [{("a", "to", "b"): _generate_edges(nodes)} for _ in range(window)]
        self.graph = TemporalGraph({"a": nodes, "b": nodes}, slices).with_reverse_relations()
        self.h = nn.Parameter(torch.randn(2, window, nodes, channels))
        self.gate = nn.Parameter(torch.randn(window, window, 2))
        self.layer = DHGAConv(channels, self.graph.metadata(), window, heads=2)

    def forward(self) -> Tensor:
        h = dict(zip(self.graph.num_nodes, self.h, strict=True))
        return torch.cat([*self.layer(h, self.graph.to(self.h.device), gate=self.gate).values()])


def _generate_edges(node_count: int) -> Tensor:
    """Node 0 is a hub, whose edges a GPU splits into segments."""
    return (node_count * torch.rand(2, 6 * node_count) ** 4).long()


_PROBES: dict[str, Callable[[], nn.Module]] = {
    "mixed": lambda: _MixedProbe(MixedOp(_CHANNELS, [*ops.CANDIDATES, "identity", "none"])),
    "conv": lambda: _MixedProbe(FusedConv(_CHANNELS, 8, "gat-sum-elu", heads=2)),
    "attention": _AttentionProbe,
}


def check_backends() -> Iterator[Check]:
    """Every kernel, forward and backward, on each usable back end and instruction set.

    Each probe runs twice, since a GPU kernel's first use, which compiles it, takes another path.
    """
    for operator, make_probe in _PROBES.items():
        with seeded(0):
            probe = make_probe()
        expected = _results(copy.deepcopy(probe).double())
        for backend, device, instructions in _setups():
            forced = native.instruction_set(instructions) if instructions else nullcontext()
            with ops.backend(backend), forced:
                runs = [_results(copy.deepcopy(probe).to(device)) for _ in range(2)]
            errors = {
                name: max(_relative_error(actual[name], expected[name]) for actual in runs)
                for name in expected
            }
            worst = max(errors, key=errors.__getitem__)
            yield Check(f"{backend} ({instructions or device})", operator, errors[worst], worst)


def _setups() -> Iterator[tuple[str, torch.device, str | None]]:
    devices = [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]
    for backend, reason in ops.available_backends().items():
        for device in devices:
            if reason is None and BACKENDS[backend].takes(device):
                for instructions in native.instruction_sets() if backend == "cpu" else [None]:
                    yield backend, device, instructions


def _results(probe: nn.Module) -> dict[str, Tensor]:
    output = probe()
    pull = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    names, parameters = zip(*probe.named_parameters(), strict=True)
    gradients = torch.autograd.grad(output, parameters, pull)
    labels = (f"the gradient of {name}" for name in names)
    return {"the output": output.detach(), **dict(zip(labels, gradients, strict=True))}


def _relative_error(found: Tensor, expected: Tensor) -> float:
    error = float((found.to(expected) - expected).norm() / expected.norm())
    return math.inf if math.isnan(error) else error
