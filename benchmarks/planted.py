"""Large graphs with skewed degrees, on which a node's class shows mostly in its neighbours.

They are written to .npy files a piece at a time, and read back mapped.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gnas_fast as gf

CLASSES = 4
SLICES, WINDOW = 10, 3
TYPES = {"author": 0.34, "paper": 0.62, "field": 0.03, "place": 0.01}  # shares of the nodes
RELATIONS = {  # shares of the edges
    ("author", "writes", "paper"): 0.35,
    ("paper", "cites", "paper"): 0.25,
    ("paper", "covers", "field"): 0.35,
    ("author", "works_at", "place"): 0.05,
}
_ALIKE = 0.8  # the share of edges that keep within a class; the others go anywhere
_SIGNAL = 1.0  # added to the feature of a node's class, beside noise of size 1
OWN_FEATURES_ACCURACY = 0.552  # the best that this signal allows without the edges
_PIECE = 2**20


def _classes(count: int) -> np.ndarray:
    return np.arange(count) % CLASSES


def _pieces(count: int) -> Iterator[slice]:
    return (slice(start, min(start + _PIECE, count)) for start in range(0, count, _PIECE))


def _write_edges(path: Path, rng: Any, edges: int, sources: int, targets: int) -> None:
    """A node's chance falls with the square root of its rank, at both ends."""
    out = np.lib.format.open_memmap(path, "w+", np.int32, (2, edges))
    for piece in _pieces(edges):
        size = piece.stop - piece.start
        source, target = (
            (rng.random(size) ** 2 * (count // CLASSES)).astype(np.int32) * CLASSES
            for count in (sources, targets)
        )
        own, other = rng.integers(CLASSES, size=(2, size))
        out[:, piece] = source + own, target + np.where(rng.random(size) < _ALIKE, own, other)


def _write_features(path: Path, rng: Any, count: int, width: int) -> None:
    out, y = np.lib.format.open_memmap(path, "w+", np.float32, (count, width)), _classes(count)
    for piece in _pieces(count):
        x = rng.standard_normal((piece.stop - piece.start, width), np.float32)
        x[np.arange(len(x)), y[piece]] += _SIGNAL
        out[piece] = x


def write_static(folder: Path, nodes: int, edges: int, width: int) -> None:
    rng = np.random.default_rng(0)
    _write_edges(folder / "edges.npy", rng, edges, nodes, nodes)
    _write_features(folder / "x.npy", rng, nodes, width)


def read_static(folder: Path) -> gf.NodeData:
    x, edges = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("x", "edges"))
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    test, validation, train = order.tensor_split([len(x) // 10, len(x) // 5])
    return gf.NodeData(x, edges, _classes(len(x)), train, validation, test, name="planted")


def write_temporal(folder: Path, nodes: int, edges: int, width: int) -> None:
    """`edges` counts all slices, and no reverse relation."""
    rng, counts = np.random.default_rng(0), {c: round(x * nodes) for c, x in TYPES.items()}
    for (source, name, target), share in RELATIONS.items():
        size = round(share * edges)
        _write_edges(folder / f"{name}.npy", rng, size, counts[source], counts[target])
    for name, count in counts.items():
        _write_features(folder / f"{name}.npy", rng, count, width)


def read_temporal(folder: Path, task: str) -> gf.tasks.WindowedData:
    """The papers' classes, or the next links from authors to papers."""
    features = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in TYPES}
    lists = [np.load(folder / f"{name}.npy", mmap_mode="r") for _, name, _ in RELATIONS]
    cut = [np.array_split(edges, SLICES, 1) for edges in lists]
    slices = [dict(zip(RELATIONS, parts, strict=True)) for parts in zip(*cut, strict=True)]
    graph = gf.TemporalGraph({name: len(x) for name, x in features.items()}, slices)
    options: dict[str, Any] = {"window": WINDOW, "features": features, "name": "planted"}
    if task == "links":
        return gf.LinkData(graph, next(iter(RELATIONS)), **options)
    return gf.TemporalNodeData(graph, "paper", _classes(len(features["paper"])), **options)
