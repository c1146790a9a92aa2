"""The last step of a network on a temporal graph: from the layers' rows to predictions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gnas_fast.spaces.base import Outputs
from gnas_fast.spaces.history import pair_width
from gnas_fast.spaces.indexing import gather_rows
from gnas_fast.spaces.scaling import clamp_to_range
from gnas_fast.spaces.window_query import PAIRS, FactQuery, PairQuery, WindowQuery

if TYPE_CHECKING:
    from gnas_fast.spaces.window import WindowSpace

_HIDDEN = 32
_GAIN = 0.3  # `Change` trains on few nodes a step, so its steps must be small
_WINDOWS_BACK = 3  # how far `Change` reads, so that it sees a cycle of a window's length repeat


class Head(nn.Module):
    """Leaves the rows as they are, for a task that takes their inner products."""

    def plan(self, query: WindowQuery) -> Any:
        return None

    def forward(self, h: Outputs, plan: Any) -> Outputs:
        return h


class Classes(Head):
    def __init__(self, node_type: str, channels: int, classes: int) -> None:
        super().__init__()
        self.node_type, self.linear = node_type, nn.Linear(channels, classes)

    def forward(self, h: Outputs, plan: None) -> Outputs:
        return {self.node_type: self.linear(h[self.node_type])}


class Values(Head):
    def __init__(self, space: "WindowSpace") -> None:
        super().__init__()
        self.node_type, self.shift, self.scale = space.targets[0], space.out_shift, space.out_scale
        self.out_range, self.linear = space.out_range, nn.Linear(space.channels, 1)

    def forward(self, h: Outputs, plan: None) -> Outputs:
        y = self.linear(h[self.node_type]) * self.scale + self.shift
        return {self.node_type: clamp_to_range(y, None if self.training else self.out_range)}


class Level(Head):
    """The next value itself, which is never negative."""

    def __init__(self, node_type: str, channels: int, scale: float) -> None:
        super().__init__()
        self.node_type, self.scale, self.linear = node_type, scale, nn.Linear(channels, 1)

    def forward(self, h: Outputs, plan: None) -> Outputs:
        x = self.linear(h[self.node_type])
        # A ReLU that passes every gradient: one step can push all nodes below zero, for good.
        return {self.node_type: (x - x.detach().clamp(max=0)) * self.scale}


class Change(Head):
    """The newest value plus a change, in units of the node's recent size.

    So one map serves large and small nodes, and values beyond those seen in training.
    """

    def __init__(self, node_type: str, channels: int, window: int) -> None:
        super().__init__()
        self.node_type, self.window = node_type, window
        width = (_WINDOWS_BACK + 1) * window
        self.own, self.around = nn.Linear(width, _HIDDEN), nn.Linear(channels, _HIDDEN, bias=False)
        self.out = nn.Linear(_HIDDEN + width, 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def plan(self, query: WindowQuery) -> tuple[Tensor, Tensor, Tensor]:
        values, nodes = query.features[self.node_type][:, :, 0], query.nodes[self.node_type]
        series = query.recent(values, _WINDOWS_BACK * self.window, nodes)
        unit = level(series[-2 * self.window :])
        ranked = series[-self.window :].sort(0).values  # a median is then a linear map
        x = (torch.cat([series, ranked]) - series[-self.window :].mean(0)) / unit
        return x.T.clamp(-3, 3), series[-1, :, None], unit[:, None]

    def forward(self, h: Outputs, plan: tuple[Tensor, Tensor, Tensor]) -> Outputs:
        x, newest, unit = plan
        hidden = (self.own(x) + self.around(h[self.node_type])).relu()
        return {self.node_type: newest + _GAIN * unit * self.out(torch.cat([hidden, x], 1))}


class Pairs(Head):
    """An inner product, plus a small network on the pair's history."""

    def __init__(self, ends: Sequence[str], channels: int, width: int) -> None:
        super().__init__()
        self.ends = ends
        self.past, self.out = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, 1)
        self.product = nn.Parameter(torch.full((channels,), 0.5 / channels))

    def plan(self, query: WindowQuery) -> tuple[Tensor, Tensor]:
        assert isinstance(query, PairQuery)
        return query.pairs, query.pair_history

    def forward(self, h: Outputs, plan: tuple[Tensor, Tensor]) -> Outputs:
        pairs, history = plan
        source, target = (
            gather_rows(h[end], ids) for end, ids in zip(self.ends, pairs, strict=True)
        )
        past = self.out(self.past(history).relu_()).squeeze(1)
        return {PAIRS: past + (source * target) @ self.product}


class Facts(Head):
    """Scores [pairs, outputs] from the ends' rows and, if `width` is not 0, the pair's facts.

    The first facts are rules of thumb, and `start` [outputs, rules] holds their first weights. So
    an untrained network is about as good as the rules.
    """

    def __init__(self, ends: Sequence[str], channels: int, width: int, start: Tensor) -> None:
        super().__init__()
        self.ends, outputs = ends, len(start)
        self.turn = nn.Linear(channels, channels)  # tells a source from a target
        self.product = nn.Linear(channels, outputs)
        self.direct = self.hidden = None
        if width:
            self.direct = nn.Parameter(nn.functional.pad(start, (0, width - start.shape[1])))
            self.hidden = nn.Sequential(
                nn.Linear(width, _HIDDEN), nn.ReLU(inplace=True), nn.Linear(_HIDDEN, outputs, False)
            )

    def plan(self, query: WindowQuery) -> tuple[Tensor, Tensor]:
        assert isinstance(query, FactQuery)
        return query.pairs, query.facts

    def forward(self, h: Outputs, plan: tuple[Tensor, Tensor]) -> Outputs:
        (source, target), facts = plan
        return {PAIRS: self.scores(h[self.ends[0]], h[self.ends[1]], source, target, facts)}

    def scores(
        self, sources: Tensor, targets: Tensor, u: Tensor, v: Tensor, facts: Tensor
    ) -> Tensor:
        scores = self.from_rows(sources, targets, u, v)
        if self.direct is None or self.hidden is None:
            return scores
        return scores + facts @ self.direct.T + self.hidden(facts)

    def from_rows(self, sources: Tensor, targets: Tensor, u: Tensor, v: Tensor) -> Tensor:
        return self.product(gather_rows(self.turn(sources), u) * gather_rows(targets, v))


class EdgeFacts(Facts):
    """A label may also follow from one end alone, so the rows get a small network too.

    Unlike a rank, a label suffers from any offset. So the learned terms start at zero, and the
    scores move only a share, `gain`, of the way from the rules to what was learned.
    """

    start: Tensor

    def __init__(
        self, ends: Sequence[str], channels: int, width: int, start: Tensor, gain: float
    ) -> None:
        super().__init__(ends, channels, width, start)
        self.gain = gain
        self.register_buffer("start", start, persistent=False)
        self.source, self.target = nn.Linear(channels, _HIDDEN), nn.Linear(channels, _HIDDEN, False)
        self.out = nn.Linear(_HIDDEN, len(start), False)
        if self.hidden is not None:
            for last in (self.product, self.out, self.hidden[-1]):
                for weight in last.parameters():
                    nn.init.zeros_(weight)

    def scores(
        self, sources: Tensor, targets: Tensor, u: Tensor, v: Tensor, facts: Tensor
    ) -> Tensor:
        learned = super().scores(sources, targets, u, v, facts)
        if self.direct is None:
            return learned
        rules = facts[:, : self.start.shape[1]] @ self.start.T
        return rules.lerp(learned, self.gain)

    def from_rows(self, sources: Tensor, targets: Tensor, u: Tensor, v: Tensor) -> Tensor:
        hidden = gather_rows(self.source(sources), u) + gather_rows(self.target(targets), v)
        return super().from_rows(sources, targets, u, v) + self.out(hidden.relu_())


def head_for(space: "WindowSpace") -> Head:
    targets, channels, options = space.targets, space.channels, space.head_options
    if space.predicts == "classes":
        return Classes(targets[0], channels, space.classes or 1)
    if space.predicts == "values":
        return Values(space)
    if space.predicts == "series":
        if space.history:
            return Change(targets[0], channels, space.period)
        return Level(targets[0], channels, space.scales[targets[0]])
    if space.predicts in ("ranks", "edge labels"):
        start = torch.kron(torch.tensor([options["start"]]), torch.eye(space.classes or 1))
        width = options["facts"] * space.history
        if space.predicts == "ranks":
            return Facts(targets, channels, width, start)
        return EdgeFacts(targets, channels, width, start, options.get("gain", 1.0))
    if space.history:
        return Pairs(
            targets, channels, pair_width(space.relations, targets, len(space.in_channels))
        )
    return Head()


def level(series: Tensor) -> Tensor:
    """The mean size along the first axis, kept away from zero."""
    return series.abs().mean(0).clamp(min=1e-12)
