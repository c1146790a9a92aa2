"""A graph's edges, and the index that the mixed operation's CPU kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast import native
from gnas_fast.graph.sorting import group, largest_first, places, take


class Edges(NamedTuple):
    """A graph between input rows and output rows, sorted by the source's node id."""

    source: Tensor  # [E] input row
    target: Tensor  # [E] output row
    id: Tensor  # [E] column in the user's edge_index; loops follow. Keys the dropout.
    weight: Tensor | None  # [E]
    own: Tensor  # [outputs] the input row that holds each target's own features
    degree: Tensor  # [inputs] weighted, in the whole graph


class Adjacency(NamedTuple):
    """Edges by target and by source. Both sides are renumbered by falling degree.

    So neighbouring rows loop equally often, and hubs share cache lines. A *position* is a number
    in that order. Input rows that nothing reads have none. Integers are int32, floats float32.
    """

    input_row: Tensor  # [sources] by source position
    output_row: Tensor  # [targets] by target position
    own: Tensor  # [targets] source position of the target's own features
    in_ptr: Tensor  # [targets + 1] into the next five; a row's lowest source id comes first
    source: Tensor  # [E] position
    target: Tensor  # [E] position
    id: Tensor  # [E]
    weight: Tensor | None  # [E]
    gcn: Tensor  # [E] 1 / sqrt(d_u d_v)
    out_ptr: Tensor  # [sources + 1] into the next two
    out_edge: Tensor  # [E] the edge's place in the arrays above
    out_target: Tensor  # [E] position


def inverse_root(degree: Tensor) -> Tensor:
    return degree.rsqrt().masked_fill_(degree == 0, 0)


def index_edges(edges: Edges) -> Adjacency:
    inputs, outputs = len(edges.degree), len(edges.own)
    output_row = largest_first(edges.target.bincount(minlength=outputs))
    is_own = edges.own.bincount(minlength=inputs)
    reads = torch.maximum(edges.source.bincount(minlength=inputs), is_own)
    input_row = largest_first(reads)[: int(reads.count_nonzero())]
    source_position = places(input_row, inputs)

    target = take(places(output_row, outputs), edges.target)
    order, in_ptr = group(target, outputs)
    target = take(target, order)
    source = take(take(source_position, edges.source), order)
    out_edge, out_ptr = group(source, len(input_row))

    own = take(source_position, take(edges.own, output_row))
    scale = take(inverse_root(edges.degree.float()), input_row)
    return Adjacency(
        input_row,
        output_row,
        own,
        in_ptr,
        source,
        target,
        take(edges.id, order),
        None if edges.weight is None else take(edges.weight, order).float(),
        take(scale, source) * take(take(scale, own), target),
        out_ptr,
        out_edge,
        take(target, out_edge),
    )


def index_natively(
    edge_index: Tensor, inputs: int, outputs: int, loops: int, count: int
) -> Adjacency:
    """The same for an unweighted graph of `count` edges, from its checked `edge_index`."""
    source, target = edge_index.unbind()
    given = source.shape[0]
    sizes = inputs, outputs, outputs, outputs + 1, *[count] * 4, inputs + 1, count, count
    parts = [native.empty_ids(size) for size in sizes]
    arguments = native.words(source, target, given, inputs, outputs, loops, *parts)
    sources = native.size("baseline", "gnas_index_edges", arguments)
    input_row, *middle, gcn, out_ptr, out_edge, out_target = parts
    if sources < inputs:
        input_row, out_ptr = input_row[:sources], out_ptr[: sources + 1]
    by_source = out_ptr, out_edge, out_target
    return Adjacency._make([input_row, *middle, None, gcn.view(torch.float32), *by_source])
