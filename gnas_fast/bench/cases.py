"""The list of cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from gnas_fast.bench import graphs
from gnas_fast.bench.names import GAT, GCN, GCN_SPARSE, HGT, PYG, SCATTER, TORCH, TORCH_SPARSE
from gnas_fast.bench.problems import Problem, attention, batches, conv, mixed
from gnas_fast.ops import CANDIDATES


@dataclass(frozen=True)
class Case:
    name: str
    graph: Callable[[], Any]
    problem: Callable[[Any, torch.device], Problem]
    peers: tuple[str, ...] = (TORCH, PYG, SCATTER)
    paper: bool = False  # at a paper's size; the peer can also be compiled
    large: bool = False  # also timed on one thread and on two
    gpu_only: bool = False
    quick: bool = False  # `gnas-fast bench` runs it by default

    @property
    def family(self) -> str:
        return self.name.partition("-")[0]


def _static(edges: int) -> Callable[[], graphs.Static]:
    return partial(graphs.static, edges // 10, edges)


def _sampled() -> list[graphs.Static]:
    return graphs.neighbourhoods(_static(10**6)())


_cora, _ecomm, _shop = graphs.cora, graphs.ecomm, graphs.shop
_subset = partial(mixed, channels=16)
_narrow = partial(attention, channels=8, heads=2)
_gcn, _gat = partial(conv, channels=64), partial(conv, channels=64, heads=4)
_gcn_batches, _gat_batches = partial(batches, channels=64), partial(batches, channels=64, heads=4)
_GCN, _GAT = (TORCH, TORCH_SPARSE, GCN, GCN_SPARSE), (TORCH, GAT)

# On a GPU, cases may be cut off by the clock, so those that matter most there come first.
CASES = (
    Case("mixed-paper", _cora, _subset, paper=True, quick=True),
    Case("attention-paper", _ecomm, _narrow, paper=True, quick=True),
    Case("mixed-10m", _static(10**7), partial(mixed, channels=32), gpu_only=True, quick=True),
    Case("attention-10m", partial(_shop, 5 * 10**6, 5), _narrow, gpu_only=True, quick=True),
    Case("attention-40m", partial(_shop, 2 * 10**7, 5), _narrow, gpu_only=True),
    Case(
        "attention-10m-wide",
        partial(_shop, 5 * 10**6, 5),
        partial(attention, channels=64, heads=4),
        gpu_only=True,
    ),
    Case("conv-gcn-40m", _static(4 * 10**7), _gcn, _GCN, gpu_only=True),
    Case("conv-gat-40m", _static(4 * 10**7), _gat, _GAT, gpu_only=True),
    Case("mixed-dropout", _cora, partial(_subset, dropout=0.6), quick=True),
    Case("mixed-all", _cora, partial(_subset, names=CANDIDATES)),
    Case("mixed-wide", _cora, partial(mixed, channels=128), quick=True),
    Case("mixed-large", _static(10**6), partial(mixed, channels=32), large=True),
    Case("attention-sparse", _ecomm, partial(_narrow, sparse=True), quick=True),
    Case("attention-gates", _ecomm, partial(_narrow, gates=True)),
    Case("attention-prototypes", _ecomm, partial(_narrow, prototypes=True)),
    Case("attention-wide", _ecomm, partial(attention, channels=64, heads=4), quick=True),
    Case(
        "attention-large",
        partial(_shop, 250_000, 10),
        partial(attention, channels=32, heads=4),
        large=True,
    ),
    Case(
        "attention-hgt",
        partial(_shop, 200_000, 1),
        partial(attention, channels=32, heads=4, norm=False),
        (TORCH, PYG, SCATTER, HGT),
    ),
    Case("conv-gcn-small", _cora, _gcn, _GCN),
    Case("conv-gat-small", _cora, _gat, _GAT, quick=True),
    Case("conv-gcn-large", _static(10**6), _gcn, _GCN, large=True, quick=True),
    Case("conv-gat-large", _static(10**6), _gat, _GAT, large=True),
    Case("batch-gcn-sampled", _sampled, _gcn_batches, (TORCH, GCN), quick=True),
    Case("batch-gat-sampled", _sampled, _gat_batches, _GAT),
    Case("batch-gcn-graphs", graphs.small_graphs, _gcn_batches, (TORCH, GCN)),
    Case("batch-gat-graphs", graphs.small_graphs, _gat_batches, _GAT, quick=True),
)
