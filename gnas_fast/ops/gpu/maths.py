"""Elementary device functions. The interpreter has no libdevice. All propagate NaN."""

import math

import torch
import triton
import triton.language as tl

LOG2_E = tl.constexpr(math.log2(math.e))  # softmax scores are kept in base 2
EMPTY_MAX = tl.constexpr(torch.finfo(torch.float32).min)  # finite, because −∞ − −∞ is NaN
MASKED_SCORE = tl.constexpr(-math.inf)
ROUNDING_BOUND = tl.constexpr(2.0**-20)  # of a dot product, relative to the sum of its |terms|


@triton.jit
def update_running_max(row_max: tl.tensor, block_max: tl.tensor) -> tl.tuple:
    """The maximum of two parts of a softmax, and the factor that rescales each part to it."""
    new_max = tl.maximum(row_max, block_max)
    return new_max, tl.exp2(row_max - new_max), tl.exp2(block_max - new_max)


@triton.jit
def compute_baseline(terms: tl.tensor) -> tl.tuple:
    """The softmax-weighted mean of a row's weight gradients, and a bound on its rounding error.

    `terms` is the row's aggregate times its gradient.
    """
    error_bound = ROUNDING_BOUND * tl.sum(tl.abs(terms), 1, keep_dims=True)
    return tl.sum(terms, 1, keep_dims=True), error_bound


@triton.jit
def subtract_baseline(
    weight_grad: tl.tensor, baseline: tl.tensor, error_bound: tl.tensor
) -> tl.tensor:
    """Exactly 0 for the edge that dominates a saturated softmax.

    The two values are then equal but for rounding, which large features would amplify.
    """
    difference = weight_grad - baseline
    return tl.where(tl.abs(difference) < error_bound, 0.0, difference)


@triton.jit
def invert_or_zero(x: tl.tensor) -> tl.tensor:
    return tl.where(x == 0, 0.0, 1 / x)


@triton.jit
def relu(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x)


@triton.jit
def expm1(x: tl.tensor) -> tl.tensor:
    """For x ≤ 0."""
    series = x * tl.fma(x, tl.fma(x, tl.fma(x, tl.fma(x, 1 / 120, 1 / 24), 1 / 6), 1 / 2), 1.0)
    return tl.where(x > -0.125, series, tl.exp2(x * LOG2_E) - 1)


@triton.jit
def log1p(x: tl.tensor) -> tl.tensor:
    """For x in [0, 1], as 2 atanh(x / (2 + x)). The last term also stands for those after it."""
    y = x / (2 + x)
    s = y * y
    return 2 * y * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s / 10)))))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    below = expm1(-2 * tl.abs(x))
    return tl.where(x < 0, below, -below) / (2 + below)


@triton.jit
def gelu(x: tl.tensor) -> tl.tuple:
    """The value and the derivative."""
    cdf = 0.5 + 0.5 * tl.erf(x * 0.7071067812)
    return x * cdf, cdf + x * tl.exp(-0.5 * x * x) * 0.3989422804
