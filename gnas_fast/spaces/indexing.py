"""Gathers and sums by an index with duplicates, whose results are the same bits on every run.

On CUDA, `index_add` and the gradients of `gather` and `index_select` accumulate with atomics, in no
fixed order. `index_put(accumulate=True)`, which is also the gradient of `x[index]`, sorts the index
instead, and can be captured in a CUDA graph. On a CPU it is the slow and unordered one.
"""

from torch import Tensor


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]` for a one-dimensional int64 `index`."""
    if not x.is_cpu:
        return x[index]
    # The gradient of `gather` is faster than that of `index_select`.
    return x.gather(0, index.view(-1, *[1] * (x.dim() - 1)).expand(-1, *x.shape[1:]))


def add_rows(x: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """`x.index_add(0, index, rows)`."""
    if not x.is_cpu:
        return x.index_put((index,), rows, accumulate=True)
    return x.index_add(0, index, rows)
