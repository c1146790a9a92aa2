"""Networks that predict from each node's own features, then spread the predictions."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.nn.init import glorot
from gnas_fast.ops import Candidates, MixedWeights, mixed_op
from gnas_fast.spaces.base import NODE, Outputs
from gnas_fast.spaces.dropout import dropout
from gnas_fast.spaces.features import DenseRows, SparseRows
from gnas_fast.spaces.layered import States
from gnas_fast.spaces.static import NodeStep, StaticNetwork, StaticSpace


@dataclass(frozen=True)
class Propagation:
    """The mean of `Â^k z_k` over k = 0 … `steps`, where Â is GCN's normalised adjacency.

    All `z_k` are one MLP's output, unless each step has a `separate` last layer. That lets
    neighbours count against a node's class, or not at all. With no steps it is the plain MLP.
    """

    kind: ClassVar[str] = "propagation"
    steps: int
    separate: bool = False

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "Propagation":
        return cls(record["steps"], record["separate"])

    def __str__(self) -> str:
        if not self.steps:
            return "an MLP that reads no edges"
        weights = ", each with its own weights" if self.separate else ""
        return f"an MLP, then the mean of 0 to {self.steps} propagation steps{weights}"


@dataclass(frozen=True)
class PropagationSpace(StaticSpace):
    node_dropout: float = 0.0  # silences whole nodes before the propagation

    def network(self, architecture: Propagation) -> "PropagationNetwork":
        return PropagationNetwork(self, architecture)


class PropagationNetwork(StaticNetwork):
    space: PropagationSpace
    zeros: Tensor

    def __init__(self, space: PropagationSpace, architecture: Propagation) -> None:
        super().__init__(space, architecture.steps)
        self.feature_weight = nn.Parameter(torch.empty(space.in_channels, space.channels))
        glorot(self.feature_weight, space.in_channels, space.channels)
        self.feature_bias = nn.Parameter(torch.zeros(space.channels))
        terms = architecture.steps + 1 if architecture.separate else 1
        self.head = nn.Linear(space.channels, terms * space.out_channels)
        self.step = Candidates(["gcn-sum-linear"])
        self.register_buffer("zeros", torch.zeros(1, 3, space.out_channels), persistent=False)

    def body(self) -> "PropagationNetwork":
        """It spreads the MLP's hidden rows in place of its predictions."""
        zeros = self.zeros.new_zeros(1, 3, self.space.channels)
        return self.altered(head=nn.Identity(), zeros=zeros, embeds=True)

    def enter(self, inputs: DenseRows | SparseRows) -> States:
        """The terms `z_k`, and last the sum so far."""
        h = inputs.project(self.feature_weight, self.rate).add_(self.feature_bias).relu_()
        z = self.head(dropout(h, self.rate))
        if self.training and self.space.node_dropout:
            z = z * dropout(z.new_ones(len(z), 1), self.space.node_dropout)
        terms = z.split(self.zeros.shape[2], 1)
        return {NODE: [*terms, terms[0]]}

    def node_steps(self) -> Sequence[NodeStep]:
        return [partial(self._spread, done) for done in range(1, len(self.caps) + 1)]

    def _spread(self, done: int, states: Sequence[Tensor], hop: Graph) -> list[Tensor]:
        """A step of Horner's rule."""
        *terms, y = states
        no_weights = MixedWeights(None, self.zeros, self.zeros[:, 0])
        y = terms[done % len(terms)][: hop.num_outputs] + mixed_op(y, hop, self.step, no_weights)
        return [*(term[: len(y)] for term in terms), y]

    def leave(self, states: States, head: None) -> Outputs:
        return super().leave({NODE: [states[NODE][-1] / (len(self.caps) + 1)]}, head)
