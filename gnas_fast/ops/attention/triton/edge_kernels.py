"""The attention's edge loops. passes.py describes the buffers.

A row of a tile is one head of one segment, so narrow heads fill a program as well as wide ones.
Buffers of [rows, C] are read here as [rows · H, W]. Each program takes every `program_count`-th
tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gnas_fast.ops.attention.triton.tables import IncomingEdges, OutgoingEdges
from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.maths import (
    EMPTY_MAX,
    LOG2_E,
    MASKED_SCORE,
    invert_or_zero,
    subtract_baseline,
    update_running_max,
)
from gnas_fast.ops.gpu.tiles import (
    load_max_length,
    load_pair,
    load_record,
    load_rows,
    make_rows,
    mask_if,
    store_rows,
)


class Scoring(NamedTuple):
    """What all edge loops read. Row offsets are in heads, and are int64."""

    projected: tl.tensor
    first_message: tl.tensor
    gate: tl.tensor
    has_gate: tl.tensor
    is_weighted: tl.tensor
    lane_count: tl.tensor


@triton.jit
def _load_tile(
    segments: tl.tensor, count: tl.tensor, tile: tl.tensor, H: tl.constexpr, ROWS: tl.constexpr
) -> tl.tuple:
    """Mask; row and slot, in heads; the segment's row, first edge and length; head."""
    item = make_rows(tile * ROWS, ROWS)
    head, mask = item % H, item // H < count
    row, begin, length, slot = load_record(segments, item // H, mask)
    return mask, row.to(tl.int64) * H + head, slot.to(tl.int64) * H + head, row, begin, length, head


@triton.jit
def _count_tiles(segment_count: tl.tensor, H: tl.constexpr, ROWS: tl.constexpr) -> tl.tensor:
    return tl.cdiv(segment_count.to(tl.int64) * H, ROWS)


@triton.jit
def _load_incoming(
    edges: IncomingEdges,
    scoring: Scoring,
    first: tl.tensor,
    count: tl.tensor,
    first_block: tl.tensor,
    head: tl.tensor,
    column: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tl.tuple:
    """Mask, key, message, weight and gate of each segment's next UNROLL edges, of `count` left."""
    indices: tl.tuple = ()
    blocks: tl.tuple = ()
    batch: tl.tuple = ()
    for i in tl.static_range(UNROLL):
        lane = tl.load(edges.lane + first + i, count > i, other=0)
        entry = tl.load(edges.entry + first + i, count > i, other=0)
        weight = tl.load(edges.weight + first + i, mask_if(scoring.is_weighted, count > i), other=1)
        indices += ((first_block + lane, entry, weight),)
    for i in tl.static_range(UNROLL):
        variant = tl.load(edges.variant + indices[i][0], count > i, other=-1)
        gate = tl.load(scoring.gate + indices[i][0], mask_if(scoring.has_gate, count > i), other=0)
        blocks += ((variant, gate),)
    for i in tl.static_range(UNROLL):
        _, entry, weight = indices[i]
        variant, gate = blocks[i]
        mask, row = variant >= 0, (entry + variant).to(tl.int64) * H + head
        key = load_rows(scoring.projected, row, mask, column, W)
        message = load_rows(scoring.projected, row + scoring.first_message, mask, column, W)
        batch += ((mask, key, message, weight, gate),)
    return batch


@triton.jit
def _score_edges(query: tl.tensor, key: tl.tensor, gate: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.where(mask, (tl.sum(query * key, 1, keep_dims=True) + gate) * LOG2_E, MASKED_SCORE)


@triton.jit
def _backpropagate_score(
    score: tl.tensor, record: tl.tuple, weight: tl.tensor, grad: tl.tensor, message: tl.tensor
) -> tl.tuple:
    """The edge's factor on its message, before normalisation, and the gradient of its score."""
    row_max, baseline, error_bound, _ = record
    exp_score = tl.exp2(tl.minimum(score - row_max, 0.0))
    weight_grad = weight * tl.sum(grad * message, 1, keep_dims=True)
    score_grad = exp_score * subtract_baseline(weight_grad, baseline, error_bound)
    return weight * exp_score, tl.where(score == MASKED_SCORE, 0.0, score_grad)


@kernel
def attend_segments(
    edges: IncomingEdges,
    projected: tl.tensor,
    gate: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    segment_count: tl.int32,
    active_count: tl.int32,
    entry_slots: tl.int32,
    has_gate: tl.int32,
    is_weighted: tl.int32,
    lane_count: tl.int32,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Each segment's aggregate, which is normalised if the segment is its row's only one."""
    first_message, column = entry_slots.to(tl.int64) * H, tl.arange(0, COLUMNS)[None, :]
    scoring = Scoring(projected, first_message, gate, has_gate != 0, is_weighted != 0, lane_count)
    for tile in range(tl.program_id(0), _count_tiles(segment_count, H, ROWS), tl.num_programs(0)):
        mask, row, slot, active, begin, length, head = _load_tile(
            edges.segments, segment_count, tile, H, ROWS
        )
        first_block = tl.load(edges.time + active, mask, other=0) * lane_count
        query = load_rows(projected, 2 * first_message + row, mask, column, W)
        row_max, sum_exp = (
            tl.full((ROWS, 1), EMPTY_MAX, tl.float32),
            tl.zeros((ROWS, 1), tl.float32),
        )
        total = tl.zeros_like(query)
        for step in range(0, load_max_length(edges.segments, tile * ROWS // H), UNROLL):
            batch = _load_incoming(
                edges, scoring, begin + step, length - step, first_block, head, column, H, W, UNROLL
            )
            for i in tl.static_range(UNROLL):
                edge_mask, key, message, weight, bias = batch[i]
                score = _score_edges(query, key, bias, edge_mask)
                row_max, rescale, exp_score = update_running_max(row_max, score)
                sum_exp = tl.fma(sum_exp, rescale, exp_score)
                total = tl.fma(message, weight * exp_score, total * rescale)
        total *= tl.where(slot < active_count.to(tl.int64) * H, invert_or_zero(sum_exp), 1.0)
        store_rows(aggregates, slot, mask, column, W, total)
        tl.store(statistics + 2 * slot, row_max, mask)
        tl.store(statistics + 2 * slot + 1, sum_exp, mask)


@triton.jit
def _backpropagate_queries(
    edges: IncomingEdges,
    scoring: Scoring,
    buffers: tl.tuple,
    segment_count: tl.tensor,
    tile: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    aggregate_grads, records, row_grads = buffers
    column, first_query = tl.arange(0, COLUMNS)[None, :], 2 * scoring.first_message
    mask, row, slot, active, begin, length, head = _load_tile(
        edges.segments, segment_count, tile, H, ROWS
    )
    first_block = tl.load(edges.time + active, mask, other=0) * scoring.lane_count
    query = load_rows(scoring.projected, first_query + row, mask, column, W)
    grad, record = load_rows(aggregate_grads, row, mask, column, W), load_record(records, row, mask)
    total = tl.zeros_like(query)
    for step in range(0, load_max_length(edges.segments, tile * ROWS // H), UNROLL):
        batch = _load_incoming(
            edges, scoring, begin + step, length - step, first_block, head, column, H, W, UNROLL
        )
        for i in tl.static_range(UNROLL):
            edge_mask, key, message, weight, bias = batch[i]
            score = _score_edges(query, key, bias, edge_mask)
            total = tl.fma(
                key, _backpropagate_score(score, record, weight, grad, message)[1], total
            )
    store_rows(row_grads, first_query + slot, mask, column, W, total)


@triton.jit
def _backpropagate_entries(
    edges: OutgoingEdges,
    variants: tl.tensor,
    scoring: Scoring,
    buffers: tl.tuple,
    gate_partials: tl.tensor,
    segment_count: tl.tensor,
    window: tl.tensor,
    needs_gate: tl.tensor,
    tile: tl.tensor,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """An entry's edges at each time that reads it, UNROLL times at once."""
    aggregate_grads, records, row_grads = buffers
    column, first_query = tl.arange(0, COLUMNS)[None, :], 2 * scoring.first_message
    mask, row, slot, entry, begin, length, head = _load_tile(
        edges.segments, segment_count, tile, H, ROWS
    )
    lane, variant = load_pair(edges.entry_blocks, entry, mask)
    key = load_rows(scoring.projected, row, mask, column, W)
    message = load_rows(scoring.projected, scoring.first_message + row, mask, column, W)
    key_grad, message_grad = tl.zeros_like(key), tl.zeros_like(key)
    # From the end, since a causal mask reads an entry at the latest times.
    for last_time in range(window - 1, -1, -UNROLL):
        blocks: tl.tuple = ()
        gate_grads: tl.tuple = ()
        is_read = mask & False
        for i in tl.static_range(UNROLL):
            block, exists = (
                (last_time - i) * scoring.lane_count + lane,
                mask_if(last_time >= i, mask),
            )
            reads = tl.load(variants + block, exists, other=-1) == variant
            blocks += (
                (reads, tl.load(scoring.gate + block, mask_if(scoring.has_gate, exists), other=0)),
            )
            gate_grads += (tl.zeros((ROWS, 1), tl.float32),)
            is_read |= reads
        for step in range(tl.max(tl.where(is_read, length, 0))):
            target = tl.load(edges.target + begin + step, step < length, other=0).to(tl.int64)
            has_weight = mask_if(scoring.is_weighted, step < length)
            weight = tl.load(edges.weight + begin + step, has_weight, other=1)
            slots: tl.tuple = ()
            batch: tl.tuple = ()
            sums: tl.tuple = ()
            for i in tl.static_range(UNROLL):
                cell = edges.slot_of + target * window + last_time - i
                slots += (tl.load(cell, (step < length) & blocks[i][0], other=-1),)
            for i in tl.static_range(UNROLL):
                edge_mask, target_row = slots[i] >= 0, slots[i].to(tl.int64) * H + head
                query = load_rows(scoring.projected, first_query + target_row, edge_mask, column, W)
                grad = load_rows(aggregate_grads, target_row, edge_mask, column, W)
                batch += ((edge_mask, query, grad, load_record(records, target_row, edge_mask)),)
            for i in tl.static_range(UNROLL):
                edge_mask, query, grad, record = batch[i]
                score = _score_edges(query, key, blocks[i][1], edge_mask)
                factor, score_grad = _backpropagate_score(score, record, weight, grad, message)
                key_grad = tl.fma(query, score_grad, key_grad)
                message_grad = tl.fma(grad, factor, message_grad)
                sums += (gate_grads[i] + score_grad,)
            gate_grads = sums
        for i in tl.static_range(UNROLL):
            item = tl.cast(last_time - i, tl.int64) * segment_count * H + make_rows(
                tile * ROWS, ROWS
            )
            tl.store(
                gate_partials + item, gate_grads[i], mask_if(needs_gate & (last_time >= i), mask)
            )
    store_rows(row_grads, slot, mask, column, W, key_grad)
    store_rows(row_grads, scoring.first_message + slot, mask, column, W, message_grad)


@kernel
def backpropagate_attention(
    incoming: IncomingEdges,
    outgoing: OutgoingEdges,
    projected: tl.tensor,
    gate: tl.tensor,
    aggregate_grads: tl.tensor,
    records: tl.tensor,
    row_grads: tl.tensor,
    gate_partials: tl.tensor,
    incoming_count: tl.int32,
    outgoing_count: tl.int32,
    window: tl.int32,
    needs_gate: tl.int32,
    entry_slots: tl.int32,
    has_gate: tl.int32,
    is_weighted: tl.int32,
    lane_count: tl.int32,
    H: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    TIME_UNROLL: tl.constexpr,
) -> None:
    """Even programs take the segments by sender, and odd ones those by target."""
    first_message, buffers = entry_slots.to(tl.int64) * H, (aggregate_grads, records, row_grads)
    scoring = Scoring(projected, first_message, gate, has_gate != 0, is_weighted != 0, lane_count)
    program, program_count = tl.program_id(0) // 2, tl.num_programs(0) // 2
    if tl.program_id(0) % 2 == 0:
        for tile in range(program, _count_tiles(outgoing_count, H, ROWS), program_count):
            _backpropagate_entries(
                *(outgoing, incoming.variant, scoring, buffers, gate_partials, outgoing_count),
                *(window, needs_gate != 0, tile, H, W, ROWS, COLUMNS, TIME_UNROLL),
            )
    else:
        for tile in range(program, _count_tiles(incoming_count, H, ROWS), program_count):
            _backpropagate_queries(
                incoming, scoring, buffers, incoming_count, tile, H, W, ROWS, COLUMNS, UNROLL
            )
