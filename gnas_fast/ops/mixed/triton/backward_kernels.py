"""The backward kernels that work on rows. passes.py describes the buffers.

A parameter's gradient is first summed per chunk of rows, into that chunk's block of `partials`. The
arguments `*_offset` are rows of this block, and are negative for a gradient that is not required.
"""

import triton
import triton.language as tl

from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.maths import compute_baseline
from gnas_fast.ops.gpu.products import multiply_rows, store_matrix_grad
from gnas_fast.ops.gpu.tiles import (
    add_partials,
    load_pair,
    load_record,
    load_rows,
    make_rows,
    mask_if,
    store_record,
    store_rows,
    store_vector,
    sum_row_range,
)
from gnas_fast.ops.mixed.triton import parts
from gnas_fast.ops.mixed.triton.forward_kernels import MIX_BLOCK, load_preactivation, locate_chunk


@kernel
def backpropagate_targets(
    candidates: tl.tensor,
    x: tl.tensor,
    root_row: tl.tensor,
    aggregates: tl.tensor,
    mlp_rows: tl.tensor,
    bias: tl.tensor,
    statistics: tl.tensor,
    mix_weights: tl.tensor,
    mlp_weight: tl.tensor,
    y_grad: tl.tensor,
    aggregate_grads: tl.tensor,
    records: tl.tensor,
    mlp_grads: tl.tensor,
    partials: tl.tensor,
    candidate_count: tl.int32,
    chunk_count: tl.int32,
    output_count: tl.int32,
    input_count: tl.int32,
    target_count: tl.int32,
    target_slots: tl.int32,
    partial_rows: tl.int32,
    bias_offset: tl.int32,
    mlp_bias_offset: tl.int32,
    C: tl.constexpr,
    KIND: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """From the output back to the aggregates. A program per chunk and candidate."""
    k, chunk = tl.program_id(0) % candidate_count, tl.program_id(0) // candidate_count
    candidate = parts.load_candidate(candidates, k, KIND)
    column, weight = tl.arange(0, COLUMNS)[None, :], tl.load(mix_weights + k)
    buffers = x, root_row, aggregates, mlp_rows, bias
    sizes = input_count, target_count, target_slots
    weight_grad, bias_grad = tl.zeros((ROWS, 1), tl.float32), tl.zeros((1, COLUMNS), tl.float32)
    mlp_bias_grad = bias_grad
    begin, end = locate_chunk(chunk, chunk_count, target_count, ROWS)
    for first in range(begin, tl.where(candidate.coefficient == parts.NONE, begin, end), ROWS):
        target = make_rows(first, ROWS)
        mask, slot = target < end, candidate.weights * target_slots + target
        grad = load_rows(y_grad, target * output_count + candidate.output, mask, column, C)
        rows = load_preactivation(candidate, buffers, sizes, target, mask, column, C)
        result, derivative = parts.activate(candidate.activation, rows)
        weight_grad += tl.sum(grad * result, 1, keep_dims=True)
        if candidate.coefficient >= 0:
            grad *= weight * derivative
            bias_grad += tl.sum(grad, 0, keep_dims=True)
            if candidate.aggregator == parts.MLP:
                matrix = mlp_weight + candidate.mlp * (2 * C * C)
                hidden_row = 2 * candidate.mlp * target_count + target
                store_rows(mlp_grads, hidden_row + target_count, mask, column, C, grad)
                tl.debug_barrier()
                grad = multiply_rows(
                    *(mlp_grads, hidden_row + target_count, mask, matrix + C * C, column),
                    *(C, C, PRECISION, True),
                )
                grad = tl.where(load_rows(mlp_rows, hidden_row, mask, column, C) > 0, grad, 0.0)
                mlp_bias_grad += tl.sum(grad, 0, keep_dims=True)
                store_rows(mlp_grads, hidden_row, mask, column, C, grad)
                tl.debug_barrier()
                grad = multiply_rows(
                    mlp_grads, hidden_row, mask, matrix, column, C, C, PRECISION, True
                )
            row = candidate.weights * target_count + target
            if parts.has_statistics(candidate):
                row_max, sum_exp, degree, target_term = load_record(statistics, slot, mask)
                softmax_scale, mean_scale = parts.compute_normalizers(candidate, sum_exp, degree)
                grad *= softmax_scale
                terms = grad * load_rows(aggregates, slot, mask, column, C)
                baseline, error_bound = compute_baseline(terms)
                store_record(records, row, mask, (row_max, baseline, error_bound, target_term))
                grad *= mean_scale
            store_rows(aggregate_grads, row, mask, column, C, grad)

    partials += chunk.to(tl.int64) * partial_rows * C
    tl.store(partials + k, tl.sum(weight_grad))
    if candidate.coefficient >= 0:
        store_vector(partials + (bias_offset + candidate.weights) * C, column, C, bias_grad)
    if candidate.aggregator == parts.MLP:
        store_vector(partials + (mlp_bias_offset + candidate.mlp) * C, column, C, mlp_bias_grad)


@triton.jit
def _backpropagate_softmax(
    weights: tl.tensor, weight_grads: tl.tensor, count: tl.tensor, k: tl.tensor
) -> tl.tensor:
    """The gradient of logit k."""
    own_grad, total = tl.load(weight_grads + k), tl.zeros((MIX_BLOCK,), tl.float32)
    for first in range(0, count, MIX_BLOCK):
        index = first + tl.arange(0, MIX_BLOCK)
        difference = own_grad - tl.load(weight_grads + index, index < count, other=0)
        total += tl.load(weights + index, index < count, other=0) * difference
    return tl.load(weights + k) * tl.sum(total)


@kernel
def backpropagate_sources(
    candidates: tl.tensor,
    outgoing_partials: tl.tensor,
    incoming_partials: tl.tensor,
    target_row: tl.tensor,
    x: tl.tensor,
    aggregates: tl.tensor,
    mlp_rows: tl.tensor,
    mix_weights: tl.tensor,
    mlp_grads: tl.tensor,
    source_grads: tl.tensor,
    root_grads: tl.tensor,
    attention_partials: tl.tensor,
    partials: tl.tensor,
    candidate_count: tl.int32,
    chunk_count: tl.int32,
    input_count: tl.int32,
    skipped_inputs: tl.int32,
    source_count: tl.int32,
    target_count: tl.int32,
    source_slots: tl.int32,
    target_slots: tl.int32,
    outgoing_programs: tl.int32,
    incoming_programs: tl.int32,
    partial_rows: tl.int32,
    logit_offset: tl.int32,
    attention_offset: tl.int32,
    project_offset: tl.int32,
    mlp_weight_offset: tl.int32,
    IN: tl.constexpr,
    C: tl.constexpr,
    KIND: tl.constexpr,
    PROJECTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Complete the gradient of z in `source_grads`, and those of the remaining parameters.

    A program per chunk and candidate.
    """
    k, chunk = tl.program_id(0) % candidate_count, tl.program_id(0) // candidate_count
    candidate = parts.load_candidate(candidates, k, KIND)
    partials += chunk.to(tl.int64) * partial_rows * C
    if logit_offset >= 0:
        logit_grad = _backpropagate_softmax(mix_weights, partials, candidate_count, k)
        tl.store(partials + logit_offset * C + k, logit_grad)

    if parts.needs_edge_grads(candidate, skipped_inputs):
        column, reads_target = tl.arange(0, COLUMNS)[None, :], parts.reads_target(candidate)
        source_grads += candidate.weights * source_slots * C
        root_grads += candidate.weights * target_slots * C
        begin, end = locate_chunk(chunk, chunk_count, source_count, ROWS)
        for first in range(begin, end, ROWS):
            source = make_rows(first, ROWS)
            mask = source < end
            first_slot, slot_count = load_pair(outgoing_partials, source, mask)
            target = tl.load(target_row + source, mask_if(reads_target, mask), other=-1)
            first_root_slot, root_slot_count = load_pair(incoming_partials, target, target >= 0)
            is_changed = (slot_count > 0) | (target >= 0)
            total = load_rows(source_grads, source, is_changed & (slot_count == 0), column, C)
            total += load_rows(
                root_grads, target, (target >= 0) & (root_slot_count == 0), column, C
            )
            total = add_partials(total, source_grads, first_slot, slot_count, column, C)
            total = add_partials(total, root_grads, first_root_slot, root_slot_count, column, C)
            store_rows(source_grads, source, is_changed, column, C, total)
        if PROJECTS:  # noqa: SIM102 (a compile-time condition, unlike the next)
            if project_offset >= 0:
                tl.debug_barrier()
                store_matrix_grad(
                    partials + (project_offset + candidate.weights * IN) * C,
                    *(x + candidate.input * IN, input_count, source_grads, None, begin, end),
                    *(IN, C, PRECISION),
                )
        if attention_offset >= 0:
            # The edge programs of a candidate without a softmax store nothing.
            count = tl.where(parts.has_softmax(candidate), outgoing_programs, 0)
            count += tl.where(reads_target, incoming_programs, 0)
            first_row = candidate.weights * (outgoing_programs + incoming_programs)
            first_program, last_program = locate_chunk(chunk, chunk_count, count, 1)
            sum_row_range(
                partials + (attention_offset + 3 * candidate.weights) * C,
                *(attention_partials + first_row * (3 * C), first_program, last_program),
                *(3 * C, 0, max(ROWS // 4, 1), 4 * COLUMNS),
            )

    if (candidate.aggregator == parts.MLP) & (mlp_weight_offset >= 0):
        first_target, last_target = locate_chunk(chunk, chunk_count, target_count, ROWS)
        for layer in range(2):
            inputs = tl.where(
                layer == 0,
                aggregates + candidate.weights * target_slots * C,
                mlp_rows + 2 * candidate.mlp * target_count * C,
            )
            store_matrix_grad(
                partials + (mlp_weight_offset + (2 * candidate.mlp + layer) * C) * C,
                *(inputs, 1, mlp_grads + (2 * candidate.mlp + layer) * target_count * C, None),
                *(first_target, last_target, C, C, PRECISION),
            )


@kernel
def backpropagate_inputs(
    candidates: tl.tensor,
    target_row: tl.tensor,
    project: tl.tensor,
    mix_weights: tl.tensor,
    y_grad: tl.tensor,
    source_grads: tl.tensor,
    partials: tl.tensor,
    x_grad: tl.tensor,
    parameter_grads: tl.tensor,
    candidate_count: tl.int32,
    chunk_count: tl.int32,
    output_count: tl.int32,
    input_count: tl.int32,
    skipped_inputs: tl.int32,
    source_count: tl.int32,
    source_slots: tl.int32,
    partial_rows: tl.int32,
    sum_programs: tl.int32,
    IN: tl.constexpr,
    C: tl.constexpr,
    KIND: tl.constexpr,
    PROJECTS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
    SUM_ROWS: tl.constexpr,
    SUM_COLUMNS: tl.constexpr,
) -> None:
    """The first `sum_programs` sum `partials` over the chunks. The others take a tile of x."""
    if tl.program_id(0) < sum_programs:
        first_column = tl.program_id(0).to(tl.int64) * SUM_COLUMNS
        sum_row_range(
            *(parameter_grads, partials, 0, chunk_count, partial_rows.to(tl.int64) * C),
            *(first_column, SUM_ROWS, SUM_COLUMNS),
        )
        return
    program = tl.program_id(0) - sum_programs
    input_index, source = program % input_count, make_rows(program // input_count * ROWS, ROWS)
    mask, column = source < source_count, tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for k in range(candidate_count):
        candidate = parts.load_candidate(candidates, k, KIND)
        if candidate.input == input_index:
            if parts.needs_edge_grads(candidate, skipped_inputs):
                row = candidate.weights * source_slots + source
                if PROJECTS:
                    matrix = project + candidate.weights * (IN * C)
                    total += multiply_rows(
                        source_grads, row, mask, matrix, column, C, IN, PRECISION, True
                    )
                else:
                    total += load_rows(source_grads, row, mask, column, C)
            elif candidate.coefficient == parts.IDENTITY:
                target = tl.load(target_row + source, mask, other=-1).to(tl.int64)
                row = target * output_count + candidate.output
                total += tl.load(mix_weights + k) * load_rows(y_grad, row, target >= 0, column, C)
    store_rows(x_grad, source * input_count + input_index, mask, column, IN, total)
