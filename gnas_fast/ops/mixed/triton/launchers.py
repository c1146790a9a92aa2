"""The mixed operation's kernels, bound to their tile sizes."""

from functools import cache
from weakref import WeakKeyDictionary

import torch

from gnas_fast.ops.gpu import tiling
from gnas_fast.ops.gpu.launch import Launcher
from gnas_fast.ops.mixed.candidates import AGGREGATORS, COEFFICIENTS, Candidates
from gnas_fast.ops.mixed.triton import backward_kernels, edge_kernels, forward_kernels

ANY_KIND = -1
MIXED_SOURCE_UNROLL = 2  # by source, an edge of any kind has three rows in flight
_SOURCE_ONLY = [COEFFICIENTS.index(name) for name in ("const", "gcn", "linear")]

_kinds: WeakKeyDictionary[Candidates, int] = WeakKeyDictionary()


def get_kind(candidates: Candidates) -> int:
    """The kernels' KIND, which parts.py describes."""
    if (kind := _kinds.get(candidates)) is None:
        (coefficient, aggregator), *others = {unit[:2] for unit in candidates.units}
        is_uniform = not (others or candidates.is_replaceable) and coefficient >= 0
        kind = coefficient * len(AGGREGATORS) + aggregator if is_uniform else ANY_KIND
        _kinds[candidates] = kind
    return kind


@cache
class Launchers:
    """`dtype` is that of x, and keys the cache: each `Launcher` holds the binary for one dtype."""

    def __init__(
        self,
        device: torch.device,
        dtype: torch.dtype,
        in_channels: int,
        channels: int,
        projects: bool,
        kind: int,
        allow_tf32: bool,
    ) -> None:
        constants = {"IN": in_channels, "C": channels, "KIND": kind, "PROJECTS": projects}
        edge_tile, vector_tile = (
            tiling.choose_edge_tile(channels),
            tiling.choose_vector_tile(channels),
        )
        matrix_tile = tiling.choose_matrix_tile(channels, allow_tf32)
        input_tile = tiling.choose_matrix_tile(in_channels, allow_tf32)
        if not projects:
            input_tile |= vector_tile
        unroll = edge_tile["UNROLL"]

        def bind(function: object, tile: tiling.Tile, **options: int) -> Launcher:
            return Launcher(function, device, **constants | tile | options)

        self.project_sources = bind(forward_kernels.project_sources, matrix_tile)
        self.aggregate_segments = bind(edge_kernels.aggregate_segments, edge_tile)
        self.complete_aggregates = bind(forward_kernels.complete_aggregates, matrix_tile)
        self.mix_candidates = bind(forward_kernels.mix_candidates, vector_tile, UNROLL=4)
        self.backpropagate_targets = bind(backward_kernels.backpropagate_targets, matrix_tile)
        self.backpropagate_edges = bind(
            edge_kernels.backpropagate_edges,
            edge_tile,
            SOURCE_UNROLL=min(unroll, MIXED_SOURCE_UNROLL) if kind == ANY_KIND else unroll,
        )
        self.backpropagate_sources = bind(
            backward_kernels.backpropagate_sources,
            matrix_tile,
            maxnreg=255,  # else ptxas prefers to spill
        )
        self.backpropagate_inputs = bind(
            backward_kernels.backpropagate_inputs,
            input_tile | tiling.SUM_TILE,
        )
        self.edge_rows, self.vector_rows = edge_tile["ROWS"], vector_tile["ROWS"]
        self.matrix_rows, self.input_rows = matrix_tile["ROWS"], input_tile["ROWS"]
        self.reads_targets = kind // len(AGGREGATORS) not in _SOURCE_ONLY
