"""A split of links, each to be ranked among the rival targets of its source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from gnas_fast.spaces import Outputs, Query
from gnas_fast.spaces.indexing import gather_rows
from gnas_fast.spaces.window_query import PAIRS
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.base import TensorScoredSplit

_CALIBRATION = 0.05  # the weight of the term that makes scores comparable between sources
_BLANK = -1e4  # stands for log 0, without its NaN gradients


@dataclass(frozen=True, eq=False)
class RankedLinks(TensorScoredSplit):
    pairs: AskedPairs
    links: Tensor  # [links]: places in `pairs`
    lists: Tensor  # [links]: rows of `rivals`
    rivals: Tensor  # [lists, draws]: places in `pairs`
    weights: Tensor  # [lists, draws]: each rival's share of the known targets; 0 at blanks
    counts: Tensor  # [lists]: how many links each one's source has, sampled here or not

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns, pairs, lists, draws = [], 0, 0, max(x.rivals.shape[1] for x in parts)
        for x in parts:
            rivals, weights = (pad(y, (0, draws - y.shape[1])) for y in (x.rivals, x.weights))
            columns.append((x.links + pairs, x.lists + lists, rivals + pairs, weights, x.counts))
            pairs, lists = pairs + len(x.pairs), lists + len(x.rivals)
        tensors = map(torch.cat, zip(*columns, strict=True))
        return cls(AskedPairs.joined([x.pairs for x in parts]), *tensors)

    @property
    def query(self) -> Query:
        return self.pairs.query

    def __len__(self) -> int:
        return len(self.links)

    def part(self, index: Tensor) -> Self:
        kept, lists = self.lists[index].unique(return_inverse=True)
        rivals = self.rivals[kept]
        pairs, place = self.pairs.part(torch.cat([self.links[index], rivals.flatten()]))
        links, rivals = place[: len(index)], place[len(index) :].view_as(rivals)
        return type(self)(pairs, links, lists, rivals, self.weights[kept], self.counts[kept])

    def loss(self, outputs: Outputs) -> Tensor:
        """Cross-entropy among all known targets, as far as the rivals estimate it."""
        links, rivals = self._scores(outputs[PAIRS])
        mean = (rivals + self._log_weights.to(rivals.device)).logsumexp(1)
        lists, counts = self.lists.to(links.device), self.counts.to(links.device)
        mean, counts = gather_rows(mean, lists), counts.index_select(0, lists)
        # A link weighs as much as a rival of a thousandth of the targets.
        listwise = softplus(mean - links + math.log(1000))
        # With the mean of exp(score) at the source's number of links, a score gives a chance.
        spare = (mean - counts.log()) * (mean > _BLANK / 2)
        return (listwise + _CALIBRATION * spare.square()).mean()

    def compute_score(self, outputs: Outputs) -> Tensor:
        reciprocals = self.ranks(outputs[PAIRS]).reciprocal()
        # On a CPU, NumPy's summation order gives the same bits as the reported measures.
        return (
            torch.tensor(reciprocals.numpy().mean()) if reciprocals.is_cpu else reciprocals.mean()
        )

    def ranks(self, scores: Tensor) -> Tensor:
        """From 1; a tie counts as the mean of the ranks that it spans."""
        links, rivals = self._scores(scores.detach().to(self.links.device))
        rivals = rivals.masked_fill(self.weights <= 0, math.nan)[self.lists]
        return (
            1 + ((rivals > links[:, None]).sum(1) + (rivals >= links[:, None]).sum(1)).double() / 2
        )

    @cached_property
    def _log_weights(self) -> Tensor:
        return self.weights.log().clamp(min=_BLANK)

    def _scores(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        scores = scores.flatten()
        links, rivals = (x.to(scores.device) for x in (self.links, self.rivals))
        return gather_rows(scores, links), gather_rows(scores, rivals.flatten()).view(rivals.shape)
