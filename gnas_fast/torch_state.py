"""The torch settings under which the library's entry points run."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from gnas_fast.memory import read_cpu_quota


class _DefaultDtypeOverride:
    """float32 while any thread is inside: torch's default dtype is shared by the process."""

    def __init__(self) -> None:
        self._lock, self._user_count, self._previous = threading.Lock(), 0, torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._previous = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                torch.set_default_dtype(self._previous)


_FLOAT32 = _DefaultDtypeOverride()


@contextmanager
def use_default_torch_state() -> Iterator[None]:
    """Suspend the caller's default dtype and device, autocast, and gradient and inference modes.

    Also use no more threads than a container's CPU quota, unless `OMP_NUM_THREADS` is set.
    """
    with ExitStack() as stack:
        stack.enter_context(_FLOAT32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # this mode slows every torch call
            stack.enter_context(torch.device("cpu"))
        quota = None if "OMP_NUM_THREADS" in os.environ else read_cpu_quota()
        if quota is not None and quota < torch.get_num_threads():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(quota)
        yield
