"""Caching of derived indices."""

from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")


class cached_index(cached_property[T]):
    """A `cached_property` whose first stored value is final.

    Two threads may both compute the value. `cached_property` would let the second one replace, and
    so free, an index that a kernel of the first one is reading.
    """

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        return instance.__dict__.setdefault(self.attrname, self.func(instance))
