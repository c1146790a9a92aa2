"""How near two nodes are in a graph, given as a sparse matrix: by walks, and by vectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces.pair_table import distinct, entries, product_blocks, strongest

WIDTH = 64  # of a node's vector
_BEAM = 64  # the nodes from which a bounded walk goes on, and the edges that it takes from each
_RANK = 32
_POWER_STEPS = 3
_CACHED = 2**11  # pairs whose vectors are gathered at a time


def walks(matrix: Any, u: Array, v: Array) -> Array:
    """[pairs, 3]: common neighbours, and the weight of walks of two and three steps.

    `u` must be sorted. This is exact, so a hub costs as much as it has neighbours.
    """
    common, two, three = np.zeros((3, len(u)))
    sources, row = np.unique(u, return_inverse=True)
    for block in product_blocks(len(sources), matrix.shape[0]):
        these = slice(*row.searchsorted([block.start, block.stop]))
        rows, last = row[these] - block.start, matrix[v[these]].tocoo()
        first = matrix[sources[block]]
        for total, reach in [(two, first), (three, first @ matrix)]:
            weight = entries(reach, rows[last.row], last.col) * last.data
            total[these] = np.bincount(last.row, weight, len(rows))
            if total is two:
                common[these] = np.bincount(last.row, weight > 0, len(rows))
    return np.stack([np.log1p(common), compressed(two, 2), compressed(three, 3)], 1)


def compressed(weight: Array, steps: int) -> Array:
    """The weight of walks of so many steps, at about unit size."""
    return np.log1p(10.0 ** (2 + steps) * weight) / 2


class BoundedWalks:
    """Walks along the strongest edges alone, so that a step costs a source `_BEAM`² at most."""

    def __init__(self, matrix: Any, targets: slice) -> None:
        self._step = strongest(matrix, _BEAM)
        self._last, self._targets = strongest(matrix[:, targets], _BEAM), targets

    def reach(self, sources: Array) -> tuple[Any, Any]:
        """Sparse [sources, targets]: the weights of walks of two and of three steps."""
        two = self._step[sources] @ self._step
        return two[:, self._targets], strongest(two, _BEAM) @ self._last


def noise(rows: int, seed: int, width: int = WIDTH) -> Array:
    """A random vector per node, which later nodes do not change."""
    return np.random.default_rng(seed).standard_normal((rows, width), np.float32)


def smoothed(matrix: Any, x: Array, steps: Sequence[int]) -> list[Array]:
    """Unit rows of `x` after so many smoothing steps. Those of one community are then alike."""
    found = []
    for step in range(1, steps[-1] + 1):
        x = 0.25 * x + 0.75 * (matrix @ x)
        if step in steps:
            found.append(unit(x))
    return found


def unit(x: Array) -> Array:
    return x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-20)


def spectrum(matrix: Any) -> tuple[Array, Array]:
    """Rows' and columns' vectors, whose products approximate `matrix`; strongest axis first.

    The rows' have unit length. Empty rows and columns, often most, cost nothing and get zeros.
    """
    lefts, rights = (np.zeros((size, _RANK), np.float32) for size in matrix.shape)
    rows, columns = np.flatnonzero(np.diff(matrix.indptr)), distinct(matrix.indices)
    matrix, right = matrix[rows][:, columns], noise(len(columns), 0, _RANK)
    for _ in range(_POWER_STEPS + 1):
        right = matrix.T @ (matrix @ right)
        squares, axes = np.linalg.eigh((right.T @ right).astype(np.float64))
        scale = np.where(squares > 1e-6 * squares[-1], np.maximum(squares, 1e-30) ** -0.5, 0)
        right = right @ (axes * scale)[:, ::-1].astype(np.float32)
    lefts[rows], rights[columns] = unit(matrix @ right), right
    return lefts, rights


def products(left: Array, right: Array, u: Array, v: Array) -> Array:
    """The inner products of `left[u]` and `right[v]`."""
    found = np.empty(len(u), left.dtype)
    for start in range(0, len(u), _CACHED):
        these = slice(start, start + _CACHED)
        found[these] = np.einsum("pc,pc->p", left.take(u[these], 0), right.take(v[these], 0))
    return found
