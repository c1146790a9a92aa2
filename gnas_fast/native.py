"""Loading the C++ kernels: one shared library per instruction set, behind a C interface."""

import array as arrays
import ctypes
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

LIBRARIES = Path(os.environ.get("GNAS_FAST_LIBRARIES", Path(__file__).parent / "lib"))
LANES = {"avx512": 16, "avx2": 8, "baseline": 4}  # floats per vector, best first
HUGE_PAGE = 2 << 20
CPU = torch.device("cpu")
_forced: ContextVar[str | None] = ContextVar("instruction_set", default=None)


@cache
def _load(name: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(LIBRARIES / f"gnas_{name}.so"))
    (torch_cpu,) = (Path(torch.__file__).parent / "lib").glob("libtorch_cpu.*")
    threads = ctypes.CDLL(str(torch_cpu))
    library.gnas_use_threads(threads.torch_parallel_for)
    return library


@cache
def why_missing() -> str | None:
    """Why the kernels cannot run here, or None if they can."""
    if not (LIBRARIES / "gnas_baseline.so").exists():
        note = LIBRARIES / "build-error.txt"
        cause = note.read_text().strip() if note.exists() else "the package is not installed"
        return f"the C++ kernels were not built: {cause}"
    try:
        _load("baseline")
    except (OSError, AttributeError, ValueError) as error:
        return f"the C++ kernels do not load: {error}"
    return None


@cache
def instruction_sets() -> tuple[str, ...]:
    """The instruction sets that were built and that this processor runs, best first."""
    if why_missing():
        return ()
    runs = _load("baseline").gnas_processor_runs
    return tuple(n for n in LANES if (LIBRARIES / f"gnas_{n}.so").exists() and runs(n.encode()))


@contextmanager
def instruction_set(name: str) -> Iterator[None]:
    """Run the kernels on one instruction set instead of the best."""
    if name not in instruction_sets():
        raise ValueError(f"instruction set {name!r} is not one of {instruction_sets()}")
    token = _forced.set(name)
    try:
        yield
    finally:
        _forced.reset(token)


class Setup(NamedTuple):
    """Where a forward pass ran. Its backward pass reads what it saved, so must run there too."""

    library: str
    threads: int

    def as_tensor(self) -> Tensor:
        return _setup_tensor(list(LANES).index(self.library), self.threads)

    @staticmethod
    def from_tensor(tensor: Tensor) -> "Setup":
        library, threads = tensor.tolist()
        return Setup(list(LANES)[library], threads)


@cache
def _setup_tensor(*numbers: int) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(numbers, device="cpu")


def choose(width: int) -> Setup:
    """The setup for rows of `width` floats. Half-empty AVX-512 vectors are slower."""
    usable = instruction_sets()
    best = usable[usable[0] == "avx512" and width <= LANES["avx2"]]
    return Setup(_forced.get() or best, torch.get_num_threads())


def can_read(tensor: Tensor) -> bool:
    if not tensor.is_cpu or why_missing() or under_transform():
        return False
    return type(tensor) is Tensor or tensor.data_ptr() != 0 or not tensor.numel()  # no mere wrapper


def under_transform() -> bool:
    """Whether `torch.func`, forward-mode AD or `make_fx` is active. None can follow a kernel."""
    return (
        torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def call(instructions: str, function: str, *arguments: object) -> None:
    if getattr(_load(instructions), function)(*arguments):
        raise MemoryError(f"{function} could not allocate its working memory")


def size(instructions: str, function: str, *arguments: object) -> int:
    """Call a function that reports a buffer's length through its last argument."""
    length = ctypes.c_int64()
    call(instructions, function, *arguments, ctypes.byref(length))
    return length.value


def words(*values: Tensor | float | None) -> bytes:
    """A C struct whose fields are all 64 bits wide: addresses (null for None), counts, doubles."""
    return arrays.array("q", [v if type(v) is int else _word(v) for v in values]).tobytes()


def _word(value: Any) -> int:
    if type(value) is float:
        return struct.unpack("q", struct.pack("d", value))[0]
    return 0 if value is None else int(value) if type(value) is bool else value.data_ptr()


def array(values: Sequence[Tensor | int | None]) -> "arrays.array[int]":
    """Words for a struct to point at, through `buffer_info()[0]`."""
    return arrays.array("q", words(*values))


def address(tensor: Tensor) -> ctypes.c_void_p:
    return ctypes.c_void_p(tensor.data_ptr())


def as_floats(tensors: Sequence[Tensor | None]) -> list[Any]:
    """The tensors as the kernels read them: dense float32."""
    return [t if t is None else make_dense(t) for t in tensors]


def make_dense(tensor: Tensor, dtype: torch.dtype = torch.float32, alignment: int = 1) -> Tensor:
    """The tensor, or a copy that is contiguous, aligned and, unlike autograd's zeros, in memory."""
    if tensor.dtype is dtype and tensor.is_contiguous() and not tensor.is_neg():
        address = tensor.data_ptr()
        if address and not address % alignment:
            return tensor
    return torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor)


def empty(*shape: int) -> Tensor:
    """A float32 buffer for a kernel to fill."""
    return _on_huge_pages(torch.empty(*shape, dtype=torch.float32, device=CPU))


def empty_ids(count: int) -> Tensor:
    return _on_huge_pages(torch.empty(count, dtype=torch.int32, device=CPU))


def _on_huge_pages(buffer: Tensor) -> Tensor:
    if buffer.nbytes >= 2 * HUGE_PAGE:
        call("baseline", "gnas_prefer_huge_pages", words(buffer, buffer.nbytes))
    return buffer


def gradients_for(tensors: Sequence[Tensor | None], needs: Sequence[bool]) -> list[Tensor | None]:
    pairs = zip(tensors, needs, strict=True)
    return [empty(*tensor.shape) if need and tensor is not None else None for tensor, need in pairs]
