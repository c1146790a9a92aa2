"""The kernels that compute keys, messages and queries, and their gradients.

passes.py describes the buffers. The relation maps are folded into the node maps, as in maps.py.
"""

import triton
import triton.language as tl

from gnas_fast.ops.attention.triton.chunks import Chunk, load_chunk, locate_partial, select_type
from gnas_fast.ops.gpu.launch import kernel
from gnas_fast.ops.gpu.products import multiply_rows, store_matrix_grad
from gnas_fast.ops.gpu.tiles import (
    add_partials,
    load_pair,
    load_range,
    load_record,
    load_rows,
    load_vector,
    make_rows,
    store_rows,
    sum_row_range,
)


@triton.jit
def _load_scale(
    prior: tl.tensor, relation_map: tl.tensor, column: tl.tensor, C: tl.constexpr, W: tl.constexpr
) -> tl.tensor:
    """`p / √w` for each column of a key map; 1 for a message map."""
    p = tl.load(prior + relation_map // 2 * (C // W) + column // W, column < C, other=0)
    return tl.where(relation_map % 2 == 0, p * W**-0.5, 1.0)


@triton.jit
def _locate_map(
    chunk: Chunk, node_maps: tl.tensor, folded: tl.tensor, C: tl.constexpr
) -> tl.tensor:
    """A query's node map, or this program's copy of a folded map."""
    own_copy = folded + tl.program_id(0).to(tl.int64) * ((C + 1) * C)
    return tl.where(chunk.relation_map < 0, node_maps + chunk.weights * ((C + 1) * C), own_copy)


@kernel
def project_inputs(
    chunks: tl.tensor,
    projections: tl.tensor,
    inputs: tl.tuple,
    node_maps: tl.tensor,
    relation_maps: tl.tensor,
    prior: tl.tensor,
    folded: tl.tensor,
    projected: tl.tensor,
    C: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Each program folds its own map, which saves a launch."""
    chunk, column = load_chunk(chunks, tl.program_id(0)), tl.arange(0, COLUMNS)[None, :]
    matrix, h = _locate_map(chunk, node_maps, folded, C), select_type(inputs, chunk)
    if chunk.relation_map >= 0:
        node_map = node_maps + chunk.weights * ((C + 1) * C)
        blocks = relation_maps + chunk.relation_map * (C * W)
        scale = _load_scale(prior, chunk.relation_map, column, C, W)
        for first in range(0, C + 1, ROWS):
            row = make_rows(first, ROWS)
            rows = multiply_rows(node_map, row, row <= C, blocks, column, C, C, PRECISION, False, W)
            store_rows(matrix, row, row <= C, column, C, rows * scale)
    tl.debug_barrier()
    bias = load_vector(matrix + C * C, column, C)
    for first in range(chunk.begin, chunk.end, ROWS):
        index = make_rows(first, ROWS)
        mask = index < chunk.end
        input_row, buffer_row = load_pair(projections, 2 * index, mask)
        rows = multiply_rows(h, input_row, mask, matrix, column, C, C, PRECISION)
        store_rows(projected, buffer_row, mask, column, C, rows + bias)


@kernel
def backpropagate_projections(
    chunks: tl.tensor,
    projections: tl.tensor,
    inputs: tl.tuple,
    node_maps: tl.tensor,
    folded: tl.tensor,
    row_grads: tl.tensor,
    partials: tl.tensor,
    needs_maps: tl.int32,
    needs_inputs: tl.int32,
    C: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Replace each projection's gradient by its contribution to the gradient of its input row."""
    chunk, column = load_chunk(chunks, tl.program_id(0)), tl.arange(0, COLUMNS)[None, :]
    if chunk.is_split:  # then it has one tile
        index = make_rows(chunk.begin, ROWS)
        _, row, first_row, row_count = load_record(projections, index, index < chunk.end)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        total = add_partials(total, row_grads, first_row, row_count, column, C)
        store_rows(row_grads, row, index < chunk.end, column, C, total)
    tl.debug_barrier()
    if needs_maps != 0:
        store_matrix_grad(
            *(locate_partial(partials, tl.program_id(0), C), select_type(inputs, chunk), 1),
            *(row_grads, projections, chunk.begin, chunk.end, C, C, PRECISION),
        )
    if needs_inputs != 0:
        matrix = _locate_map(chunk, node_maps, folded, C)
        for first in range(chunk.begin, chunk.end, ROWS):
            index = make_rows(first, ROWS)
            mask = index < chunk.end
            buffer_row = load_pair(projections, 2 * index, mask)[1]
            rows = multiply_rows(row_grads, buffer_row, mask, matrix, column, C, C, PRECISION, True)
            tl.debug_barrier()
            store_rows(row_grads, buffer_row, mask, column, C, rows)


@kernel
def sum_gradients(
    input_chunks: tl.tensor,
    readers: tl.tensor,
    reader_ptr: tl.tensor,
    chunk_ptr: tl.tensor,
    lane_ptr: tl.tensor,
    row_grads: tl.tensor,
    partials: tl.tensor,
    gate_partials: tl.tensor,
    input_grads: tl.tuple,
    totals: tl.tensor,
    gate_grad: tl.tensor,
    weight_programs: tl.int32,
    gate_programs: tl.int32,
    lane_count: tl.int32,
    segment_count: tl.int32,
    C: tl.constexpr,
    H: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SUM_ROWS: tl.constexpr,
    SUM_COLUMNS: tl.constexpr,
) -> None:
    """The programs sum the gradients of the weights, then of the gate, then of the inputs."""
    program = tl.program_id(0)
    if program < weight_programs:
        block_count: tl.constexpr = ((C + 3) * C + SUM_COLUMNS - 1) // SUM_COLUMNS
        weights = program // block_count
        sum_row_range(
            *(locate_partial(totals, weights, C), partials),
            *(tl.load(chunk_ptr + weights), tl.load(chunk_ptr + weights + 1), (C + 3) * C),
            *(program % block_count * SUM_COLUMNS, SUM_ROWS, SUM_COLUMNS),
        )
    elif program < weight_programs + gate_programs:
        block = program - weight_programs
        first_segment, count = load_range(lane_ptr, block % lane_count, True)
        data = (
            gate_partials + ((block // lane_count).to(tl.int64) * segment_count + first_segment) * H
        )
        sums = tl.zeros((SUM_ROWS * SUM_COLUMNS,), tl.float32)
        for first in range(0, count.to(tl.int64) * H, SUM_ROWS * SUM_COLUMNS):
            item = first + tl.arange(0, SUM_ROWS * SUM_COLUMNS)
            sums += tl.load(data + item, item < count.to(tl.int64) * H, other=0)
        tl.store(gate_grad + block, tl.sum(sums))
    else:
        chunk = load_chunk(input_chunks, program - weight_programs - gate_programs)
        row, column = make_rows(chunk.begin, ROWS), tl.arange(0, COLUMNS)[None, :]
        begin, length = load_range(reader_ptr, row, row < chunk.end)
        total = tl.zeros((ROWS, COLUMNS), tl.float32)
        for step in range(0, tl.max(length), 4):
            batch: tl.tuple = ()
            for i in tl.static_range(4):
                batch += (tl.load(readers + begin + step + i, step + i < length, other=-1),)
            for i in tl.static_range(4):
                total += load_rows(row_grads, batch[i], batch[i] >= 0, column, C)
        result = select_type(input_grads, chunk)
        store_rows(result, row - chunk.weights, row < chunk.end, column, C, total)


@triton.jit
def _unfold_node_map(
    maps: tl.tensor,
    map_count: tl.tensor,
    totals: tl.tensor,
    relation_maps: tl.tensor,
    prior: tl.tensor,
    node_map: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
    W: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Some rows of a node map's gradient."""
    total = tl.zeros((row.shape[0], column.shape[1]), tl.float32)
    for index in range(map_count):
        if tl.load(maps + 2 * index) == node_map:
            grad = locate_partial(totals, tl.cast(index, tl.int64), C)
            relation_map = tl.load(maps + 2 * index + 1).to(tl.int64)
            if relation_map < 0:
                total += load_rows(grad, row, row <= C, column, C)
            else:
                blocks = relation_maps + relation_map * (C * W)
                rows = multiply_rows(grad, row, row <= C, blocks, column, C, C, PRECISION, True, W)
                total += rows * _load_scale(prior, relation_map, column, C, W)
    return total


@triton.jit
def _unfold_relation_map(
    maps: tl.tensor,
    map_count: tl.tensor,
    totals: tl.tensor,
    node_maps: tl.tensor,
    relation_map: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    C: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """Some rows of the gradient of a scaled relation map, taken as a dense matrix of [C, C]."""
    total = tl.zeros((row.shape[0], column.shape[1]), tl.float32)
    for index in range(map_count):
        if tl.load(maps + 2 * index + 1) == relation_map:
            node_map = node_maps + tl.load(maps + 2 * index).to(tl.int64) * ((C + 1) * C)
            grad = locate_partial(totals, tl.cast(index, tl.int64), C)
            total += multiply_rows(
                node_map, row, row < C, grad, column, C + 1, C, PRECISION, DATA_COLUMNS=C
            )
    return total


@kernel
def unfold_gradients(
    maps: tl.tensor,
    totals: tl.tensor,
    node_maps: tl.tensor,
    relation_maps: tl.tensor,
    prior: tl.tensor,
    node_maps_grad: tl.tensor,
    relation_maps_grad: tl.tensor,
    prior_grad: tl.tensor,
    update_grad: tl.tensor,
    norm_grad: tl.tensor,
    map_count: tl.int32,
    node_map_count: tl.int32,
    relation_map_count: tl.int32,
    C: tl.constexpr,
    W: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program per node map, then per relation map, then per node type."""
    program, column = tl.program_id(0).to(tl.int64), tl.arange(0, COLUMNS)[None, :]
    if program < node_map_count:
        for first in range(0, C + 1, ROWS):
            row = make_rows(first, ROWS)
            total = _unfold_node_map(
                maps, map_count, totals, relation_maps, prior, program, row, column, C, W, PRECISION
            )
            store_rows(node_maps_grad, program * (C + 1) + row, row <= C, column, C, total)
    elif program < node_map_count + relation_map_count:
        relation_map = program - node_map_count
        scale = _load_scale(prior, relation_map, column, C, W)
        scale_grad = tl.zeros((1, COLUMNS), tl.float32)
        for first in range(0, C, ROWS):
            row = make_rows(first, ROWS)
            total = _unfold_relation_map(
                maps, map_count, totals, node_maps, relation_map, row, column, C, PRECISION
            )
            offset = (relation_map * C + row) * W + column % W
            is_stored = (row // W == column // W) & (column < C)
            tl.store(relation_maps_grad + offset, total * scale, is_stored)
            terms = tl.where(is_stored, total * tl.load(relation_maps + offset, is_stored), 0.0)
            scale_grad += tl.sum(terms, 0, keep_dims=True)
        if relation_map % 2 == 0:
            for head in range(C // W):
                head_grad = tl.sum(tl.where(column // W == head, scale_grad, 0.0)) * W**-0.5
                tl.store(prior_grad + relation_map // 2 * (C // W) + head, head_grad)
    else:
        node_type = program - node_map_count - relation_map_count
        for first in range(0, C + 3, ROWS):
            row = make_rows(first, ROWS)
            grad = locate_partial(totals, map_count + node_type, C)
            total = load_rows(grad, row, row < C + 3, column, C)
            store_rows(update_grad, node_type * (C + 1) + row, row <= C, column, C, total)
            is_norm = (row > C) & (row < C + 3)
            store_rows(norm_grad, node_type * 2 + row - (C + 1), is_norm, column, C, total)
