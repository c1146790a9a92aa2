"""Cutting time into slices."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gnas_fast.datasets.events import MOST_SLICES
from gnas_fast.graph.neighbours import Array
from gnas_fast.tables.options import flag
from gnas_fast.tables.times import DAY, SECOND, shown

_MONTH = 2_629_800 * SECOND  # on average
_UNITS = {  # in ticks
    "y": 12 * _MONTH,
    "q": 3 * _MONTH,
    "mo": _MONTH,
    "w": 7 * DAY,
    "d": DAY,
    "h": 3600 * SECOND,
    "min": 60 * SECOND,
    "s": SECOND,
    "ms": 1000,
}
_WORDS = {"year": "y", "yr": "y", "quarter": "q", "month": "mo", "week": "w", "day": "d"}
_WORDS |= {"hour": "h", "hr": "h", "minute": "min", "second": "s", "sec": "s"}
_USUAL = "1ms 10ms 100ms 1s 5s 15s 1min 5min 10min 15min 30min 1h 3h 6h"
_USUAL += " 1d 2d 1w 2w 1mo 3mo 6mo 1y 2y 5y 10y"
_MONDAY = 4 * DAY  # the first after 1970 began
_FEWEST = 6  # slices that a chosen width leaves, if the times allow


@dataclass(frozen=True)
class Slicing:
    origin: int  # where slice 0 starts: in ticks, or in months since 1970
    width: int  # in the same unit
    months: bool
    dates: bool  # whether the times are dates, not plain numbers
    business_days: bool = False  # whether each slice is one day from Monday to Friday

    @classmethod
    def of_width(cls, every: str, first: int, dates: bool) -> Self:
        """Slices start where the calendar's units do: at midnight UTC, on Monday, on the 1st."""
        count, unit = _parse(every, dates)
        size = _UNITS.get(unit, SECOND)
        if size >= _MONTH:
            months, start = size // _MONTH, int(_months(first))
            if count % 1:
                raise ValueError(f"every is {every!r}, but months and years must be whole")
            width = int(count) * months
            return cls(start - start % (width if 12 % width == 0 else months), width, True, dates)
        width = max(1, round(count * size))
        step = width if DAY % width == 0 and dates else min(size, width)
        return cls(first - (first - _MONDAY * (unit == "w")) % step, width, False, dates)

    @classmethod
    def of_count(cls, count: int, times: Array, dates: bool) -> Self:
        """`times` are distinct and sorted, here and below."""
        span = int(times[-1] - times[0]) + resolution(times)
        return cls(int(times[0]), -(-span // count), False, dates)

    @classmethod
    def about(cls, count: int, times: Array, usual: tuple[int, int], dates: bool) -> Self:
        """The finest round width that cuts the `usual` span into about `count` slices."""
        cuts = cls._round(int(times[0]), dates)
        least = 0.95 * resolution(times)
        cuts = [cut for cut in cuts if cut.ticks >= least] or cuts[-1:]
        counts = [int(np.ptp(cut.index(np.array(usual)))) + 1 for cut in cuts]
        best = next((i for i, found in enumerate(counts) if found <= 1.5 * count), len(cuts) - 1)
        return cuts[best - (best > 0 and counts[best] < _FEWEST)]

    @classmethod
    def of_series(cls, times: Array, step: int, dates: bool) -> Self:
        """A slice for each of a series' steps or, if it keeps no exact beat, a round width."""
        if dates and step >= 28 * DAY and (times == _starts(_months(times))).all():
            return cls(int(_months(times[0])), round(step / _MONTH), True, dates)
        if (step < 30 * DAY or not dates) and not ((times - times[0]) % step).any():
            spans_weekend = dates and step == DAY and times[-1] - times[0] >= 7 * DAY
            business_days = bool(spans_weekend and np.is_busday(_to_days(times)).all())
            return cls(int(times[0]), step, False, dates, business_days)
        return min(cls._round(int(times[0]), dates), key=lambda x: abs(np.log(x.ticks / step)))

    def extend_back(self, first: int) -> Self:
        """The same boundaries, with slice 0 moved to contain the time `first`."""
        position = int(_months(first)) if self.months else first
        return replace(self, origin=position - (position - self.origin) % self.width)

    @classmethod
    def of_boundaries(cls, times: Array, dates: bool) -> Self:
        """The widest slices for which each of two or more `times` starts one."""
        is_monthly = dates and bool((times == _starts(_months(times))).all())
        positions = _months(times) if is_monthly else times
        return cls(int(positions[0]), int(np.gcd.reduce(np.diff(positions))), is_monthly, dates)

    @classmethod
    def _round(cls, first: int, dates: bool) -> list[Self]:
        numbers = [f"{m * 10.0**e:f}" for e in range(-6, 12) for m in (1, 2, 5)]
        return [cls.of_width(x, first, dates) for x in (_USUAL.split() if dates else numbers)]

    @property
    def ticks(self) -> int:
        return self.width * _MONTH if self.months else self.width

    def index(self, ticks: Array) -> Array:
        """What lies before the first slice joins it."""
        if self.business_days:
            days = _to_days(ticks - self.origin % DAY)
            return np.maximum(np.busday_count(_to_days(self.origin), days), 0)
        return np.maximum(
            ((_months(ticks) if self.months else ticks) - self.origin) // self.width, 0
        )

    def start(self, index: int) -> int:
        if self.business_days:
            day = np.busday_offset(_to_days(self.origin), index)
            return int(day.astype(np.int64)) * DAY + self.origin % DAY
        start = self.origin + index * self.width
        return int(_starts(start)) if self.months else start

    def count(self, last: int) -> int:
        """How many slices reach to the time `last`."""
        count = int(self.index(np.array(last))) + 1
        if count > MOST_SLICES:
            raise ValueError(
                f"slices of {self} cut {self.shown(self.start(0))} to {self.shown(last)} into "
                f"{count:,} slices, and the limit is {MOST_SLICES:,}. Widen them with "
                f"{flag('every')}, or leave stray times out with --since and --before"
            )
        return count

    def shown(self, tick: int) -> str:
        return shown(tick, self.dates)

    def __str__(self) -> str:
        if self.business_days:
            return "1 business day"
        if not self.dates:
            return shown(self.width, False)
        units = {"y": _UNITS["y"], "mo": _MONTH} if self.months else dict([*_UNITS.items()][3:])
        fitting = [unit for unit, size in units.items() if self.ticks >= size] or ["ms"]
        unit = next((u for u in fitting[:2] if self.ticks % units[u] == 0), fitting[0])
        return f"{self.ticks / units[unit]:.4g}{unit}"


def resolution(times: Array) -> int:
    return int(np.diff(times).min()) if len(times) > 1 else 1


def _to_days(ticks: Any) -> Array:
    return np.asarray(ticks // DAY).astype("datetime64[D]")


def _months(ticks: Any) -> Array:
    return np.asarray(ticks).astype("datetime64[us]").astype("datetime64[M]").astype(np.int64)


def _starts(months: Any) -> Array:
    return np.asarray(months).astype("datetime64[M]").astype("datetime64[us]").astype(np.int64)


def _parse(every: str, dates: bool) -> tuple[float, str]:
    found = re.fullmatch(r"(\d+\.?\d*)?\s*([a-z]*)", every.strip().lower())
    count, unit = (float(found[1] or 1), found[2]) if found else (0, "")
    unit = _WORDS.get(unit.removesuffix("s"), "min" if unit == "mins" else unit)
    if unit == "m":
        raise ValueError(f"every is {every!r}: write min for minutes, or mo for months")
    if (
        not 0 < count < 1e12
        or count * _UNITS.get(unit, 1) > 2**61
        or (dates and unit not in _UNITS)
    ):
        raise ValueError(f"every must be a width such as 15min, 6h, 1d, 2w, 1mo or 1y: {every!r}")
    if unit and not dates:
        raise ValueError(
            f"every is {every!r}, but the times are plain numbers. Give a plain number, or say "
            f"what they count (s, ms or excel) with {flag('time_format')}"
        )
    return count, unit
