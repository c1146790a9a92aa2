"""The time and the peak memory of a function."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from gnas_fast.bench.names import Record

Step = Callable[[], object]
Timer = Callable[[Step, int], list[float]]  # the seconds of each of so many rounds

LEAST_ROUNDS, MOST_ROUNDS = 3, 2000


def plain_timer(step: Step, rounds: int) -> list[float]:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def waiting(step: Step, device: torch.device) -> Step:
    """`step`, returning only once the device has finished."""

    def to_the_end() -> None:
        step()
        torch.cuda.synchronize(device)

    return to_the_end if device.type == "cuda" else step


def percentiles(times: list[float]) -> Record:
    low, median, high = (float(f"{x:.4g}") for x in np.percentile(times, [10, 50, 90]))
    return {"p10": low, "median": median, "p90": high, "rounds": len(times)}


def measure(step: Step, device: torch.device, timer: Timer, seconds: float) -> Record:
    """Warm up, take the peak memory of one call, then time rounds for about `seconds`."""
    step = waiting(step, device)
    (first,) = plain_timer(step, 1)
    growth = watch_memory(device)
    (second,) = plain_timer(step, 1)
    peak = growth()
    estimate = min(first, second)
    if estimate < seconds / 20:  # both may have been slowed by page faults
        estimate = min(plain_timer(step, LEAST_ROUNDS))
    rounds = min(max(round(seconds / estimate), LEAST_ROUNDS), MOST_ROUNDS)
    return percentiles(timer(step, rounds)) | {"peak_bytes": peak}


def watch_memory(device: torch.device) -> Callable[[], int | None]:
    """A function that tells how far memory has risen above its present level, at most.

    On the CPU that is resident memory, since torch does not see what the kernels allocate.
    It needs Linux and glibc, and is None elsewhere.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        allocated = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - allocated
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed blocks would be reused unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (OSError, AttributeError):
        return lambda: None
    resident = _high_water_mark()
    return lambda: max(_high_water_mark() - resident, 0)


def _high_water_mark() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
