"""What surrounds an operator's launches: device, memory layout, and the limit on widths."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor

from gnas_fast import native
from gnas_fast.ops.dispatch import Call, Tensors, reference_gradients, run_reference

MAX_WIDTH = 1024  # beyond this, a product's operands exceed the shared memory of some GPUs
ALIGNMENT = 16  # bytes


class Passes(Protocol):
    """One call's launches. Its constructor receives the call and its tensors."""

    width: int

    def run_forward(self) -> tuple[list[Tensor], Sequence[Tensor]]:
        """The outputs, and the tensors to save."""

    def run_backward(
        self, saved: Sequence[Tensor], output_grads: Sequence[Tensor], needs: Sequence[bool]
    ) -> list[Tensor | None]: ...


def create_backend(create_passes: Callable[[Any, Tensors], Passes]) -> tuple[Callable, Callable]:
    """The `forward` and `backward` that dispatch.py describes."""

    def forward(call: Call, tensors: Tensors, keep: bool) -> tuple[list[Tensor], Sequence[Tensor]]:
        passes = create_passes(call, tensors)
        if passes.width > MAX_WIDTH:
            message = f"gnas_fast runs on its slow PyTorch reference above {MAX_WIDTH} channels"
            warnings.warn(message, stacklevel=1)
            return run_reference(call, tensors), ()
        return _run_on_device(tensors[0].get_device(), passes.run_forward)

    def backward(
        call: Call,
        tensors: Tensors,
        saved: Sequence[Tensor],
        output_grads: Sequence[Tensor],
        needs: Sequence[bool],
    ) -> list[Tensor | None]:
        if not saved:
            return reference_gradients(call, tensors, output_grads, needs)
        run_backward = create_passes(call, tensors).run_backward
        return _run_on_device(tensors[0].get_device(), run_backward, saved, output_grads, needs)

    return forward, backward


def _run_on_device(device_index: int, function: Callable, *arguments: object) -> Any:
    if device_index < 0 or device_index == torch.cuda.current_device():
        return function(*arguments)
    with torch.cuda.device(device_index):
        return function(*arguments)


def make_dense(tensor: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    return native.make_dense(tensor, dtype, ALIGNMENT)
