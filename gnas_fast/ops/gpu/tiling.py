"""Tile sizes and product precision, by width."""

import math
from typing import Any

import torch

MIN_DOT_SIZE = 16  # of each side of `tl.dot`
EDGE_TILE_THREADS, EDGE_UNROLL = 32, 4
VECTOR_TILE_SIZE = 512  # floats
MATRIX_TILE_ROWS, MATRIX_TILE_SIZE = 64, 8192
TENSOR_CORE_WIDTHS = range(17, 257)  # narrower tiles gain nothing; wider ones exceed shared memory

Tile = dict[str, Any]  # constants and options for a `Launcher`
SUM_TILE: Tile = {"SUM_ROWS": 32, "SUM_COLUMNS": 64}  # for sums of partial gradients


def choose_edge_tile(width: int) -> Tile:
    """For edge loops: ROWS segments side by side, and UNROLL edges of each in flight.

    Each thread holds one vector of a row. Fusing products into sums is off, so that a score that
    the backward pass recomputes has the same bits as in the forward pass.
    """
    columns = round_to_power_of_two(width)
    return {
        "COLUMNS": columns,
        "ROWS": max(EDGE_TILE_THREADS * math.gcd(width, 4) // columns, 1),
        "UNROLL": max(min(EDGE_UNROLL, 512 // columns), 1),
        "num_warps": 1,
        "enable_fp_fusion": False,
    }


def choose_vector_tile(width: int) -> Tile:
    """For elementwise kernels."""
    columns = round_to_power_of_two(width)
    return {"COLUMNS": columns, "ROWS": max(VECTOR_TILE_SIZE // columns, 1), "num_warps": 4}


def choose_matrix_tile(width: int, allow_tf32: bool) -> Tile:
    """For kernels that multiply rows by matrices."""
    columns = max(round_to_power_of_two(width), MIN_DOT_SIZE)
    rows = max(min(MATRIX_TILE_ROWS, MATRIX_TILE_SIZE // columns), MIN_DOT_SIZE)
    precision = "tf32" if allow_tf32 else "tf32x3"
    return {
        "COLUMNS": columns,
        "ROWS": rows,
        "PRECISION": precision if width in TENSOR_CORE_WIDTHS else "ieee",
        "num_warps": 4 if columns <= 32 else 8,
    }


def is_tf32_allowed() -> bool:
    """Follows `torch.set_float32_matmul_precision`, and the settings that replace it."""
    return torch.backends.cuda.matmul.fp32_precision == "tf32"


def round_to_power_of_two(width: int) -> int:
    return 1 << (width - 1).bit_length()


def count_blocks(count: int, block_size: int) -> int:
    return -(-count // block_size)
