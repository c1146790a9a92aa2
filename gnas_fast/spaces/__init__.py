"""What a search can choose, with the supernets and the derived networks of each space."""

from typing import Any

from gnas_fast.spaces.attention import AttentionNetwork, AttentionSpace
from gnas_fast.spaces.attention_choices import Sparsity
from gnas_fast.spaces.attention_layout import AttentionLayout
from gnas_fast.spaces.base import NODE, Architecture, Network, Outputs, Query, Space
from gnas_fast.spaces.cell import CellNetwork, CellSpace
from gnas_fast.spaces.cell_layout import Cell
from gnas_fast.spaces.propagation import Propagation, PropagationSpace
from gnas_fast.spaces.standard import Standard, StandardSpace
from gnas_fast.spaces.typed_standard import TypedStandard, TypedStandardSpace

# The `kind` in a saved run -> the classes of its architecture and its space
KINDS: dict[str, tuple[Any, Any]] = {
    Cell.kind: (Cell, CellSpace),
    Propagation.kind: (Propagation, PropagationSpace),
    Standard.kind: (Standard, StandardSpace),
    TypedStandard.kind: (TypedStandard, TypedStandardSpace),
    AttentionLayout.kind: (AttentionLayout, AttentionSpace),
}

__all__ = [
    "KINDS",
    "NODE",
    "Architecture",
    "AttentionLayout",
    "AttentionNetwork",
    "AttentionSpace",
    "Cell",
    "CellNetwork",
    "CellSpace",
    "Network",
    "Outputs",
    "Propagation",
    "PropagationSpace",
    "Query",
    "Space",
    "Sparsity",
    "TypedStandard",
    "TypedStandardSpace",
]
