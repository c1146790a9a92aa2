"""Rows of input features, held in the form that projects fastest."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnas_fast.spaces.dropout import dropout

_SPARSE_BELOW = 0.1  # share of nonzeros
# The sparse product's gradient sums a column's nonzeros in one thread. On a GPU, the dense product
# is used up to this number of entries.
_MAX_DENSE_GPU_ENTRIES = 2**24


class DenseRows:
    def __init__(self, x: Tensor) -> None:
        self.x = x

    def project(self, weight: Tensor, rate: float) -> Tensor:
        """`dropout(x) @ weight`."""
        return dropout(self.x, rate) @ weight


class _Pattern(NamedTuple):
    """Where a sparse matrix has its nonzeros, row by row."""

    offsets: Tensor  # [rows + 1]
    columns: Tensor  # [nonzeros]

    @classmethod
    def of(cls, sorted_rows: Tensor, columns: Tensor, num_rows: int) -> "_Pattern":
        bounds = torch.arange(num_rows + 1, device=columns.device)
        return cls(torch.searchsorted(sorted_rows, bounds), columns)

    def multiply(self, values: Tensor, dense: Tensor) -> Tensor:
        # At narrow widths embedding_bag is faster than the CSR product.
        return torch.nn.functional.embedding_bag(
            self.columns,
            dense.detach().contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=values,
            include_last_offset=True,
        )


class SparseRows:
    def __init__(self, x: Tensor) -> None:
        x = x.to_sparse_coo().coalesce()
        rows, columns = x.indices()
        sorted_columns, self.column_order = columns.sort(stable=True)
        self.values = x.values()
        self.by_row = _Pattern.of(rows, columns, x.shape[0])
        self.by_column = _Pattern.of(sorted_columns, rows[self.column_order], x.shape[1])

    def project(self, weight: Tensor, rate: float) -> Tensor:
        """`dropout(x) @ weight`. Dropping a zero changes nothing, so only nonzeros draw."""
        return _SparseProduct.apply(weight, dropout(self.values, rate), self)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, values: Tensor, x: SparseRows) -> Tensor:
        ctx.x = x
        ctx.save_for_backward(values)
        return x.by_row.multiply(values, weight)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        values = ctx.saved_tensors[0].index_select(0, ctx.x.column_order)
        return ctx.x.by_column.multiply(values, gradient), None, None


def feature_rows(
    x: Tensor, rows: Tensor, normalise: bool, like: Tensor, scales: Sequence[float] = ()
) -> DenseRows | SparseRows:
    """The given rows of a dense or COO matrix, fit to multiply `like`. No other row is read."""
    rows = rows.to(x.device)
    x = _sparse_rows(x, rows) if x.is_sparse else x.index_select(0, rows)
    x = x.to(like.device, like.dtype)
    x = x * like.new_tensor([scales]) if scales else x
    x = unit_rows(x) if normalise else x
    needs_dense = x.requires_grad or (not x.is_cpu and x.numel() <= _MAX_DENSE_GPU_ENTRIES)
    if not needs_dense and (x.is_sparse or x.count_nonzero() < _SPARSE_BELOW * x.numel()):
        return SparseRows(x)
    return DenseRows(x.to_dense())


def _sparse_rows(x: Tensor, rows: Tensor) -> Tensor:
    """`x.index_select(0, rows)` would pass over all the nonzeros."""
    x = x.coalesce()
    owners, columns = x.indices()
    first = torch.searchsorted(owners, rows)
    sizes = torch.searchsorted(owners, rows, right=True) - first
    row = torch.repeat_interleave(sizes)
    places = (first - sizes.cumsum(0) + sizes)[row] + torch.arange(len(row), device=x.device)
    return torch.sparse_coo_tensor(
        torch.stack([row, columns[places]]),
        x.values()[places],
        (len(rows), x.shape[1]),
        is_coalesced=True,
        check_invariants=False,
    )


def unit_rows(x: Tensor) -> Tensor:
    """A dense or COO matrix with each row scaled to length 1. A row of zeros stays."""
    lengths = (x * x).sum(1).to_dense().sqrt()
    return x * lengths.masked_fill(lengths == 0, 1).reciprocal().unsqueeze(1)
