"""Initial values for stacked weights, whose fans torch's initialisers would misread."""

import math

import torch
from torch import Tensor


@torch.no_grad()
def glorot(weight: Tensor, fan_in: int, fan_out: int) -> None:
    bound = math.sqrt(6 / (fan_in + fan_out))
    weight.uniform_(-bound, bound)


@torch.no_grad()
def like_linear(weight: Tensor, fan_in: int) -> None:
    """As `torch.nn.Linear` draws its weight and its bias."""
    weight.uniform_(-(fan_in**-0.5), fan_in**-0.5)
