"""The index that the attention's kernels walk. Its size does not grow with the mask's.

Nodes of all types share one numbering. A *lane* `s · R + r` is one relation in one slice, and a
block is a lane at a target time. A *sender* is a node within a lane. It has one *entry*, a key and
a message, for each of the lane's *variants*: the distinct groups among the lane's blocks. A *task*
is a range of nodes of one type, so two tasks never write the same row. Integers are int32.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnas_fast.graph.checks import check_count
from gnas_fast.graph.sorting import group, places, take
from gnas_fast.ops.attention.blocks import Blocks

DEGREE_CLASSES = 16  # within a tile, rows are sorted by degree up to this
TILE_ROWS = 512  # a task's work is about this many rows for each time or lane
LEAST_TASKS = 16
EDGES_PER_ROW = 8  # this many edges cost as much as a row's projections


class LaneEdges(NamedTuple):
    """Edges in the order of their lanes."""

    source: Tensor
    target: Tensor
    lane: Tensor
    weight: Tensor | None


class Rows(NamedTuple):
    """Per node type: its size, and the ids of its output and its input rows."""

    sizes: list[int]
    outputs: list[Tensor]
    inputs: list[Tensor]
    static: bool


class Tables(NamedTuple):
    """The architecture."""

    variant: Tensor  # [T, lanes] which of a sender's entries a block reads; -1 if masked
    group: Tensor  # [T, lanes] which map made that entry; -1 if masked
    variants: Tensor  # [lanes]
    query: Tensor  # [T, types] node prototype; -1 where the type passes through


class Targets(NamedTuple):
    """Output rows in tiles, by task and time. *Active* rows, which have edges, come first."""

    task_type: Tensor  # [tasks]
    tiles: Tensor  # [tasks, T, 3] rows: first, first idle, end
    input_row: Tensor  # [rows] within the type's input
    output_row: Tensor  # [rows] within the type's output
    begin: Tensor  # [rows] edges from the first to the last slice that the row's time attends to;
    end: Tensor  # [rows] masked lanes may lie between
    slot: Tensor  # [rows] an active row's number, by node and then time; -1 if idle
    slot_of: Tensor  # [nodes, T] the same; -1 also if not wanted
    entry: Tensor  # [E] the sender's first entry; edges are sorted by target, then lane
    lane: Tensor  # [E]
    weight: Tensor | None  # [E] float32


class Senders(NamedTuple):
    """Senders in tiles, by task and lane."""

    task_ptr: Tensor  # [tasks + 1] into tiles
    tiles: Tensor  # [tiles, 5] node type, lane, first sender, end, first entry
    input_row: Tensor  # [senders] within the type's input
    ptr: Tensor  # [senders + 1] into the next two
    target: Tensor  # [E] node
    weight: Tensor | None  # [E] float32


class AttentionIndex(NamedTuple):
    tables: Tables
    targets: Targets
    senders: Senders
    num_slots: int
    num_entries: int  # sender i of a tile has the entries `first entry + i · variants + variant`


def index_attention(blocks: Blocks, edges: LaneEdges, rows: Rows) -> AttentionIndex:
    device, T = edges.source.device, blocks.window
    tables = Tables(*(table.to(device, torch.int32).contiguous() for table in _tables(blocks)))
    node_type = torch.repeat_interleave(torch.tensor(rows.sizes, device=device)).int()
    input_of = _row_table(rows.inputs, rows.sizes, 1 if rows.static else T).expand(-1, T)
    input_of = input_of.contiguous().flatten()
    senders, entry, num_entries = _index_senders(blocks, tables, edges, node_type, input_of)
    output_of = _row_table(rows.outputs, rows.sizes, T)
    targets, num_slots = _index_targets(blocks, edges, entry, node_type, input_of, output_of)
    return AttentionIndex(tables, targets, senders, num_slots, num_entries)


def _tables(blocks: Blocks) -> Tables:
    groups = blocks.group.flatten(1)
    ordered, order = groups.sort(0)
    is_new = ordered != F.pad(ordered, (0, 0, 1, 0), value=-1)[:-1]
    variant = torch.empty_like(groups).scatter_(0, order, is_new.cumsum(0) - 1)
    return Tables(variant, groups, is_new.sum(0), blocks.node_choice.where(blocks.targeted, -1))


def _row_table(ids: list[Tensor], sizes: list[int], times: int) -> Tensor:
    """[nodes, times]: each row's place within its type's `ids`; -1 if it has none."""
    parts = zip(ids, sizes, strict=True)
    return torch.cat([places(rows, times * size).view(times, size).T for rows, size in parts])


def _split(work: Tensor, node_type: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Cut the nodes into tasks of about equal work: each node's task, and each task's type."""
    before = work.cumsum(0) - work
    share = min(most, int(work.sum()) // LEAST_TASKS) + 1
    starts = F.pad((before // share + node_type).diff() != 0, (1, 0), value=True)[: len(work)]
    return starts.cumsum(0, dtype=torch.int32) - 1, node_type[starts]


def _degree_class(degree: Tensor) -> Tensor:
    """Falls with the degree; the last class is degree 0."""
    return (DEGREE_CLASSES - 1 - degree).clamp_(min=0)


def _starts(sizes: Tensor) -> Tensor:
    return F.pad(sizes.cumsum(0, dtype=torch.int32), (1, 0))


def _index_senders(
    blocks: Blocks, tables: Tables, edges: LaneEdges, node_type: Tensor, input_of: Tensor
) -> tuple[Senders, Tensor, int]:
    """Also each edge's first entry, and the number of entries."""
    T, R, nodes = blocks.window, max(len(blocks.relations), 1), len(node_type)
    by_source, source_ptr = group(edges.source, nodes)
    source, lane = take(edges.source, by_source), take(edges.lane, by_source)
    is_first = F.pad((source.diff() != 0) | (lane.diff() != 0), (1, 0), value=True)[: len(lane)]
    first = is_first.nonzero()[:, 0]
    degree = F.pad(first, (0, 1), value=len(lane)).diff().int()
    node, lane = take(source, first), take(lane, first)

    work = node.bincount(minlength=nodes) * EDGES_PER_ROW + source_ptr.diff()
    task, task_type = _split(work, node_type, TILE_ROWS * EDGES_PER_ROW * T * R)
    tile = take(task, node) * (T * R) + lane
    order = group(_degree_class(degree), DEGREE_CLASSES)[0]
    by_tile, tile_ptr = group(take(tile, order), len(task_type) * T * R)
    order = take(order, by_tile)
    node, lane, degree = take(node, order), take(lane, order), take(degree, order)

    variants = take(tables.variants, lane)
    num_entries = check_count("the number of keys", int(variants.sum()))
    entry = _starts(variants)
    filled = tile_ptr.diff().nonzero()[:, 0]
    begin, end, tile_task = tile_ptr[filled], tile_ptr[filled + 1], filled // (T * R)
    tiles = torch.stack([task_type[tile_task], lane[begin], begin, end, entry[begin]], 1)

    sender = take(places(order, len(order)), is_first.cumsum(0, dtype=torch.int32) - 1)
    sender = take(sender, places(by_source, len(by_source)))  # back in the edges' own order
    by_sender, ptr = group(sender, len(order))
    senders = Senders(
        _starts(tile_task.bincount(minlength=len(task_type))),
        tiles,
        take(input_of, node * T + lane // R),
        ptr,
        take(edges.target, by_sender),
        None if edges.weight is None else take(edges.weight, by_sender),
    )
    return senders, take(entry, sender), num_entries


def _slice_spans(blocks: Blocks) -> tuple[Tensor, Tensor]:
    """[types, T] twice: the first slice that a type attends to at a time, and one past the last."""
    T = blocks.window
    targets = torch.tensor(blocks.target_type)[:, None] == torch.arange(len(blocks.types))
    attends = (blocks.mask.float() @ targets.float() > 0).permute(2, 0, 1)  # [types, t, s]
    end = (attends * torch.arange(1, T + 1)).amax(2)
    return torch.arange(T).where(attends, T).amin(2).minimum(end).int(), end.int()


def _index_targets(
    blocks: Blocks,
    edges: LaneEdges,
    entry: Tensor,
    node_type: Tensor,
    input_of: Tensor,
    output_of: Tensor,
) -> tuple[Targets, int]:
    """Also the number of active rows."""
    T, R, nodes = blocks.window, max(len(blocks.relations), 1), len(node_type)
    by_target, slice_ptr = group(edges.target * T + edges.lane // R, nodes * T)
    cell = (output_of.flatten() >= 0).nonzero()[:, 0].int()  # node · T + time of each wanted row
    node = cell // T
    time = cell - node * T
    span = take(node_type, node) * T + time
    begin, end = (
        take(slice_ptr, node * T + take(bound.flatten().to(cell.device), span))
        for bound in _slice_spans(blocks)
    )
    degree = end - begin
    active = degree > 0
    slot = active.cumsum(0, dtype=torch.int32) * active - 1
    slot_of = cell.new_full((nodes * T,), -1).scatter_(0, cell.long(), slot).view(nodes, T)

    work = cell.new_zeros(nodes, dtype=torch.int64)
    work.scatter_add_(0, node.long(), degree.long() + EDGES_PER_ROW)
    task, task_type = _split(work, node_type, TILE_ROWS * EDGES_PER_ROW * T)
    key = (take(task, node) * T + time) * DEGREE_CLASSES + _degree_class(degree)
    order, ptr = group(key, len(task_type) * T * DEGREE_CLASSES)
    bounds = [ptr[k::DEGREE_CLASSES][: len(task_type) * T] for k in (0, DEGREE_CLASSES - 1)]
    tiles = torch.stack([*bounds, ptr[DEGREE_CLASSES::DEGREE_CLASSES]], 1).view(-1, T, 3)
    cell = take(cell, order)
    targets = Targets(
        task_type,
        tiles,
        take(input_of, cell),
        take(output_of.flatten(), cell),
        take(begin, order),
        take(end, order),
        take(slot, order),
        slot_of,
        take(entry, by_target),
        take(edges.lane, by_target),
        None if edges.weight is None else take(edges.weight, by_target),
    )
    return targets, int(active.sum())
