"""Filling the templates."""

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from gnas_fast.report import charts, words
from gnas_fast.report.comparison import describe_choice
from gnas_fast.report.drawings import drawing
from gnas_fast.spaces import Cell

if TYPE_CHECKING:
    from gnas_fast.runs import Result


def page(result: "Result") -> str:
    """The text of `report.html`."""
    model = result.model
    drawings = [drawing(result.architecture, None if model is None else model.space)]
    if result.searched != result.architecture:
        drawings.append(drawing(result.searched, None))
    stages = [_stage(entry) for entry in result.history]
    text = (
        _environment()
        .get_template("report.html")
        .render(
            result=result,
            verdict=words.verdict(result),
            choice=describe_choice(result),
            meaning=words.meaning(result),
            scores=charts.score_bars(result),
            drawings=drawings,
            parameters=None if model is None else sum(x.numel() for x in model.parameters()),
            course=charts.course(stages),
            stages=stages,
            finalists=_ranked_finalists(result),
            curves=charts.learning_curves(result.curves, result.lower_is_better),
            measures=list(dict.fromkeys(m for row in result.details.values() for m in row)),
            facts=words.facts(result),
        )
    )
    return text.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def _stage(entry: dict[str, Any]) -> charts.Stage:
    """A round of DSS comes with the cell that it derived. A user's method may record anything."""

    def score(x: Any) -> float | None:
        return x if isinstance(x, int | float) else None

    found, curve, lines = entry.get("architecture"), entry.get("curve"), []
    if isinstance(found, dict) and found.keys() == {"nodes"}:
        with suppress(TypeError, ValueError, LookupError):
            lines = str(Cell.from_json(found)).splitlines()
    scores = [*map(score, curve)] if isinstance(curve, list | tuple) else []
    return charts.Stage(entry.get("stage", ""), score(entry.get("validation")), scores, lines)


def _ranked_finalists(result: "Result") -> list[dict[str, Any]]:
    """Those with the most runs first, as they decided; then by score. The chosen one is marked."""
    sign = 1 if result.lower_is_better else -1

    def rank(entry: dict[str, Any]) -> tuple[bool, int, float]:
        return entry["validation"] is None, -entry["runs"], sign * (entry["validation"] or 0)

    ranked = sorted(result.finalists, key=rank)
    winner = result.finalist, result.finalist_changes
    chosen = next((x for x in ranked if (x["name"], x["changes"]) == winner), None)
    return [entry | {"chosen": entry is chosen} for entry in ranked]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("gnas_fast.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": words.number,
        "duration": words.duration,
        "measure": words.measure,
        "setting": words.setting,
        "counted": words.counted,
    }
    return environment
