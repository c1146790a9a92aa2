"""A run's time, and the share of its budget that the present step may use."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_TERM = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(s|min|m|h|d|$)\s*")


def seconds_in(budget: float | str | None) -> float:
    """Seconds, or text such as "90s", "5m" and "1h30m". None is no limit."""
    if budget is None:
        return math.inf
    if isinstance(budget, str):
        terms = _TERM.findall(text := budget.lower())
        if terms and not _TERM.sub("", text) and (len(terms) == 1 or terms[-1][1]):
            budget = sum(float(number) * _UNITS[unit] for number, unit in terms)
    if isinstance(budget, bool) or not isinstance(budget, int | float) or not budget > 0:
        raise ValueError(f"the time budget must be above 0, as in 90s, 5m or 1h30m, not {budget!r}")
    return float(budget)


class Clock:
    """It reads the time of day, so a copy on another machine keeps the same deadline."""

    def __init__(self, budget: float = math.inf) -> None:
        self.budget = self._limit = budget
        self._start = time.time()

    @property
    def elapsed(self) -> float:
        return time.time() - self._start

    @property
    def left(self) -> float:
        return self._limit - self.elapsed

    def skip_to(self, elapsed: float) -> None:
        """Count the time that an interrupted run had used."""
        self._start = min(self._start, time.time() - elapsed)

    @contextmanager
    def share(self, fraction: float) -> Iterator[None]:
        """Allow only this much of what is left. What is not used stays for later."""
        limit = self._limit
        self._limit = min(limit, self.elapsed + fraction * self.left)
        try:
            yield
        finally:
            self._limit = limit
