"""Binding and launching Triton kernels.

Triton compiles a kernel anew for each integer argument that is 1 or a multiple of 16, each pointer
that is not aligned, and each None. Here, integers are never specialised, every tensor is aligned,
and an absent tensor is an empty one. So a kernel with given constants and dtypes has one binary,
which is launched directly, without Triton's argument binding.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit` for an entry point. Its `tl.constexpr` parameters must come last."""
    integers = [name for name, kind in function.__annotations__.items() if kind is tl.int32]
    return triton.jit(function, do_not_specialize=integers)


class Launcher:
    """A kernel with its constants, for one device and one combination of dtypes.

    `options` holds the constants and Triton's options. Constants that the kernel lacks are ignored.
    """

    def __init__(self, function: Any, device: torch.device, **options: Any) -> None:
        self._function, self._device_index = function, device.index
        self._constants = {name: options[name] for name in function.arg_names if name in options}
        self._values = tuple(self._constants.values())
        # Loops opt in to pipelining, which would otherwise move loads across barriers.
        self._options = {
            "num_stages": 1,
            "num_warps": options["num_warps"],
            "maxnreg": options.get("maxnreg"),
            "enable_fp_fusion": options.get("enable_fp_fusion", True),
        }
        self._binary: Any = None

    def __call__(self, program_count: int, *arguments: object) -> None:
        """Launch on the current stream. Grids have one axis, since the others end at 65,535."""
        if not program_count:
            return
        if (binary := self._binary) is None:  # stays None under the interpreter
            launch = self._function[(program_count,)]
            self._binary = launch(*arguments, **self._constants, **self._options)
            return
        stream = triton.runtime.driver.active.get_current_stream(self._device_index)
        binary.run(
            *(program_count, 1, 1, stream, binary.function, binary.packed_metadata),
            *(None, None, None),  # the metadata and hooks of Triton's profiler
            *arguments,
            *self._values,
        )


def allocate(device: torch.device, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """A buffer for a kernel to fill."""
    return torch.empty(*shape, dtype=dtype, device=device)  # twice as fast as with a tuple


@cache
def get_placeholder(device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """The argument for an absent tensor."""
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device=device)
