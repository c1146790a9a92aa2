"""The index that the mixed operation's GPU kernels read. Rows keep the caller's numbering."""

from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast.graph.adjacency import Edges, inverse_root
from gnas_fast.graph.segments import RowRanges, Segments, split_rows
from gnas_fast.graph.sorting import group, places, take

# The rows of an edge table, as int32. `neighbor` is the input row at the edge's other endpoint.
# `gcn` and `weight` hold float32 bits, and `gcn` includes the weight. An unweighted graph has no
# `weight` row. The table by source has one more row at its end: the target's output row.
EDGE_FIELDS = ("neighbor", "id", "gcn", "weight")


class GpuIndex(NamedTuple):
    incoming_edges: Tensor  # [fields, E] by target; a target's lowest source id comes first
    outgoing_edges: Tensor  # [fields + 1, E] by source
    incoming: Segments
    outgoing: Segments
    root_row: Tensor  # [targets] the input row that holds the target's features
    target_row: Tensor  # [sources] the inverse of `root_row`; -1 for other input rows
    is_weighted: int


def build_gpu_index(edges: Edges) -> GpuIndex:
    """Waits for the device once."""
    source_count, target_count, edge_count = len(edges.degree), len(edges.own), len(edges.source)
    root, scale = take(edges.own, edges.target), inverse_root(edges.degree.float())
    factors = [take(scale, edges.source) * take(scale, root)]
    if edges.weight is not None:
        factors = [factors[0] * (weight := edges.weight.float()), weight]
    fields = [edges.id, *(factor.view(torch.int32) for factor in factors)]

    by_target, target_ptr = group(edges.target, target_count)
    by_source, source_ptr = group(edges.source, source_count)
    incoming, outgoing = split_rows(
        *(RowRanges(ptr[:-1], ptr[1:], edge_count) for ptr in (target_ptr, source_ptr))
    )
    return GpuIndex(
        torch.stack([edges.source, *fields]).index_select(1, by_target),
        torch.stack([root, *fields, edges.target]).index_select(1, by_source),
        incoming,
        outgoing,
        edges.own.clone(),  # a view might be unaligned
        places(edges.own, source_count),
        int(edges.weight is not None),
    )
