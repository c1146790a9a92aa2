"""The mixed operation's edge loops. passes.py describes the buffers.

A candidate's programs are consecutive, so that the rows that it gathers stay in the L2 cache. Each
program takes every `program_count`-th tile of segments. The backward pass stores nothing per edge:
it recomputes the edges by source and by target, so that no two programs add to one row.
"""

import triton
import triton.language as tl

from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.maths import EMPTY_MAX, MASKED_SCORE, subtract_baseline, update_running_max
from gnas_fast.ops.gpu.tiles import (
    load_max_length,
    load_record,
    load_rows,
    make_rows,
    mask_if,
    store_record,
    store_rows,
    store_vector,
)
from gnas_fast.ops.mixed.triton import parts
from gnas_fast.ops.mixed.triton.edge_tables import (
    EdgeReader,
    apply_dropout,
    create_dropout,
    create_reader,
    load_edges,
)
from gnas_fast.ops.mixed.triton.parts import Candidate


@triton.jit
def _locate_features(
    z: tl.tensor,
    candidate: Candidate,
    source_count: tl.tensor,
    input_count: tl.tensor,
    C: tl.constexpr,
    PROJECTS: tl.constexpr,
) -> tl.tuple:
    """The candidate's first row of z, and the number of rows from one node to the next."""
    first_row = candidate.weights * source_count if PROJECTS else candidate.input.to(tl.int64)
    return z + first_row * C, tl.full((), 1, tl.int64) if PROJECTS else input_count.to(tl.int64)


@triton.jit
def _apply_softmax(
    candidate: Candidate,
    edges: tl.tuple,
    rows: tl.tuple,
    factors: tl.tuple,
    target: tl.tuple,
    row_max: tl.tensor,
    sum_exp: tl.tensor,
) -> tl.tuple:
    """One step of the running softmax: the new factors, maximum and sum, and the rescale factor.

    The maximum is an integer, so rescaling is exact. Under `max`, an edge's exponential is then
    split into two exact factors, so that messages that tie still do after the maximum has changed.
    """
    scores = factors
    for coefficient in tl.static_range(parts.GAT, parts.GENE_LINEAR + 1):
        if candidate.coefficient == coefficient:
            scores = [parts.score_edges(coefficient, u, *target)[0] for u in rows]
    masked: tl.tuple = ()
    block_max = row_max
    for i in tl.static_range(len(edges)):
        masked += (tl.where(edges[i][0], scores[i], MASKED_SCORE),)
        block_max = tl.maximum(block_max, masked[i])
    row_max, rescale, _ = update_running_max(row_max, tl.floor(block_max))
    if candidate.aggregator == parts.MAX:
        exponentials = [_exponentiate_exactly(score, row_max) for score in masked]
    else:
        exponentials = [tl.exp2(score - row_max) for score in masked]
    weighted: tl.tuple = ()
    sum_exp *= rescale
    for i in tl.static_range(len(edges)):
        weighted += (factors[i] * exponentials[i],)
        sum_exp += exponentials[i]
    return weighted, row_max, sum_exp, rescale


@triton.jit
def _exponentiate_exactly(score: tl.tensor, row_max: tl.tensor) -> tl.tensor:
    exponent = tl.maximum(tl.floor(score), EMPTY_MAX)
    return tl.exp2(score - exponent) * tl.exp2(exponent - row_max)


@kernel
def aggregate_segments(
    candidates: tl.tensor,
    edges: tl.tensor,
    segments: tl.tensor,
    root_row: tl.tensor,
    z: tl.tensor,
    attention: tl.tensor,
    key: tl.tensor,
    aggregates: tl.tensor,
    statistics: tl.tensor,
    argmaxes: tl.tensor,
    program_count: tl.int32,
    segment_count: tl.int32,
    source_count: tl.int32,
    target_count: tl.int32,
    slot_count: tl.int32,
    input_count: tl.int32,
    edge_count: tl.int32,
    is_weighted: tl.int32,
    dropout_threshold: tl.int32,
    dropout_scale: tl.float32,
    C: tl.constexpr,
    KIND: tl.constexpr,
    PROJECTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Each segment's aggregate, which is normalised if the segment is its target's only one."""
    k = tl.program_id(0) // program_count
    candidate = parts.load_candidate(candidates, k, KIND)
    if candidate.coefficient < 0:
        return
    column, is_max = tl.arange(0, COLUMNS)[None, :], candidate.aggregator == parts.MAX
    features, stride = _locate_features(z, candidate, source_count, input_count, C, PROJECTS)
    vectors = parts.load_attention(attention, candidate, column, C, ROWS)
    reader = create_reader(edges, edge_count, is_weighted, dropout_threshold, candidate)
    dropout = create_dropout(key, dropout_threshold, dropout_scale, k)

    for tile in range(
        tl.program_id(0) % program_count, tl.cdiv(segment_count, ROWS), program_count
    ):
        segment = make_rows(tile * ROWS, ROWS)
        mask = segment < segment_count
        target, begin, length, slot = load_record(segments, segment, mask)
        root_mask = mask_if(parts.reads_target(candidate), mask)
        root = tl.load(root_row + target, root_mask, other=0)
        v = load_rows(features, root * stride, root_mask, column, C)
        target_term = tl.sum(vectors[1] * v, 1, keep_dims=True)
        row_max, sum_exp = tl.full((ROWS, 1), EMPTY_MAX, tl.float32), tl.zeros_like(target_term)
        total, argmax = tl.zeros_like(v), tl.full((ROWS, COLUMNS), -1, tl.int32)

        for step in range(0, load_max_length(segments, tile * ROWS), UNROLL):
            batch = load_edges(reader, begin + step, length - step, False, UNROLL)
            rows = [load_rows(features, e[1] * stride, e[0], column, C) for e in batch]
            factors = apply_dropout(dropout, batch)
            if parts.has_softmax(candidate):
                factors, row_max, sum_exp, rescale = _apply_softmax(
                    candidate, batch, rows, factors, (v, target_term, vectors), row_max, sum_exp
                )
                total *= rescale
            if is_max:
                for i in tl.static_range(UNROLL):
                    edge_mask, _, _, edge_id, _ = batch[i]
                    message = rows[i] * factors[i]
                    total, argmax = parts.keep_larger(total, argmax, message, edge_id, edge_mask)
            else:
                for i in tl.static_range(UNROLL):
                    total = tl.fma(rows[i], factors[i], total)

        row, degree = candidate.weights * slot_count + slot, length.to(tl.float32)
        softmax_scale, mean_scale = parts.compute_normalizers(candidate, sum_exp, degree)
        total *= tl.where(slot < target_count, softmax_scale * mean_scale, 1.0)
        store_rows(aggregates, row, mask, column, C, total)
        if parts.has_statistics(candidate):
            store_record(statistics, row, mask, (row_max, sum_exp, degree, target_term))
        if is_max:
            store_rows(argmaxes, candidate.argmax * slot_count + slot, mask, column, C, argmax)


@triton.jit
def _load_target_grads(
    candidate: Candidate,
    buffers: tl.tuple,
    target: tl.tensor,
    mask: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
) -> tl.tuple:
    """A target's aggregate gradient, its argmax, and its softmax record."""
    aggregate_grads, argmaxes, records = buffers
    return (
        load_rows(aggregate_grads, target, mask, column, C),
        load_rows(argmaxes, target, mask_if(candidate.aggregator == parts.MAX, mask), column, C),
        load_record(records, target, mask_if(parts.has_softmax(candidate), mask)),
    )


@triton.jit
def _backpropagate_segments(
    candidate: Candidate,
    reader: EdgeReader,
    dropout: tl.tuple,
    features: tl.tensor,
    stride: tl.tensor,
    root_row: tl.tensor,
    attention: tl.tensor,
    target_buffers: tl.tuple,
    segments: tl.tensor,
    segment_count: tl.tensor,
    program: tl.tensor,
    program_count: tl.tensor,
    z_grads: tl.tensor,
    attention_grad: tl.tensor,
    BY_SOURCE: tl.constexpr,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """The gradient of z at the node that a segment's edges share, and its part in `attention`'s."""
    column = tl.arange(0, COLUMNS)[None, :]
    vectors = parts.load_attention(attention, candidate, column, C, ROWS)
    reads_neighbor = parts.reads_target(candidate) & (candidate.coefficient != parts.GAT)
    zeros = tl.zeros((ROWS, COLUMNS), tl.float32)
    a_src_grad, a_dst_grad, a_out_grad = zeros, zeros, zeros

    for tile in range(program, tl.cdiv(segment_count, ROWS), program_count):
        segment = make_rows(tile * ROWS, ROWS)
        mask = segment < segment_count
        node, begin, length, slot = load_record(segments, segment, mask)
        root = node if BY_SOURCE else tl.load(root_row + node, mask, other=0)
        shared = load_rows(
            features, root * stride, mask_if(parts.has_softmax(candidate), mask), column, C
        )
        if not BY_SOURCE:
            shared_grads = _load_target_grads(candidate, target_buffers, node, mask, column, C)
        # Gradients of the messages, of `shared` times its own vector, and times the other vector.
        total, product_grad, swapped_grad = zeros, zeros, tl.zeros((ROWS, 1), tl.float32)

        for step in range(0, load_max_length(segments, tile * ROWS), UNROLL):
            batch = load_edges(reader, begin + step, length - step, BY_SOURCE, UNROLL)
            rows: tl.tuple = ()
            target_grads: tl.tuple = ()
            for i in tl.static_range(UNROLL):
                edge_mask, neighbor, target, _, _ = batch[i]
                row_mask = mask_if(reads_neighbor, edge_mask) if BY_SOURCE else edge_mask
                rows += (load_rows(features, neighbor * stride, row_mask, column, C),)
                target_grads += (
                    _load_target_grads(candidate, target_buffers, target, edge_mask, column, C)
                    if BY_SOURCE
                    else shared_grads,
                )
            factors, grads = apply_dropout(dropout, batch), [loaded[0] for loaded in target_grads]
            if candidate.aggregator == parts.MAX:
                selected: tl.tuple = ()
                for i in tl.static_range(UNROLL):
                    selected += (tl.where(target_grads[i][1] == batch[i][3], grads[i], 0.0),)
                grads = selected
            # Each coefficient has its own copy of the loop body, without branches.
            for coefficient in tl.static_range(parts.GAT, parts.GENE_LINEAR + 1):
                if candidate.coefficient == coefficient:
                    weighted: tl.tuple = ()
                    for i in tl.static_range(UNROLL):
                        u, v = (shared, rows[i]) if BY_SOURCE else (rows[i], shared)
                        row_max, baseline, error_bound, target_term = target_grads[i][2]
                        score, by_p, by_q, by_swapped, by_out = parts.score_edges(
                            coefficient, u, v, target_term, vectors
                        )
                        exp_score = tl.where(
                            batch[i][0], tl.exp2(tl.minimum(score - row_max, 1.0)), 0.0
                        )
                        weight_grad = factors[i] * tl.sum(grads[i] * u, 1, keep_dims=True)
                        score_grad = exp_score * subtract_baseline(
                            weight_grad, baseline, error_bound
                        )
                        weighted += (factors[i] * exp_score,)
                        product_grad = tl.fma(score_grad, by_p if BY_SOURCE else by_q, product_grad)
                        if coefficient == parts.SYM_GAT:
                            swapped_grad = tl.fma(score_grad, by_swapped, swapped_grad)
                        if coefficient == parts.GENE_LINEAR and not BY_SOURCE:
                            a_out_grad = tl.fma(score_grad, by_out, a_out_grad)
                    factors = weighted
            if BY_SOURCE:
                for i in tl.static_range(UNROLL):
                    total = tl.fma(grads[i], factors[i], total)

        if parts.has_softmax(candidate):
            by_src = product_grad if BY_SOURCE else swapped_grad
            by_dst = swapped_grad if BY_SOURCE else product_grad
            total = tl.fma(vectors[0], by_src, tl.fma(vectors[1], by_dst, total))
            a_src_grad = tl.fma(shared, by_src, a_src_grad)
            a_dst_grad = tl.fma(shared, by_dst, a_dst_grad)
        store_rows(z_grads, slot, mask, column, C, total)

    if parts.has_softmax(candidate):
        store_vector(attention_grad, column, C, tl.sum(a_src_grad, 0, keep_dims=True))
        store_vector(attention_grad + C, column, C, tl.sum(a_dst_grad, 0, keep_dims=True))
        store_vector(attention_grad + 2 * C, column, C, tl.sum(a_out_grad, 0, keep_dims=True))


@kernel
def backpropagate_edges(
    candidates: tl.tensor,
    outgoing_edges: tl.tensor,
    outgoing_segments: tl.tensor,
    incoming_edges: tl.tensor,
    incoming_segments: tl.tensor,
    root_row: tl.tensor,
    z: tl.tensor,
    attention: tl.tensor,
    key: tl.tensor,
    aggregate_grads: tl.tensor,
    argmaxes: tl.tensor,
    records: tl.tensor,
    source_grads: tl.tensor,
    root_grads: tl.tensor,
    attention_partials: tl.tensor,
    outgoing_programs: tl.int32,
    incoming_programs: tl.int32,
    outgoing_count: tl.int32,
    incoming_count: tl.int32,
    source_count: tl.int32,
    target_count: tl.int32,
    source_slots: tl.int32,
    target_slots: tl.int32,
    input_count: tl.int32,
    skipped_inputs: tl.int32,
    edge_count: tl.int32,
    is_weighted: tl.int32,
    dropout_threshold: tl.int32,
    dropout_scale: tl.float32,
    C: tl.constexpr,
    KIND: tl.constexpr,
    PROJECTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    UNROLL: tl.constexpr,
    SOURCE_UNROLL: tl.constexpr,
) -> None:
    """A candidate's first programs take the segments by source, and the others those by target."""
    program_count = outgoing_programs + incoming_programs
    k, program = tl.program_id(0) // program_count, tl.program_id(0) % program_count
    candidate = parts.load_candidate(candidates, k, KIND)
    if not parts.needs_edge_grads(candidate, skipped_inputs):
        return
    features, stride = _locate_features(z, candidate, source_count, input_count, C, PROJECTS)
    dropout = create_dropout(key, dropout_threshold, dropout_scale, k)
    target_buffers = (
        aggregate_grads + candidate.weights * target_count * C,
        argmaxes + candidate.argmax * target_slots * C,
        records + candidate.weights * target_count * 4,
    )
    attention_grad = attention_partials + (candidate.weights * program_count + program) * (3 * C)
    if program < outgoing_programs:
        reader = create_reader(
            outgoing_edges, edge_count, is_weighted, dropout_threshold, candidate
        )
        _backpropagate_segments(
            *(candidate, reader, dropout, features, stride, root_row, attention, target_buffers),
            *(outgoing_segments, outgoing_count, program, outgoing_programs),
            *(source_grads + candidate.weights * source_slots * C, attention_grad),
            *(True, C, ROWS, COLUMNS, SOURCE_UNROLL),
        )
    elif parts.reads_target(candidate):
        reader = create_reader(
            incoming_edges, edge_count, is_weighted, dropout_threshold, candidate
        )
        _backpropagate_segments(
            *(candidate, reader, dropout, features, stride, root_row, attention, target_buffers),
            *(incoming_segments, incoming_count, program - outgoing_programs, incoming_programs),
            *(root_grads + candidate.weights * target_slots * C, attention_grad),
            *(False, C, ROWS, COLUMNS, UNROLL),
        )
