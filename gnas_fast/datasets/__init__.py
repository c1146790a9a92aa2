"""Named data sets."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gnas_fast.datasets import actor, aminer, covid, dblp, demo, ecomm, mathoverflow, planetoid
from gnas_fast.tasks import Data

_LOADERS: dict[str, Callable[[Path | None], Data]] = {
    **{name: partial(planetoid.load, name) for name in planetoid.SOURCES},
    **{f"{name}-full": partial(planetoid.load, name, full=True) for name in planetoid.SOURCES},
    "actor": actor.load,
    "aminer": aminer.load,
    "covid": covid.load,
    "dblp": dblp.load,
    "demo": lambda _: demo.generate(),
    "ecomm": ecomm.load,
    "mathoverflow": mathoverflow.load,
}
NAMES = tuple(sorted(_LOADERS))

__all__ = ["NAMES", "load"]


def load(name: str, data_dir: str | os.PathLike[str] | None = None) -> Data:
    """A named data set, checked against its hashes.

    It is read from `data_dir`, or else from the folder that GNAS_FAST_DATA names; neither is ever
    written to. Without either, it is downloaded once into the user's cache.
    """
    if name.lower() not in _LOADERS:
        raise ValueError(f"there is no data set named {name!r}; choose from {', '.join(NAMES)}")
    folder = data_dir or os.environ.get("GNAS_FAST_DATA")
    return _LOADERS[name.lower()](Path(folder).expanduser() if folder else None)
