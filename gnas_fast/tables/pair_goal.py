"""What goals on pairs of nodes share."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from gnas_fast.graph import Relation
from gnas_fast.graph.neighbours import Array
from gnas_fast.tables.goal import Column, Goal, Question, frame
from gnas_fast.tables.layout import ALWAYS
from gnas_fast.tables.node_features import features_of
from gnas_fast.tables.options import EdgeSpec, flag
from gnas_fast.tasks.windows import held_out

USUAL_TOP = 10


class PairGoal(Goal):
    takes = ("top", "pairs", "nodes")
    spec: EdgeSpec

    def _settled(self, target: Any) -> list[Relation]:
        self.choices["target"] = target
        return [(a, name, b) for a, name, b in target]  # JSON has only lists

    def _aim(self, relation: Relation, times: Array, useful: int) -> None:
        """`times` are the slices of the examples."""
        layout = self.layout
        self.ends, self.spec, self.past = relation[::2], layout.events[relation].spec, 1
        if layout.temporal:
            if (times == ALWAYS).any():
                raise ValueError(
                    f"{self.spec.label} has no times, but other tables do, so its edges cannot be "
                    f"predicted; choose others with {flag('predict')}, or leave the times out"
                )
            self.held = held_out(np.bincount(times, minlength=layout.length).tolist(), useful)
            self.past = self.held[0]
            specs = [layout.events[a, name, b].spec for a, name, b in self.choices["target"]]
            layout.drop_undated_relations([self.ends], all(spec.time for spec in specs))

    def _missed(self) -> Array:
        """[2, pairs]: those that `where` dropped for missing a threshold."""
        layout, found = self.layout, [np.zeros((2, 0), np.int64)]
        for spec, table in zip(self.description.edges, layout.records.missed, strict=True):
            if spec.ends == self.ends:
                found.append(np.stack([*map(layout.numbers, self.ends, table.columns)]))
        pairs = np.hstack(found)
        return pairs[:, (pairs >= 0).all(0)]

    def _options(self) -> dict[str, Any]:
        layout = self.layout
        seen = {name: (x < self.past) | (not layout.temporal) for name, x in layout.first.items()}
        return {
            "window": self.choices.get("window", self.description.window),
            "features": features_of(layout, seen, self.past),
            "name": self.description.title,
        }

    def _pairs(self, source: object, target: object) -> list[Column]:
        names = str(self.spec.source), str(self.spec.target)
        return list(zip(names, map(self.ids, self.ends, (source, target)), strict=True))

    def _asked(self, question: Question) -> torch.Tensor:
        assert question.pairs is not None
        return torch.stack([*map(self.numbers, self.ends, question.pairs)])

    def _ranked(self, sources: Array, targets: Array, *columns: Column) -> pd.DataFrame:
        """Of rows that are grouped by source, best first."""
        return frame(*self._pairs(sources, targets), *columns, ("rank", ranks(sources)))


def ranks(sources: Array) -> Array:
    """From 1 up, within each run of one source."""
    starts = np.flatnonzero(np.diff(sources, prepend=-1))
    return np.arange(len(sources)) - starts.repeat(np.diff(starts, append=len(sources))) + 1
