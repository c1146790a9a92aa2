"""The report's sentences and numbers."""

import math
import statistics
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from gnas_fast.report.comparison import compare_with_baselines, estimate_standard_error
from gnas_fast.spaces import NODE

if TYPE_CHECKING:
    from gnas_fast.runs import Result

# A data's `kind` -> what it predicts; `a` and `b` name the node types, where these are known
_PREDICTED = {
    "node classes": "the class of each node",
    "node values": "a value for each node",
    "missing links": "the graph's missing links",
    "links": "the next links between {a} and {b}",
    "missing typed links": "the missing links between {a} and {b}",
    "typed classes": "the class of each of the {a}",
    "typed values": "a value for each of the {a}",
    "ranked links": "the likeliest links from {a} to {b}",
    "edge values": "a value for each edge between {a} and {b}",
    "edge classes": "the class of each edge between {a} and {b}",
    "series": "the next value for each of the {a}",
}
_MEASURES = {"auc": "AUC", "mae": "MAE", "mrr": "MRR", "rmse": "RMSE", "macro_f1": "macro-F1"}
_MEANINGS = {
    "accuracy": "Accuracy is the share of right answers.",
    "auc": "AUC is the chance that a true link outscores a false one; guessing gives 0.5.",
    "mae": "MAE is the mean absolute error, in the unit of the values.",
    "macro_f1": "Macro-F1 is the mean F1 score of the classes, so rare ones count fully.",
    "mrr": "MRR is the mean of 1 / rank of the true link among 100 random targets; always ranking "
    "it first gives 1. The details marked 'among all' rank it among all known targets.",
}


class Verdict(NamedTuple):
    tone: str  # good, bad or even
    headline: str
    sentences: list[str]


def verdict(result: "Result") -> Verdict:
    task = _task(result)
    if not result.test:
        if result.finalist is None and not result.retrain_seconds:
            why = "No retraining run was asked for, so there is an architecture but no model."
            return Verdict("even", "Searched, but not scored", [*task, why])
        why = "No retraining run gave a score; the notes say why."
        return Verdict("bad", "No model could be trained", [*task, why])

    ours, runs = statistics.mean(result.test), len(result.test)
    spread = statistics.stdev(result.test) if runs > 1 else 0.0
    over = f"\xa0±\xa0{number(spread, ours)} over {runs} runs" if runs > 1 else " in one run"
    metric = measure(result.metric)
    sentences = [*task, f"On the test data, the model's {metric} is {number(ours)}{over}."]
    rivals = {name: x for name, x in result.baselines.items() if math.isfinite(x)}
    if not rivals:
        return Verdict("even", "Scored, with no baseline to compare", sentences)
    best = (min if result.lower_is_better else max)(rivals, key=rivals.__getitem__)
    article = "best" if len(rivals) > 1 else "only"
    sentences.append(f"The {article} baseline, {best}, has {number(rivals[best])}.")
    if standard_error := estimate_standard_error(result):
        sentences.append(
            f"With {counted(result.test_example_count or 0, 'test example')}, a gap below the "
            f"standard error of about {number(standard_error, ours)} is a tie."
        )
    winners, ties = compare_with_baselines(result)
    if ties and not winners:
        return Verdict("even", f"The model ties with a baseline: {best}", sentences)
    close = abs(ours - rivals[best]) < spread
    if close:
        sentences.append("That gap is smaller than the spread between runs.")
    if winners:
        who = "A baseline wins" if len(winners) == 1 else f"{len(winners)} baselines win"
        return Verdict("bad", f"{who}: {', '.join(winners)}", sentences)
    if close:
        return Verdict("even", f"The model is narrowly ahead of {best}", sentences)
    if unscored := [*result.unscored_baselines, *(x for x in result.baselines if x not in rivals)]:
        return Verdict("even", f"The model was not compared with {', '.join(unscored)}", sentences)
    whom = "every baseline" if len(rivals) > 1 else "the baseline"
    return Verdict("good", f"The model beats {whom}", sentences)


def _task(result: "Result") -> list[str]:
    if result.tables is not None:
        return [f"The task is to predict {result.tables.facts()['Predicts']}."]
    if result.task is None:
        return []
    targets = getattr(getattr(result.model, "space", None), "targets", ())
    ends = ["nodes" if name == NODE else f"“{name}” nodes" for name in targets or [NODE]]
    wording = _PREDICTED.get(result.task)
    if wording is None:
        return [f"The task is to predict {result.task}."]
    if ends[0] == ends[-1]:
        wording = wording.replace("from {a} to", "between").replace("{a} and ", "")
    return [f"The task is to predict {wording.format(a=ends[0], b=ends[-1])}."]


def meaning(result: "Result") -> str:
    direction = "Lower is better." if result.lower_is_better else "Higher is better."
    return f"{_MEANINGS.get(result.metric, '')} {direction}".strip()


def facts(result: "Result") -> dict[str, str]:
    if result.tables is not None:
        return result.tables.facts()
    return {"Sizes": result.about} if result.about else {}


def measure(name: str) -> str:
    """A name may go on after a comma, as in "mrr, new pairs"."""
    first, comma, rest = name.partition(",")
    return _MEASURES.get(first, first) + comma + rest


def number(value: float | None, beside: float | None = None) -> str:
    """Four digits or so. A spread gets the decimals of the mean that it stands `beside`."""
    if value is None or not math.isfinite(value):
        return "—"
    size = abs(value if beside is None else beside)
    if size and not 1e-4 <= size < 1e12:
        return f"{value:.3e}"
    magnitude = math.floor(math.log10(size)) if size else -1
    return f"{value:,.{4 if -3 <= magnitude < 0 else max(0, 3 - magnitude)}f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def setting(value: Any) -> str:
    if isinstance(value, Iterable) and not isinstance(value, str | dict):
        return ", ".join(map(str, value)) or "none"
    return str(value)
