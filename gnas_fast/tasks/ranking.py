"""Ranking targets for sources: the next links of a temporal graph, or the missing ones."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network, Outputs
from gnas_fast.spaces.pair_table import distinct
from gnas_fast.spaces.window_query import PAIRS, WindowQuery
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.base import Task
from gnas_fast.tasks.candidates import HELD_OUT_RIVALS
from gnas_fast.tasks.link_facts import (
    START,
    LinkFacts,
    link_facts_width,
)
from gnas_fast.tasks.link_measures import RankingTask, Record
from gnas_fast.tasks.link_rounds import LinkRound
from gnas_fast.tasks.pairs import Asked, PairData, space_of
from gnas_fast.tasks.ranked_links import RankedLinks
from gnas_fast.tasks.rounds import TEST, VALIDATION, Round
from gnas_fast.tasks.top import best_targets

_HELD_OUT_LINKS = {VALIDATION: 2000, TEST: 5000}  # more are sampled
_NO_LINK = "no link there has both a target that was known before, and another to rank it against"
_RARELY = 0.01  # the share of repeated links below which pairs count as never repeating


class RankingData(PairData):
    """A graph in which each source's next targets are to be found among all that are known.

    The metric, MRR, ranks each held-out link against 100 random ones of those.

    Args:
        graph: Without reverse relations. With one slice it is static, and links split at random.
        target: The relation to predict, or several between the same two types. By default, all.
        window: How many slices the layers read. By default 7, or as many as the history allows.
        features: [nodes, features] or [slices, nodes, features] for any of the types.
        directed: Whether, within one type, a link differs from its reverse.
        repeats: Whether a pair can link again. By default, whether 1% of the training links do.
        seed: Draws the samples of links and of their rivals, and a static graph's split.
    """

    kind: ClassVar[str] = "ranked links"
    _now: Mapping[torch.device, LinkFacts] = {}  # the latest that served a prediction

    def __init__(
        self,
        graph: TemporalGraph,
        target: Relation | Sequence[Relation] | None = None,
        *,
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        directed: bool = True,
        repeats: bool | None = None,
        seed: int = 0,
        name: str = "data",
    ) -> None:
        super().__init__(graph, target, window, features, seed, name)
        self.directed = bool(directed) or self.ends[0] != self.ends[1]
        if repeats and self.static:
            raise ValueError("repeats needs a graph over time: a static graph has each link once")
        self.given_repeats = False if self.static else repeats

    @cached_property
    def repeats(self) -> bool:
        """If not, known pairs are neither ranked, nor rivals, nor among the `top`."""
        if self.given_repeats is not None:
            return bool(self.given_repeats)
        links = self._both_ways(self.events[:, self.schedule.trained], sort=True)
        cells = links[0].astype(np.int64) * self.shape[1] + links[1]
        if self.ends[0] == self.ends[1]:
            cells[links[0] == links[1]] = -1
        cells = np.hstack([distinct(x) for x in np.split(cells, self._sizes.cumsum())])
        cells = cells[cells >= 0]
        return len(distinct(cells)) < (1 - _RARELY) * len(cells)

    def describe_head(self) -> dict[str, Any]:
        width = link_facts_width(self.history.relations, self.ends, len(self.features))
        options = {"facts": width, "start": list(START), "target": [*map(list, self.target)]}
        options |= {"directed": self.directed, "repeats": self.repeats}
        return {"predicts": "ranks", "targets": self.ends, "head_options": options}

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        self.schedule.check()

        def training(this: Round, most: int) -> RankedLinks | None:
            return self._round(this, self._past(this, device)).split(
                most, False, self.seed + this.time
            )

        (validation, _), (test, record) = (self._held_out(x, device) for x in (VALIDATION, TEST))
        if not (train := self._training(training, examples)):
            raise ValueError(f"there is nothing to train on: {_NO_LINK}")
        self.notes = list(dict.fromkeys([*self.notes, *record.notes(test)]))
        everything = partial(self._training, training, examples, everything=True)
        return RankingTask("mrr", train, validation, test, everything=everything, record=record)

    def answers(self, network: Network, scores: Tensor) -> Tensor:
        """The chance of each link, should its source link to anything."""
        known = len(self._facts_now(scores.device).known)
        return (scores[:, 0] - math.log(max(known, 1))).sigmoid()

    def top(
        self,
        network: Network,
        k: int,
        device: torch.device,
        sources: Any = None,
        *,
        repeats: bool | None = None,
        exact: bool | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Sources in order of id, their best `k` known targets, best first, and `predict`'s scores.

        Args:
            repeats: Whether a pair that has linked may come up. By default, as in training.
            exact: Whether every target is scored, or a shortlist. By default, all if they are few.
        """
        self._check_history(network)
        ids = distinct(self._node_ids(self.ends[0], sources).numpy())
        if repeats is None:
            repeats = space_of(network).head_options["repeats"]
        taken = None if repeats else self._both_ways(self.events, self.static)
        facts, k = self._facts_now(device), check_count("k", k, least=1)
        u, v, scores = best_targets(network, facts, ids, k, taken, exact)
        return u, v, self.answers(network, scores[:, None])

    def baselines(self, task: Task) -> dict[str, float]:
        key = f"mrr, among {HELD_OUT_RIVALS}"
        return {name: measures[key] for name, measures in self.baseline_details(task).items()}

    def details(self, task: Task, network: Network, outputs: Outputs) -> dict[str, float]:
        assert isinstance(task, RankingTask)
        with torch.no_grad():
            return task.measures(outputs[PAIRS], task.ranks_among_all(network, outputs[PAIRS]))

    def baseline_details(self, task: Task) -> dict[str, dict[str, float]]:
        assert isinstance(task, RankingTask)
        return dict(task.rule_measures)

    def _asked(self, network: Network, pairs: Array, device: torch.device) -> Asked:
        facts = self._facts_now(device)
        asked = AskedPairs.of(facts.past, self.ends, pairs, facts.of(pairs))
        return asked, np.arange(len(asked))

    def _facts_now(self, device: torch.device) -> LinkFacts:
        if (device := torch.empty(0, device=device).device) not in self._now:
            this = self.schedule.now()
            self._now = {device: self._facts(this, self._past(this, device))}
        return self._now[device]

    def _facts(self, this: Round, past: WindowQuery) -> LinkFacts:
        seen, lags = self.events[:, this.seen], this.time - 1 - self._times[this.seen]
        return LinkFacts(past, self.ends, seen, lags, self.directed)

    def _round(self, this: Round, past: WindowQuery) -> LinkRound:
        # A static graph's link and its reverse share a fold, so neither can be the other's rival.
        true = self._both_ways(self.events[:, this.true], self.static)
        asked = self._both_ways(self.events[:, this.asked])
        return LinkRound(self._facts(this, past), asked, true, self.repeats)

    def _both_ways(self, links: Array, always: bool = False, sort: bool = False) -> Array:
        if self.directed and not (always and self.ends[0] == self.ends[1]):
            return links
        return np.sort(links, 0) if sort else np.hstack([links, links[::-1]])

    def _held_out(self, role: int, device: torch.device) -> tuple[RankedLinks, Record]:
        rounds = list(self.schedule.held_out(role))
        sizes = [self.events[:, this.asked].shape[1] for this in rounds]
        parts, record = [], Record()
        for this, size in zip(rounds, sizes, strict=True):
            links = self._round(this, past := self._past(this, device))
            most = math.ceil(_HELD_OUT_LINKS[role] * size / max(sum(sizes), 1))
            record.counts, record.known = record.counts + links.counts, len(links.facts.known)
            if (part := links.split(most, True, self.seed + this.time)) is not None:
                parts.append(part)
                record.rounds[past] = partial(self._round, this, past)
        if not parts:
            raise ValueError(f"{'test' if role == TEST else 'validation'} is empty: {_NO_LINK}")
        return RankedLinks.joined(parts), record
