"""The contract between tasks, which ask for rows, and networks, which compute them."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self

from torch import Tensor, nn

from gnas_fast.graph import Graph, TemporalGraph

NODE = "node"  # the one node type of a static graph

Outputs = dict[str, Tensor]  # node type -> [nodes asked for, channels]


@dataclass(frozen=True, eq=False)
class Query:
    """The nodes whose outputs are wanted, and all that a network may read to compute them."""

    graph: Graph | TemporalGraph
    features: Mapping[str, Tensor]
    nodes: Mapping[str, Tensor]  # distinct ids per type
    time: int = 0  # a temporal network reads only slices before this one

    def about(self, nodes: Mapping[str, Tensor]) -> Self:
        """The same question for other nodes."""
        return replace(self, nodes=nodes)

    def pieces(self) -> Sequence["Query"]:
        """The queries whose output rows, one after the other, answer this one."""
        return [self]


class Architecture(Protocol):
    """One point of a space. `str` describes it for a reader."""

    kind: ClassVar[str]

    def to_json(self) -> dict[str, Any]: ...


class Space(Protocol):
    """A dataclass of JSON values that, with an architecture, determines a network."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def network(self, architecture: Any) -> "Network": ...


class Network(nn.Module):
    """A model that runs in two steps: `plan(query)` once, then `network(plan)` at every step.

    A plan holds indices and inputs but no weights, so networks with equal `plan_key` share plans.
    """

    space: Space
    replayable: ClassVar[bool] = True  # whether a CUDA graph can hold its steps
    cuttable = True  # whether a few nodes' outputs need only their surroundings

    @property
    def plan_key(self) -> Hashable:
        raise NotImplementedError

    def plan(self, query: Query) -> Any:
        raise NotImplementedError

    def plan_batch(self, query: Query, draw: int = 0) -> Any:
        """A plan for a few nodes of a large graph. `draw` decides which neighbours a cap keeps."""
        return self.plan(query)

    def forward(self, plan: Any) -> Outputs:
        raise NotImplementedError

    def body(self) -> "Network":
        """This network without its last step: its outputs are the nodes' embeddings."""
        return self

    def altered(self, **attributes: Any) -> Self:
        """A network with the same weights, and other values for some attributes."""
        other = copy.copy(self)
        other._modules, other._buffers = dict(self._modules), dict(self._buffers)
        for name, value in attributes.items():
            setattr(other, name, value)
        return other

    def architecture_parameters(self) -> list[nn.Parameter]:
        """The logits of a supernet's choices."""
        return []

    def undecayed_weights(self) -> list[nn.Parameter]:
        return []

    def weights(self) -> list[nn.Parameter]:
        logits = set(self.architecture_parameters())
        return [parameter for parameter in self.parameters() if parameter not in logits]
