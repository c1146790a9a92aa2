"""What a temporal module keeps of a graph between calls."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph import TemporalGraph
from gnas_fast.plain.base import Indexed, Memo
from gnas_fast.spaces.history import History
from gnas_fast.spaces.window import WindowSpace
from gnas_fast.spaces.window_query import WindowQuery
from gnas_fast.tasks import EdgeClasses, EdgeValues, RankingData, checks
from gnas_fast.tasks.pairs import PairData

Features = Mapping[str, Tensor]


class KnownGraph:
    def __init__(self, device: torch.device, graph: TemporalGraph, places: Sequence[Tensor] = ()):
        self.graph, self._places = graph.to(device), places
        self.history = self.graph.with_reverse_relations()
        self.indices: dict[Any, Indexed] = defaultdict(Indexed)
        self._data, self.questions = Memo(1), Memo(2)

    @cached_property
    def past(self) -> History:
        return History(self.history, len(self.history))

    def _in_order(self, labels: Sequence[Tensor]) -> Sequence[Tensor]:
        """The labels of the edges as they were given, for the edges as they are in `graph`."""
        if not (self._places and labels):
            return labels
        sizes, wanted = ([len(x) for x in parts] for parts in (labels, self._places))
        if sizes != wanted:
            raise ValueError(f"labels has {sizes} entries by slice, but the edges have {wanted}")
        joined = torch.cat(list(labels))
        return [joined[places] for places in self._places]

    def query(self, features: Features, backlog: bool) -> WindowQuery:
        """For no nodes yet. Under features that change, a single slice stands for all times."""
        slices = len(self.graph)
        times = {len(x) for x in features.values() if x.dim() == 3} or {slices}
        if len(times) > 1 or slices not in (1, *times):
            raise ValueError(f"x has {sorted(times)} times, but the graph has {slices} slices")
        shared: Any = None if slices in times else {}
        time = times.pop()
        return WindowQuery(self.history, features, {}, time, backlog, shared, self.past)

    def data(self, space: WindowSpace, features: Features, labels: Any) -> PairData:
        """The data that knows the facts about pairs which the network's head reads."""
        parts = [labels] if isinstance(labels, Tensor) else labels or []
        labels = [checks.as_tensor("labels", x) for x in parts]
        return self._data.get(
            [*features, *features.values(), *labels],
            lambda: _data_for(space, self.graph, features, self._in_order(labels)),
        )


def _data_for(
    space: WindowSpace, graph: TemporalGraph, features: Features, labels: Sequence[Tensor]
) -> PairData:
    options = space.head_options
    target = [tuple(relation) for relation in options["target"]]
    common: dict[str, Any] = {
        "features": {name: x.detach().clone() for name, x in features.items()}
    }
    if space.predicts == "ranks":
        return RankingData(graph, target, directed=options["directed"], **common)
    if not labels:
        raise ValueError(f"the network reads the known labels of {target[0]}: give labels=")
    kind = EdgeClasses if "shares" in options["coding"] else EdgeValues
    return kind(graph, target[0], labels, **common)
