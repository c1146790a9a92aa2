"""Dropout that stays cheap on a CPU."""

import torch
from torch import Tensor

_LEVELS = 2**16


def dropout(x: Tensor, rate: float) -> Tensor:
    """Zero each entry with probability `rate`, and scale the others to keep the mean."""
    if rate == 0:
        return x
    if not x.is_cpu:
        return torch.nn.functional.dropout(x, rate)
    # PyTorch draws a double per entry. Cutting 64-bit draws in four is several times faster.
    words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: x.numel()].view(x.shape).float()
    kept = max(1, round((1 - rate) * _LEVELS))
    return x * draws.lt_(kept - _LEVELS // 2).mul_(_LEVELS / kept).to(x.dtype)
