"""What predicting a column of the edges involves, whether it holds values or classes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network, Outputs
from gnas_fast.spaces.pair_table import sample
from gnas_fast.spaces.window_query import PAIRS
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.base import Task
from gnas_fast.tasks.label_facts import START, LabelFacts, end_means, label_facts_width
from gnas_fast.tasks.labelled_edges import Coding, LabelledEdges
from gnas_fast.tasks.pairs import Asked, PairData, space_of
from gnas_fast.tasks.rounds import TEST, VALIDATION, ByFold, Chosen, Round
from gnas_fast.tasks.windows import USEFUL_LABELS

_HELD_OUT_EDGES = 50_000  # more are sampled
_GAIN = 0.1  # of the head; see `EdgeFacts`
_READ = 2**23  # the most numbers among the earlier labels that are read; the newest go first


class EdgeColumn(PairData):
    """One relation's edges with a label each. No held-out label is ever read as a fact."""

    coding_type: ClassVar[Any]
    cheapness, useful, least_round = 5, USEFUL_LABELS, 1000
    _now: tuple[Any, LabelFacts] | None = None  # the latest that served a prediction

    def __init__(
        self,
        graph: TemporalGraph,
        relation: Relation,
        labels: Sequence[Any],
        *,
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        seed: int = 0,
        name: str = "data",
    ) -> None:
        super().__init__(graph, [relation], window, features, seed, name)
        self.relation = self.target[0]
        if len(labels) != len(graph):
            raise ValueError(
                f"the labels need a tensor for each of {len(graph)} slices, not {len(labels)}"
            )
        parts = [self._checked(f"labels[{time}]", x) for time, x in enumerate(labels)]
        for time, (part, size) in enumerate(zip(parts, self._sizes, strict=True)):
            if part.shape != (size,):
                raise ValueError(
                    f"labels[{time}] has shape {list(part.shape)}, but the slice has {size} edges "
                    f"of {self.relation}"
                )
        self.labels = np.hstack(parts)  # NaN where unknown

    def _checked(self, name: str, labels: Any) -> Array:
        raise NotImplementedError

    def _coding_for(self, trained: Array) -> Coding:
        raise NotImplementedError

    @cached_property
    def coding(self) -> Coding:
        """Fitted to the labels that are not held out."""
        trained = self.labels[self.schedule.trained]
        return self._coding_for(np.sort(trained[~np.isnan(trained)]))

    def describe_head(self) -> dict[str, Any]:
        width = label_facts_width(self.history.relations, self.ends, self.coding.outputs)
        options = {"facts": width, "start": list(START), "target": [list(self.relation)]}
        head = {"head_options": options | {"coding": self.coding.options(), "gain": _GAIN}}
        return head | {
            "predicts": "edge labels",
            "targets": self.ends,
            "classes": self.coding.outputs,
        }

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        self.schedule.check()
        coding = self.coding

        def training(this: Round, most: int) -> LabelledEdges | None:
            edges = self._labelled(this.asked)
            chosen, weights = coding.sampled(self.labels[edges], most, self.seed + this.time)
            return self._split(this, edges[chosen], weights, device) if len(chosen) else None

        def held_out(role: int) -> LabelledEdges:
            rounds = [(this, self._labelled(this.asked)) for this in self.schedule.held_out(role)]
            if not (total := sum(len(edges) for _, edges in rounds)):
                raise ValueError("too few edges have a label to hold any out")
            parts = []
            for this, edges in rounds:
                most = math.ceil(_HELD_OUT_EDGES * len(edges) / total)
                kept = edges[sample(len(edges), most, self.seed)]
                parts.append(self._split(this, kept, np.ones(len(kept), np.float32), device))
            return LabelledEdges.joined(parts)

        validation, test = held_out(VALIDATION), held_out(TEST)
        if not (train := self._training(training, examples)):
            raise ValueError("too few edges have a label to train on")
        everything = partial(self._training, training, examples, everything=True)
        return Task(coding.metric, train, validation, test, coding.lower_is_better, everything)

    def answers(self, network: Network, scores: Tensor) -> Tensor:
        return self._coding_of(network).answers(scores)

    def baselines(self, task: Task) -> dict[str, float]:
        return {name: x[task.metric] for name, x in self.baseline_details(task).items()}

    def details(self, task: Task, network: Network, outputs: Outputs) -> dict[str, float]:
        assert isinstance(task.test, LabelledEdges)
        scores = outputs[PAIRS].detach().to(task.test.labels.device)
        return self.coding.measures(self.coding.answers(scores), task.test.labels)

    def baseline_details(self, task: Task) -> dict[str, dict[str, float]]:
        assert isinstance(task.test, LabelledEdges)
        read = self._read(self.schedule.trained, self.coding)
        means = partial(end_means, task.test.pairs.ids.numpy(force=True), self.events[:, read])
        rules = self.coding.rules(self.labels[read], means)
        return {name: self.coding.measures(x, task.test.labels.cpu()) for name, x in rules.items()}

    def _asked(self, network: Network, pairs: Array, device: torch.device) -> Asked:
        """In a static graph, a pair that is an edge is predicted without its own fold."""
        schedule, coding, parts = self.schedule, self._coding_of(network), []
        folds = (
            schedule.folds_of(pairs) if isinstance(schedule, ByFold) else np.full_like(pairs[0], -1)
        )
        for fold in np.unique(folds).tolist():
            key = fold, device, coding.options()
            if self._now is None or self._now[0] != key:
                this = schedule.now(fold) if isinstance(schedule, ByFold) else schedule.now()
                self._now = key, self._facts(this, coding, device)
            facts, these = self._now[1], pairs[:, folds == fold]
            parts.append(AskedPairs.of(facts.past, self.ends, these, facts.of(these)))
        return AskedPairs.joined(parts), folds.argsort(kind="stable").argsort()

    def _coding_of(self, network: Network) -> Coding:
        return self.coding_type(**space_of(network).head_options["coding"])

    def _examples_by_slice(self) -> Array:
        return np.bincount(self._times[~np.isnan(self.labels)], minlength=len(self._sizes))

    @cached_property
    def _order(self) -> Array:
        """The labelled events, in an order that does not depend on that of the rows."""
        known = np.flatnonzero(~np.isnan(self.labels))
        source, target = self.events[:, known]
        cells = target.astype(np.int64) << 32 | source
        return known[np.lexsort([self.labels[known], cells, self._times[known]])]

    def _labelled(self, chosen: Chosen) -> Array:
        mask = np.zeros(len(self.labels), bool)
        mask[chosen] = True
        return self._order[mask[self._order]]

    def _read(self, chosen: Chosen, coding: Coding) -> Array:
        return self._labelled(chosen)[-(_READ // coding.outputs) :]

    def _facts(self, this: Round, coding: Coding, device: torch.device) -> LabelFacts:
        read = self._read(this.readable, coding)
        labelled = self.events[:, read], self._times[read], coding.centred(self.labels[read])
        return LabelFacts(self._past(this, device), self.ends, *labelled, coding.shares)

    def _split(
        self, this: Round, edges: Array, weights: Array, device: torch.device
    ) -> LabelledEdges:
        facts, pairs = (
            self._facts(this, self.coding, device),
            self.events[:, edges].astype(np.int64),
        )
        asked = AskedPairs.of(facts.past, self.ends, pairs, facts.of(pairs))
        labels, weight = (torch.from_numpy(x).to(device) for x in (self.labels[edges], weights))
        return LabelledEdges(asked, labels, weight, self.coding)
