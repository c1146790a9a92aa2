"""Device functions for the kernels that run a program per chunk of rows."""

from typing import NamedTuple

import triton
import triton.language as tl

from gnas_fast.ops.attention.triton.tables import CHUNK_FIELDS

FIELD_COUNT = tl.constexpr(len(CHUNK_FIELDS))


class Chunk(NamedTuple):
    """The `CHUNK_FIELDS`, as scalars on the device."""

    begin: tl.tensor
    end: tl.tensor
    node_type: tl.tensor
    is_split: tl.tensor
    weights: tl.tensor  # int64, like the next
    relation_map: tl.tensor


@triton.jit
def load_chunk(chunks: tl.tensor, index: tl.tensor) -> Chunk:
    fields = chunks + index.to(tl.int64) * FIELD_COUNT
    return Chunk(
        tl.load(fields),
        tl.load(fields + 1),
        tl.load(fields + 2),
        tl.load(fields + 3) != 0,
        tl.load(fields + 4).to(tl.int64),
        tl.load(fields + 5).to(tl.int64),
    )


@triton.jit
def select_type(tensors: tl.tuple, chunk: Chunk) -> tl.tensor:
    """The tensor of the chunk's node type."""
    selected = tensors[0]
    for node_type in tl.static_range(1, len(tensors)):
        selected = tl.where(chunk.node_type == node_type, tensors[node_type], selected)
    return selected


@triton.jit
def locate_partial(partials: tl.tensor, index: tl.tensor, C: tl.constexpr) -> tl.tensor:
    """A block of weight gradients: an affine map of [C + 1, C], then LayerNorm's two vectors."""
    return partials + index.to(tl.int64) * ((C + 3) * C)
