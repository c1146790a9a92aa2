"""The space of cells of message-passing operations, for static graphs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from gnas_fast.graph import Graph
from gnas_fast.nn import FusedConv, MixedEdges
from gnas_fast.ops.mixed.candidates import Candidates, ReplaceableCandidates, RowCounts
from gnas_fast.spaces.base import NODE
from gnas_fast.spaces.cell_layout import EDGES, FAN_IN, INPUTS, NODES, Cell, Subsets, edges_of
from gnas_fast.spaces.dropout import dropout
from gnas_fast.spaces.features import DenseRows, SparseRows
from gnas_fast.spaces.layered import States
from gnas_fast.spaces.static import NodeStep, StaticNetwork, StaticSpace


@dataclass(frozen=True)
class CellSpace(StaticSpace):
    """Two cells with one wiring and their own weights, then a GCN layer.

    `dropout` acts on the features, the cells' inputs and the last layer's input.
    """

    edge_dropout: float = 0.0  # on the operations' coefficients

    def network(self, architecture: Cell) -> "CellNetwork":
        return CellNetwork(self, architecture.subsets())

    def supernet(self, subsets: Subsets) -> "CellSupernet":
        """`subsets` names the operations to mix on each edge, equally many on all."""
        return CellSupernet(self, subsets)


class _CellLayer(nn.Module):
    def __init__(self, space: CellSpace, subsets: Subsets, capacities: RowCounts | None) -> None:
        super().__init__()
        self.nodes = nn.ModuleList(
            MixedEdges(
                space.channels,
                [subsets[edge] for edge in edges_of(node)],
                space.edge_dropout,
                capacities=capacities and RowCounts(*(fan_in * rows for rows in capacities)),
            )
            for node, fan_in in enumerate(FAN_IN)
        )

    def forward(
        self, node: int, states: Sequence[Tensor], hop: Graph, mix: Tensor | None
    ) -> list[Tensor]:
        """The states so far, [rows read, C] each -> those and this node's, [rows given, C].

        Kept apart, the states that no trained parameter reaches cost no backward pass.
        """
        result = self.nodes[node](states, hop, mix)
        return [*(state[: hop.num_outputs] for state in states), result]


class CellNetwork(StaticNetwork):
    """The first cell reads the features twice; the second, the features and the first cell."""

    space: CellSpace

    def __init__(
        self, space: CellSpace, subsets: Subsets, capacities: RowCounts | None = None
    ) -> None:
        """With `capacities`, the row counts of one edge, the operations are replaceable."""
        super().__init__(space, 2 * NODES + 1)
        width = space.channels
        # The three linear maps that read the features, side by side: one sparse product.
        maps = nn.Linear(space.in_channels, (INPUTS + 1) * width)
        self.feature_weight = nn.Parameter(maps.weight.detach().T.contiguous())
        self.feature_bias = maps.bias
        self.first = _CellLayer(space, subsets, capacities)
        self.bridge = nn.Linear(NODES * width, width)
        self.second = _CellLayer(space, subsets, capacities)
        self.classifier = FusedConv(NODES * width, space.out_channels, "gcn-sum-linear")

    def enter(self, inputs: DenseRows | SparseRows) -> States:
        """The first cell's inputs, and then the second cell's first."""
        mapped = inputs.project(self.feature_weight, self.rate).add_(self.feature_bias)
        return {NODE: dropout(mapped, self.rate).split(self.space.channels, 1)}

    def node_steps(self) -> Sequence[NodeStep]:
        mixes = self._mixes()
        cells = self._first_cell, self._second_cell
        nodes = [partial(cell, node, mix) for cell in cells for node, mix in enumerate(mixes)]
        return [*nodes, lambda states, hop: [self.classifier(dropout(states[0], self.rate), hop)]]

    def _first_cell(
        self, node: int, mix: Tensor | None, states: Sequence[Tensor], hop: Graph
    ) -> list[Tensor]:
        *states, skip = states
        states = self.first(node, states, hop, mix)
        if node < NODES - 1:
            return [*states, skip[: hop.num_outputs]]
        h = torch.cat(states[INPUTS:], 1)
        return [skip[: len(h)], dropout(self.bridge(h), self.rate)]

    def _second_cell(
        self, node: int, mix: Tensor | None, states: Sequence[Tensor], hop: Graph
    ) -> list[Tensor]:
        states = self.second(node, states, hop, mix)
        return states if node < NODES - 1 else [torch.cat(states[INPUTS:], 1)]

    def undecayed_weights(self) -> list[nn.Parameter]:
        return list(self.classifier.parameters())

    def _mixes(self) -> Sequence[Tensor | None]:
        return [None] * NODES


class CellSupernet(CellNetwork):
    """Every edge is a softmax mixture of its subset, with `alpha` shared by both cells."""

    def __init__(
        self, space: CellSpace, subsets: Subsets, capacities: RowCounts | None = None
    ) -> None:
        super().__init__(space, subsets, capacities)
        self.subsets = subsets
        self.alpha = nn.Parameter(1e-3 * torch.randn(EDGES, len(subsets[0])))

    def architecture_parameters(self) -> list[nn.Parameter]:
        return [self.alpha]

    def derive(self) -> Cell:
        return Cell.derive(self.subsets, self.alpha.softmax(1))

    def _mixes(self) -> Sequence[Tensor | None]:
        return [mix.flatten() for mix in self._get_logits().softmax(1).split(FAN_IN)]

    def _get_logits(self) -> Tensor:
        return self.alpha


class ReusableCellSupernet(CellSupernet):
    """Takes the operations and weights of other supernets in place, so one CUDA graph trains all.

    An edge holds up to `width` operations, of which up to `max_message_passing` are of `names`.
    """

    logit_mask: Tensor  # [width]: 0 for the loaded operations, -inf for the padding

    def __init__(
        self, space: CellSpace, names: Sequence[str], width: int, max_message_passing: int
    ) -> None:
        pool = Candidates(names)
        counts = pool.num_weights, pool.num_mlps, pool.num_maxima
        capacities = RowCounts(*(min(count, max_message_passing) for count in counts))
        super().__init__(space, [["none"] * width] * EDGES, capacities)
        self.register_buffer("logit_mask", torch.zeros(width), persistent=False)

    @torch.no_grad()
    def load_supernet(self, source: CellSupernet) -> None:
        size, width = source.alpha.shape[1], self.alpha.shape[1]
        self.subsets = [[*names, *["none"] * (width - size)] for names in source.subsets]
        for layer in (self.first, self.second):
            for node, edges in enumerate(layer.nodes):
                assert isinstance(edges.candidates, ReplaceableCandidates)
                edges.candidates.replace_names(n for e in edges_of(node) for n in self.subsets[e])
        self.logit_mask.zero_()[size:].fill_(-torch.inf)
        torch._foreach_zero_(list(self.parameters()))
        for region, parameter in self._pair_parameters(source):
            region.copy_(parameter)

    @torch.no_grad()
    def store_weights(self, target: CellSupernet) -> None:
        """Copy the weights back to the supernet that was loaded."""
        for region, parameter in self._pair_parameters(target):
            parameter.copy_(region)

    def _pair_parameters(self, other: CellSupernet) -> list[tuple[Tensor, Tensor]]:
        """Each parameter of `other`, after the leading region of this network's that holds it."""
        padded = dict(self.named_parameters())
        return [
            (padded[name][tuple(map(slice, parameter.shape))], parameter)
            for name, parameter in other.named_parameters()
        ]

    def _get_logits(self) -> Tensor:
        return self.alpha + self.logit_mask
