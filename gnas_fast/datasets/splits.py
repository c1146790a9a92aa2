"""Splitting labelled nodes into train, validation and test."""

import torch
from torch import Tensor

HELD_OUT = 0.2  # of the labelled nodes, each for validation and test


def split_nodes(
    ids: Tensor, classes: Tensor | None = None, seed: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Train, validation and test, 60/20/20 at random; class by class if `classes` are given."""
    if len(ids) < 5:
        raise ValueError(f"{len(ids)} nodes have a label, but a split needs 5")
    rest, test = hold_out(ids, classes, HELD_OUT, seed)
    classes = None if classes is None else classes[~torch.isin(ids, test)]
    return *hold_out(rest, classes, HELD_OUT / (1 - HELD_OUT), seed), test


def hold_out(
    ids: Tensor, classes: Tensor | None, share: float, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """The `ids` that stay, and a random `share` of them. A member of each class stays."""
    order = torch.randperm(len(ids), generator=torch.Generator().manual_seed(seed))
    classes = torch.zeros_like(ids) if classes is None else classes
    classes, by_class = classes[order].sort(stable=True)
    # Along the classes in turn, so that the fractions left over by small ones add up.
    due = ((torch.arange(len(ids) + 1).double() * share + 0.5).floor().diff() > 0) & (
        classes.diff(prepend=classes[:1] - 1) == 0
    )
    held = torch.zeros(len(ids), dtype=torch.bool)
    held[order[by_class]] = due
    return ids[~held], ids[held]
