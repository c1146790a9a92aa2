"""The studies on temporal graphs: those of the DHGAS paper, and this library's defaults."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from gnas_fast.runs import Result
from gnas_fast.studies.study import Row, Study
from gnas_fast.tasks import Data

_BASELINES = ("MLP", "GCN", "GAT", "RGCN", "HGT", "HTGNN")
_BUDGETS = (4, 8, 10, 20, 40)
_TIMED_PASSES = 20
_PAPER_DATA = ("aminer", "ecomm", "covid", "dblp")  # the last has no published figures
_PUBLISHED = {
    "GCN": ("73.84 ± 0.06", "77.94 ± 0.22", "846 ± 101"),
    "GAT": ("80.84 ± 0.96", "78.49 ± 0.31", "821 ± 91"),
    "RGCN": ("82.75 ± 0.12", "82.27 ± 0.51", "833 ± 95"),
    "HGT": ("78.43 ± 1.81", "81.09 ± 0.52", "805 ± 88"),
    "DyHATR": ("74.24 ± 2.09", "71.69 ± 0.90", "643 ± 36"),
    "HGT+": ("85.60 ± 0.12", "76.68 ± 0.85", ""),
    "HTGNN": ("78.08 ± 0.80", "76.78 ± 6.37", "555 ± 34"),
    "GraphNAS": ("81.61 ± 0.98", "79.37 ± 0.21", "820 ± 43"),
    "DiffMG": ("85.04 ± 0.30", "81.69 ± 0.06", "629 ± 63"),
    "DHGAS": ("88.13 ± 0.18", "86.56 ± 0.58", "536 ± 43"),
}


def _main_rows(data: str) -> Iterator[Row]:
    for model in ("MLP", *_PUBLISHED):
        published = dict(zip(_PAPER_DATA, _PUBLISHED.get(model, ()), strict=False)).get(data, "")
        if model in (*_BASELINES, "DHGAS"):
            yield Row(data, model, model.lower(), "paper", published=published)
        elif published:
            yield Row(data, model, published=published, runnable=False)


def _default_rows(data: str) -> Iterator[Row]:
    default = Row(data, "default")
    yield default
    yield Row(data, "DHGAS, paper preset", preset="paper")
    yield Row(data, "random search, equal time", "random", as_long_as=default)
    yield from (Row(data, model, model.lower()) for model in _BASELINES)


def _on_aminer(label: str, budget: int, method: str = "dhgas", **settings: Any) -> Row:
    return Row(
        "aminer", f"{label}, budget {budget}", method, "paper", settings | {"budget": budget}
    )


def latency(result: Result, data: Data) -> float:
    """The median milliseconds of the test split's forward pass, with its plan made."""
    if result.model is None:
        return float("nan")
    model, seconds = result.model.eval(), []
    plan = model.plan(data.task(next(model.parameters()).device).test.query)
    with torch.no_grad():
        for _ in range(_TIMED_PASSES):
            start = time.perf_counter()
            for rows in model(plan).values():
                rows.cpu()  # waits for a GPU
            seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds)


def draw_curve(records: Sequence[Mapping[str, Any]], folder: Path) -> None:
    """Score against latency, as `curve.svg`, if matplotlib is installed."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        return
    points = {
        r["model"]: (r["latency, ms"], statistics.mean(r["test"])) for r in records if r["test"]
    }
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*zip(*points.values(), strict=True), marker="o")
    for label, point in points.items():
        axes.annotate(label, point, xytext=(4, -10), textcoords="offset points", fontsize=8)
    axes.set(xlabel="latency, ms", ylabel="test AUC")
    figure.savefig(folder / "curve.svg")


_SPACES: dict[str, dict[str, Any]] = {
    "full space": {},
    "no temporal blocks": {"temporal": False},
    "nor types": {"temporal": False, "node_prototypes": 1, "relation_prototypes": 1},
}
_SEARCHES = {"DHGAS": "dhgas", "DARTS": "darts", "β-DARTS": "beta-darts", "random": "random"}
_NAMED = {"GAT": "gat", "HGT": "hgt", "temporal self-attention": "temporal", "MLP": "mlp"}

STUDIES = {
    "dhgas": Study(
        "DHGAS and its baselines",
        [row for data in _PAPER_DATA for row in _main_rows(data)],
        runs=5,
        remark="The published figures do not compare directly: Ecomm's days were not in time "
        "order there, Aminer had other features, and the COVID-19 cases another provider.",
    ),
    "dhgas-budget": Study(
        "DHGAS: score against latency, by budget",
        [_on_aminer("DHGAS", budget) for budget in _BUDGETS],
        runs=3,
        columns={"latency, ms": latency},
        draw=draw_curve,
    ),
    "dhgas-spaces": Study(
        "DHGAS: smaller spaces, and named architectures",
        [
            *(_on_aminer(name, k, **more) for k in (20, 40) for name, more in _SPACES.items()),
            *(Row("aminer", label, f"dhga-{name}", "paper") for label, name in _NAMED.items()),
        ],
        runs=3,
    ),
    "dhgas-searches": Study(
        "DHGAS: other searches of its space",
        [_on_aminer(label, k, method) for k in _BUDGETS for label, method in _SEARCHES.items()],
        runs=3,
    ),
    "temporal": Study(
        "The default on temporal graphs",
        [row for data in (*_PAPER_DATA, "mathoverflow") for row in _default_rows(data)],
        runs=3,
    ),
}
