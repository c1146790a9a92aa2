"""Results as tables."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gnas_fast.bench.names import FORWARD, OURS, PEERS, STEP, THREADS, Record, Results

MISSING = "n/a"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class Contest(NamedTuple):
    """The records of one case."""

    records: dict[tuple[str, str], Record]  # by contestant and mode

    @property
    def ours(self) -> Record:
        return self.records[OURS, STEP]

    @property
    def label(self) -> list[str]:
        return [self.ours["title"], self.ours["graph"]]

    def get(self, contestant: str, field: str = "median", mode: str = STEP) -> Any:
        return self.records.get((contestant, mode), {}).get(field)

    def best_peer(self, field: str = "median") -> str:
        measured = [name for name in PEERS if self.get(name, field) is not None]
        return min(measured, key=lambda name: self.get(name, field), default=MISSING)

    def backward(self, contestant: str) -> float | None:
        both, forward = self.get(contestant), self.get(contestant, mode=FORWARD)
        return both - forward if both and forward and both > forward else None

    def cell(self, contestant: str) -> str:
        return self.get(contestant, "failed") or duration(self.get(contestant))


def contests(results: Results, group: str) -> list[Contest]:
    cases: dict[str, Contest] = {}
    for record in results["records"]:
        if record["group"] == group:
            contest = cases.setdefault(record["case"], Contest({}))
            contest.records[record["contestant"], record["mode"]] = record
    found = [contest for contest in cases.values() if contest.get(OURS)]
    return sorted(found, key=lambda contest: contest.ours["title"].split()[0])


def figure(value: float) -> str:
    """Three digits, without an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value)), 0)}f}" if value > 0 else "0"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1e3 * seconds)} ms"


def size(count: int | None) -> str:
    return MISSING if count is None else f"{count / 1e6:,.1f} MB"


def ratio(above: float | None, below: float | None) -> str:
    return f"{above / below:.1f}×" if above and below else MISSING


def machine(results: Results) -> Table:
    found, limits = results["machine"], results["limits"]
    rows = [["card", found["card"]]] if "card" in found else []
    rows += [
        ["processor", f"{found['processor']} ({found['instructions']}), {found['system']}"],
        ["threads", str(found["threads"])],
        ["copy bandwidth", f"{figure(limits['bytes_per_second'] / 1e9)} GB/s"],
        ["float32 matrix product", f"{figure(limits['flops_per_second'] / 1e9)} GFLOP/s"],
        ["versions", ", ".join(" ".join(pair) for pair in found["versions"].items())],
    ]
    return Table("Machine", ["what", "found"], rows)


def _steps(title: str, found: list[Contest]) -> Table:
    rows = []
    for c in found:
        best = c.best_peer()
        others = [name for name in PEERS if name != best and (name, STEP) in c.records]
        rows.append(
            [
                *c.label,
                c.cell(OURS),
                f"{best}: {c.cell(best)}" if c.get(best) else MISSING,
                ratio(c.get(best), c.get(OURS)),
                "; ".join(f"{name}: {c.cell(name)}" for name in others),
            ]
        )
    header = ["layer", "graph", OURS, "fastest peer", "speed-up", "other peers"]
    width = len(header) - (not any(row[-1] for row in rows))
    return Table(title, header[:width], [row[:width] for row in rows])


def layers(results: Results) -> Table:
    return _steps("Forward and backward", contests(results, "layers"))


def batches(results: Results) -> Table:
    return _steps("A new graph every step", contests(results, "batches"))


def passes(results: Results) -> Table:
    def cells(c: Contest) -> Iterator[str]:
        fastest, leanest = c.best_peer(), c.best_peer("peak_bytes")
        for ours, theirs in (
            (c.get(OURS, mode=FORWARD), c.get(fastest, mode=FORWARD)),
            (c.backward(OURS), c.backward(fastest)),
        ):
            yield from (duration(ours), ratio(theirs, ours))
        ours, theirs = c.get(OURS, "peak_bytes"), c.get(leanest, "peak_bytes")
        yield from (size(ours), size(theirs))

    header = ["layer", "graph", "forward", "speed-up", "backward", "speed-up", "memory", "peer's"]
    rows = [[*c.label, *cells(c)] for c in contests(results, "layers")]
    return Table("Each pass, and peak memory", header, rows)


def threads(results: Results) -> Table:
    one, two = THREADS
    rows = [
        [*c.label, c.cell(one), c.cell(two), ratio(c.get(one), c.get(two))]
        for c in contests(results, "layers")
        if c.get(one)
    ]
    return Table("Threads", ["layer", "graph", one, two, "speed-up"], rows)


def limits(results: Results) -> Table:
    bandwidth, rate = (results["limits"][f"{unit}_per_second"] for unit in ("bytes", "flops"))

    def cells(record: Record) -> list[str]:
        least, gathered, flops = (
            record[name] / record["median"] for name in ("least_bytes", "gathered_bytes", "flops")
        )
        share, bound = max((least / bandwidth, "memory"), (flops / rate, "arithmetic"))
        return [
            figure(least / 1e9),
            figure(flops / 1e9),
            f"{share:.0%} of {bound}",
            f"{figure(gathered / 1e9)} ({gathered / bandwidth:.0%} of a copy)",
        ]

    header = ["layer", "graph", "least GB/s", "GFLOP/s", "nearer limit", "gathered GB/s"]
    rows = [[*c.label, *cells(c.ours)] for c in contests(results, "layers")]
    return Table("Distance from the machine's limits", header, rows)


TABLES: dict[str, Callable[[Results], Table]] = {
    table.__name__: table for table in (machine, layers, passes, batches, threads, limits)
}
