"""Checks on users' graphs. The kernels trust whatever passes them."""

import warnings
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

MAX_COUNT = 2**31 - 2**10  # indices are 32 bits wide; offsets into features are 64
INDEX_DTYPES = (torch.int32, torch.int64)


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {list(value.shape)}"
    return type(value).__name__


def viewed(value: Any) -> Tensor:
    """A tensor on the same memory where that is possible, even if it is read-only."""
    with warnings.catch_warnings():  # nothing writes to users' arrays
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(value)


def check_count(name: str, count: object, least: int = 0) -> int:
    if type(count) is not int and (isinstance(count, bool) or not isinstance(count, Integral)):
        raise TypeError(f"{name} must be an integer, not {describe(count)}")
    if not least <= int(count) <= MAX_COUNT:
        raise ValueError(f"{name} is {count}, outside the limits of {least} to {MAX_COUNT}")
    return int(count)


def check_range(name: str, ids: Tensor, count: int, hint: str = "") -> None:
    if not _all_below(ids, count):
        bad = int(ids.min() if ids.min() < 0 else ids.max())
        raise ValueError(f"{name} holds {bad}, outside the range 0 to {count - 1}{hint}")


def _all_below(ids: Tensor, count: int) -> bool:
    if not ids.numel():
        return True
    low, high = ids.aminmax()
    return int(low) >= 0 and int(high) < count


def check_ids(name: str, ids: object, count: int, device: torch.device) -> Tensor:
    """Distinct ids below `count`, as int64."""
    if not isinstance(ids, Tensor) or ids.dtype not in INDEX_DTYPES or ids.dim() != 1:
        raise TypeError(f"{name} must be a vector of int32 or int64 ids, not {describe(ids)}")
    check_device(name, ids, device)
    check_range(name, ids, count)
    ids = _copied(ids, torch.int64)
    if int(ids.new_zeros(count, dtype=torch.bool).index_fill_(0, ids, True).sum()) < len(ids):
        raise ValueError(f"{name} repeats an id")
    return ids


def check_device(name: str, tensor: Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the other inputs are on {device}")


def check_edges(name: str, edge_index: object, sources: int, targets: int) -> Tensor:
    """A private int32 copy, which later changes to the user's tensor cannot reach."""
    return _copied(check_ends(name, edge_index, sources, targets), torch.int32)


def check_graph(
    edge_index: object, edge_weight: object, sources: int, targets: int
) -> tuple[Tensor, Tensor | None, int, bool]:
    """Private copies of both tensors, the number of self loops, and whether a weight is negative.

    Waits for the device once.
    """
    edge_index = _check_edge_layout("edge_index", edge_index)
    weight = _copy_weights("edge_weight", edge_weight, edge_index)
    loop_count, has_negative_weight = 0, False
    if edge_index.shape[1]:
        source, target = edge_index.unbind()
        statistics = [*source.aminmax(), *target.aminmax(), (source == target).count_nonzero()]
        if weight is not None:
            statistics += [~weight.isfinite().all(), weight.min() < 0]
        min_source, max_source, min_target, max_target, loop_count, *flags = torch.stack(
            statistics
        ).tolist()
        if min(min_source, min_target) < 0 or max_source >= sources or max_target >= targets:
            check_ends("edge_index", edge_index, sources, targets)
        has_non_finite_weight, has_negative_weight = flags or (False, False)
        if has_non_finite_weight:
            check_weights("edge_weight", weight, edge_index)
    return _copied(edge_index, torch.int32), weight, loop_count, bool(has_negative_weight)


def _check_edge_layout(name: str, edge_index: object) -> Tensor:
    if not isinstance(edge_index, Tensor) or edge_index.dtype not in INDEX_DTYPES:
        raise TypeError(f"{name} must be an int32 or int64 tensor, not {describe(edge_index)}")
    if edge_index.layout != torch.strided or edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(f"{name} must be dense, of shape [2, edges], not {describe(edge_index)}")
    check_count(f"the number of edges in {name}", edge_index.shape[1])
    return edge_index


def check_ends(name: str, edge_index: object, sources: int, targets: int) -> Tensor:
    edge_index = _check_edge_layout(name, edge_index)
    hint = "" if sources == targets else "; are its rows swapped?"
    if sources != targets or not _all_below(edge_index, sources):
        check_range(f"{name}[0] (sources)", edge_index[0], sources, hint)
        check_range(f"{name}[1] (targets)", edge_index[1], targets, hint)
    return edge_index


def check_weights(name: str, weight: object, edge_index: Tensor) -> Tensor | None:
    """A private copy, in float32 or wider."""
    weight = _copy_weights(name, weight, edge_index)
    if weight is not None and not weight.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinity")
    return weight


def _copy_weights(name: str, weight: object, edge_index: Tensor) -> Tensor | None:
    if weight is None:
        return None
    if not isinstance(weight, Tensor) or weight.shape != edge_index.shape[1:]:
        raise ValueError(f"{name} must have shape [{edge_index.shape[1]}], not {describe(weight)}")
    check_device(name, weight, edge_index.device)
    if weight.requires_grad:
        raise ValueError(f"{name} requires a gradient, but edge weights are constants: detach it")
    return _copied(weight, torch.promote_types(weight.dtype, torch.float32))


def _copied(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A plain tensor. A subclass such as PyG's `EdgeIndex` has no memory of its own to read."""
    if type(tensor) is Tensor:
        return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)
    return torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor)
