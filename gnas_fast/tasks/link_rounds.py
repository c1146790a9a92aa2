"""From a round of events to links with their rivals and facts."""

from collections import Counter

import numpy as np
import torch

from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces.pair_table import distinct, matches, sample
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.candidates import HELD_OUT_RIVALS, Candidates
from gnas_fast.tasks.link_facts import LinkFacts, cells_of
from gnas_fast.tasks.ranked_links import RankedLinks

RANKED, UNSEEN, NEW_SOURCE, REPEATED = "ranked", "unseen", "new source", "repeated"
_LINKS_PER_LIST = 4  # of one source, that share their rivals


class LinkRound:
    """The distinct links among `events` [2, events] that can be ranked, and a count of the rest.

    `true` are the pairs that are no source's rivals, and neither is a source itself.
    """

    def __init__(self, facts: LinkFacts, events: Array, true: Array, repeats: bool) -> None:
        self.facts, self._true, self._repeats = facts, true, repeats
        width, self._one_type = facts.shape[1], facts.ends[0] == facts.ends[1]
        events = events[:, events[0] != events[1]] if self._one_type else events
        every = np.stack(divmod(distinct(events[0].astype(np.int64) * width + events[1]), width))
        links = every[:, matches(every[1], facts.known)[0]]
        self.counts = Counter({UNSEEN: every.shape[1] - links.shape[1]})
        if not repeats:
            sources = distinct(links[0])
            cells = sources.searchsorted(links[0]) * width + links[1]
            repeated = matches(cells, cells_of(facts.earlier(sources)[0]))[0]
            links, self.counts[REPEATED] = np.delete(links, repeated, 1), len(repeated)
        self.links, self.counts[RANKED] = links, links.shape[1]
        self.counts[NEW_SOURCE] = int((facts.activity[0][links[0], -1] == 0).sum())

    @property
    def barred(self) -> Array:
        """[2, pairs]: those that are no rivals."""
        return self._true if self._repeats else np.hstack([self._true, self.facts.seen])

    def split(self, most: int, held_out: bool, seed: int) -> RankedLinks | None:
        """A sample of `most` links. None if no link has a rival."""
        facts, random = self.facts, np.random.default_rng([seed, 1])
        u, v = self.links[:, sample(self.links.shape[1], most, seed)]
        width, counts, parts = facts.shape[1], np.bincount(self.links[0]), []
        for near in facts.around(distinct(u)):
            these, row = matches(u, near.sources)
            links = row * width + v[these]
            first = (np.arange(len(row)) - row.searchsorted(row)) % _LINKS_PER_LIST == 0
            barred = [near.barred(self._true)] + ([] if self._repeats else [cells_of(near.earlier)])
            lists = Candidates(row[first], width, facts.known, distinct(np.hstack(barred)), random)
            if held_out:
                targets, weights = lists.evenly(HELD_OUT_RIVALS)
            else:
                targets, weights = lists.telling(
                    facts.popularity, [near.met] * self._repeats + near.reaches
                )
            # A blank points at one of its list's links, so that it adds no pair.
            rivals = np.where(weights > 0, row[first, None] * width + targets, links[first, None])
            cells, place = np.unique(np.hstack([links, rivals.ravel()]), return_inverse=True)
            pairs = np.stack([near.sources[cells // width], cells % width])
            asked = AskedPairs.of(facts.past, facts.ends, pairs, near.facts(*divmod(cells, width)))
            list_of = first.cumsum() - 1
            contested = np.flatnonzero(weights.sum(1)[list_of])
            rivals = place[len(links) :].reshape(rivals.shape)
            arrays = place[contested], list_of[contested], rivals, weights, counts[u[these[first]]]
            parts.append(
                RankedLinks(asked, *(torch.from_numpy(x).to(asked.ids.device) for x in arrays))
            )
        return RankedLinks.joined(parts) if any(map(len, parts)) else None
