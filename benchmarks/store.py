"""The results files: one for the CPU, and one for a GPU."""

import json
from pathlib import Path

from gnas_fast.bench.names import Record, Results

FILES = {
    "cpu": Path(__file__).with_name("results.json"),
    "cuda": Path(__file__).with_name("results-gpu.json"),
}


def read(device: str) -> Results | None:
    return json.loads(FILES[device].read_text("utf-8")) if FILES[device].exists() else None


def write(device: str, results: Results) -> None:
    FILES[device].write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")


def check_same_machine(earlier: Results, results: Results) -> None:
    for name, old in earlier["machine"].items():
        if (new := results["machine"].get(name)) != old:
            raise ValueError(f"cannot merge: {name} is {new}, but the saved results have {old}")


def merged(results: Results, records: list[Record]) -> Results:
    """A new record takes the place of the one for the same trial."""
    by_trial = {
        (record["case"], record.get("contestant"), record.get("mode")): record
        for record in [*results["records"], *records]
    }
    return results | {"records": list(by_trial.values())}
