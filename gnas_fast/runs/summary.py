"""A result in words."""

import statistics
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from gnas_fast.report.comparison import (
    compare_with_baselines,
    describe_choice,
    estimate_standard_error,
)

if TYPE_CHECKING:
    from gnas_fast.runs.result import Result

_FINALISTS_SHOWN = 12


def summary(result: "Result") -> Iterator[str]:
    yield f"{result.data}: {result.method}, {result.preset} preset, seed {result.seed}"
    if result.batches:
        yield f"Trained in {result.batches}"
    if result.search_epochs:
        yield (
            f"Searched {result.search_epochs} epochs in {result.search_seconds:.1f} s "
            f"on the {result.backend} back end, and found"
        )
    yield textwrap.indent(str(result.searched), "  ")
    if result.finalists:
        yield from _finalists(result)
    if result.finalists or result.architecture != result.searched:
        yield describe_choice(result)
        if result.architecture != result.searched:
            yield textwrap.indent(str(result.architecture), "  ")
        if result.finalist_changes:
            yield "  with " + ", ".join(f"{k}={v}" for k, v in result.finalist_changes.items())
    if result.test:
        runs = "1 run" if len(result.test) == 1 else f"{len(result.test)} runs"
        lower = " (lower is better)" if result.lower_is_better else ""
        yield f"Retrained, {result.metric}{lower} over {runs}"
        yield f"  validation {spread(result.validation)}"
        yield f"  test       {spread(result.test)}"
    if result.baselines:
        yield "Baselines, on test"
        yield from _aligned(list(result.baselines.items()))
    if result.details:
        yield from _details(result.details)
    winners, ties = compare_with_baselines(result)
    if winners:
        yield f"A baseline wins on test: {', '.join(winners)}"
    if ties:
        standard_error = estimate_standard_error(result)
        margin = f", within the standard error of {standard_error:.4f}" if standard_error else ""
        yield f"A baseline ties on test{margin}: {', '.join(ties)}"
    if result.refitted:
        yield "After scoring, the model was refitted on all the data"
    if result.cut_short:
        yield f"The budget cut some steps short; the run took {result.seconds:.0f} s once loaded"
    yield from (f"Note: {note}" for note in result.notes)


def spread(scores: Sequence[float], digits: int = 4) -> str:
    mean = f"{statistics.mean(scores):.{digits}f}"
    return f"{mean} ± {statistics.stdev(scores):.{digits}f}" if len(scores) > 1 else mean


def _finalists(result: "Result") -> Iterator[str]:
    """Each name's best score, from its comparison with the most runs."""
    sign = 1 if result.lower_is_better else -1
    scored = [entry for entry in result.finalists if entry["validation"] is not None]
    best: dict[str, tuple[str, float]] = {}
    for entry in sorted(scored, key=lambda entry: (-entry["runs"], sign * entry["validation"])):
        runs = f", {entry['runs']} runs" if entry["runs"] > 1 else ""
        best.setdefault(entry["name"], (entry["name"] + runs, entry["validation"]))
    yield f"Judged {len(result.finalists)} finalists on validation in {result.choice_seconds:.1f} s"
    yield from _aligned(list(best.values())[:_FINALISTS_SHOWN])


def _details(details: Mapping[str, Mapping[str, float]]) -> Iterator[str]:
    """A column for the model and for each baseline, and a row for each measure."""
    measures = list(dict.fromkeys(measure for column in details.values() for measure in column))
    first, widths = max(map(len, measures), default=0), [max(len(name), 8) for name in details]

    def line(label: str, cells: Iterable[str]) -> str:
        padded = (f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=True))
        return "  ".join(["", f"{label:{first}}", *padded])

    yield "In detail, on test"
    yield line("", details)
    for name in measures:
        yield line(name, (f"{x[name]:.4f}" if name in x else "" for x in details.values()))


def _aligned(scores: Sequence[tuple[str, float]]) -> Iterator[str]:
    width = max((len(name) for name, _ in scores), default=0)
    return (f"  {name:{width}} {score:.4f}" for name, score in scores)
