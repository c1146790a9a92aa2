"""A split of links that are to be told from as many non-links."""

import copy
import math
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from gnas_fast.spaces import Outputs, Query
from gnas_fast.spaces.indexing import gather_rows
from gnas_fast.spaces.window_query import PAIRS, PairQuery
from gnas_fast.tasks.base import TensorScoredSplit
from gnas_fast.tasks.metrics import compute_auc
from gnas_fast.tasks.negatives import NonLinks

_POOL = 3  # non-links per link, for a network that scores fixed pairs in training


class TargetLinks(TensorScoredSplit):
    """Links to predict, against non-links among the same nodes.

    `avoided` are further pairs that are no non-links, and `past` has the query's other fields.
    """

    drawn: Tensor | None = None  # a mini-batch's fresh non-links

    def __init__(
        self,
        ends: tuple[str, str],
        links: Tensor,
        held_out: bool,
        avoided: Tensor | None = None,
        **past: Any,
    ) -> None:
        nodes, links = renumber(ends, links)
        sources, targets = (len(nodes[end]) for end in ends)
        links = links[:, (links[0] * targets + links[1]).argsort()]  # events come in any order
        self.ends, self.links, self.held_out = ends, links, held_out
        excluded = links
        if avoided is not None:
            among = torch.isin(avoided[0], nodes[ends[0]]) & torch.isin(avoided[1], nodes[ends[1]])
            rows = [torch.searchsorted(nodes[c], avoided[i, among]) for i, c in enumerate(ends)]
            excluded = torch.cat([links, torch.stack(rows)], 1)
        if ends[0] == ends[1]:  # an inner product cannot tell a link from its reverse
            loops = torch.arange(sources, device=links.device).expand(2, -1)
            excluded = torch.cat([excluded, excluded.flip(0), loops], 1)
        self.non_links = NonLinks(excluded, sources, targets)
        if not self.non_links.count:
            raise ValueError(
                f"slice {past['time']} links every pair of its nodes, so no non-link can be drawn"
            )
        # Seeded by the slice alone, so that all searches on this data score the same pairs.
        generator = torch.Generator().manual_seed(past["time"])
        self.pairs = pairs = self._draw_pairs(1 if held_out else _POOL, generator)
        self.query: Query = PairQuery(nodes=nodes, ends=ends, pairs=pairs, **past)
        self.labels = (torch.arange(pairs.shape[1], device=links.device) < links.shape[1]).float()

    def __len__(self) -> int:
        return self.links.shape[1]

    def part(self, index: Tensor) -> Self:
        """These links with their share of the fixed non-links and, in training, fresh ones."""
        whole = self.query
        assert isinstance(whole, PairQuery)
        columns = (torch.arange(0, self.pairs.shape[1], len(self))[:, None] + index).flatten()
        fresh = self.pairs[:, :0] if self.held_out else self.non_links.draw(len(index))
        rows, places = renumber(self.ends, torch.cat([self.pairs[:, columns], fresh], 1))
        part = copy.copy(self)
        part.pairs, part.drawn = places.tensor_split([len(columns)], 1)
        part.links, part.labels = part.pairs[:, : len(index)], self.labels[columns]
        nodes = {end: whole.nodes[end][ids] for end, ids in rows.items()}
        part.query = replace(whole.about(nodes), pairs=part.pairs, origin=(whole, columns))
        return part

    def loss(self, outputs: Outputs) -> Tensor:
        scores = self._scores(outputs)
        labels = self.labels[: len(scores)].to(scores.dtype)
        return torch.nn.functional.binary_cross_entropy_with_logits(scores, labels)

    def compute_score(self, outputs: Outputs) -> Tensor:
        return compute_auc(*self._scores(outputs).tensor_split([self.links.shape[1]]))

    def _scores(self, outputs: Outputs) -> Tensor:
        if PAIRS in outputs:
            # The shift keeps probabilities those of an even mix of links and non-links.
            return outputs[PAIRS] if self.held_out else outputs[PAIRS] - math.log(_POOL)
        pairs = self.pairs if self.held_out else self._draw_pairs(1)
        return pair_scores(outputs, self.ends, pairs)

    def _draw_pairs(self, ratio: int, generator: torch.Generator | None = None) -> Tensor:
        others = self.drawn
        if others is None:
            others = self.non_links.draw(ratio * len(self), generator)
        return torch.cat([self.links, others], 1)


def renumber(ends: tuple[str, str], pairs: Tensor) -> tuple[dict[str, Tensor], Tensor]:
    """The distinct nodes of `pairs` by type, and the pairs as positions among those."""
    source, target = ends
    if source == target:
        nodes, positions = pairs.unique(return_inverse=True)
        return {source: nodes}, positions
    (sources, rows), (targets, columns) = (end.unique(return_inverse=True) for end in pairs)
    return {source: sources, target: targets}, torch.stack([rows, columns])


def pair_scores(outputs: Outputs, ends: tuple[str, str], pairs: Tensor) -> Tensor:
    """The inner product of each pair's two rows."""
    if not outputs[ends[0]].is_cpu:
        source, target = map(gather_rows, (outputs[end] for end in ends), pairs)
        return (source * target).sum(1)
    # Channels first: at narrow widths PyTorch gathers, scatters and sums long rows much faster.
    source, target = (
        outputs[end].T.contiguous().gather(1, ids.expand(outputs[end].shape[1], -1))
        for end, ids in zip(ends, pairs, strict=True)
    )
    return (source * target).sum(0)
