"""The geometry of the charts, in percent of their width and height, so that any screen fits."""

import math
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gnas_fast.runs import Result


_MOST_POINTS = 400  # of a line; a longer one is thinned

Point = tuple[float, float]


class Stage(NamedTuple):
    name: str
    validation: float | None
    curve: Sequence[float | None]
    lines: Sequence[str]  # describe what it found


class Bar(NamedTuple):
    name: str
    score: float
    start: float
    length: float
    ours: bool


class Tick(NamedTuple):
    at: float
    label: str


class Series(NamedTuple):
    points: Sequence[Point]
    mark: Point  # the one that counts


class Chart(NamedTuple):
    x_label: str
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    series: list[Series]


def score_bars(result: "Result") -> list[Bar]:
    """The model and the baselines, best first. Bars start at zero."""
    if not result.test:
        return []
    scores = [("model", statistics.fmean(result.test), True)]
    scores += [(name, x, False) for name, x in result.baselines.items() if math.isfinite(x)]
    scores.sort(key=lambda entry: entry[1], reverse=not result.lower_is_better)
    values = [0.0, *(x for _, x, _ in scores)]
    low, unit = min(values), 100 / (max(values) - min(values) or 1)
    return [
        Bar(name, x, round((min(x, 0) - low) * unit, 2), round(abs(x) * unit, 2), ours)
        for name, x, ours in scores
    ]


def course(stages: Sequence[Stage]) -> Chart | None:
    """Each stage's epochs in turn where these are on record, else a point for each stage."""
    if not any(stage.curve for stage in stages):
        scores = _finite([stage.validation for stage in stages])
        return _chart("stage", [Series([], point) for point in scores]) if scores[1:] else None
    series, done = [], 0
    for stage in stages:
        curve = stage.curve or [stage.validation]
        if points := _finite(curve, done):
            score = points[-1][1] if stage.validation is None else stage.validation
            kept = min(points, key=lambda point: abs(point[1] - score))
            series.append(Series(points, kept))
        done += len(curve)
    return _chart("epoch of the search", series)


def learning_curves(curves: Sequence[Sequence[float]], lower_is_better: bool) -> Chart | None:
    best = min if lower_is_better else max
    lines = filter(None, map(_finite, curves))
    return _chart("epoch", [Series(line, best(line, key=lambda p: p[1])) for line in lines])


def _finite(scores: Sequence[float | None], before: int = 0) -> list[Point]:
    return [(x, y) for x, y in enumerate(scores, before + 1) if y is not None and math.isfinite(y)]


def _chart(x_label: str, series: Sequence[Series]) -> Chart | None:
    if not series:
        return None
    xs, ys = zip(*(point for line in series for point in (*line.points, line.mark)), strict=True)
    last = max(*xs, 2)
    levels = _round_steps(min(ys), max(ys))
    low, high = levels[0], levels[-1]

    def placed(point: Point) -> Point:
        x, y = (point[0] - 1) / (last - 1), (high - point[1]) / (high - low)
        return round(100 * x, 2), round(100 * y, 2)

    def thinned(line: Series) -> list[Point]:
        some = line.points[:: len(line.points) // _MOST_POINTS + 1]
        return sorted({*some, *line.points[-1:], line.mark})

    counts = [x for x in _round_steps(1, last) if 1 <= x <= last and x == int(x)]
    return Chart(
        x_label,
        [Tick(placed((x, low))[0], f"{x:,.0f}") for x in counts],
        [Tick(placed((1, y))[1], f"{y:.6g}") for y in levels],
        [Series(list(map(placed, thinned(line))), placed(line.mark)) for line in series],
    )


def _round_steps(low: float, high: float) -> list[float]:
    """A few multiples of 1, 2 or 5 times a power of ten, which enclose `low` and `high`."""
    if high - low <= 1e-4 * abs(high):
        margin = 0.01 * abs(high) or 1
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * m for m in (1, 2, 5, 10) if power * m * 5 >= high - low)
    return [step * i for i in range(math.floor(low / step), math.ceil(high / step) + 1)]
