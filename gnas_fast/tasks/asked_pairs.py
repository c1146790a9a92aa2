"""The pairs of a split, from which its query and its mini-batches are cut."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Query
from gnas_fast.spaces.window_query import FactQuery, Queries, WindowQuery
from gnas_fast.tasks.target_links import renumber


@dataclass(frozen=True, eq=False)
class AskedPairs:
    """Pairs with their facts, round after round."""

    pasts: Sequence[WindowQuery]
    ends: tuple[str, str]
    round: Tensor  # [pairs], sorted: places in `pasts`
    ids: Tensor  # [2, pairs]
    facts: Tensor  # [pairs, width]

    @classmethod
    def of(cls, past: WindowQuery, ends: tuple[str, str], ids: Array, facts: Array) -> Self:
        pairs, table = (torch.from_numpy(x).to(past.graph.device) for x in (ids, facts))
        return cls([past], ends, torch.zeros_like(pairs[0]), pairs, table)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of parts that have one round each, in the order of those."""
        pasts = list(dict.fromkeys(part.pasts[0] for part in parts))
        return cls(
            pasts,
            parts[0].ends,
            torch.cat([part.round + pasts.index(part.pasts[0]) for part in parts]),
            torch.cat([part.ids for part in parts], 1),
            torch.cat([part.facts for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.round)

    def part(self, index: Tensor) -> tuple[Self, Tensor]:
        """The distinct pairs of `index`, and `index` as places among those."""
        kept, place = index.unique(return_inverse=True)
        rounds, ids, facts = self.round[kept], self.ids[:, kept], self.facts[kept]
        return replace(self, round=rounds, ids=ids, facts=facts), place

    def by_round(self) -> Iterator[tuple[WindowQuery, Tensor, Tensor]]:
        sizes = self.round.bincount(minlength=len(self.pasts)).tolist()
        parts = zip(self.pasts, self.ids.split(sizes, 1), self.facts.split(sizes), strict=True)
        return (part for part in parts if len(part[2]))

    @cached_property
    def query(self) -> Query:
        parts = []
        for past, ids, facts in self.by_round():
            nodes, pairs = renumber(self.ends, ids)
            asked: dict[str, Any] = {"ends": self.ends, "pairs": pairs, "facts": facts}
            parts.append(
                FactQuery(past.graph, past.features, nodes, past.time, past=past.past, **asked)
            )
        return Queries.of(parts)
