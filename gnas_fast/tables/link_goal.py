"""The usual goal: the links to come, or those that a static graph lacks."""

import re
from typing import Any

import numpy as np
import pandas as pd
import torch

from gnas_fast import tasks
from gnas_fast.graph import Relation
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.tables.description import nearest
from gnas_fast.tables.goal import Question, frame
from gnas_fast.tables.graphs import graph_of, simplified
from gnas_fast.tables.layout import ALWAYS, Layout
from gnas_fast.tables.pair_goal import USUAL_TOP, PairGoal, ranks
from gnas_fast.tables.sheet import plain
from gnas_fast.tasks.pairs import space_of

_ONE_WAY = r"head|subject|cit|follow|parent|child|sender|caller|payer"
_BOTH_WAYS = 0.9  # of the links


class Links(PairGoal):
    data: tasks.RankingData

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        target = self._settled(self.choices.get("target") or self._named())
        self._aim(
            target[0],
            np.concatenate([layout.events[r].slice for r in target]),
            tasks.RankingData.useful,
        )
        one_type = self.ends[0] == self.ends[1]
        if "directed" not in self.choices:
            self.choices["directed"] = not one_type or self._has_direction(target)
        directed = self.choices["directed"]
        events = layout.events
        if not layout.temporal:
            events = simplified(
                layout, directed if one_type else bool(self.description.directed), target
            )
        graph, _ = graph_of(layout, events, layout.length, self.past)
        self.data = tasks.RankingData(
            graph, target, directed=directed, repeats=self.description.repeats, **self._options()
        )
        self.choices["window"] = self.data.window
        names = ", ".join(name for _, name, _ in target)
        which = "next" if layout.temporal else "missing"
        way = "from {} to {}" if directed else "between {} and {}, with no direction"
        self.text = f"the {which} links {way.format(*self.ends)} ({names})"

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        if question.pairs is not None:
            pairs = self._asked(question)
            scores = self.data.predict(network, pairs, device).numpy(force=True)
            return frame(*self._pairs(*pairs), ("score", scores))
        asked = None if question.nodes is None else self.numbers(self.ends[0], question.nodes)
        sources, targets, scores = self._top(network, question.top or USUAL_TOP, device, asked)
        return self._ranked(sources, targets, ("score", scores))

    def _top(self, network: Network, k: int, device: torch.device, asked: Any) -> list[Array]:
        """Where pairs do not repeat, a source whose list loses pairs to `_missed` asks for more."""
        missed, width = self._missed(), len(self.layout.ids[self.ends[1]])
        if not missed.size or space_of(network).head_options["repeats"]:
            return [x.numpy(force=True) for x in self.data.top(network, k, device, asked)]
        parts: list[list[Array]] = []
        most = 4 * k
        while not parts or len(asked):
            found = self.data.top(network, min(most, width), device, asked)
            u, v, score = (x.numpy(force=True) for x in found)
            free = ~np.isin(u * np.int64(width) + v, missed[0] * width + missed[1])
            short = (np.bincount(u, free) < k) & (np.bincount(u) == most)
            parts.append([x[free & ~short[u]] for x in (u, v, score)])
            asked, most = np.flatnonzero(short), 4 * most
        u, v, score = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(u, kind="stable")
        return [x[order][ranks(u[order]) <= k] for x in (u, v, score)]

    def _has_direction(self, target: list[Relation]) -> bool:
        """A static graph has one if its relations or columns say so, and it lists pairs one way."""
        if self.description.directed is not None or self.layout.temporal:
            return self.description.directed is not False
        if not (self.spec.relation or re.search(_ONE_WAY, plain(str(self.spec.source)))):
            return False
        events = [self.layout.events[relation] for relation in target]
        u, v = (
            np.concatenate(x, dtype=np.int64)
            for x in zip(*((x.source, x.target) for x in events), strict=True)
        )
        return bool(np.isin(u << 32 | v, v << 32 | u).mean() < _BOTH_WAYS)

    def _named(self) -> list[Relation]:
        """By default, the relations between the types of the first table that has times."""
        events, asked = self.layout.events, self.description.predict
        if not asked:
            timed = [r for r, x in events.items() if (x.slice != ALWAYS).all()] or list(events)
            forms = (spec.ends for spec in self.description.edges)
            ends = next(ends for ends in forms if any(r[::2] == ends for r in timed))
            relations = [r for r in timed if r[::2] == ends]
            return [r for r in relations if events[r].spec.time] or relations
        chosen: list[Relation] = []
        for name in asked:
            found = [r for r in events if r[1] == name] or [
                r
                for r, x in events.items()
                if plain(name) in map(plain, (r[1], str(x.spec.target)))
            ]
            if not found:
                columns = (column for spec in self.description.specs for column in spec.roles)
                valid = dict.fromkeys([*(r[1] for r in events), *columns])
                raise ValueError(
                    f"predict: no relation or column is {name!r}{nearest(name, valid)}"
                )
            chosen += found
        if len({r[::2] for r in chosen}) > 1:
            raise ValueError(f"predict must name relations between one pair of types, not {chosen}")
        return sorted({*chosen})
