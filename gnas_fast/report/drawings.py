"""What is drawn of an architecture: the steps from input to output, and its searched part."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from gnas_fast.report.words import counted
from gnas_fast.spaces import Architecture, AttentionLayout, Cell, Propagation, Space
from gnas_fast.spaces.attention_layout import LayerLayout
from gnas_fast.spaces.standard import Standard
from gnas_fast.spaces.static import StaticSpace
from gnas_fast.spaces.typed_standard import TypedStandard
from gnas_fast.spaces.window import WindowSpace

_LABELLED_WINDOW = 14  # in a longer one, squares are too small to hold their prototype's name

_STANDARD_LAYERS = {
    "mlp": ("linear map", "linear map"),
    "gcn": ("GCN layer", "GCN layer"),
    "gat": ("GAT layer, 8 heads", "GAT layer"),
    "arma": ("linear map", "ARMA layer"),
    "appnp": ("MLP", "10 steps of personalised PageRank"),
}


class Grid(NamedTuple):
    """Squares with a column for each slice, oldest first, and a row for each target time."""

    rows: int
    paths: dict[int, str]  # prototype -> its squares, as horizontal strokes of width 1
    labels: list[tuple[int, int, int]]  # row, column, prototype


class Layer(NamedTuple):
    numbers: list[int]  # of the layers with this layout
    blocks: int
    newest_only: bool  # whether only the newest time is computed
    relations: list[tuple[tuple[str, str, str], Grid]]  # those that have a block
    unread: list[tuple[str, str, str]]
    node_types: list[tuple[str, Grid]]


class Drawing(NamedTuple):
    form: str  # cell, attention, propagation, or steps
    architecture: Architecture
    steps: Sequence[str]
    layers: Sequence[Layer] = ()


def drawing(architecture: Architecture, space: Space | None) -> Drawing:
    """`space` gives the sizes, where a network was trained."""
    first, last = _inputs(space), "prediction"
    if isinstance(architecture, Cell):
        return Drawing("cell", architecture, [first, "cell", "cell", "GCN layer", last])
    if isinstance(architecture, Propagation):
        spread = ["propagation", "mean"] if architecture.steps else []
        form = "propagation" if spread else "steps"
        return Drawing(form, architecture, [first, "MLP", *spread, last])
    if isinstance(architecture, AttentionLayout):
        layers = counted(len(architecture.layers), "attention layer")
        steps = [first, "encoder per type", layers, last]
        return Drawing("attention", architecture, steps, _layers(architecture))
    if isinstance(architecture, TypedStandard):
        layer, count = f"{architecture.name.upper()} layer", getattr(space, "layers", None)
        layers = f"{layer}s" if count is None else counted(count, layer)
        return Drawing("steps", architecture, [first, "encoder per type", layers, last])
    if isinstance(architecture, Standard) and architecture.name in _STANDARD_LAYERS:
        return Drawing("steps", architecture, [first, *_STANDARD_LAYERS[architecture.name], last])
    return Drawing("steps", architecture, [first, f"{architecture.kind} network", last])


def _inputs(space: Space | None) -> str:
    if isinstance(space, StaticSpace):
        return counted(space.in_channels, "feature")
    if not isinstance(space, WindowSpace):
        return "inputs"
    featureless = len(space.in_channels) < len(space.num_nodes)
    used = {
        "features": space.in_channels,
        "embeddings": featureless and (space.embeddings or not space.history),
        "history": space.history,
    }
    return ", ".join(name for name in used if used[name])


def _layers(layout: AttentionLayout) -> list[Layer]:
    alike = groupby(enumerate(layout.layers, 1), key=lambda entry: entry[1])
    return [_layer(layout, layer, [number for number, _ in group]) for layer, group in alike]


def _layer(layout: AttentionLayout, layer: LayerLayout, numbers: list[int]) -> Layer:
    window = layout.window
    newest_only = all(t == window - 1 for t, _, _ in layer.blocks)
    rows = 1 if newest_only else window
    squares: list[list[tuple[int, int, int]]] = [[] for _ in layout.relations]
    for t, s, r in layer.blocks:
        squares[r].append((t - (window - rows), s, layer.relation_choice[t - s][r]))
    by_reader = sorted(zip(layout.relations, squares, strict=True), key=lambda x: x[0][::-1])
    return Layer(
        numbers,
        len(layer.blocks),
        newest_only,
        [(relation, _grid(found, rows, window)) for relation, found in by_reader if found],
        [relation for relation, found in by_reader if not found],
        [
            (name, _grid([(0, t, row[c]) for t, row in enumerate(layer.node_choice)], 1, window))
            for c, name in enumerate(layout.node_types)
        ],
    )


def _grid(squares: list[tuple[int, int, int]], rows: int, window: int) -> Grid:
    """Neighbours of one prototype make one stroke, which keeps a long window's page small."""
    paths: dict[int, str] = {}
    for (row, _, prototype), run in groupby(
        enumerate(sorted(squares)), key=lambda x: (x[1][0], x[1][1] - x[0], x[1][2])
    ):
        columns = [column for _, (_, column, _) in run]
        paths[prototype] = paths.get(prototype, "") + f"M{columns[0]} {row}.5h{len(columns)}"
    return Grid(rows, paths, squares if window <= _LABELLED_WINDOW else [])
