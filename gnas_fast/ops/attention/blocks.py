"""An attention layer's architecture."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Metadata
from gnas_fast.graph.checks import check_count
from gnas_fast.graph.handles import Handled
from gnas_fast.graph.temporal import check_relation

MAX_BLOCKS = 2**24  # window × window × relations


class Blocks(Handled):
    """Which blocks attend, and with which prototypes. Immutable; equal tables compare equal.

    mask             [T, T, R]    time t attends along the edges of relation r in slice s
    node_choice      [T, types]   the prototype of type c at time t
    relation_choice  [2T − 1, R]  the prototype of a block, at `[t − s + T − 1, r]`; a causal mask
                                  may give [T, R] instead, at `[t − s, r]`

    Types and relations are in the order of `metadata`. The defaults are the full causal mask and
    one prototype per type and per relation.
    """

    def __init__(
        self,
        metadata: Metadata,
        window: int,
        mask: Any = None,
        node_choice: Any = None,
        relation_choice: Any = None,
    ) -> None:
        super().__init__()
        self.types, self.relations = _check_metadata(metadata)
        self.window = T = check_count("window", window, least=1)
        R, num_types = len(self.relations), len(self.types)
        if T * T * max(R, 1) > MAX_BLOCKS:
            raise ValueError(
                f"window {T} with {R} relations passes the limit of {MAX_BLOCKS} blocks"
            )
        lag = np.subtract.outer(np.arange(T), np.arange(T))
        on = _table("mask", mask, (lag >= 0)[:, :, None], [(T, T, R)], most=1).astype(bool)
        nodes = _table("node_choice", node_choice, np.arange(num_types), [(T, num_types)])
        shapes = [(2 * T - 1, R)] if on[lag < 0].any() else [(2 * T - 1, R), (T, R)]
        lags = _table("relation_choice", relation_choice, np.arange(R), shapes)
        lags = np.pad(lags, ((2 * T - 1 - len(lags), 0), (0, 0)))
        self._key = (self.types, self.relations, *(a.tobytes() for a in (on, nodes, lags)))
        self._block_count = int(on.sum())
        self.node_prototypes = int(nodes.max()) + 1
        self.relation_prototypes = int(lags.max(initial=0)) + 1
        self.source_type = [self.types.index(relation[0]) for relation in self.relations]
        self.target_type = [self.types.index(relation[2]) for relation in self.relations]
        self.mask, self.node_choice, self.relation_choice = map(torch.from_numpy, (on, nodes, lags))

        # A *group* is a pair of a node and a relation prototype: one map from h to key and message.
        pair = nodes[None, :, self.source_type] * self.relation_prototypes + lags[lag + T - 1]
        pairs, group = np.unique(pair[on], return_inverse=True)
        groups = np.full(on.shape, -1)
        groups[on] = group
        self.group = torch.from_numpy(groups)  # [T, T, R]; -1 where the mask is off
        self.group_prototypes = torch.from_numpy(np.stack(divmod(pairs, self.relation_prototypes)))
        targets = np.equal.outer(self.target_type, range(num_types))
        self.targeted = torch.from_numpy(on.any(1) @ targets)  # [T, types]

    def metadata(self) -> Metadata:
        return list(self.types), list(self.relations)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blocks) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Blocks(window={self.window}, blocks={self._block_count})"


def _check_metadata(metadata: Metadata) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    if len(metadata) != 2 or not metadata[0]:
        raise ValueError("metadata must be (node types, relations), with at least one type")
    types, relations = tuple(metadata[0]), tuple(tuple(relation) for relation in metadata[1])
    for relation in relations:
        check_relation(f"metadata's {relation}", relation, types)
    if len(set(types)) < len(types) or len(set(relations)) < len(relations):
        raise ValueError("metadata repeats a node type or a relation")
    return types, relations


def _table(
    name: str, given: Any, default: np.ndarray, shapes: Sequence[tuple[int, ...]], most: int = 2**24
) -> np.ndarray:
    if given is None:
        return np.broadcast_to(default, shapes[0]).astype(np.int64, order="C")
    table = np.asarray(given.detach().cpu() if isinstance(given, Tensor) else given)
    if table.shape not in shapes:
        wanted = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"{name} must have shape {wanted}, not {list(table.shape)}")
    if not ((table >= 0) & (table <= most) & (table % 1 == 0)).all():
        raise ValueError(f"{name} must hold whole numbers from 0 to {most}")
    return table.astype(np.int64, order="C")
