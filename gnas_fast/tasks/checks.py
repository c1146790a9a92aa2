"""Checks of the tensors that users hand in."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.checks import check_edges, check_ends, check_range, viewed

SPLITS = ("train", "validation", "test")
_CHECKED_AT_ONCE = 2**22  # entries


def as_tensor(name: str, value: Any) -> Tensor:
    try:
        return viewed(value).detach()
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a tensor or an array of numbers: {error}") from None


def as_features(name: str, value: Any) -> Tensor:
    """A finite float32 matrix, dense or COO. A `numpy.memmap` stays mapped, in its own type."""
    x = as_tensor(name, value)
    if x.dim() != 2 or x.shape[1] == 0:
        raise ValueError(f"{name} must have shape [nodes, features], not {list(x.shape)}")
    x = x if isinstance(value, np.memmap) else x.float()
    if x.layout != torch.strided:
        x = x.to_sparse_coo().coalesce()
    if (row := _first_faulty_row(x)) is not None:
        raise ValueError(f"{name} holds NaN or infinity in row {row}")
    return x


def _first_faulty_row(x: Tensor) -> int | None:
    if x.is_sparse:
        faulty = x.indices()[0][~x.values().isfinite()]
        return int(faulty[0]) if len(faulty) else None
    step = max(1, _CHECKED_AT_ONCE // x.shape[1])
    for start in range(0, len(x), step):
        rows = x[start : start + step].float()
        # A finite sum clears them all, at a fraction of the cost.
        if not rows.sum().isfinite() and len(faulty := (~rows.isfinite()).any(1).nonzero()):
            return start + int(faulty[0])
    return None


def as_integers(name: str, value: Any) -> Tensor:
    values = as_tensor(name, value)
    if values.numel() and (values.is_floating_point() or values.dtype == torch.bool):
        raise TypeError(f"{name} must hold integers, not {values.dtype}")
    return values.long()


def as_pairs(name: str, value: Any, sources: int, targets: int) -> Tensor:
    return check_edges(name, as_integers(name, value), sources, targets).long()


def as_edges(name: str, value: Any, count: int) -> Tensor:
    """The edges among `count` nodes: a private copy, unless they are a `numpy.memmap`."""
    if isinstance(value, np.memmap) and value.dtype in (np.int32, np.int64):
        return check_ends(name, as_tensor(name, value), count, count)
    return as_pairs(name, value, count, count)


def as_ids(name: str, value: Any, count: int) -> Tensor:
    """Ids below `count`, from ids or a boolean mask."""
    nodes = as_tensor(name, value).cpu()
    if nodes.dim() != 1 or (nodes.dtype == torch.bool and len(nodes) != count):
        raise ValueError(
            f"{name} must be a list of node ids or a mask of shape [{count}], "
            f"but has shape {list(nodes.shape)}"
        )
    if nodes.dtype == torch.bool:
        return nodes.nonzero().flatten()
    ids = as_integers(name, nodes)
    check_range(name, ids, count)
    return ids


def as_splits(splits: Sequence[Any], count: int) -> list[Tensor]:
    """The sorted ids of train, validation and test, which must share no node."""
    if len(splits) != len(SPLITS):
        raise ValueError(f"splits must be train, validation and test, not {len(splits)} lists")
    checked = {}
    for name, nodes in zip(SPLITS, splits, strict=True):
        checked[name], counts = as_ids(name, nodes, count).unique(return_counts=True)
        if len(twice := checked[name][counts > 1]):
            raise ValueError(f"{name} lists node {int(twice[0])} twice; a mask must be boolean")
    for one, other in combinations(checked, 2):
        is_other = torch.zeros(count, dtype=torch.bool).index_fill_(0, checked[other], True)
        if len(shared := checked[one][is_other[checked[one]]]):
            raise ValueError(f"node {int(shared[0])} is in both {one} and {other}")
    return list(checked.values())


def refuse_labels(splits: Sequence[Tensor], faulty: Tensor, fault: str) -> None:
    for name, ids in zip(SPLITS, splits, strict=True):
        if faulty[ids].any():
            raise ValueError(f"node {int(ids[faulty[ids]][0])} of {name} has {fault} in y")
