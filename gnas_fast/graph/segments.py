"""Splitting the edges of rows into segments, so that GPU programs share a hub without atomics."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast.graph.sorting import arange, take

MIN_SEGMENT_LENGTH, MAX_UNSPLIT_DEGREE = 16, 256
PARALLEL_SEGMENT_COUNT = 2**15  # about as many segments as a large GPU processes at once


class RowRanges(NamedTuple):
    """The edges `begin[row]` to `end[row]` of each row."""

    begin: Tensor
    end: Tensor
    edge_count: int
    sort_group: Tensor | None = None  # per row; the segments of a group are contiguous


class Segments(NamedTuple):
    """Each segment writes its result to one *slot* of a buffer.

    A row with one segment writes the slot `row`, and is then complete. The segments of a split row
    write consecutive slots after those of all rows, which a later kernel merges in order.
    """

    table: Tensor  # [segments, 4] row, first edge, length, slot; by descending length
    partials: Tensor  # [rows, 2] first slot and slot count; the count is 0 if the row is not split
    slot_count: int


def split_rows(*row_sets: RowRanges) -> list[Segments]:
    """The segments of each set of rows. Waits for the device once in all."""
    counted = [_count_segments(rows) for rows in row_sets]
    totals = torch.stack([counts.sum(1) for _, counts in counted]).tolist()
    return [
        _build_segments(rows, *counts, *total)
        for rows, counts, total in zip(row_sets, counted, totals, strict=True)
    ]


def _count_segments(rows: RowRanges) -> tuple[Tensor, Tensor]:
    """Each row's segment length, and its counts of segments and of partial results, [2, rows].

    A hub of degree d has √d segments of length √d, so neither the edge loop nor the merge is long.
    Larger graphs have longer segments, since they fill the GPU without splitting many rows.
    """
    min_length = rows.edge_count // PARALLEL_SEGMENT_COUNT
    min_length = min(max(min_length, MIN_SEGMENT_LENGTH), MAX_UNSPLIT_DEGREE)
    degree = rows.end - rows.begin
    length = degree.sqrt().int().clamp_(min=min_length)
    count = ((degree - 1) // length).clamp_(min=0).add_(1)
    return length, torch.stack([count, count * (count > 1)])


def _build_segments(
    rows: RowRanges, length: Tensor, counts: Tensor, segment_count: int, partial_count: int
) -> Segments:
    row_count = len(length)
    first_segment, first_slot = counts.cumsum(1, dtype=torch.int32) - counts
    first_slot = first_slot + row_count
    row = arange(row_count, length)
    if partial_count:
        row = torch.repeat_interleave(counts[0], output_size=segment_count)
        by_row = torch.stack([rows.begin, rows.end, length, counts[1], first_segment, first_slot])
        begin, end, length, is_split, first, slot = by_row.index_select(1, row)
        index = arange(segment_count, row) - first
        begin = begin + index * length
        length, slot = length.minimum(end - begin), torch.where(is_split > 0, slot + index, row)
    else:
        begin, length, slot = rows.begin, rows.end - rows.begin, row
    # The segments that a program processes side by side then have similar lengths.
    key = length if rows.sort_group is None else length - (take(rows.sort_group, row).long() << 32)
    order = key.argsort(descending=True, stable=True)
    table = take(torch.stack([row, begin, length, slot], 1), order)
    return Segments(table, torch.stack([first_slot, counts[1]], 1), row_count + partial_count)
