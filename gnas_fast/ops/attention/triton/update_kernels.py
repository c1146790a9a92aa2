"""The kernels for `LayerNorm(h + Linear(gelu(m)))`. passes.py describes the buffers."""

import triton
import triton.language as tl

from gnas_fast.ops.attention.function import NORM_EPSILON
from gnas_fast.ops.attention.triton.chunks import Chunk, load_chunk, locate_partial, select_type
from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.maths import (
    EMPTY_MAX,
    compute_baseline,
    gelu,
    invert_or_zero,
    update_running_max,
)
from gnas_fast.ops.gpu.products import multiply_rows, store_matrix_grad
from gnas_fast.ops.gpu.tiles import (
    load_pair,
    load_record,
    load_rows,
    load_vector,
    make_rows,
    store_record,
    store_rows,
    store_vector,
)

EPSILON = tl.constexpr(NORM_EPSILON)


@triton.jit
def _load_heads(
    outputs: tl.tensor,
    chunk: Chunk,
    first: tl.tensor,
    H: tl.constexpr,
    HEAD_ROWS: tl.constexpr,
) -> tl.tuple:
    """The slot, or -1, and the head of the chunk's next HEAD_ROWS heads."""
    item = first + tl.arange(0, HEAD_ROWS)[:, None]
    index = chunk.begin.to(tl.int64) + item // H
    return tl.load(outputs + 4 * index, index < chunk.end, other=-1).to(tl.int64), item % H


@triton.jit
def _merge_segments(
    partials: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    slot: tl.tensor,
    head: tl.tensor,
    column: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
) -> None:
    first_slot, slot_count = load_pair(partials, slot, slot >= 0)
    total = tl.zeros((slot.shape[0], column.shape[1]), tl.float32)
    row_max, sum_exp = tl.full(slot.shape, EMPTY_MAX, tl.float32), tl.zeros(slot.shape, tl.float32)
    for step in range(0, tl.max(slot_count), 4):
        batch: tl.tuple = ()
        for i in tl.static_range(4):
            row, mask = (first_slot + step + i).to(tl.int64) * H + head, step + i < slot_count
            part = load_rows(aggregates, row, mask, column, W)
            part_max, part_sum = load_pair(statistics, row, mask)
            batch += ((part, tl.where(mask, part_max, EMPTY_MAX), part_sum),)
        for i in tl.static_range(4):
            part, part_max, part_sum = batch[i]
            row_max, rescale, scale = update_running_max(row_max, part_max)
            sum_exp, total = sum_exp * rescale + part_sum * scale, total * rescale + part * scale
    row = slot * H + head
    store_rows(aggregates, row, slot >= 0, column, W, total * invert_or_zero(sum_exp))
    tl.store(statistics + 2 * row, row_max, slot >= 0)
    tl.store(statistics + 2 * row + 1, sum_exp, slot >= 0)


@triton.jit
def _add_update(
    rows: tl.tensor,
    activated: tl.tensor,
    slot: tl.tensor,
    matrix: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    rows += load_vector(matrix + C * C, column, C)
    if tl.max(slot) >= 0:
        rows += multiply_rows(activated, slot, slot >= 0, matrix, column, C, C, PRECISION)
    return rows


@triton.jit
def _normalize(rows: tl.tensor, column: tl.tensor, C: tl.constexpr) -> tl.tuple:
    """Also returns the inverse of the standard deviation."""
    centered = tl.where(column < C, rows - tl.sum(rows, 1, keep_dims=True) / C, 0.0)
    inverse = tl.rsqrt(tl.sum(centered * centered, 1, keep_dims=True) / C + EPSILON)
    return centered * inverse, inverse


@kernel
def update_outputs(
    chunks: tl.tensor,
    outputs: tl.tensor,
    partials: tl.tensor,
    inputs: tl.tuple,
    update: tl.tensor,
    norm: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    activated: tl.tensor,
    results: tl.tuple,
    has_norm: tl.int32,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEAD_ROWS: tl.constexpr,
    HEAD_COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    chunk, column = load_chunk(chunks, tl.program_id(0)), tl.arange(0, COLUMNS)[None, :]
    h, y = select_type(inputs, chunk), select_type(results, chunk)
    if chunk.is_split:
        for first in range(0, (chunk.end - chunk.begin) * H, HEAD_ROWS):
            slot, head = _load_heads(outputs, chunk, first, H, HEAD_ROWS)
            head_column = tl.arange(0, HEAD_COLUMNS)[None, :]
            _merge_segments(partials, aggregates, statistics, slot, head, head_column, H, W)
    tl.debug_barrier()
    for first in range(chunk.begin, chunk.end, ROWS):
        index = make_rows(first, ROWS)
        mask = index < chunk.end
        slot, _, input_row, output_row = load_record(outputs, index, mask)
        rows = load_rows(h, input_row, mask, column, C)
        if chunk.weights >= 0:
            slot = tl.where(mask, slot, -1)
            m = load_rows(aggregates, slot, slot >= 0, column, C)
            store_rows(activated, slot, slot >= 0, column, C, gelu(m)[0])
            tl.debug_barrier()
            matrix = update + chunk.weights * ((C + 1) * C)
            rows = _add_update(rows, activated, slot, matrix, column, C, PRECISION)
            if has_norm != 0:
                gain = norm + chunk.weights * (2 * C)
                rows = _normalize(rows, column, C)[0] * load_vector(gain, column, C)
                rows += load_vector(gain + C, column, C)
        store_rows(y, output_row, mask, column, C, rows)


@kernel
def backpropagate_updates(
    chunks: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tuple,
    update: tl.tensor,
    norm: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    activated: tl.tensor,
    output_grads: tl.tuple,
    row_grads: tl.tensor,
    aggregate_grads: tl.tensor,
    records: tl.tensor,
    partials: tl.tensor,
    first_partial: tl.int32,
    has_norm: tl.int32,
    needs_update: tl.int32,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    HEAD_ROWS: tl.constexpr,
    HEAD_COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """From the outputs back to the aggregates."""
    chunk, column = load_chunk(chunks, tl.program_id(0)), tl.arange(0, COLUMNS)[None, :]
    h, y_grad = select_type(inputs, chunk), select_type(output_grads, chunk)
    matrix = update + chunk.weights * ((C + 1) * C)
    gain_grad, shift_grad = tl.zeros((1, COLUMNS), tl.float32), tl.zeros((1, COLUMNS), tl.float32)
    for first in range(chunk.begin, chunk.end, ROWS):
        index = make_rows(first, ROWS)
        mask = index < chunk.end
        slot, grad_row, input_row, output_row = load_record(outputs, index, mask)
        slot = tl.where(mask, slot, -1)
        grad = load_rows(y_grad, output_row, mask, column, C)
        if (chunk.weights >= 0) & (has_norm != 0):
            rows = load_rows(h, input_row, mask, column, C)
            rows = _add_update(rows, activated, slot, matrix, column, C, PRECISION)
            normal, inverse = _normalize(rows, column, C)
            gain_grad += tl.sum(grad * normal, 0, keep_dims=True)
            shift_grad += tl.sum(grad, 0, keep_dims=True)
            grad *= load_vector(norm + chunk.weights * (2 * C), column, C)
            along = tl.sum(grad * normal, 1, keep_dims=True)
            grad = (grad - (tl.sum(grad, 1, keep_dims=True) + along * normal) / C) * inverse
        store_rows(row_grads, grad_row, mask, column, C, grad)
        tl.debug_barrier()
        if tl.max(slot) >= 0:
            grad = multiply_rows(
                row_grads, grad_row, slot >= 0, matrix, column, C, C, PRECISION, True
            )
            store_rows(aggregate_grads, slot, slot >= 0, column, C, grad)
    if chunk.weights < 0:
        return

    tl.debug_barrier()
    head_column = tl.arange(0, HEAD_COLUMNS)[None, :]
    # Active rows come first in a chunk.
    is_active = tl.load(outputs + 4 * chunk.begin.to(tl.int64)) >= 0
    for first in range(0, tl.where(is_active, chunk.end - chunk.begin, 0) * H, HEAD_ROWS):
        slot, head = _load_heads(outputs, chunk, first, H, HEAD_ROWS)
        row, mask = slot * H + head, slot >= 0
        row_max, sum_exp = load_pair(statistics, row, mask)
        m = load_rows(aggregates, row, mask, head_column, W)
        grad = load_rows(aggregate_grads, row, mask, head_column, W)
        grad *= gelu(m)[1] * invert_or_zero(sum_exp)
        baseline, error_bound = compute_baseline(grad * m)
        store_record(records, row, mask, (row_max, baseline, error_bound))
        store_rows(aggregate_grads, row, mask, head_column, W, grad)

    partial = locate_partial(partials, first_partial + tl.program_id(0), C)
    store_vector(partial + (C + 1) * C, column, C, gain_grad)
    store_vector(partial + (C + 2) * C, column, C, shift_grad)
    if needs_update != 0:
        store_matrix_grad(
            partial, activated, 1, row_grads, outputs, chunk.begin, chunk.end, C, C, PRECISION
        )
