"""A layout's node tables as tensors of features."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from scipy import sparse
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells, encoders
from gnas_fast.tables.layout import Layout
from gnas_fast.tables.options import NodeSpec, flag
from gnas_fast.text import some

MOST_CELLS = 2**31  # of one type's features


def features_of(
    layout: Layout, past: Mapping[str, Array], before: int, dense: bool = True
) -> dict[str, Tensor]:
    """By type: [nodes, width], or [slices, nodes, width] if a table changes over time.

    Encoders are fitted on the nodes that `past` marks, and on their rows in slices `before`.
    Unless `dense`, a sparse matrix stays sparse.
    """
    found = {}
    for node_type in layout.ids:
        parts = _fixed(layout, node_type, past[node_type])
        if not dense and any(map(sparse.issparse, parts)):
            x = sparse.hstack([*map(sparse.coo_array, parts)], "coo", np.float32)
            places = torch.from_numpy(np.stack([x.row, x.col]))
            found[node_type] = torch.sparse_coo_tensor(
                places, x.data, x.shape, check_invariants=True
            )
            continue
        changing = _changing(layout, node_type, past[node_type], before)
        if width := sum(x.shape[-1] for x in (*parts, *changing)):
            shape = *[layout.length] * bool(changing), len(layout.ids[node_type])
            check_size(node_type, *shape, width)
            parts = [np.broadcast_to(_dense(x), (*shape, x.shape[1])) for x in parts]
            joined = np.concatenate([*changing, *parts], -1)
            found[node_type] = torch.from_numpy(np.ascontiguousarray(joined))
    return found


def check_size(node_type: str, *shape: int) -> None:
    if np.prod(shape, dtype=float) > MOST_CELLS:
        raise ValueError(
            f"the features of {node_type!r} would have shape {list(shape)}, over the limit of "
            f"{MOST_CELLS:,} cells; choose fewer with {flag('features')}, or widen --every"
        )


def _is_time_dependent(layout: Layout, spec: NodeSpec) -> bool:
    """Whether a table's rows become visible in different slices."""
    if spec.changing or not spec.dated_labels:
        return spec.changing
    table = next(x for other, x in layout.records.tables_of(str(spec.type)) if other is spec)
    slice_count = len(np.unique(_find_last_read_slices(layout, table)))
    return layout.fitted.choices.setdefault("label_rows_are_dated", slice_count > 1)


def _find_last_read_slices(layout: Layout, labels: pa.Table) -> Array:
    """The last slice that each label reads, which must hold the features of its row."""
    return np.maximum(layout.slices_of(labels.select(["time"])) - 1, 0)


def _fixed(layout: Layout, node_type: str, past: Array) -> list[Any]:
    """[nodes, width] for each column. Tables may share a column, each for its own nodes."""
    columns: dict[str, pa.Array] = {}
    for spec, table in layout.records.tables_of(node_type):
        if spec.matrix_width:
            _encoders(layout, node_type)["matrix:"] = {"width": spec.matrix_width}
        if not _is_time_dependent(layout, spec):
            rows = pc.index_in(layout.ids[node_type], cells.whole(table["id"]))
            for key, column in _columns(table).items():
                own = column.take(rows)
                columns[key] = pc.coalesce(columns[key], own) if key in columns else own
    return _encoded(layout, node_type, columns, past)


def _changing(layout: Layout, node_type: str, past: Array, before: int) -> list[Array]:
    """[slices, nodes, width] for each column: a node's newest row by the end of each slice."""
    parts, shape = [], (layout.length, len(layout.ids[node_type]))
    for spec, table in layout.records.tables_of(node_type):
        if not (_is_time_dependent(layout, spec) and _columns(table)):
            continue
        check_size(node_type, *shape, 2)
        by_time = np.argsort(table["time"], kind="stable")
        order = pa.concat_arrays([pa.nulls(1, pa.int64()), pa.array(by_time)])
        table = table.take(order)  # row 0 stands for no row
        rows, real = np.zeros(shape, np.int64), table[1:]
        slices = layout.slices_of(real) if spec.changing else _find_last_read_slices(layout, real)
        places = slices, layout.numbers(node_type, real["id"])
        np.maximum.at(rows, places, np.arange(1, len(table)))
        rows = np.maximum.accumulate(rows)
        seen = np.bincount(rows[:before, past].ravel(), minlength=len(table)) > 0
        encoded = _encoded(layout, node_type, _columns(table), seen, padding=1)
        check_size(node_type, *shape, sum(x.shape[1] for x in encoded))
        parts += [_dense(x)[rows] for x in encoded]
    return parts


def _encoded(
    layout: Layout, node_type: str, columns: Mapping[str, pa.Array], past: Array, padding: int = 0
) -> list[Any]:
    fitted, mask = _encoders(layout, node_type), pa.array(past)
    parts, gaps, rare = [], [], []
    for key in sorted(columns.keys() - fitted.keys()):
        fitted[key] = encoders.fit(key, columns[key].filter(mask))
    width = sum(encoders.count_dense_columns(key, fitted[key]) for key in columns)
    check_size(node_type, len(past), width)  # before any column is allocated
    for key in sorted(columns):
        column, name = columns[key], repr(key.partition(":")[2] or "matrix")
        parts.append(encoders.encode(key, column, fitted[key]))
        if missing := column.null_count - padding:
            gaps.append(f"{name} ({missing:,})")
        if unseen := encoders.unseen(key, column, fitted[key]):
            rare.append(f"{name} ({unseen:,})")
    for found, fault in (gaps, "missing values"), (rare, "rare or unseen categories"):
        if found:
            layout.notes.append(f"{node_type!r} has {fault}, taken as unknown, in {some(found)}")
    return parts


def _encoders(layout: Layout, node_type: str) -> dict[str, encoders.Encoder]:
    return layout.fitted.choices.setdefault("encoders", {}).setdefault(node_type, {})


def _columns(table: pa.Table) -> dict[str, pa.Array]:
    return {key: cells.whole(table[key]) for key in table.column_names if ":" in key}


def _dense(x: Any) -> Array:
    return x.toarray() if sparse.issparse(x) else x
