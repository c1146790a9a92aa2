"""Checks on the operators' tensors."""

import torch
from torch import Tensor

from gnas_fast.graph.checks import check_device, describe


def check_floats(
    name: str, tensor: object, shape: tuple[int | None, ...], device: torch.device
) -> None:
    """Refuse all but a dense floating-point tensor of this shape; None stands for any size."""
    if not (
        isinstance(tensor, Tensor) and tensor.is_floating_point() and tensor.layout == torch.strided
    ):
        raise TypeError(f"{name} must be a dense floating-point tensor, not {describe(tensor)}")
    found = tensor.shape
    if len(found) != len(shape) or (
        found != shape and any(n is not None and n != m for n, m in zip(shape, found, strict=True))
    ):
        wanted = ", ".join("any" if n is None else str(n) for n in shape)
        raise ValueError(f"{name} must have shape [{wanted}], not {list(found)}")
    check_device(name, tensor, device)


def check_dropout(dropout: float) -> float:
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout is {dropout}, outside the range 0 to 1")
    return float(dropout)
