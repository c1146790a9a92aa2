"""How much memory and CPU time there is, and buffers that may not fit in memory."""

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_ALWAYS_FITS = 2**26  # bytes


def bytes_in(size: str | float) -> int:
    """A number of bytes, or text such as "8GB" or "1.5 GiB"."""
    found = re.fullmatch(r"(\d+(?:\.\d*)?(?:e\+?\d+)?) *(?:([kmgt])(i)?)?b?", str(size).lower())
    if not found or not float(found[1]):
        raise ValueError(f'memory must be a number of bytes or a size such as "8GB", not {size!r}')
    unit = 1024 ** list(_UNITS).index(found[2]) if found[3] else _UNITS[found[2] or ""]
    return int(float(found[1]) * unit)


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"


def total_bytes(device: torch.device, root: Path = Path("/")) -> int:
    """The memory of a GPU, or of the host within its container's limit."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    import psutil  # the layers need only torch and numpy

    machine = psutil.virtual_memory().total
    return min([machine, *(limit for limit, _ in _container(root))])


def free_bytes(root: Path = Path("/")) -> int:
    """What this process may still take on the host."""
    spare = _field(root / "proc/meminfo", "MemAvailable:")
    machine = total_bytes(torch.device("cpu"), root) // 2 if spare is None else 1024 * spare
    return min([machine, *(limit - used for limit, used in _container(root))])


def read_cpu_quota(root: Path = Path("/")) -> int | None:
    """The cores that this process's container may keep busy, rounded up; None without a quota."""
    quotas = []
    for directory, version in _iterate_cgroups(root, "cpu"):
        names = ["cpu.max"] if version == 2 else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        text = " ".join(_text(directory / name) for name in names)
        if match := re.match(r"(\d+)\s+(\d+)", text):  # no quota reads "max" or -1
            quotas.append(math.ceil(int(match[1]) / int(match[2])))
    return min(quotas, default=None)


def _container(root: Path) -> Iterator[tuple[int, int]]:
    """The memory limit and use of each control group that has a limit."""
    fields = {2: ("memory.max", "anon "), 1: ("memory.limit_in_bytes", "total_rss ")}
    for directory, version in _iterate_cgroups(root, "memory"):
        limit_file, used = fields[version]
        if (limit := _field(directory / limit_file, "")) is not None:
            yield limit, _field(directory / "memory.stat", used) or 0


def _iterate_cgroups(root: Path, controller: str) -> Iterator[tuple[Path, int]]:
    """The directories of this process's control group and its ancestors, with their version."""
    pattern = rf"^\d+:(?:[\w,]*\b{controller}\b[\w,]*)?:/(.*)$"
    match = re.search(pattern, _text(root / "proc/self/cgroup"), re.MULTILINE)
    group = Path(match[1] if match else "")
    for mount, version in (("sys/fs/cgroup", 2), (f"sys/fs/cgroup/{controller}", 1)):
        yield from ((root / mount / part, version) for part in (group, *group.parents))


def _field(path: Path, name: str) -> int | None:
    found = re.search(rf"^{name}\s*(\d+)", _text(path), re.MULTILINE)
    return int(found[1]) if found else None


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def large_buffer(rows: int, like: Tensor) -> Tensor:
    """Rows like those of `like`, on the host: in a temporary file, if memory is short."""
    shape = (rows, *like.shape[1:])
    size = math.prod(shape) * like.element_size()
    if size <= _ALWAYS_FITS or size <= free_bytes() // 2:
        return torch.zeros(shape, dtype=like.dtype, device="cpu")  # taken now, so that it counts
    return file_buffer(shape, like.dtype)


def file_buffer(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A tensor mapped from a temporary file, which vanishes with it."""
    size = math.prod(shape) * dtype.itemsize
    with tempfile.TemporaryFile() as file:
        mapped = np.memmap(file, np.uint8, "w+", shape=max(size, 1))[:size]
    return torch.from_numpy(mapped).view(dtype).view(*shape)
