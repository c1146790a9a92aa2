"""Run the benchmarks, save the results and redraw docs/benchmarks.md from them."""

import argparse
import sys
from pathlib import Path

import pytest

from benchmarks import page, store
from gnas_fast.bench.names import Record


class Collector:
    """A pytest plugin that keeps what each benchmark recorded."""

    def __init__(self) -> None:
        self.records: list[Record] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" and report.passed:
            self.records += [dict(record) for _, record in report.user_properties]


def run(device_name: str, only: str | None, options: list[str]) -> int:
    from gnas_fast.bench import machine

    device = machine.usable_device(device_name)
    results = {"machine": machine.describe(device), "limits": machine.limits(device), "records": []}
    if only and (earlier := store.read(device_name)):
        store.check_same_machine(earlier, results)
        results |= {name: earlier[name] for name in ("limits", "records")}  # measured together
    collector = Collector()
    options = [*options, f"--device={device_name}", "--benchmark-quiet", "-k", only or ""]
    status = pytest.main([str(Path(__file__).parent), *options], plugins=[collector])
    if collector.records:
        store.write(device_name, store.merged(results, collector.records))
    return status


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="Also: --compile, --searches, --seconds S, --minutes M, and pytest's own options.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", choices=store.FILES, default="cpu")
    parser.add_argument("--only", help="rerun what this pytest -k expression picks, and merge it")
    parser.add_argument("--redraw", action="store_true", help="redraw the docs; run nothing")
    given, options = parser.parse_known_args()
    try:
        status = 0 if given.redraw else run(given.device, given.only, options)
    except ValueError as error:
        sys.exit(f"error: {error}")
    page.redraw()
    return status


if __name__ == "__main__":
    sys.exit(main())
