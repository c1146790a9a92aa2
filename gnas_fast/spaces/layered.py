"""Networks of layers that each read one hop, so that they can run on any piece of a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gnas_fast.spaces.base import Network, Outputs, Query

Rows = Mapping[str, Tensor]  # node type -> distinct rows: nodes, or `time · N + node`
States = Mapping[str, Sequence[Tensor]]  # node type -> what a layer hands on, [rows, any] each
Layer = Callable[[States, Any], States]  # from the rows that its hop reads to those that it gives

FIXED_DRAW = 0  # the sample of neighbours on which all scores and predictions rest


@dataclass(frozen=True)
class Plan:
    inputs: Any
    hops: Sequence[Any]  # one per layer
    head: Any


class LayeredNetwork(Network):
    """A subclass gives the steps. They serve whole passes, mini-batches and sweeps alike."""

    caps: Sequence[int | None]  # on each layer's neighbours, from the first layer on

    def whole_hops(self, query: Query) -> tuple[Sequence[Any], Rows]:
        """Each layer's hop, and the rows that the first one reads. It may scan the whole graph."""
        raise NotImplementedError

    def hop(self, query: Query, layer: int, rows: Rows, draw: int) -> tuple[Any, Rows]:
        """One layer's hop into `rows`, and the rows that it reads, at a cost in proportion."""
        raise NotImplementedError

    def last_rows(self, query: Query) -> Rows:
        """The rows that the last layer must give. A query that does not fit is refused."""
        raise NotImplementedError

    def row_grids(self, query: Query) -> Mapping[str, tuple[int, int]]:
        """The times and the nodes that number each type's rows."""
        raise NotImplementedError

    def read(self, query: Query, rows: Rows, sparse: bool = False) -> Any:
        """These rows' inputs on the network's device. `sparse` allows sparse gradients."""
        raise NotImplementedError

    def plan_head(self, query: Query) -> Any:
        return None

    def enter(self, inputs: Any) -> States:
        raise NotImplementedError

    def steps(self) -> Sequence[Layer]:
        raise NotImplementedError

    def leave(self, states: States, head: Any) -> Outputs:
        raise NotImplementedError

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def plan(self, query: Query) -> list[Plan]:
        if any(self.caps):
            return self.plan_batch(query)
        plans = []
        for piece in query.pieces():
            self.last_rows(piece)
            hops, rows = self.whole_hops(piece)
            plans.append(Plan(self.read(piece, rows), hops, self.plan_head(piece)))
        return plans

    def plan_batch(self, query: Query, draw: int = FIXED_DRAW) -> list[Plan]:
        if not self.cuttable:
            return self.plan(query)
        plans = []
        for piece in query.pieces():
            hops, rows = [], self.last_rows(piece)
            for layer in reversed(range(len(self.caps))):
                hop, rows = self.hop(piece, layer, rows, draw)
                hops.append(hop)
            inputs = self.read(piece, rows, sparse=draw != FIXED_DRAW)
            plans.append(Plan(inputs, hops[::-1], self.plan_head(piece)))
        return plans

    def forward(self, plan: Sequence[Plan]) -> Outputs:
        return joined([self._run(piece) for piece in plan])

    def _run(self, plan: Plan) -> Outputs:
        steps = self.steps()
        states = self.enter(plan.inputs)
        for step, hop in zip(steps, plan.hops, strict=False):  # a body lacks the last hop
            states = step(states, hop)
        return self.leave(states, plan.head)


def joined(outputs: Sequence[Outputs]) -> Outputs:
    first, *others = outputs
    if not others:
        return first
    return {name: torch.cat([x, *(h[name] for h in others)]) for name, x in first.items()}


def caps_for(neighbours: Sequence[int] | None, layers: int) -> list[int | None]:
    """`neighbours` counts from the targets outwards, and its last entry serves all further hops."""
    if neighbours is None:
        return [None] * layers
    return [neighbours[min(hop, len(neighbours) - 1)] for hop in reversed(range(layers))]
