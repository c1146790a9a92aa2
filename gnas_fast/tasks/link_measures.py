"""What a ranking's test says: of a network, of the rules of thumb, and of the links left out."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.spaces.pair_table import sample
from gnas_fast.spaces.window_query import WindowQuery
from gnas_fast.tasks.base import Task
from gnas_fast.tasks.candidates import HELD_OUT_RIVALS
from gnas_fast.tasks.full_ranks import network_ranks, rule_ranks
from gnas_fast.tasks.link_facts import PAIR_HISTORY, POPULARITY, links_from
from gnas_fast.tasks.link_rounds import NEW_SOURCE, RANKED, REPEATED, UNSEEN, LinkRound
from gnas_fast.tasks.link_rules import (
    HISTORY_RULE,
    NEIGHBOURS_RULE,
    POPULARITY_RULE,
    common_neighbours,
)
from gnas_fast.tasks.ranked_links import RankedLinks

_PAIRS = 10**8  # of links and targets, beyond which fewer links are ranked among all
_LEAST_LINKS = 300
_SAMPLED = (
    "validation and test scores rank each link against {} random targets of the {:,} known; "
    "for the hit rate of a top ten, read 'hits@10, among all'"
)
_TEXTS = {
    UNSEEN: "go to a target with no earlier edge; no list holds it, so they are not ranked",
    REPEATED: "repeat a known pair; known pairs are left out, so they are not ranked",
    NEW_SOURCE: "come from a source with no earlier edge; they are ranked like any other",
}


@dataclass
class Record:
    """What became of the held-out links, and how to read each round's past again."""

    counts: Counter[str] = field(default_factory=Counter)
    rounds: dict[WindowQuery, Callable[[], LinkRound]] = field(default_factory=dict)
    known: int = 0  # targets, in the last round

    def notes(self, test: RankedLinks) -> list[str]:
        counts = self.counts
        total = counts[RANKED] + counts[UNSEEN] + counts[REPEATED]
        notes = [f"{counts[x]:,} of {total:,} test links {_TEXTS[x]}" for x in _TEXTS if counts[x]]
        if self.known > HELD_OUT_RIVALS + 1:
            notes.insert(0, _SAMPLED.format(HELD_OUT_RIVALS, self.known))
        if len(test) < counts[RANKED]:
            notes.append(f"the test ranks a sample of {len(test):,} of {counts[RANKED]:,} links")
        return notes


@dataclass(frozen=True)
class RankingTask(Task):
    record: Record = field(kw_only=True)  # of the test

    def measures(self, scores: Tensor, among_all: Array | None = None) -> dict[str, float]:
        """For all links, then for new pairs and for repeated ones, if there are both."""
        test, counts, found = self._test, self.record.counts, {}
        repeated = (test.pairs.facts[test.links, PAIR_HISTORY] > 0).numpy(force=True)
        ranks = test.ranks(scores).numpy(force=True)
        rivals = (test.weights > 0).sum(1)[test.lists].numpy(force=True)
        each = [(name, x, repeated) for name, x in _by_link(ranks, HELD_OUT_RIVALS).items()]
        each.append(("auc", 1 - (ranks - 1) / rivals, repeated))
        if among_all is not None:
            full = _by_link(among_all, "all").items()
            each[:0] = [(name, x, repeated[self._ranked_in_full]) for name, x in full]
        for group in ("", ", new pairs", ", repeated pairs"):
            for name, values, old in each:
                if not group or 0 < old.sum() < len(old):
                    chosen = old == (group == ", repeated pairs") if group else slice(None)
                    found[name + group] = float(values[chosen].mean())
        if counts[UNSEEN]:
            share = counts[RANKED] / (counts[RANKED] + counts[UNSEEN])
            found |= {f"{x}, unseen targets as misses": share * found[x] for x, *_ in each[:3:2]}
        return found

    def ranks_among_all(self, network: Network, scores: Tensor) -> Array:
        own = scores.flatten().numpy(force=True)[self._test.links.numpy(force=True)]
        parts = [
            network_ranks(network, this.facts, this.barred, links[0], own[chosen])
            for this, chosen, links in self._rounds()
        ]
        return np.hstack(parts)

    @cached_property
    def rule_measures(self) -> dict[str, dict[str, float]]:
        """For the very pairs that a network scores."""
        pairs, common, full = self._test.pairs, [], []
        for (this, _, links), (_, ids, _) in zip(self._rounds(), pairs.by_round(), strict=True):
            seen, shape = this.facts.seen, this.facts.shape
            full.append(rule_ranks(this.facts, this.barred, links))
            events = links_from(np.arange(shape[0]), seen, shape)
            u, v = ids.numpy(force=True)
            common.append(common_neighbours(events, u, v, pairs.ends[0] == pairs.ends[1]))
        scores = {
            POPULARITY_RULE: pairs.facts[:, POPULARITY],
            HISTORY_RULE: pairs.facts[:, PAIR_HISTORY],
            NEIGHBOURS_RULE: torch.from_numpy(np.hstack(common)),
        }
        return {
            name: self.measures(x, np.hstack([r[name] for r in full])) for name, x in scores.items()
        }

    @property
    def _test(self) -> RankedLinks:
        assert isinstance(self.test, RankedLinks)
        return self.test

    @cached_property
    def _ranked_in_full(self) -> Array:
        """Places among the test's links, with some from every round."""
        most = max(_LEAST_LINKS, _PAIRS // max(self.record.known, 1))
        rounds = self._test.pairs.round[self._test.links].numpy(force=True)
        return np.union1d(sample(len(rounds), most, 0), np.unique(rounds, return_index=True)[1])

    def _rounds(self) -> Iterator[tuple[LinkRound, Array, Array]]:
        """Each round, with the places and the pairs of its links that are ranked among all."""
        pairs, links = self._test.pairs, self._test.links[self._ranked_in_full]
        rounds, ids = (x.numpy(force=True) for x in (pairs.round[links], pairs.ids[:, links]))
        for number in np.unique(rounds):
            this, own = self.record.rounds[pairs.pasts[number]](), rounds == number
            yield this, self._ranked_in_full[own], ids[:, own]


def _by_link(ranks: Array, among: int | str) -> dict[str, Array]:
    each = {"mrr": 1 / ranks} | {f"hits@{k}": ranks <= k for k in (1, 10)}
    return {f"{name}, among {among}": values for name, values in each.items()}
