"""The forward kernels that work on rows. passes.py describes the buffers."""

import triton
import triton.language as tl

from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.maths import EMPTY_MAX, MASKED_SCORE, relu, update_running_max
from gnas_fast.ops.gpu.products import multiply_rows
from gnas_fast.ops.gpu.tiles import (
    load_pair,
    load_record,
    load_rows,
    load_vector,
    make_rows,
    mask_if,
    store_record,
    store_rows,
)
from gnas_fast.ops.mixed.triton import parts
from gnas_fast.ops.mixed.triton.parts import Candidate

MIX_BLOCK = tl.constexpr(128)  # logits per step of a loop over the candidates


@kernel
def project_sources(
    candidates: tl.tensor,
    x: tl.tensor,
    project: tl.tensor,
    z: tl.tensor,
    candidate_count: tl.int32,
    source_count: tl.int32,
    input_count: tl.int32,
    IN: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program per tile and candidate. A tile's programs are consecutive, so x is read once."""
    candidate = parts.load_candidate(candidates, tl.program_id(0) % candidate_count, -1)
    if candidate.coefficient >= 0:
        source = make_rows(tl.program_id(0) // candidate_count * ROWS, ROWS)
        mask, column = source < source_count, tl.arange(0, COLUMNS)[None, :]
        row, matrix = source * input_count + candidate.input, project + candidate.weights * (IN * C)
        rows = multiply_rows(x, row, mask, matrix, column, IN, C, PRECISION)
        store_rows(z, candidate.weights * source_count + source, mask, column, C, rows)


@triton.jit
def locate_chunk(
    chunk: tl.tensor, chunk_count: tl.tensor, row_count: tl.tensor, ROWS: tl.constexpr
) -> tl.tuple:
    """The range of rows of one of `chunk_count` equal chunks of whole tiles."""
    size = tl.cdiv(tl.cdiv(row_count, ROWS), chunk_count).to(tl.int64) * ROWS
    begin = tl.minimum(chunk * size, row_count)
    return begin.to(tl.int32), tl.minimum(begin + size, row_count).to(tl.int32)


@triton.jit
def _compute_softmax(logits: tl.tensor, count: tl.tensor, k: tl.tensor) -> tl.tensor:
    """`softmax(logits)[k]`, as `1 / Σ exp(logits − logits[k])`."""
    logit, total = tl.load(logits + k), tl.zeros((MIX_BLOCK,), tl.float32)
    for first in range(0, count, MIX_BLOCK):
        index = first + tl.arange(0, MIX_BLOCK)
        total += tl.exp(tl.load(logits + index, index < count, other=MASKED_SCORE) - logit)
    return tl.where(logit == MASKED_SCORE, 0.0, 1 / tl.sum(total))


@triton.jit
def _merge_segments(
    candidate: Candidate,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    argmaxes: tl.tensor,
    target: tl.tensor,
    first_slot: tl.tensor,
    slot_count: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
) -> None:
    """Complete the targets whose `slot_count` is not 0."""
    is_max, total = candidate.aggregator == parts.MAX, (0 * target + column).to(tl.float32) * 0
    argmax = tl.full(total.shape, -1, tl.int32)
    sum_exp = tl.zeros(target.shape, tl.float32)
    row_max, degree, target_term = sum_exp + EMPTY_MAX, sum_exp, sum_exp
    for step in range(tl.max(slot_count)):
        slot, mask = first_slot + step, step < slot_count
        part = load_rows(aggregates, slot, mask, column, C)
        part_argmax = load_rows(argmaxes, slot, mask_if(is_max, mask), column, C)
        has_record = mask_if(parts.has_statistics(candidate), mask)
        part_max, part_sum, length, term = load_record(statistics, slot, has_record)
        part_max = tl.where(has_record, part_max, EMPTY_MAX)
        row_max, rescale, scale = update_running_max(row_max, part_max)
        sum_exp, degree = sum_exp * rescale + part_sum * scale, degree + length
        target_term = tl.where(mask, term, target_term)
        if is_max:
            total, argmax = parts.keep_larger(
                total * rescale, argmax, part * scale, part_argmax, mask
            )
        else:
            total = total * rescale + part * scale
    softmax_scale, mean_scale = parts.compute_normalizers(candidate, sum_exp, degree)
    is_split = slot_count > 0
    store_rows(aggregates, target, is_split, column, C, total * (softmax_scale * mean_scale))
    store_rows(argmaxes, target, mask_if(is_max, is_split), column, C, argmax)
    has_record = mask_if(parts.has_statistics(candidate), is_split)
    store_record(statistics, target, has_record, (row_max, sum_exp, degree, target_term))


@kernel
def complete_aggregates(
    candidates: tl.tensor,
    partials: tl.tensor,
    mix: tl.tensor,
    mlp_weight: tl.tensor,
    mlp_bias: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    argmaxes: tl.tensor,
    mlp_rows: tl.tensor,
    mix_weights: tl.tensor,
    candidate_count: tl.int32,
    chunk_count: tl.int32,
    target_count: tl.int32,
    target_slots: tl.int32,
    is_softmax: tl.int32,
    C: tl.constexpr,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Merge the segments of split targets, apply the MLP, and store the candidate's weight."""
    k, chunk = tl.program_id(0) % candidate_count, tl.program_id(0) // candidate_count
    if chunk == 0:
        weight = _compute_softmax(mix, candidate_count, k) if is_softmax != 0 else tl.load(mix + k)
        tl.store(mix_weights + k, weight)
    candidate = parts.load_candidate(candidates, k, KIND)
    if candidate.coefficient < 0:
        return
    column = tl.arange(0, COLUMNS)[None, :]
    aggregates += candidate.weights * target_slots * C
    statistics += candidate.weights * target_slots * 4
    argmaxes += candidate.argmax * target_slots * C
    begin, end = locate_chunk(chunk, chunk_count, target_count, ROWS)
    for first in range(begin, end, ROWS):
        target = make_rows(first, ROWS)
        first_slot, slot_count = load_pair(partials, target, target < end)
        _merge_segments(
            candidate, aggregates, statistics, argmaxes, target, first_slot, slot_count, column, C
        )
    if candidate.aggregator == parts.MLP:
        matrix, hidden_rows = (
            mlp_weight + candidate.mlp * (2 * C * C),
            2 * candidate.mlp * target_count,
        )
        tl.debug_barrier()
        for first in range(begin, end, ROWS):
            target = make_rows(first, ROWS)
            mask, row = target < end, hidden_rows + target
            hidden = multiply_rows(aggregates, target, mask, matrix, column, C, C, PRECISION)
            hidden = relu(hidden + load_vector(mlp_bias + candidate.mlp * C, column, C))
            store_rows(mlp_rows, row, mask, column, C, hidden)
            tl.debug_barrier()
            result = multiply_rows(mlp_rows, row, mask, matrix + C * C, column, C, C, PRECISION)
            store_rows(mlp_rows, row + target_count, mask, column, C, result)


@triton.jit
def load_preactivation(
    candidate: Candidate,
    buffers: tl.tuple,
    sizes: tl.tuple,
    target: tl.tensor,
    mask: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
) -> tl.tensor:
    """The argument of a candidate's activation; for `identity`, the target's features."""
    x, root_row, aggregates, mlp_rows, bias = buffers
    input_count, target_count, target_slots = sizes
    data = tl.where(
        candidate.aggregator == parts.MLP,
        mlp_rows + (2 * candidate.mlp + 1) * target_count * C,
        aggregates + candidate.weights * target_slots * C,
    )
    has_weights, is_identity = candidate.coefficient >= 0, candidate.coefficient == parts.IDENTITY
    rows = load_rows(data, target, mask_if(has_weights, mask), column, C)
    rows += tl.load(
        bias + candidate.weights * C + column, mask_if(has_weights, column < C), other=0
    )
    root = tl.load(root_row + target, mask, other=0).to(tl.int64)
    return rows + load_rows(
        x, root * input_count + candidate.input, mask_if(is_identity, mask), column, C
    )


@kernel
def mix_candidates(
    candidates: tl.tensor,
    x: tl.tensor,
    root_row: tl.tensor,
    aggregates: tl.tensor,
    mlp_rows: tl.tensor,
    bias: tl.tensor,
    mix_weights: tl.tensor,
    y: tl.tensor,
    candidate_count: tl.int32,
    output_count: tl.int32,
    input_count: tl.int32,
    target_count: tl.int32,
    target_slots: tl.int32,
    C: tl.constexpr,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """A program per tile and output."""
    output = tl.program_id(0) % output_count
    target = make_rows(tl.program_id(0) // output_count * ROWS, ROWS)
    mask, column = target < target_count, tl.arange(0, COLUMNS)[None, :]
    buffers = x, root_row, aggregates, mlp_rows, bias
    sizes = input_count, target_count, target_slots
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(0, candidate_count, UNROLL):
        batch: tl.tuple = ()
        for i in tl.static_range(UNROLL):
            k = tl.minimum(first + i, candidate_count - 1)
            candidate = parts.load_candidate(candidates, k, KIND)
            is_added = (k == first + i) & (candidate.output == output)
            rows = load_preactivation(
                candidate, buffers, sizes, target, mask_if(is_added, mask), column, C
            )
            batch += ((is_added, candidate.activation, tl.load(mix_weights + k), rows),)
        for i in tl.static_range(UNROLL):
            is_added, activation, weight, rows = batch[i]
            if is_added:
                total += weight * parts.activate(activation, rows)[0]
    store_rows(y, target * output_count + output, mask, column, C, total)
