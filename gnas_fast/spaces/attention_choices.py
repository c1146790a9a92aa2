"""The decisions of an attention supernet. Each is fixed, relaxed while searched, then fixed."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gnas_fast.graph import Metadata
from gnas_fast.spaces.attention_layout import LayerLayout, as_table


class Decision(nn.Module):
    def __init__(self, name: str, logits: Tensor) -> None:
        super().__init__()
        self.name = name
        self.logits = nn.Parameter(logits)
        self.relaxed = False

    def relax(self) -> None:
        self.relaxed = True

    def settle(self) -> None:
        """Fix the discrete choice that the logits favour."""
        self.relaxed = False


class PrototypeChoice(Decision):
    """One prototype per group. Until it is searched, all groups share the first."""

    chosen: Tensor

    def __init__(self, name: str, groups: Tensor, prototypes: int) -> None:
        count = int(groups.max()) + 1
        super().__init__(name, 1e-3 * torch.randn(count, prototypes))
        self.groups = groups  # [time or lag, type or relation] -> row of the mixture
        self.register_buffer("chosen", torch.eye(prototypes)[[0] * count])

    def settle(self) -> None:
        super().settle()
        self.chosen.zero_().scatter_(1, self.logits.argmax(1, keepdim=True), 1.0)

    def forward(self) -> Tensor:
        """The mixture, [groups, prototypes]."""
        return self.logits.softmax(1) if self.relaxed else self.chosen

    def table(self) -> Tensor:
        return self.chosen.argmax(1).cpu()[self.groups]


@dataclass(frozen=True)
class Sparsity:
    """Which blocks survive a search, at each target time."""

    budget: int | None = None  # at most so many
    least_share: float = 0.0  # none whose gate is below this share of its target type's strongest


class BlockChoice(Decision):
    """Some of the allowed blocks. Until it is searched, all of them."""

    def __init__(
        self, name: str, allowed: Tensor, target_types: Sequence[str], sparsity: Sparsity
    ) -> None:
        super().__init__(name, torch.zeros(allowed.shape))
        self.mask = allowed  # [T, T, R]
        self.target_types = target_types  # of each relation
        self.sparsity = sparsity

    def settle(self) -> None:
        super().settle()
        mask = torch.zeros_like(self.mask)
        for t, gates in enumerate(self.logits.double().sigmoid().tolist()):
            offers = [(gates[s][r], s, r) for s, r in self.mask[t].nonzero().tolist()]
            for s, r in self._survivors(offers):
                mask[t, s, r] = True
        self.mask = mask

    def _survivors(self, offers: list[tuple[float, int, int]]) -> list[tuple[int, int]]:
        """Gates compete only within a target type, so each type's best goes before the rest."""
        strongest: dict[str, float] = {}
        leaders, others = [], []
        for gate, s, r in sorted(offers, reverse=True):  # the newer slice wins a tie
            node_type = self.target_types[r]
            if node_type not in strongest:
                strongest[node_type] = gate
                leaders.append((s, r))
            elif gate >= self.sparsity.least_share * strongest[node_type]:
                others.append((s, r))
        return [*leaders, *others][: self.sparsity.budget]

    def forward(self) -> Tensor | None:
        """The bias on each block's scores."""
        return nn.functional.logsigmoid(self.logits) if self.relaxed else None


class LayerDecisions(nn.Module):
    def __init__(
        self,
        metadata: Metadata,
        length: int,
        prototypes: tuple[int, int],
        name: str,
        last: bool,
        patches: int,
        sparsity: Sparsity,
        temporal: bool,
    ) -> None:
        super().__init__()
        node_types, relations = metadata
        patch = torch.arange(length) // -(-length // (1 if last else patches))  # oldest first

        def groups(patch_of_row: Tensor, columns: int) -> Tensor:
            return patch_of_row.unsqueeze(1) * columns + torch.arange(columns)

        allowed = torch.ones(length, length, dtype=torch.bool).tril()
        if not temporal:
            allowed = allowed.triu()
        if last:
            allowed[:-1] = False
        self.nodes = PrototypeChoice(
            f"{name} node prototypes", groups(patch, len(node_types)), prototypes[0]
        )
        self.relations = PrototypeChoice(
            f"{name} relation prototypes",
            groups(patch.flip(0), len(relations)),
            prototypes[1],
        )
        self.blocks = BlockChoice(
            f"{name} blocks",
            allowed.unsqueeze(2).repeat(1, 1, len(relations)),
            [target for _, _, target in relations],
            sparsity,
        )

    def tables(self) -> dict[str, Tensor]:
        """Tables whose choices are rows of the mixtures, so that one plan serves every stage."""
        return {
            "mask": self.blocks.mask,
            "node_choice": self.nodes.groups,
            "relation_choice": self.relations.groups,
        }

    def layout(self) -> LayerLayout:
        tables = self.blocks.mask.nonzero(), self.nodes.table(), self.relations.table()
        return LayerLayout(*map(as_table, tables))
