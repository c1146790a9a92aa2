"""Device functions for matrix products. Rows that the program has stored need a barrier first."""

import triton
import triton.language as tl

from gnas_fast.ops.gpu.tiles import load_rows, make_rows, store_rows, store_vector


@triton.jit
def multiply_rows(
    data: tl.tensor,
    row: tl.tensor,
    mask: tl.tensor,
    matrix: tl.tensor,
    column: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    PRECISION: tl.constexpr,
    TRANSPOSED: tl.constexpr = False,
    DIAGONAL_BLOCK: tl.constexpr = 0,
    DATA_COLUMNS: tl.constexpr = 0,
) -> tl.tensor:
    """`data[row] @ matrix`, or `@ matrix.T`.

    With DIAGONAL_BLOCK, the matrix is block-diagonal, and `matrix` is the stack of its blocks.
    With DATA_COLUMNS, `data` is stored transposed, as [IN, DATA_COLUMNS].
    """
    step: tl.constexpr = 32 if IN > 16 and column.shape[1] <= 128 else 16
    stages: tl.constexpr = 2 if step < IN and column.shape[1] <= 128 else 1
    total = tl.zeros((row.shape[0], column.shape[1]), tl.float32)
    for first in tl.range(0, IN, step, num_stages=stages):
        inner = first + tl.arange(0, step)[None, :]
        if DATA_COLUMNS:
            left = tl.load(data + inner * DATA_COLUMNS + row, mask & (inner < IN), other=0)
        else:
            left = load_rows(data, row, mask, inner, IN)
        inner = first + tl.arange(0, step)[:, None]
        is_stored = (inner < IN) & (column < OUT)
        matrix_row, matrix_column = (column, inner) if TRANSPOSED else (inner, column)
        if DIAGONAL_BLOCK:
            is_stored &= inner // DIAGONAL_BLOCK == column // DIAGONAL_BLOCK
            offset = matrix_row * DIAGONAL_BLOCK + matrix_column % DIAGONAL_BLOCK
        else:
            offset = matrix_row * (IN if TRANSPOSED else OUT) + matrix_column
        right = tl.load(matrix + offset, is_stored, other=0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    return total


@triton.jit
def store_matrix_grad(
    result: tl.tensor,
    inputs: tl.tensor,
    input_stride: tl.tensor,
    grads: tl.tensor,
    row_table: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Store the sum of the outer products `inputs[i · input_stride] ⊗ grads[i]` over a range.

    With `row_table`, the map is affine: the two rows are those in the table's first two columns, a
    negative input row is zero, and the result has one more row, for the bias.
    """
    block: tl.constexpr = 16 if max(IN, OUT) <= 16 else 32 if max(IN, OUT) <= 32 else 64
    step: tl.constexpr = 64 if block <= 32 else 32
    stages: tl.constexpr = 1 if block == 16 else 3
    block_columns: tl.constexpr = (OUT + block - 1) // block
    for index in range((IN + block - 1) // block * block_columns):
        first_row = index // block_columns * block
        column = index % block_columns * block + tl.arange(0, block)[None, :]
        total, bias = tl.zeros((block, block), tl.float32), tl.zeros((step, block), tl.float32)
        for first in tl.range(begin, end, step, num_stages=stages):
            i = make_rows(first, step)
            input_row, grad_row = i * input_stride, i
            if row_table is not None:
                input_row = tl.load(row_table + 4 * i, i < end, other=0)
                grad_row = tl.load(row_table + 4 * i + 1, i < end, other=0)
            inner = first_row + tl.arange(0, block)[None, :]
            left = load_rows(inputs, input_row, (i < end) & (input_row >= 0), inner, IN)
            right = load_rows(grads, grad_row, i < end, column, OUT)
            total = tl.dot(tl.trans(left), right, total, input_precision=PRECISION)
            bias += right
        row = make_rows(first_row, block)
        store_rows(result, row, row < IN, column, OUT, total)
        if row_table is not None:  # noqa: SIM102 (a compile-time condition, unlike the next)
            if first_row == 0:
                store_vector(result + IN * OUT, column, OUT, tl.sum(bias, 0, keep_dims=True))
