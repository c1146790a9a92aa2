"""The sorts from which every index is built. Keys and results are int32."""

import torch
from torch import Tensor

from gnas_fast import native


def group(keys: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Stable sort of keys below `count`: `order[ptr[k]:ptr[k + 1]]` are the places of key k."""
    keys = keys.int().contiguous()
    if native.can_read(keys):
        order, ptr = native.empty_ids(len(keys)), native.empty_ids(count + 1)
        native.call("baseline", "gnas_group", native.words(keys, len(keys), count, order, ptr))
        return order, ptr
    ordered, order = keys.sort(stable=True)
    return order.int(), torch.searchsorted(ordered, arange(count + 1, keys), out_int32=True)


def largest_first(sizes: Tensor) -> Tensor:
    largest = int(sizes.max()) if len(sizes) else 0
    return group(largest - sizes, largest + 1)[0]


def arange(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)


def places(ids: Tensor, count: int) -> Tensor:
    """Where each id below `count` stands among the distinct `ids`; -1 where it does not."""
    table = torch.full((count,), -1, dtype=torch.int32, device=ids.device)
    return table.scatter_(0, ids.long(), arange(len(ids), ids))


def take(values: Tensor, ids: Tensor) -> Tensor:
    """`values[ids]`, by the faster route."""
    return values.index_select(0, ids)
