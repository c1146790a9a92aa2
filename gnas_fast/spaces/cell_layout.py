"""A cell's wiring, and how one follows from a supernet's mixture.

States 0 and 1 are the cell's inputs. State 2 + i is node i, which may read every earlier state.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor

INPUTS = 2
NODES = 2
FAN_IN = tuple(INPUTS + node for node in range(NODES))
EDGES = sum(FAN_IN)  # numbered node by node, then by the state that they read
_EDGES_KEPT = 2

Subsets = Sequence[Sequence[str]]  # the operations on each edge


def edges_of(node: int) -> range:
    first = sum(FAN_IN[:node])
    return range(first, first + FAN_IN[node])


@dataclass(frozen=True)
class Cell:
    """For each node, the (state, operation) pairs whose results it sums."""

    kind: ClassVar[str] = "cell"
    nodes: tuple[tuple[tuple[int, str], ...], ...]

    @classmethod
    def derive(cls, subsets: Subsets, mix: Tensor) -> "Cell":
        """Each edge's strongest operation but `none`, then each node's two strongest edges."""
        strongest = [
            max((pair for pair in zip(row, names, strict=True) if pair[1] != "none"), key=_weight)
            for row, names in zip(mix.tolist(), subsets, strict=True)
        ]
        nodes = []
        for node in range(NODES):
            offers = [strongest[edge] for edge in edges_of(node)]
            ranked = sorted(range(len(offers)), key=lambda state: -_weight(offers[state]))
            nodes.append(tuple((state, offers[state][1]) for state in sorted(ranked[:_EDGES_KEPT])))
        return cls(tuple(nodes))

    def subsets(self) -> Subsets:
        return [
            [dict(reads).get(state, "none")]
            for reads, fan_in in zip(self.nodes, FAN_IN, strict=True)
            for state in range(fan_in)
        ]

    def to_json(self) -> dict[str, Any]:
        nodes = [
            [{"state": state, "operation": name} for state, name in reads] for reads in self.nodes
        ]
        return {"nodes": nodes}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Cell":
        return cls(
            tuple(
                tuple((read["state"], read["operation"]) for read in reads)
                for reads in record["nodes"]
            )
        )

    def __str__(self) -> str:
        states = [f"input {i}" for i in range(INPUTS)] + [f"node {i}" for i in range(NODES)]
        return "\n".join(
            f"node {node} = " + " + ".join(f"{name}({states[state]})" for state, name in reads)
            for node, reads in enumerate(self.nodes)
        )


def _weight(offer: tuple[float, str]) -> float:
    return offer[0]
