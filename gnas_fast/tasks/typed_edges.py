"""Link prediction on a static graph with types: finding the links that are missing."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.tasks.base import Task
from gnas_fast.tasks.links import LinkData
from gnas_fast.tasks.rounds import FOLDS, TEST, VALIDATION, ByFold
from gnas_fast.tasks.target_links import TargetLinks


class TypedEdgeData(LinkData):
    """A graph of one slice, whose `target` links split 80/10/10 at random.

    A pair of nodes is one link, however often and, within one type, whichever way it is listed.
    """

    kind: ClassVar[str] = "missing typed links"

    def __init__(
        self,
        graph: TemporalGraph,
        target: Relation | Sequence[Relation] | None = None,
        *,
        features: Mapping[str, Any] | None = None,
        seed: int = 0,
        name: str = "data",
    ) -> None:
        super().__init__(graph, target, window=1, features=features, name=name)
        if len(graph) != 1:
            raise ValueError(f"graph must have one slice, not {len(graph)}; LinkData takes more")
        self.seed = check_count("seed", seed)

    def task(self, device: torch.device, examples: int | None = None) -> Task:
        """No split's graph holds the links that it predicts, so each training tenth has its own."""
        folds = ByFold(self.graph, self.target, self._links(0).numpy(), self.seed)
        folds.check()
        features, trained = self._inputs(device)[1], range(VALIDATION + 1, FOLDS)

        def split(fold: int, later: list[int], held_out: bool) -> TargetLinks:
            graph = folds.without([fold, VALIDATION, TEST]).to(device)
            links, known = (torch.from_numpy(folds.links(x)) for x in ([fold], [*trained, *later]))
            past = {"graph": graph, "features": features, "time": 1}
            return TargetLinks(self.ends, links.to(device), held_out, known.to(device), **past)

        tenths = [split(fold, [], held_out=False) for fold in trained]
        return Task("auc", tenths, split(VALIDATION, [], True), split(TEST, [VALIDATION], True))
