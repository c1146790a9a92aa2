"""Tensors that stand for Python objects, so that these can cross a `torch.compile` graph."""

import weakref
from typing import Any

import numpy as np
import torch
from torch import Tensor

_objects: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Handled:
    """An object with a `handle`, valid while the object lives. Copies get their own."""

    def __init__(self) -> None:
        _objects[id(self)] = self
        self.handle = torch.from_numpy(np.array(id(self)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        Handled.__init__(self)


def owning_handle(value: object) -> Tensor:
    """A handle that keeps `value` alive for as long as the handle's own memory."""
    _objects[id(value)] = value
    memory = np.array(id(value))
    weakref.finalize(memory, id, value)
    return torch.from_numpy(memory)


def resolve(handle: Tensor) -> Any:
    return _objects[int(handle)]
