"""Progress bars on standard error."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from gnas_fast.searches import Progress
from gnas_fast.searches.clock import Clock


@contextmanager
def progress_bars(clock: Clock) -> Iterator[Progress]:
    from rich import console, progress

    class Bars(progress.Progress):
        def get_renderables(self) -> Iterator[console.RenderableType]:
            yield from super().get_renderables()
            if (left := clock.budget - clock.elapsed) < math.inf:
                yield f"{timedelta(seconds=max(0, round(left)))} of the budget left"

    columns = (
        progress.TextColumn("{task.description}"),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
    )
    # Drawing takes the interpreter's lock away from the search, so it happens rarely.
    bars = Bars(*columns, console=console.Console(stderr=True), refresh_per_second=2)
    started: dict[str, progress.TaskID] = {}

    def report(activity: str, done: int, total: int) -> None:
        if activity not in started:
            started[activity] = bars.add_task(activity, total=total)
        bars.update(started[activity], completed=done, total=total)

    with bars:
        yield report
