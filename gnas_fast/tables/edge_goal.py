"""Predicting a column of the edges, such as a rating or a flag."""

from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
import torch

from gnas_fast.spaces import Network
from gnas_fast.tables import cells
from gnas_fast.tables.goal import Question, frame
from gnas_fast.tables.graphs import graph_of
from gnas_fast.tables.layout import Events, Layout
from gnas_fast.tables.pair_goal import USUAL_TOP, PairGoal
from gnas_fast.tasks import EdgeClasses, EdgeValues

_MOST_PAIRS = 10**8  # that `top` compares
_PAIRS_AT_ONCE = 10**6


class EdgeColumn(PairGoal):
    data: EdgeValues | EdgeClasses

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        events = layout.events
        self.column = name = next(spec.value for spec in self.description.edges if spec.value)
        valued = [r for r, x in events.items() if x.spec.value and len(x.rest["value"].drop_null())]
        valued = self._settled(self.choices.get("target", valued))
        if not valued:
            raise ValueError(f"the column {name!r} has no value to learn from")
        self.edges = own = reduce(Events.followed_by, [events[relation] for relation in valued])
        self.relations = [relation for _, relation, _ in valued]
        if len(valued) > 1:
            layout.notes.append(f"the relations {self.relations} have {name!r}, and count as one")
        self.known = cells.holds(own.rest["value"].is_valid())
        if not self.known.all():
            layout.notes.append(f"{(~self.known).sum():,} edges have no value of {name!r}")
        kind = EdgeClasses if own.spec.classes else EdgeValues
        self._aim(valued[0], own.slice[self.known], kind.useful)
        if self.spec.classes:
            values = self.classes(own.rest["value"], own.slice < self.past)
        else:
            values = cells.floats(own.rest["value"]).astype(np.float32)
        events = {r: x for r, x in layout.events.items() if r not in valued} | {valued[0]: own}
        graph, cut = graph_of(layout, events, layout.length, self.past, {valued[0]: values})
        self.data = kind(graph, valued[0], cut[valued[0]], **self._options())
        self.choices["window"] = self.data.window
        kinds = "classes" if self.spec.classes else "numbers"
        self.text = f"{name} of the edges from {self.ends[0]} to {self.ends[1]}, as {kinds}"

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        if question.pairs is not None:
            pairs = self._asked(question)
            outputs = self.data.predict(network, pairs, device)
            return frame(*self._pairs(*pairs), *self.predicted(self.spec, network, outputs))
        if question.top or question.nodes is not None or self.known.all():
            return self._best(network, question, device)
        rows = self.edges.only(~self.known)
        ticks = np.asarray(rows.rest["time"])
        order = np.lexsort([rows.target, rows.source, ticks])
        pairs = torch.from_numpy(np.stack([rows.source, rows.target], dtype=np.int64)[:, order])
        outputs = self._before_open_rows().data.predict(network, pairs, device)
        when = [(self.spec.time, self.times(self.spec, ticks[order]))] if self.spec.time else []
        return frame(*self._pairs(*pairs), *when, *self.predicted(self.spec, network, outputs))

    def _before_open_rows(self) -> "EdgeColumn":
        """Without the rows after the last known value, since training never saw its own edge."""
        layout, tables = self.layout, []
        last = np.asarray(self.edges.rest["time"])[self.known].max()
        for spec, table in zip(layout.records.forms, layout.records.edges, strict=True):
            if spec.value:
                names = cells.whole(table["relation"])
                codes = np.asarray(names.indices)
                ours = np.isin(layout.spelled("relation", codes, names.dictionary), self.relations)
                waiting = cells.holds(table["value"].is_null()) & (
                    np.asarray(table["time"]) >= last
                )
                table = table.filter(~(ours[codes] & waiting))
            tables.append(table)
        records = replace(layout.records, edges=tables)
        return EdgeColumn(Layout(records, replace(layout.fitted, ids=layout.ids), to_end=True))

    def _best(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        """For each source, the highest predicted values among the targets it has no edge to."""
        if self.spec.classes:
            raise ValueError(
                f"to predict {self.column!r}, give newer rows that lack it with --data, or the "
                "pairs with --pairs (pairs= in Python); classes have no top"
            )
        count, width = (len(self.layout.ids[end]) for end in self.ends)
        sources = np.arange(count)
        if question.nodes is not None:
            sources = np.unique(self.layout.numbers(self.ends[0], question.nodes))
        if len(sources) * width > _MOST_PAIRS:
            raise ValueError(
                f"top would compare {len(sources) * width:,} pairs, and the limit is "
                f"{_MOST_PAIRS:,}; ask for fewer sources with --nodes, or give --pairs"
            )
        met = np.hstack([self._missed(), [self.edges.source, self.edges.target]])
        known = met[0] * width + met[1]
        if self.ends[0] == self.ends[1]:
            known = np.append(known, np.arange(count) * (width + 1))
        found = [(sources[:0], sources[:0], np.zeros(0, np.float32))]
        step = _PAIRS_AT_ONCE // width + 1
        for start in range(0, len(sources), step):
            some = sources[start : start + step]
            keys = (some[:, None] * width + np.arange(width)).ravel()
            free = torch.from_numpy(~np.isin(keys, known))
            values = torch.full(free.shape, -torch.inf)
            if free.any():
                pairs = torch.from_numpy(np.stack(divmod(keys, width)))[:, free]
                values[free] = self.data.predict(network, pairs, device).cpu()
            ranked = values.view(-1, width).topk(min(question.top or USUAL_TOP, width))
            best, targets = (x.numpy() for x in ranked)
            kept = np.isfinite(best)
            found.append((some[kept.nonzero()[0]], targets[kept], best[kept]))
        sources, targets, best = map(np.concatenate, zip(*found, strict=True))
        return self._ranked(sources, targets, (self.column, best))
