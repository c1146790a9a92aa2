"""Reading labels, and the masks that split them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gnas_fast.datasets.splits import HELD_OUT, hold_out, split_nodes
from gnas_fast.tasks import checks

_FEW_CLASSES = 20  # beyond so many, whole numbers may as well be amounts
_MEMBERS = 5  # that classes have on average, at the least, for this to be plain
_PREFIXES = {"train": ("train",), "validation": ("val", "valid"), "test": ("test",)}
MASKS = {
    part: [f"{prefix}_{form}" for prefix in prefixes for form in ("mask", "idx")]
    for part, prefixes in _PREFIXES.items()
}
MASK_NAMES = {name for names in MASKS.values() for name in names}


def as_labels(name: str, value: Any, count: int) -> Tensor:
    """[count], from that, from a column, or from one-hot rows."""
    y = checks.as_tensor(name, value).cpu()
    if y.dim() == 2 and y.shape[1] == 1:
        y = y[:, 0]
    elif y.dim() == 2 and ((y == 0) | (y == 1)).all() and (y.sum(1) <= 1).all():
        y = torch.where(y.any(1).bool(), y.int().argmax(1), -1)
    if y.shape != (count,):
        raise ValueError(
            f"{name} has shape {list(y.shape)}, but one class or value for each of {count} is "
            "needed; give such a tensor as label=, or say task='links'"
        )
    return y


def task_of(name: str, y: Tensor, ordered: bool = False) -> str:
    """Classes or values. Whole numbers that may be `ordered`, as ratings are, could be either."""
    known = y[~y.isnan()]
    distinct = known.unique()
    if y.is_floating_point() and (distinct != distinct.round()).any():
        return "values"
    if set(distinct.tolist()) <= {-1, 0, 1}:
        return "classes"
    if y.is_floating_point() and len(distinct) > _FEW_CLASSES:
        return "values"
    plenty = len(distinct) <= max(_FEW_CLASSES, len(known) / _MEMBERS)
    # Classes are numbered from 0 or 1 with few gaps, unlike years and counts.
    numbered = distinct[-1] < 2 * len(distinct) + 2
    if not (y.is_floating_point() or ordered) and plenty and numbered:
        return "classes"
    raise ValueError(
        f"{name} holds {len(distinct)} different whole numbers, which could be classes or values; "
        "say task='classes' or task='values'"
    )


def typed_as(task: str, name: str, y: Tensor) -> Tensor:
    """Values with NaN where they are unknown, or classes with −1."""
    if task == "values":
        return y.float()
    whole = y.double().nan_to_num(-1, math.inf, -math.inf)
    if (whole.frac() != 0).any():
        raise ValueError(f"{name} holds fractions, which are no classes; say task='values'")
    if len(y) and whole.max() > max(len(y), 2**12):
        raise ValueError(f"{name} holds the class {whole.max():.0f}; number the classes from 0")
    return whole.long().clamp(min=-1)


def splits_of(
    store: Mapping[str, Any], y: Tensor, column: int | None, seed: int, notes: list[str]
) -> tuple[Tensor, Tensor, Tensor]:
    """Train, validation and test. No node moves into a mask that was given."""
    train, validation, test = (_given(store, part, len(y), column, notes) for part in MASKS)
    given = [ids for ids in (train, validation, test) if ids is not None]
    rest = (~y.isnan() if y.is_floating_point() else y >= 0).nonzero().flatten()

    def classes(ids: Tensor) -> Tensor | None:
        return None if y.is_floating_point() else y[ids]

    if not given:
        if column is not None:
            raise ValueError(f"split is {column}, but there are no masks")
        notes.append("there are no masks, so the labelled nodes were split 60/20/20 at random")
        return split_nodes(rest, classes(rest), seed)
    rest = rest[~torch.isin(rest, torch.cat(given))]
    if train is None:
        train, rest = rest, rest[:0]
    if test is None and len(rest) > 1:
        notes.append("there is no test_mask, so labelled nodes outside the masks are held out")
        halved = validation is None
        validation, test = hold_out(rest, None, 0.5, seed) if halved else (validation, rest)
    if test is None:
        notes.append("there is no test_mask, so a fifth of the training nodes is the test")
        train, test = hold_out(train, classes(train), HELD_OUT, seed)
    if validation is None:
        notes.append("there is no val_mask, so a fifth of the training nodes is the validation")
        train, validation = hold_out(train, classes(train), HELD_OUT, seed)
    return train, validation, test


def _given(
    store: Mapping[str, Any], part: str, count: int, column: int | None, notes: list[str]
) -> Tensor | None:
    name = next((name for name in MASKS[part] if name in store), None)
    if name is None:
        return None
    nodes = checks.as_tensor(name, store[name])
    if nodes.dim() == 2:
        columns = nodes.shape[1]
        if not 0 <= (column or 0) < columns:
            raise ValueError(f"split is {column}, but {name} has the columns 0 to {columns - 1}")
        if column is None and columns > 1 and part == "train":
            notes.append(
                f"the masks hold {columns} splits; the first is used, and split= picks one"
            )
        nodes = nodes[:, column or 0]
    elif column and part == "train":
        raise ValueError(f"split is {column}, but {name} holds only one")
    if name.endswith("mask") and nodes.shape == (count,) and ((nodes == 0) | (nodes == 1)).all():
        nodes = nodes.bool()
    return checks.as_ids(name, nodes, count)
