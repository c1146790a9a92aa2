"""The machine: what it is, and how fast it copies and multiplies."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from gnas_fast import native
from gnas_fast.bench.measure import plain_timer, waiting
from gnas_fast.bench.names import Record

_PACKAGES = ("gnas-fast", "torch", "torch-geometric", "torch-scatter", "triton")


def usable_device(name: str) -> torch.device:
    if name not in ("cpu", "cuda"):
        raise ValueError(f"device must be cpu or cuda, not {name!r}")
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError("device is cuda, but PyTorch finds no GPU")
    return torch.empty(0, device=name).device


def describe(device: torch.device) -> Record:
    versions = {"Python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    found = {
        "processor": _processor(),
        "instructions": next(iter(native.instruction_sets()), "no kernels"),
        "threads": torch.get_num_threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
    }
    if device.type == "cuda":
        card = torch.cuda.get_device_properties(device)
        found["card"] = f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
        versions["CUDA"] = str(torch.version.cuda)
    return found


def limits(device: torch.device) -> Record:
    """The best of several copies far larger than the cache, and of several matrix products."""
    floats, side = (2**28, 8192) if device.type == "cuda" else (2**26, 1024)
    source, target = torch.ones(2, floats, device=device)
    a, b, product = torch.ones(3, side, side, device=device)
    copy = min(plain_timer(waiting(lambda: target.copy_(source), device), 8))
    multiply = min(plain_timer(waiting(lambda: torch.mm(a, b, out=product), device), 8))
    return {
        "bytes_per_second": round(2 * source.nbytes / copy),  # read and written
        "flops_per_second": round(2 * side**3 / multiply),
    }


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()
