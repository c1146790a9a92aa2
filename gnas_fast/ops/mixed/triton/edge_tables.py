"""Device functions that read the edge tables of a `GpuIndex`, and apply dropout to edges."""

from typing import NamedTuple

import triton
import triton.language as tl

from gnas_fast.graph.gpu_index import EDGE_FIELDS
from gnas_fast.ops.gpu.tiles import mask_if
from gnas_fast.ops.mixed import dropout
from gnas_fast.ops.mixed.triton import parts
from gnas_fast.ops.mixed.triton.parts import Candidate

ID, GCN, WEIGHT = (tl.constexpr(EDGE_FIELDS.index(name)) for name in ("id", "gcn", "weight"))
STRIDE, UNUSED_BITS = tl.constexpr(dropout.STRIDE), tl.constexpr(32 - dropout.DRAW_BITS)


class EdgeReader(NamedTuple):
    """The rows of an edge table that one candidate reads."""

    neighbors: tl.tensor
    ids: tl.tensor
    factors: tl.tensor
    targets: tl.tensor
    has_ids: tl.tensor
    has_factors: tl.tensor


@triton.jit
def create_reader(
    table: tl.tensor,
    edge_count: tl.tensor,
    is_weighted: tl.tensor,
    dropout_threshold: tl.tensor,
    candidate: Candidate,
) -> EdgeReader:
    stride, is_gcn = edge_count.to(tl.int64), candidate.coefficient == parts.GCN
    return EdgeReader(
        table,
        table + stride * ID,
        table + stride * tl.where(is_gcn, GCN, WEIGHT),
        table + stride * (is_weighted + WEIGHT),
        (dropout_threshold > 0) | (candidate.aggregator == parts.MAX),
        is_gcn | (is_weighted != 0),
    )


@triton.jit
def load_edges(
    reader: EdgeReader,
    first: tl.tensor,
    count: tl.tensor,
    BY_SOURCE: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tl.tuple:
    """Mask, neighbor, target, id and factor of the next UNROLL of each segment's `count` edges."""
    edges: tl.tuple = ()
    for i in tl.static_range(UNROLL):
        mask = count > i
        neighbor = tl.load(reader.neighbors + first + i, mask, other=0)
        target = tl.load(reader.targets + first + i, mask, other=0) if BY_SOURCE else neighbor
        edge_id = tl.load(reader.ids + first + i, mask_if(reader.has_ids, mask), other=0)
        factors = reader.factors.to(tl.pointer_type(tl.float32))
        factor = tl.load(factors + first + i, mask_if(reader.has_factors, mask), other=1)
        edges += ((mask, neighbor, target, edge_id, factor),)
    return edges


@triton.jit
def _scramble(word: tl.tensor) -> tl.tensor:
    word = (word ^ word >> 16) * 0x7FEB352D
    word = (word ^ word >> 15) * 0x846CA68B
    return word ^ word >> 16


@triton.jit
def create_dropout(
    key: tl.tensor, threshold: tl.tensor, scale: tl.tensor, k: tl.tensor
) -> tl.tuple:
    """The state of candidate k's generator. The arithmetic is that of dropout.py, on uint32."""
    word = tl.load(key, threshold > 0, other=0).to(tl.uint32)
    return _scramble(_scramble(word) + k.to(tl.uint32)), threshold, scale


@triton.jit
def _drop_edge(state: tl.tuple, edge: tl.tuple) -> tl.tensor:
    stream, threshold, scale = state
    _, _, _, edge_id, factor = edge
    sample = _scramble(edge_id.to(tl.uint32) * STRIDE + stream) >> UNUSED_BITS
    return tl.where(sample.to(tl.int32) >= threshold, factor * scale, 0.0)


@triton.jit
def apply_dropout(state: tl.tuple, edges: tl.tuple) -> tl.tuple:
    """Each edge's factor after dropout: all that multiplies its message besides the softmax."""
    factors = [edge[4] for edge in edges]
    if state[1] > 0:
        factors = [_drop_edge(state, edge) for edge in edges]
    return factors
