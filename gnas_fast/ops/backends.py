"""Which back end runs a call."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast import native
from gnas_fast.ops.gpu import support

FUSED_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class Backend(NamedTuple):
    why_missing: Callable[[], str | None]
    takes: Callable[[torch.device], bool]
    why_not_on: Callable[[torch.device], str | None] = lambda device: None


BACKENDS = {
    "reference": Backend(lambda: None, lambda device: True),
    "cpu": Backend(native.why_missing, lambda device: device.type == "cpu"),
    "triton": Backend(support.why_no_triton, support.takes, support.why_not_on),
}
DEFAULTS = {"cpu": "cpu", "cuda": "triton"}  # by device type

_chosen: ContextVar[str | None] = ContextVar("backend", default=None)


def available_backends() -> dict[str, str | None]:
    """Each back end, with the reason why it cannot run here, or None if it can."""
    return {name: entry.why_missing() for name, entry in BACKENDS.items()}


@contextmanager
def backend(name: str) -> Iterator[None]:
    """Run this thread's calls on one back end. Their backward passes follow them."""
    if name not in BACKENDS:
        raise ValueError(f"unknown back end {name!r}; choose from {', '.join(BACKENDS)}")
    if reason := BACKENDS[name].why_missing():
        raise RuntimeError(f"the {name} back end cannot run: {reason}")
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def backend_for(tensor: Tensor) -> str:
    """The back end that a call on this tensor would use. The reference takes all float64."""
    if tensor.dtype not in FUSED_DTYPES or native.under_transform():
        return "reference"
    name = _chosen.get()
    if name is None:
        return _default(tensor.device)
    if not BACKENDS[name].takes(tensor.device):
        raise ValueError(f"the {name} back end does not take tensors on {tensor.device}")
    if reason := BACKENDS[name].why_not_on(tensor.device):
        raise RuntimeError(f"the {name} back end cannot run: {reason}")
    return name


@cache  # so that each device warns once
def _default(device: torch.device) -> str:
    name = DEFAULTS.get(device.type, "reference")
    if reason := BACKENDS[name].why_missing() or BACKENDS[name].why_not_on(device):
        warnings.warn(f"gnas_fast runs on its slow PyTorch reference: {reason}", stacklevel=2)
        return "reference"
    return name
