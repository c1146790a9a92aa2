"""The parts of a candidate, as device functions. A program runs one, so no branch diverges.

A kernel's KIND is `coefficient · 4 + aggregator` if all its candidates share these, and -1
otherwise. The compiler then removes the branches of the other kinds.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gnas_fast.ops.gpu.maths import LOG2_E, expm1, invert_or_zero, log1p, relu, tanh
from gnas_fast.ops.gpu.tiles import load_vector
from gnas_fast.ops.mixed import candidates


def _enumerate_codes(names: tuple[str, ...]) -> list[tl.constexpr]:
    return [tl.constexpr(code) for code in range(len(names))]


CONST, GCN, GAT, SYM_GAT, COS, LINEAR, GENE_LINEAR = _enumerate_codes(candidates.COEFFICIENTS)
SUM, MEAN, MAX, MLP = _enumerate_codes(candidates.AGGREGATORS)
SIGMOID, TANH, RELU, LEAKY_RELU, RELU6, ELU, _, SOFTPLUS = _enumerate_codes(candidates.ACTIVATIONS)
IDENTITY, NONE = tl.constexpr(candidates.IDENTITY), tl.constexpr(candidates.NONE)
AGGREGATOR_COUNT = tl.constexpr(len(candidates.AGGREGATORS))
FIELD_COUNT = tl.constexpr(len(candidates.Unit._fields))


class Candidate(NamedTuple):
    """The fields of a `Unit`, as scalars on the device."""

    coefficient: tl.tensor
    aggregator: tl.tensor
    activation: tl.tensor
    input: tl.tensor
    output: tl.tensor
    weights: tl.tensor  # int64, like the next two
    mlp: tl.tensor
    argmax: tl.tensor


@triton.jit
def load_candidate(table: tl.tensor, k: tl.tensor, KIND: tl.constexpr) -> Candidate:
    fields = table + tl.cast(k, tl.int64) * FIELD_COUNT
    if KIND < 0:
        coefficient, aggregator = tl.load(fields), tl.load(fields + 1)
    else:
        coefficient = tl.full((), KIND // AGGREGATOR_COUNT.value, tl.int32)
        aggregator = tl.full((), KIND % AGGREGATOR_COUNT.value, tl.int32)
    return Candidate(
        coefficient,
        aggregator,
        tl.load(fields + 2),
        tl.load(fields + 3),
        tl.load(fields + 4),
        tl.load(fields + 5).to(tl.int64),
        tl.load(fields + 6).to(tl.int64),
        tl.load(fields + 7).to(tl.int64),
    )


@triton.jit
def has_softmax(candidate: Candidate) -> tl.tensor:
    return candidate.coefficient > GCN


@triton.jit
def has_statistics(candidate: Candidate) -> tl.tensor:
    return has_softmax(candidate) | (candidate.aggregator == MEAN)


@triton.jit
def reads_target(candidate: Candidate) -> tl.tensor:
    return has_softmax(candidate) & (candidate.coefficient != LINEAR)


@triton.jit
def needs_edge_grads(candidate: Candidate, skipped_inputs: tl.tensor) -> tl.tensor:
    """`skipped_inputs` has a bit for each of the first 31 inputs, set if it needs no gradient."""
    is_skipped = (skipped_inputs >> tl.minimum(candidate.input, 31)) & 1
    return (candidate.coefficient >= 0) & (is_skipped == 0)


@triton.jit
def compute_normalizers(
    candidate: Candidate, sum_exp: tl.tensor, edge_count: tl.tensor
) -> tl.tuple:
    """The factors that complete a row's softmax and its mean. Each is 1 if it does not apply."""
    return (
        tl.where(has_softmax(candidate), invert_or_zero(sum_exp), 1.0),
        tl.where(candidate.aggregator == MEAN, invert_or_zero(edge_count), 1.0),
    )


@triton.jit
def keep_larger(
    value: tl.tensor, argmax: tl.tensor, other: tl.tensor, other_id: tl.tensor, mask: tl.tensor
) -> tl.tuple:
    """The running maximum and its edge's id. The earlier edge wins a tie, and NaN always wins."""
    wins = mask & ((other > value) | (argmax < 0) | (other != other))
    return tl.where(wins, other, value), tl.where(wins, other_id, argmax)


@triton.jit
def load_attention(
    attention: tl.tensor,
    candidate: Candidate,
    column: tl.tensor,
    C: tl.constexpr,
    ROWS: tl.constexpr,
) -> tl.tuple:
    """a_src, a_dst and a_out, as whole tiles: a single row would change its layout at each use."""
    column = tl.broadcast_to(column, (ROWS, column.shape[1]))
    vectors = attention + candidate.weights * (3 * C)
    return (
        load_vector(vectors, column, C),
        load_vector(vectors + C, column, C),
        load_vector(vectors + 2 * C, column, C),
    )


@triton.jit
def _apply_leaky_relu(x: tl.tensor, NEGATIVE_SLOPE: tl.constexpr) -> tl.tuple:
    derivative = tl.where(x > 0, 1.0, NEGATIVE_SLOPE)
    return x * derivative, derivative


@triton.jit
def score_edges(
    coefficient: tl.constexpr, u: tl.tensor, v: tl.tensor, target_term: tl.tensor, vectors: tl.tuple
) -> tl.tuple:
    """The base-2 score of each edge u → v, and the derivatives of the natural score.

    These are by p = a_src ⊙ u, by q = a_dst ⊙ v, by the swapped a_src ⊙ v and a_dst ⊙ u, and by
    a_out. The compiler drops unused ones. `target_term` is Σ q, which is all that `gat` reads of v.
    """
    a_src, a_dst, a_out = vectors
    p = a_src * u
    by_swapped, by_out = tl.zeros((u.shape[0], 1), tl.float32), tl.zeros(u.shape, tl.float32)
    if coefficient <= SYM_GAT:
        score, derivative = _apply_leaky_relu(tl.sum(p, 1, keep_dims=True) + target_term, 0.2)
        by_p = tl.broadcast_to(derivative, u.shape)
        by_q = by_p
        if coefficient == SYM_GAT:
            swapped = tl.sum(tl.fma(a_src, v, a_dst * u), 1, keep_dims=True)
            reverse_score, by_swapped = _apply_leaky_relu(swapped, 0.2)
            score += reverse_score
    elif coefficient == COS:
        by_p, by_q = a_dst * v, p
        score = tl.sum(p * by_p, 1, keep_dims=True)
    elif coefficient == LINEAR:
        score = tanh(tl.sum(p, 1, keep_dims=True))
        by_p, by_q = tl.broadcast_to(1 - score * score, u.shape), by_out
    else:
        by_out = tanh(tl.fma(a_dst, v, p))
        score = tl.sum(a_out * by_out, 1, keep_dims=True)
        by_p = a_out * tl.fma(-by_out, by_out, 1.0)
        by_q = by_p
    return score * LOG2_E, by_p, by_q, by_swapped, by_out


@triton.jit
def activate(activation: tl.tensor, x: tl.tensor) -> tl.tuple:
    """The value and the derivative, with PyTorch's constants and its derivatives at the kinks."""
    y, derivative = x, tl.full(x.shape, 1, tl.float32)
    if activation == SIGMOID:
        y = 1 / (1 + tl.exp(-x))
        derivative = y - y * y
    elif activation == TANH:
        y = tanh(x)
        derivative = 1 - y * y
    elif activation == RELU:
        y, derivative = relu(x), (x > 0).to(tl.float32)
    elif activation == LEAKY_RELU:
        y, derivative = _apply_leaky_relu(x, 0.01)
    elif activation == RELU6:
        y, derivative = tl.where(x > 6, 6.0, relu(x)), ((x > 0) & (x < 6)).to(tl.float32)
    elif activation == ELU:
        y, derivative = tl.where(x > 0, x, expm1(x)), tl.where(x > 0, 1.0, tl.exp(x))
    elif activation == SOFTPLUS:
        small = tl.exp(-tl.abs(x))
        y, derivative = relu(x) + log1p(small), tl.where(x > 0, 1.0, small) / (1 + small)
    return y, derivative
