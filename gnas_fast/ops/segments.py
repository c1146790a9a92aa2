"""Reductions over the edges that enter each target, for the references."""

import torch
from torch import Tensor


def segment_sum(values: Tensor, target: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add(0, target, values)


def segment_extreme(values: Tensor, target: Tensor, count: int, reduce: str) -> Tensor:
    """`amax` or `amin` without a gradient; 0 for a target without edges."""
    index = target.long().view(-1, *[1] * (values.dim() - 1)).expand_as(values)
    start = values.new_zeros(count, *values.shape[1:])
    return start.scatter_reduce(0, index, values.detach(), reduce, include_self=False)


def segment_softmax(score: Tensor, target: Tensor, count: int) -> Tensor:
    """A target whose scores are all −∞ gets weights of 0."""
    peak = segment_extreme(score, target, count, "amax")
    weight = (score - peak.masked_fill(peak == -torch.inf, 0)[target]).exp()
    total = segment_sum(weight, target, count)
    return weight / total.masked_fill(total == 0, 1)[target]
