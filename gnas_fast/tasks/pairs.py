"""What the tasks on pairs of nodes share: ranking links, and labelling edges."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.graph.neighbours import Array
from gnas_fast.graph.temporal import Links
from gnas_fast.spaces import Network, Query
from gnas_fast.spaces.history import History
from gnas_fast.spaces.window import WindowSpace
from gnas_fast.spaces.window_query import PAIRS, WindowQuery
from gnas_fast.tasks import checks
from gnas_fast.tasks.asked_pairs import AskedPairs
from gnas_fast.tasks.base import outputs_for
from gnas_fast.tasks.labelled_edges import LabelledEdges
from gnas_fast.tasks.links import target_relations
from gnas_fast.tasks.ranked_links import RankedLinks
from gnas_fast.tasks.rounds import ByFold, ByTime, Round, affordable_rounds
from gnas_fast.tasks.windows import USEFUL_LINKS, WindowedData, held_out

T = TypeVar("T", RankedLinks, LabelledEdges)
Asked = tuple[AskedPairs, Array]  # and each pair's place among them

_PAIRS = 2**20  # that are predicted at a time
_USUAL_EXAMPLES = 20_000
_ROUNDS = 6  # over which the examples are spread, where slices are large
_STEPS = 16  # of an epoch, at most: a trainer keeps the plans of so many splits


class PairData(WindowedData):
    """The `target` relations' events, split by time or, in a graph of one slice, at random."""

    cheapness: ClassVar[float] = 0.6  # links per example asked for, as each comes with rivals
    useful: ClassVar[int] = USEFUL_LINKS
    least_round: ClassVar[int] = 32  # events; smaller slices are predicted several at a time
    # The latest copies on a device, which rounds share.
    _graph_on: tuple[Any, Any, Any] = (None, None, None)
    _features_on: tuple[Any, Any] = (None, None)

    def __init__(
        self,
        graph: TemporalGraph,
        target: Relation | Sequence[Relation] | None,
        window: int | None,
        features: Mapping[str, Any] | None,
        seed: int,
        name: str,
    ) -> None:
        super().__init__(graph, window, features, name)
        self.target = target_relations(target, graph.metadata()[1])
        self.ends = self.target[0][::2]
        self.shape = graph.num_nodes[self.ends[0]], graph.num_nodes[self.ends[1]]
        self.static, self.seed = len(graph) == 1, check_count("seed", seed)
        self._sizes = np.array([sum(x.shape[1] for x in part) for part in self._edges()], np.int64)

    def __getstate__(self) -> dict[str, Any]:
        return {
            k: x for k, x in vars(self).items() if k not in ("_graph_on", "_features_on", "_now")
        }

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"new_nodes": True}

    def query(self, network: Network, pairs: Any, device: torch.device) -> tuple[Query, Tensor]:
        """What to ask `network` about `pairs` [2, P], and each pair's row in its outputs."""
        self._check_history(network)
        source, target = checks.as_pairs("pairs", pairs, *self.shape).numpy(force=True)
        keys, place = np.unique(source * self.shape[1] + target, return_inverse=True)
        asked, row = self._asked(network, np.stack(divmod(keys, self.shape[1])), device)
        return asked.query, torch.from_numpy(row[place]).to(device)

    def answers(self, network: Network, scores: Tensor) -> Tensor:
        """The predictions for which a network's outputs [pairs, width] stand."""
        raise NotImplementedError

    def predict(self, network: Network, pairs: Any, device: torch.device) -> Tensor:
        """The `answers` for `pairs` [2, P], in the slice after the graph's last."""
        if pairs is None:
            raise ValueError("give the pairs to score, as node ids of shape [2, pairs]")
        pairs = checks.as_pairs("pairs", pairs, *self.shape)
        scores = torch.empty(pairs.shape[1], space_of(network).classes or 1, device=device)
        order = pairs[0].argsort()  # a source's pairs share its walks
        for start in range(0, len(order), _PAIRS):
            these = order[start : start + _PAIRS]
            query, row = self.query(network, pairs[:, these], device)
            scores[these] = outputs_for(network, query)[PAIRS][row].float()
        return self.answers(network, scores)

    @cached_property
    def events(self) -> Array:
        """[2, events]: the target's edges, slice after slice."""
        return torch.cat([x for part in self._edges() for x in part], 1).numpy(force=True)

    @cached_property
    def schedule(self) -> ByTime | ByFold:
        graph = _in_order(self.graph)
        if self.static:
            return ByFold(graph, self.target, self.events, self.seed)
        same = graph is self.graph
        history = self.history if same else graph.with_reverse_relations()
        return ByTime(
            history, self._sizes, self._examples_by_slice(), self.useful, self.least_round
        )

    @cached_property
    def _times(self) -> Array:
        return np.arange(len(self._sizes), dtype=np.int32).repeat(self._sizes)

    def _examples_by_slice(self) -> Array:
        return self._sizes

    def _edges(self) -> Iterator[list[Tensor]]:
        return (
            [part[r].edge_index for r in self.target if r in part] for part in self.graph.slices
        )

    def _training(
        self,
        build: Callable[[Round, int], T | None],
        examples: int | None,
        everything: bool = False,
    ) -> list[T]:
        """A split per round or two, oldest first. `build` takes a round and the most examples."""
        count, rounds = self.schedule.training(everything, spread=examples is None)
        wanted = self.cheapness * (examples or _USUAL_EXAMPLES)
        affordable = affordable_rounds(int(self._sizes.sum()))
        share = math.ceil(wanted / min(count, affordable, _ROUNDS))
        splits: list[T] = []
        for this in rounds:
            if (split := build(this, share)) is not None:
                splits.insert(0, split)
                wanted -= len(split)
            if (examples and wanted <= 0) or len(splits) == affordable:
                break
        if len(splits) <= _STEPS:
            return splits
        return [splits[i].joined(splits[i : i + 2]) for i in range(0, len(splits), 2)]

    def _count_training_slices(self) -> int | None:
        return held_out(self._examples_by_slice().tolist(), self.useful)[0]

    def _past(self, this: Round, device: torch.device) -> WindowQuery:
        """A query for no nodes yet."""
        if self._graph_on[:2] != (device, this.graph):
            self._graph_on = device, this.graph, this.graph.to(device)
        if self._features_on[0] != device:
            self._features_on = device, {name: x.to(device) for name, x in self.features.items()}
        graph, features = self._graph_on[2], self._features_on[1]
        return WindowQuery(graph, features, {}, this.time, past=History(this.graph, this.time))

    def _check_history(self, network: Network) -> None:
        """A short history serves, since windows are padded."""
        if (targets := tuple(space_of(network).targets)) != self.ends:
            raise ValueError(f"the network predicts on {targets}, not on {self.ends}")

    def _asked(self, network: Network, pairs: Array, device: torch.device) -> Asked:
        """For distinct, sorted `pairs` of the time after the graph's last slice."""
        raise NotImplementedError


def space_of(network: Network) -> WindowSpace:
    assert isinstance(network.space, WindowSpace)
    return network.space


def _in_order(graph: TemporalGraph) -> TemporalGraph:
    """With each slice's edges sorted, since their order would change how sums are rounded."""

    def ordered(links: Links) -> Links:
        ends, weight = links
        source, target = ends.numpy(force=True)
        keys = target.astype(np.int64) << 32 | source
        steps = np.diff(keys)
        if weight is None:
            if (steps >= 0).all():
                return links
            keys.sort()
            both = np.stack([keys & 0xFFFFFFFF, keys >> 32]).astype(np.int32)
            return Links(torch.from_numpy(both).to(ends.device), None)
        order = torch.from_numpy(np.lexsort([weight.float().numpy(force=True), keys]))
        return Links(ends[:, order], weight[order])

    slices = [{r: ordered(links) for r, links in part.items()} for part in graph.slices]
    changed = (
        x is not old[r]
        for new, old in zip(slices, graph.slices, strict=True)
        for r, x in new.items()
    )
    return graph.with_slices(slices) if any(changed) else graph
