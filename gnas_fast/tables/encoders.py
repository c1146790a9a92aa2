"""From a node table's columns to numbers. An encoder is plain data, fitted once and saved."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gnas_fast.tables import cells

Encoder = dict[str, Any]

_CATEGORIES = 100  # the commonest get a column each
_ITEMS = 2000  # the same for lists, as far as their columns stay within
_CELLS = 2**26


def fit(key: str, column: pa.Array) -> Encoder:
    """`key` is `role:name`. `column` holds the past's values, and null for those missing."""
    role = key.partition(":")[0]
    if role in ("category", "list"):
        items = min(max(_CELLS // (len(column) + 1), _CATEGORIES), _ITEMS)
        most = items if role == "list" else _CATEGORIES
        counts = pc.value_counts((column.flatten() if role == "list" else column).drop_null())
        pairs = sorted((-x["counts"], x["values"]) for x in counts.to_pylist() if x["values"])
        return {"values": [value for _, value in pairs[:most]]}
    if role == "vector":
        return {"width": pc.max(pc.list_value_length(column)).as_py() or 0}
    x = np.sort(np.asarray(column.drop_null()))
    encoder = {"gaps": 0 < column.null_count < len(column), "used": bool(len(x))}
    if np.isin(x, (0, 1)).all():  # flags and words stay sparse
        return encoder | {"centre": 0.0, "scale": 1.0}
    centre = float(np.median(x))
    spread = np.sort(np.abs(x - centre))
    scale = float(np.median(spread)) * 1.5 or float(
        spread[spread > 0].mean() if spread.any() else 1
    )
    return encoder | {"centre": centre, "scale": scale}


def count_dense_columns(key: str, encoder: Encoder) -> int:
    """The width of what `encode` gives; 0 for a matrix, which stays sparse."""
    if key.startswith("matrix:"):
        return 0
    if "values" in encoder:
        return len(encoder["values"])
    return encoder["width"] if "width" in encoder else encoder["used"] + encoder["gaps"]


def encode(key: str, column: pa.Array, encoder: Encoder) -> Any:
    """[rows, width], sparse for a matrix. A missing or unseen value is all zeros."""
    role = key.partition(":")[0]
    if role in ("number", "date"):
        x = cells.floats(column)
        scaled = np.arcsinh((x - encoder["centre"]) / encoder["scale"])  # tames heavy tails
        columns = np.stack([np.nan_to_num(scaled), np.isnan(x)], 1, dtype=np.float32)
        return columns[:, [encoder["used"], encoder["gaps"]]]
    rows, items = np.arange(len(column)), column
    if role != "category":
        lengths = np.asarray(pc.list_value_length(column).fill_null(0))
        rows, items = rows.repeat(lengths), column.flatten()
    if role == "matrix":
        places, values = (np.asarray(items.field(name)) for name in ("column", "value"))
    elif role == "vector":
        places, values = np.arange(len(rows)) - rows.searchsorted(rows), cells.floats(items)
    else:
        places = cells.positions(items, pa.array(encoder["values"], pa.string()))
        values = np.ones(len(rows))
    width = encoder["width"] if "width" in encoder else len(encoder["values"])
    kept = (places >= 0) & (places < width) & ~np.isnan(values)
    entries = values[kept].astype(np.float32), (rows[kept], places[kept])
    x = sparse.coo_array(entries, (len(column), width))
    return x if role == "matrix" else x.toarray()


def unseen(key: str, column: pa.Array, encoder: Encoder) -> int:
    """How many rows hold a category that has no column."""
    if not key.startswith("category:"):
        return 0
    known = pa.array(encoder["values"], pa.string())
    return int((cells.positions(column, known) < 0).sum()) - column.null_count
