"""Points of the attention space that need no search."""

from collections.abc import Callable

import torch
from torch import Tensor

from gnas_fast.graph import Metadata
from gnas_fast.spaces.attention_layout import AttentionLayout, LayerLayout, as_table

# A name -> which blocks it has, given each block's lag and whether its relation is a self relation
_BLOCKS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "full": lambda lag, own: lag >= 0,
    "gat": lambda lag, own: (lag == 0) & ~own,
    "hgt": lambda lag, own: (lag == 0) & ~own,
    "temporal": lambda lag, own: (lag >= 0) & own,
    "mlp": lambda lag, own: (lag == 0) & own,
}
_UNTYPED = ("gat", "mlp")


def named_layout(name: str, metadata: Metadata, layers: int, window: int) -> AttentionLayout:
    """Each type and each relation has its own prototype, except in `gat` and `mlp`."""
    node_types, relations = metadata
    lag = (torch.arange(window)[:, None] - torch.arange(window))[:, :, None]
    own = torch.tensor([r == (r[0], "self", r[0]) for r in relations], dtype=torch.bool)
    blocks = _BLOCKS[name](lag, own).expand(-1, -1, len(relations)).nonzero()
    choices = [
        as_table(torch.arange(len(kinds)).expand(window, -1) * (name not in _UNTYPED))
        for kinds in metadata
    ]
    inner = LayerLayout(as_table(blocks), *choices)
    last = LayerLayout(as_table(blocks[blocks[:, 0] == window - 1]), *choices)
    return AttentionLayout(tuple(node_types), tuple(relations), (*[inner] * (layers - 1), last))
