"""Telling whether two calls ask for the same run."""

import inspect
import io
import pickle
import zlib
from collections.abc import Iterator, Mapping, Set
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Graph, TemporalGraph

_TABLE_LIBRARIES = ("pandas", "pyarrow", "polars")  # their objects hide data outside `__dict__`


def identity(**parts: Any) -> dict[str, str]:
    """A checksum of each part, and as `version` one of this library's source."""
    checksums = {name: _compute_checksum(part) for name, part in parts.items()}
    return checksums | {"version": compute_source_checksum()}


@cache
def compute_source_checksum() -> str:
    """Unlike the version number, this tells two commits apart."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return _compute_checksum([path.read_bytes() for path in paths])


def _compute_checksum(value: Any) -> str:
    checksum = 0
    for chunk in _iterate_bytes(value, frozenset()):
        checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _iterate_bytes(value: Any, ancestors: frozenset[int]) -> Iterator[Any]:
    """The bytes of all that `value` holds, without the caches that use has filled."""
    if id(value) in ancestors:
        return
    if isinstance(value, str | int | float | range | None):
        yield f"{value!r},".encode()
    elif isinstance(value, bytes):
        yield value
    elif isinstance(value, Tensor) and value.layout == torch.strided:
        yield f"{value.shape}{value.dtype}".encode()
        yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield f"{value.shape}{value.dtype}".encode()
        yield np.ascontiguousarray(value)
    elif (parts := _list_parts(value)) is None:
        yield _serialize(value)
    else:
        yield f"{len(parts)}[".encode()
        for part in parts:
            yield from _iterate_bytes(part, ancestors | {id(value)})


def _list_parts(value: Any) -> list[Any] | None:
    """The contents of a container or an object; None if it is opaque."""
    if isinstance(value, Tensor):
        value = value.to_sparse_coo().coalesce()
        return [value.shape, value.indices(), value.values()]
    if isinstance(value, TemporalGraph):
        return [value.num_nodes, value.slices]
    if isinstance(value, Graph):
        return list(value.edges)
    if isinstance(value, Mapping | list | tuple):
        return list(value.items() if isinstance(value, Mapping) else value)
    if isinstance(value, Set):
        return sorted(map(_compute_checksum, value))
    if inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return [getattr(value, "__name__", None)]
    if not hasattr(value, "__dict__") or type(value).__module__.startswith(_TABLE_LIBRARIES):
        return None
    state = value.__getstate__()  # a class leaves its own caches out of this
    items = (state if isinstance(state, dict) else vars(value)).items()
    return [(name, part) for name, part in items if _is_input(value, name)]


def _is_input(owner: object, name: str) -> bool:
    return name != "notes" and not isinstance(getattr(type(owner), name, None), cached_property)


def _serialize(value: Any) -> bytes:
    """Only hashed, never loaded."""
    pickler = pickle.Pickler(buffer := io.BytesIO())
    pickler.fast = True  # no memo, so that equal values give equal bytes
    try:
        pickler.dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):  # a lock, an open file
        return type(value).__name__.encode()
    return buffer.getvalue()
