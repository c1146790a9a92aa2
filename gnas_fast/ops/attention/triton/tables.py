"""The attention's index, rearranged for a GPU. It is derived once per plan and tile size.

index.py defines entries, lanes and groups. An *active* output row is one with edges; its segments
write the slots of graph/segments.py, and so do an entry's. A *projection* is an input row times a
*map*. The maps are each group's key and message map, then the query maps.

The buffer of projections holds the keys, the messages and the queries, each by slot. The buffer of
their gradients has the same layout, followed by one row per output.
"""

from itertools import accumulate
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gnas_fast.graph.checks import check_count
from gnas_fast.graph.segments import RowRanges, Segments, split_rows
from gnas_fast.graph.sorting import arange, group, take
from gnas_fast.ops.attention.index import AttentionIndex
from gnas_fast.ops.attention.plan import AttentionPlan

MAX_CHUNKS = 2048  # about; it bounds the partial gradients of the weights
CHUNK_FIELDS = ("begin", "end", "node_type", "is_split", "weights", "relation_map")


class IncomingEdges(NamedTuple):
    """By target. `weight` is empty if there are none."""

    segments: Tensor
    time: Tensor  # [active rows]
    variant: Tensor  # [T, lanes]
    entry: Tensor  # [E]
    lane: Tensor  # [E]
    weight: Tensor  # [E]


class OutgoingEdges(NamedTuple):
    """By sender. The segments are those of entries, sorted by lane."""

    segments: Tensor
    entry_blocks: Tensor  # [entries, 2] lane and variant
    slot_of: Tensor  # [nodes, T]
    target: Tensor  # [E]
    weight: Tensor  # [E]


class Tables(NamedTuple):
    """A *chunk* is a range of a row table with one node type and one set of weights.

    Its `weights` index `node_maps.flatten(0, 1)` for projections, and the node types for outputs,
    where -1 passes the rows through. Split rows have their own, short chunks.
    """

    incoming: IncomingEdges
    outgoing: OutgoingEdges
    incoming_partials: Tensor  # `Segments.partials` of the active rows
    lane_ptr: Tensor  # [lanes + 1] into the outgoing segments
    projections: Tensor  # [projections, 4] input row, buffer row, first partial row, partial count
    projection_chunks: Tensor  # [chunks, CHUNK_FIELDS]
    outputs: Tensor  # [outputs, 4] slot or -1, gradient row, input row, output row
    output_chunks: Tensor
    maps: Tensor  # [maps, 2] row of the flattened node maps, and of the relation maps or -1
    chunk_ptr: Tensor  # [maps + types + 1] into the projection chunks and then the output chunks
    readers: Tensor  # gradient rows, sorted by their input row
    reader_ptr: Tensor  # [input rows of all types + 1] into `readers`
    input_chunks: Tensor  # here `weights` is the first row of the chunk's node type
    entry_slots: int
    row_slots: int


def get_tables(plan: AttentionPlan, tile_rows: int, input_tile_rows: int, channels: int) -> Tables:
    key = "triton", tile_rows, input_tile_rows, channels
    return plan.backend_tables.get(key) or plan.backend_tables.setdefault(
        key, _build_tables(plan, *key[1:])
    )


def _build_tables(
    plan: AttentionPlan, tile_rows: int, input_tile_rows: int, channels: int
) -> Tables:
    index, blocks = plan.index, plan.blocks
    targets, senders, T, type_count = index.targets, index.senders, blocks.window, len(blocks.types)
    tile = _repeat_indices((targets.tiles[..., 2] - targets.tiles[..., 0]).flatten())[0]
    time, row_type = tile % T, take(targets.task_type, tile // T)
    prototype = index.tables.query[time, row_type]
    active = targets.slot.argsort()[len(tile) - index.num_slots :]  # in the order of their slots
    sender, sender_type, lane, variant, entry_group = _list_entries(index)

    edge_count = len(targets.entry)
    incoming, outgoing = split_rows(
        RowRanges(take(targets.begin, active), take(targets.end, active), edge_count),
        RowRanges(take(senders.ptr, sender), take(senders.ptr, sender + 1), edge_count, lane),
    )
    first_query = 2 * outgoing.slot_count
    first_output = first_query + incoming.slot_count
    check_count("rows plus keys, messages and queries", first_output + len(tile))

    maps, entry_row = _list_maps(plan), take(senders.input_row, sender)
    first_query_map = len(maps) - blocks.node_prototypes
    projections = torch.cat(
        [
            _list_projections(entry_row, outgoing, 0),
            _list_projections(entry_row, outgoing, outgoing.slot_count),
            _list_projections(take(targets.input_row, active), incoming, first_query),
        ]
    )
    projection_type = torch.cat([sender_type, sender_type, take(row_type, active)])
    map_id = torch.cat(
        [2 * entry_group, 2 * entry_group + 1, first_query_map + take(prototype, active)]
    )
    projection_order, projection_chunks, map_ptr = _build_chunks(
        map_id, projection_type, projections[:, 3] > 0, maps, type_count, tile_rows, channels
    )

    gradient_row = arange(len(tile), tile) + first_output
    outputs = torch.stack([targets.slot, gradient_row, targets.input_row, targets.output_row], 1)
    is_split = F.pad(incoming.partials[:, 1] > 0, (1, 0))[targets.slot + 1]
    updates = tile.new_tensor([[c, -1] for c in (*range(type_count), -1)])
    # Idle rows come last, so that their tiles skip the product.
    by_activity = group(targets.slot < 0, 2)[0]
    update_id = row_type.where(prototype >= 0, type_count)
    keys = take(update_id, by_activity), take(row_type, by_activity), take(is_split, by_activity)
    output_order, output_chunks, update_ptr = _build_chunks(
        *keys, updates, type_count, tile_rows, channels
    )
    output_order = take(by_activity, output_order)
    outputs = take(outputs, output_order)
    outputs[:, 1] = gradient_row

    input_ptr = tile.new_tensor([0, *accumulate(map(len, plan.inputs.values()))])
    reader_order, reader_ptr = group(
        torch.cat(
            [
                outputs[:, 2] + take(input_ptr, take(row_type, output_order)),
                projections[:, 0] + take(input_ptr, projection_type),
            ]
        ),
        sum(map(len, plan.inputs.values())),
    )
    input_type, begin, end, _ = _split_ranges(
        input_ptr, torch.full_like(input_ptr[1:], input_tile_rows)
    )
    first_row = take(input_ptr, input_type)

    no_weights = torch.empty(0, dtype=torch.float32, device=plan.device)
    return Tables(
        IncomingEdges(
            *(
                incoming.table,
                take(time, active),
                index.tables.variant,
                targets.entry,
                targets.lane,
            ),
            no_weights if targets.weight is None else targets.weight,
        ),
        OutgoingEdges(
            *(outgoing.table, torch.stack([lane, variant], 1), targets.slot_of, senders.target),
            no_weights if senders.weight is None else senders.weight,
        ),
        incoming.partials,
        group(take(lane, outgoing.table[:, 0]), index.tables.variant.shape[1])[1],
        take(projections, projection_order),
        projection_chunks,
        outputs,
        output_chunks,
        maps,
        torch.cat([map_ptr[:-1], update_ptr[:-1] + len(projection_chunks)]),
        take(torch.cat([gradient_row, projections[:, 1]]), reader_order),
        reader_ptr,
        torch.stack([begin, end, input_type, 0 * begin, first_row, 0 * begin], 1),
        outgoing.slot_count,
        incoming.slot_count,
    )


def _list_entries(index: AttentionIndex) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Each entry's sender, node type, lane, variant and group."""
    tables, (node_type, lane, begin, end, _) = index.tables, index.senders.tiles.unbind(1)
    tile = _repeat_indices(end - begin)[0]
    sender, variant = _repeat_indices(take(tables.variants, take(lane, tile)))
    tile = take(tile, sender)
    node_type, lane = take(node_type, tile), take(lane, tile)
    blocks = (tables.variant >= 0).nonzero(as_tuple=True)
    group_of = torch.zeros_like(tables.group)  # [variant, lane]
    group_of[tables.variant[blocks], blocks[1]] = tables.group[blocks]
    return sender, node_type, lane, variant, group_of[variant, lane]


def _list_maps(plan: AttentionPlan) -> Tensor:
    groups = plan.blocks.group_prototypes.T.tolist()
    maps = [(3 * n + 1 + side, 2 * r + side) for n, r in groups for side in (0, 1)]
    maps += [(3 * n, -1) for n in range(plan.blocks.node_prototypes)]
    return torch.tensor(maps, dtype=torch.int32, device=plan.device)


def _list_projections(input_row: Tensor, segments: Segments, first_row: int) -> Tensor:
    first_slot, slot_count = segments.partials.unbind(1)
    row = arange(len(input_row), input_row) + first_row
    return torch.stack([input_row, row, first_slot + first_row, slot_count], 1)


def _build_chunks(
    weight_id: Tensor,
    node_type: Tensor,
    is_split: Tensor,
    weights: Tensor,
    type_count: int,
    tile_rows: int,
    channels: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """The order of the rows, their chunks, and the first chunk of each row of `weights`.

    A chunk has at least 2 · `channels` rows, so that work per chunk on its weights is minor.
    """
    runs_per_id = 2 * type_count
    order, ptr = group(
        (weight_id * type_count + node_type) * 2 + ~is_split, len(weights) * runs_per_id
    )
    tile_count = -(-max(len(order) // MAX_CHUNKS, 2 * channels) // tile_rows)
    sizes = ptr.new_tensor([tile_rows, tile_count * tile_rows]).repeat(len(weights) * type_count)
    run, begin, end, first_chunk = _split_ranges(ptr, sizes)
    fields = torch.stack([begin, end, run // 2 % type_count, 1 - run % 2], 1)
    chunks = torch.cat([fields, take(weights, run // runs_per_id)], 1)
    return order, chunks, first_chunk[::runs_per_id]


def _split_ranges(ptr: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each chunk's range index, begin and end, and each range's first chunk."""
    counts = -(-ptr.diff() // sizes)
    run, index = _repeat_indices(counts)
    begin = take(ptr, run) + index * take(sizes, run)
    end = begin + take(sizes, run).minimum(take(ptr, run + 1) - begin)
    return run, begin, end, F.pad(counts.cumsum(0, dtype=torch.int32), (1, 0))


def _repeat_indices(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Each index i, `counts[i]` times, and the number of each repetition."""
    index = torch.repeat_interleave(counts.long()).int()
    return index, arange(len(index), index) - take(
        counts.cumsum(0, dtype=torch.int32) - counts, index
    )
