"""The scale of a network's input columns, and the range of its predicted values."""

from collections.abc import Sequence

import torch
from torch import Tensor

_MIN_RATIO, _MAX_RATIO = 0.01, 10.0  # of a magnitude that is left unscaled, to its reference
_MAX_SAMPLED_ENTRIES = 2**22  # of a dense matrix


def fit_column_scales(x: Tensor, rows: Tensor | None = None) -> tuple[float, ...]:
    """A factor for each column of a dense or COO matrix, or `()` if every factor would be 1.

    A column's magnitude is the geometric mean of its nonzero absolute values in `rows`. An outlying
    magnitude is scaled to the columns' median, or to 1 if that median is itself far from 1.
    """
    rows = torch.arange(len(x)) if rows is None else rows
    rows, width = rows.to(x.device), x.shape[1]
    if x.is_sparse:
        sample = x.index_select(0, rows).coalesce()
    else:
        sample = x[rows[:: len(rows) * width // _MAX_SAMPLED_ENTRIES + 1]].float().to_sparse_coo()
    columns, values = sample.indices()[1].cpu(), sample.values().detach().cpu().double()
    columns, values = columns[values != 0], values[values != 0]
    log_sums = columns.bincount(values.abs().log(), minlength=width)
    magnitudes = (log_sums / columns.bincount(minlength=width)).exp()  # NaN for an empty column
    median = float(magnitudes.nanmedian())
    ratios = magnitudes / (median if _MIN_RATIO <= median <= _MAX_RATIO else 1.0)
    is_outlier = (ratios < _MIN_RATIO) | (ratios > _MAX_RATIO)
    if not is_outlier.any():
        return ()
    return tuple(ratios.reciprocal().clamp(max=1e30).where(is_outlier, 1.0).tolist())


def compute_range(values: Tensor) -> tuple[float, float] | None:
    return (float(values.min()), float(values.max())) if len(values) else None


def clamp_to_range(values: Tensor, value_range: Sequence[float] | None) -> Tensor:
    """Gradients pass as if nothing were clamped, and a non-finite value stays non-finite."""
    if value_range is None:
        return values
    return values.detach().clamp(value_range[0], value_range[1]) + (values - values.detach())
