"""A study's results as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

from gnas_fast.runs import Result
from gnas_fast.runs.summary import spread
from gnas_fast.studies.study import Study

Record = Mapping[str, Any]  # a row of table.json


def measures(result: Result) -> dict[str, Any]:
    return {
        "metric": result.metric,
        "lower_is_better": result.lower_is_better,
        "validation": result.validation,
        "test": result.test,
        "search_seconds": result.search_seconds + result.choice_seconds,
        "retrain_seconds": result.retrain_seconds,
        "finalist": result.finalist if result.finalists else None,
        "baselines": result.baselines,
    }


def markdown(study: Study, records: Sequence[Record]) -> str:
    header = ["data", "model", "metric", "seeds", "validation", "test", "published"]
    header += ["search, s", "retraining, s", *study.columns]
    rows = [
        [cells.get(name, "") for name in header]
        for cells in (_cells(record, study) for record in _with_baselines(records))
    ]
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([f"## {study.title}", "", *lines, "", study.remark]).rstrip() + "\n"


def _with_baselines(records: Sequence[Record]) -> list[Record]:
    """Each data set's rows, then the baselines that its runs reported and that have no row."""
    rows: list[Record] = []
    for data in dict.fromkeys(record["data"] for record in records):
        own = [record for record in records if record["data"] == data]
        baselines = {
            name: {key: record[key] for key in ("data", "metric", "lower_is_better")}
            | {"model": name, "test": [score]}
            for record in own
            for name, score in record.get("baselines", {}).items()
            if name not in (other["model"].lower() for other in own)
        }
        rows += [*own, *baselines.values()]
    return rows


def _cells(record: Record, study: Study) -> dict[str, str]:
    cells = {name: record.get(name, "") for name in ("data", "model", "metric", "published")}
    scale = 1 if record.get("lower_is_better") else 100  # errors as they are, shares in percent
    for split in ("validation", "test"):
        if record.get(split):
            cells[split] = spread([scale * score for score in record[split]], digits=2)
    if "search_seconds" in record:
        cells["seeds"] = str(len(record["test"]))
        cells["search, s"] = f"{record['search_seconds']:.0f}"
        cells["retraining, s"] = f"{record['retrain_seconds']:.0f}"
        cells |= {name: f"{record[name]:.4g}" for name in study.columns}
        if record["finalist"]:
            cells["model"] += f" ({record['finalist']})"
    return cells
