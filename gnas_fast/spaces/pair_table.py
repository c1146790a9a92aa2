"""Looking up and pruning values that belong to pairs of nodes."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gnas_fast.graph.neighbours import Array

_BUFFER = 2**20  # entries of a dense block


class PairTable(NamedTuple):
    """A row of values for some pairs. All other pairs have zeros."""

    keys: Array  # source · targets + target, sorted
    targets: int
    values: Array  # [keys, width]

    def at(self, source: Array, target: Array) -> Array:
        found = np.zeros((len(source), self.values.shape[1]), self.values.dtype)
        asked, place = matches(source * self.targets + target, self.keys)
        found[asked] = self.values[place]
        return found


def distinct(keys: Array) -> Array:
    """`np.unique`, which takes several times as long on integers."""
    keys = np.sort(keys, axis=None)
    return keys[np.diff(keys, prepend=keys[:1] - 1) != 0]


def matches(keys: Array, among: Array) -> tuple[Array, Array]:
    """The places of the `keys` that are in the sorted `among`, and their places there."""
    place = among.searchsorted(keys)
    asked = np.flatnonzero(place < len(among))
    asked = asked[among[place[asked]] == keys[asked]]
    return asked, place[asked]


def sample(count: int, most: int, seed: int) -> Array:
    """Sorted places below `count`: all, or `most` of them at random."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows that fit a dense block."""
    step = _BUFFER // max(width, 1) + 1
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def product_blocks(rows: int, width: int) -> Iterator[slice]:
    """Runs of rows of a sparse product. Each run pays for `width`, and rows are seldom full."""
    return blocks(rows, max(width // 16, _BUFFER // 128))


def rows_of(matrix: Any) -> Array:
    """The row of each entry of a CSR matrix."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def entries(matrix: Any, row: Array, column: Array) -> Array:
    """`matrix[row, column]` for a sorted `row`. SciPy would scan or sort each row of a product."""
    height, width = matrix.shape
    found, lengths = np.zeros(len(row), matrix.dtype), np.diff(matrix.indptr)
    dense, wanted = (
        np.zeros(min(height * width, _BUFFER + width), matrix.dtype),
        row * width + column,
    )
    starts = row.searchsorted(np.arange(height + 1)).tolist()
    for block in blocks(height, width):
        held = slice(matrix.indptr[block.start], matrix.indptr[block.stop])
        asked = slice(starts[block.start], starts[block.stop])
        if asked.start < asked.stop and held.start < held.stop:
            cells = (np.arange(block.stop - block.start) * width).repeat(lengths[block])
            cells += matrix.indices[held]
            dense[cells] = matrix.data[held]
            found[asked] = dense[wanted[asked] - block.start * width]
            dense[cells] = 0
    return found


def strongest(matrix: Any, most: int) -> Any:
    """The `most` largest entries in each row of a positive float32 CSR matrix, ties or not."""
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) <= most:
        return matrix
    row, long = rows_of(matrix), np.flatnonzero(lengths > most)
    order = np.sort(row << 32 | matrix.data.view(np.int32))  # positive floats sort as their bits
    least = np.zeros(len(lengths), np.int32)
    least[long] = order[matrix.indptr[long + 1] - most] & 0xFFFFFFFF
    bar = least.view(np.float32).repeat(lengths)
    kept, tied = matrix.data > bar, np.flatnonzero(matrix.data == bar)
    room = np.zeros(len(lengths), np.int64)
    above = order.searchsorted(long << 32 | least[long], "right")
    room[long] = most - (matrix.indptr[long + 1] - above)
    earlier = np.arange(len(tied)) - row[tied].searchsorted(row[tied])
    kept[tied[earlier < room[row[tied]]]] = True
    kept = np.flatnonzero(kept)
    pointers = kept.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return type(matrix)((matrix.data[kept], matrix.indices[kept], pointers), matrix.shape)
