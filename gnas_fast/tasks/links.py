"""Link prediction on a temporal graph: a window of slices predicts the slice after it."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.spaces import Network
from gnas_fast.spaces.window_query import PAIRS, PairQuery
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Task, outputs_for
from gnas_fast.tasks.link_rules import rule_scores
from gnas_fast.tasks.metrics import auc
from gnas_fast.tasks.target_links import TargetLinks, pair_scores, renumber
from gnas_fast.tasks.windows import TARGETS, WindowedData, newest


class LinkData(WindowedData):
    """A temporal graph whose next links are to be predicted.

    Args:
        graph: The history, without reverse relations: those are added.
        target: The relation to predict, or several between the same two types. By default, all.
        window: How many slices a prediction reads. By default 7, or as many as the history allows.
        features: [nodes, features] or [slices, nodes, features] for any of the types.
        backlog: Whether, outside training, a window's first slice also holds all earlier ones.
    """

    kind: ClassVar[str] = "links"

    def __init__(
        self,
        graph: TemporalGraph,
        target: Relation | Sequence[Relation] | None = None,
        *,
        window: int | None = None,
        features: Mapping[str, Any] | None = None,
        backlog: bool = False,
        name: str = "data",
    ) -> None:
        super().__init__(graph, window, features, name)
        self.target = target_relations(target, graph.metadata()[1])
        self.ends = (self.target[0][0], self.target[0][2])
        self.backlog = backlog

    def describe_head(self) -> dict[str, Any]:
        return {"predicts": "links", "targets": self.ends}

    def _count_training_slices(self) -> int | None:
        return len(self.graph) - 2

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        """The last slice is the test, the one before it the validation; earlier ones train.

        A target keeps the links whose two ends have taken part in such a link before. For
        validation and test, that means before the last training target.
        """
        self._check_length()
        slices, first = len(self.graph), -(-self.window // 2) if examples else self.window
        known = {end: torch.zeros(self.graph.num_nodes[end], dtype=torch.bool) for end in self.ends}
        source_known, target_known = (known[end] for end in self.ends)
        targets = {}
        for time in range(slices):
            links = self._links(time)
            kept = links[:, source_known[links[0]] & target_known[links[1]]]
            if time >= first and kept.shape[1]:
                targets[time] = kept
            elif time >= slices - 2:
                role = "test" if time == slices - 1 else "validation"
                raise ValueError(
                    f"the {role} slice, {time}, has no target link between known nodes"
                )
            if time < slices - TARGETS:
                source_known[links[0]] = target_known[links[1]] = True
        sizes = {time: links.shape[1] for time, links in targets.items() if time < slices - 2}
        if not sizes:
            raise ValueError(
                f"no slice from {first} to {slices - TARGETS} has a target link between "
                "known nodes, so there is nothing to train on"
            )
        graph, features = self._inputs(device)

        def split(time: int, held_out: bool) -> TargetLinks:
            past: dict[str, Any] = {"graph": graph, "features": features, "time": time}
            backlog = self.backlog and held_out
            return TargetLinks(
                self.ends, targets[time].to(device), held_out, backlog=backlog, **past
            )

        train = [split(time, held_out=False) for time in newest(sizes, examples)]
        return Task("auc", train, split(slices - 2, True), split(slices - 1, True))

    def predict(self, network: Network, pairs: Any, device: torch.device) -> Tensor:
        """For `pairs` [2, P], the probability of a link in the slice after the graph's last."""
        if pairs is None:
            raise ValueError("give the pairs to score, as node ids of shape [2, pairs]")
        self._check_history(network)
        counts = (self.graph.num_nodes[end] for end in self.ends)
        nodes, pairs = renumber(self.ends, checks.as_pairs("pairs", pairs, *counts).to(device))
        graph, features = self._inputs(device)
        query = PairQuery(
            graph, features, nodes, len(graph), backlog=self.backlog, ends=self.ends, pairs=pairs
        )
        outputs = outputs_for(network, query)
        scores = outputs[PAIRS] if PAIRS in outputs else pair_scores(outputs, self.ends, pairs)
        return scores.sigmoid()

    def baselines(self, task: Task) -> dict[str, float]:
        query = task.test.query
        assert isinstance(query, PairQuery)
        scores = rule_scores(query, self.target)
        return {name: auc(*values.chunk(2)) for name, values in scores.items()}

    def _links(self, time: int) -> Tensor:
        edges = self.graph.slices[time]
        present = [edges[r].edge_index.long().cpu() for r in self.target if r in edges]
        return torch.cat([torch.empty(2, 0, dtype=torch.int64), *present], 1)


def target_relations(target: Any, relations: Sequence[Relation]) -> list[Relation]:
    if target is None:
        target = relations
    elif target and all(isinstance(part, str) for part in target):
        target = [target]
    chosen = list(dict.fromkeys(r if isinstance(r, str) else tuple(r) for r in target))
    for relation in chosen:
        if relation not in relations:
            raise ValueError(f"target {relation!r} is none of the relations {list(relations)}")
    if len({(relation[0], relation[2]) for relation in chosen}) != 1:
        raise ValueError(f"target must name relations between one pair of types, among {chosen}")
    return [relation for relation in relations if relation in chosen]
