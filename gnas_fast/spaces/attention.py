"""The space of attention across time slices, for temporal graphs with types."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.nn import DHGAConv
from gnas_fast.ops import AttentionPlan, Blocks
from gnas_fast.spaces.attention_choices import Decision, LayerDecisions, Sparsity
from gnas_fast.spaces.attention_layout import AttentionLayout
from gnas_fast.spaces.base import Query
from gnas_fast.spaces.layered import Layer, Rows, States
from gnas_fast.spaces.window import WindowNetwork, WindowSpace, never_changes
from gnas_fast.spaces.window_query import WindowQuery


@dataclass(frozen=True, kw_only=True)
class AttentionSpace(WindowSpace):
    """Attention layers with ReLU between."""

    node_prototypes: int = 5
    relation_prototypes: int = 3
    self_relations: bool = False  # whether a node may also attend to its own past

    @property
    def metadata(self) -> tuple[list[str], list[Relation]]:
        node_types, relations = super().metadata
        loops = [(name, "self", name) for name in node_types if self.self_relations]
        return node_types, sorted(relations + loops)

    def network(self, architecture: AttentionLayout) -> "AttentionNetwork":
        space = replace(self, window=architecture.window)
        return AttentionNetwork(space, [layer.tables() for layer in architecture.layers])

    def supernet(
        self, layers: int, patches: int, sparsity: Sparsity, temporal: bool = True
    ) -> "AttentionSupernet":
        """Unless `temporal`, a time attends only within its own slice."""
        return AttentionSupernet(self, layers, patches, sparsity, temporal)


class AttentionNetwork(WindowNetwork):
    space: AttentionSpace

    def __init__(self, space: AttentionSpace, tables: Sequence[Mapping[str, Any]]) -> None:
        super().__init__(space, len(tables))
        self.blocks = self._blocks(tables)
        self.layers = nn.ModuleList(
            DHGAConv(
                space.channels,
                space.metadata,
                space.window,
                space.heads,
                node_prototypes=space.node_prototypes,
                relation_prototypes=space.relation_prototypes,
                norm=space.predicts != "series",  # LayerNorm would lose the scale
                **layer,
            )
            for layer in tables
        )

    @property
    def plan_key(self) -> Hashable:
        return self.blocks, super().plan_key

    def row_grids(self, query: Query) -> Mapping[str, tuple[int, int]]:
        assert isinstance(query, WindowQuery)
        return {name: (self.space.window, count) for name, count in query.graph.num_nodes.items()}

    def plan_layers(self, query: WindowQuery) -> tuple[Sequence[AttentionPlan], Rows]:
        window, rows = self._with_loops(query.window(self.space.window)), self.last_rows(query)
        plans: list[AttentionPlan] = []
        for layer, blocks in reversed(list(enumerate(self.blocks))):
            plans.insert(0, AttentionPlan(window, blocks, rows, not layer and never_changes(query)))
            rows = plans[0].inputs
        return plans, rows

    def hop(self, query: Query, layer: int, rows: Rows, draw: int) -> tuple[AttentionPlan, Rows]:
        """The usual plan, on the excerpt of the window that enters `rows`."""
        assert isinstance(query, WindowQuery)
        blocks, counts = self.blocks[layer], query.graph.num_nodes
        rows = {name: x.cpu() for name, x in rows.items() if len(x)}
        nodes = {name: x % counts[name] for name, x in rows.items()}
        places = {
            relation: range(used.index(True), len(used) - used[::-1].index(True))
            for relation, used in zip(blocks.relations, blocks.mask.any(0).T.tolist(), strict=True)
            if any(used)
        }
        window, ids = query.window_into(blocks.window, nodes, places, self.caps[layer], draw)
        local = {
            c: (x // counts[c] * len(ids[c]) + torch.searchsorted(ids[c], nodes[c])).to(self.device)
            for c, x in rows.items()
        }
        window = self._with_loops(window.to(self.device))
        plan = AttentionPlan(window, blocks, local, not layer and never_changes(query))
        read = {name: x.cpu() for name, x in plan.inputs.items()}
        size = {name: max(len(x), 1) for name, x in ids.items()}
        return plan, {c: x // size[c] * counts[c] + ids[c][x % size[c]] for c, x in read.items()}

    def steps(self) -> Sequence[Layer]:
        return [partial(self._attend, depth) for depth in range(len(self.layers))]

    def _attend(self, depth: int, states: States, plan: AttentionPlan) -> States:
        h = {name: x.relu() if depth else x for name, (x,) in states.items()}
        return {c: [x] for c, x in self.layers[depth](h, plan, **self._relaxations(depth)).items()}

    def _with_loops(self, window: TemporalGraph) -> TemporalGraph:
        return window.with_self_relations() if self.space.self_relations else window

    def _blocks(self, tables: Sequence[Mapping[str, Any]]) -> tuple[Blocks, ...]:
        return tuple(Blocks(self.space.metadata, self.space.window, **layer) for layer in tables)

    def _relaxations(self, depth: int) -> dict[str, Tensor | None]:
        return {}


class AttentionSupernet(AttentionNetwork):
    """At most two layers: a deeper network repeats the first one's layout."""

    def __init__(
        self, space: AttentionSpace, layers: int, patches: int, sparsity: Sparsity, temporal: bool
    ) -> None:
        searched = min(layers, 2)
        sizes = space.metadata, space.window, (space.node_prototypes, space.relation_prototypes)
        choices = [
            LayerDecisions(*sizes, f"layer {n}", n == searched, patches, sparsity, temporal)
            for n in range(1, searched + 1)
        ]
        super().__init__(space, [layer.tables() for layer in choices])
        self.depth = layers
        self.choices = choices
        self._registered = nn.ModuleList(choices)

    def decisions(self) -> list[Decision]:
        """In the order in which DHGAS makes them."""
        return [d for layer in self.choices for d in (layer.nodes, layer.relations, layer.blocks)]

    def settle(self, decision: Decision) -> None:
        decision.settle()
        self.blocks = self._blocks([layer.tables() for layer in self.choices])

    def architecture_parameters(self) -> list[nn.Parameter]:
        return [decision.logits for decision in self.decisions()]

    def derive(self) -> AttentionLayout:
        *first, last = (layer.layout() for layer in self.choices)
        node_types, relations = self.space.metadata
        return AttentionLayout(
            tuple(node_types), tuple(relations), (*first * (self.depth - 1), last)
        )

    def _relaxations(self, depth: int) -> dict[str, Tensor | None]:
        layer = self.choices[depth]
        return {
            "gate": layer.blocks(),
            "node_mix": layer.nodes(),
            "relation_mix": layer.relations(),
        }
