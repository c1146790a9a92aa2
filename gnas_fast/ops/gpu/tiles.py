"""Device functions that load, store and sum tiles of rows.

`row` and `mask` are [ROWS, 1], and `column` is [1, COLUMNS]. A masked element loads as 0. Offsets
are 64 bits wide.
"""

import triton
import triton.language as tl


@triton.jit
def make_rows(first: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return tl.cast(first, tl.int64) + tl.arange(0, ROWS)[:, None]


@triton.jit
def mask_if(condition: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """`mask & condition` for a scalar `condition`, which the interpreter would make an integer."""
    return tl.where(condition, mask, False)


@triton.jit
def load_vector(data: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    return tl.load(data + column, column < WIDTH, other=0)


@triton.jit
def store_vector(data: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr, x: tl.tensor) -> None:
    tl.store(data + column, x, column < WIDTH)


@triton.jit
def load_rows(
    data: tl.tensor, row: tl.tensor, mask: tl.tensor, column: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Half precision is widened to float32."""
    rows = tl.load(data + row.to(tl.int64) * WIDTH + column, mask & (column < WIDTH), other=0)
    if rows.dtype.is_floating():
        rows = rows.to(tl.float32)
    return rows


@triton.jit
def store_rows(
    data: tl.tensor,
    row: tl.tensor,
    mask: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
    rows: tl.tensor,
) -> None:
    tl.store(data + row.to(tl.int64) * WIDTH + column, rows, mask & (column < WIDTH))


@triton.jit
def load_range(ptr: tl.tensor, row: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """The begin and the length of each row's range."""
    begin = tl.load(ptr + row, mask, other=0)
    return begin, tl.load(ptr + row + 1, mask, other=0) - begin


@triton.jit
def load_pair(table: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Row `index` of a table of two 32-bit columns, in one load."""
    bits = tl.load(table.to(tl.pointer_type(tl.int64)) + index, mask, other=0)
    low, high = bits.to(tl.int32), (bits >> 32).to(tl.int32)
    dtype: tl.constexpr = table.dtype.element_ty
    return low.to(dtype, bitcast=True), high.to(dtype, bitcast=True)


@triton.jit
def load_record(table: tl.tensor, index: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Row `index` of a table of four 32-bit columns."""
    first, second = load_pair(table, 2 * index.to(tl.int64), mask)
    third, fourth = load_pair(table, 2 * index.to(tl.int64) + 1, mask)
    return first, second, third, fourth


@triton.jit
def load_max_length(segments: tl.tensor, first_segment: tl.tensor) -> tl.tensor:
    """The length of a tile's first and longest segment.

    Unlike a reduction over the tile, this tells the compiler that a loop does not diverge.
    """
    return tl.load(segments + 4 * tl.cast(first_segment, tl.int64) + 2)


@triton.jit
def store_record(table: tl.tensor, index: tl.tensor, mask: tl.tensor, values: tl.tuple) -> None:
    """The leading columns of row `index` of a table of four columns."""
    for field in tl.static_range(len(values)):
        tl.store(table + 4 * index.to(tl.int64) + field, values[field], mask)


@triton.jit
def add_partials(
    total: tl.tensor,
    data: tl.tensor,
    first_slot: tl.tensor,
    slot_count: tl.tensor,
    column: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """`total` plus each row's `slot_count` rows of `data`."""
    unroll: tl.constexpr = 4 if total.numel <= 2048 else 2
    for step in range(0, tl.max(slot_count), unroll):
        for i in tl.static_range(unroll):
            total += load_rows(data, first_slot + step + i, step + i < slot_count, column, WIDTH)
    return total


@triton.jit
def sum_row_range(
    result: tl.tensor,
    data: tl.tensor,
    begin: tl.tensor,
    end: tl.tensor,
    width: tl.tensor,
    first_column: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Store COLUMNS columns of `data[begin:end].sum(0)`, where `data` has `width` columns."""
    column = first_column + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for first in range(begin, end, ROWS):
        row = make_rows(first, ROWS)
        total += tl.load(data + row * width + column, (row < end) & (column < width), other=0)
    tl.store(result + column, tl.sum(total, 0, keep_dims=True), column < width)
