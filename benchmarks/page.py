"""The tables and the chart of docs/benchmarks.md."""

import re
from pathlib import Path

from benchmarks import store
from gnas_fast.bench import tables
from gnas_fast.bench.names import OURS, Record, Results
from gnas_fast.bench.tables import Table, duration, ratio, size

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
CHART = PAGE.with_suffix(".svg")
UNMEASURED = "Not measured."
_MARKED = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _group(results: Results, name: str) -> list[Record]:
    return [record for record in results["records"] if record["group"] == name]


def growth(results: Results) -> Table:
    records, rows = _group(results, "growth"), []
    for title in dict.fromkeys(record["title"] for record in records):
        sized = sorted((r for r in records if r["title"] == title), key=lambda r: r["edges"])
        if len(sized) < 2:
            continue
        small, large = sized[0], sized[-1]
        row = [title, f"{small['edges']:,} → {large['edges']:,}"]
        for field, show in (("median", duration), ("peak_bytes", size)):
            row += [
                f"{show(small[field])} → {show(large[field])}",
                ratio(large[field], small[field]),
            ]
        rows.append(row)
    return Table("Growth", ["call", "edges", "time", "growth", "peak memory", "growth"], rows)


def commands(results: Results) -> Table:
    rows = [[r["title"], duration(r["median"])] for r in _group(results, "commands")]
    return Table("Commands", ["in a new process", "time"], rows)


def searches(results: Results) -> Table:
    rows = [
        [r["data"], r["method"], f"{r['search_epochs']:,}"]
        + [duration(r[field]) for field in ("search_seconds", "median")]
        for r in _group(results, "searches")
    ]
    return Table("Whole searches", ["data", "method", "epochs", "search", "whole command"], rows)


TABLES = tables.TABLES | {table.__name__: table for table in (growth, commands, searches)}


def _markdown(table: Table) -> str:
    lines = [table.header, ["---"] * len(table.header), *table.rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def filled(text: str, cpu: Results | None, gpu: Results | None) -> str:
    """`text`, with what lies between each pair of markers made anew."""

    def content(name: str) -> str:
        if name == "gpu":
            made = [make(gpu) for make in TABLES.values()] if gpu else []
            return "\n\n".join(f"### {t.title}\n\n{_markdown(t)}" for t in made if t.rows)
        if cpu is None:
            return ""
        if name == "chart":
            return f"![Speed-up over the fastest peer]({CHART.name})" if _bars(cpu) else ""
        table = TABLES[name](cpu)
        return _markdown(table) if table.rows else ""

    return _MARKED.sub(lambda m: f"{m[1]}\n{content(m[2]) or UNMEASURED}\n\n{m[3]}", text)


def _bars(results: Results) -> list[tuple[str, str, float]]:
    """Each case's family, label and speed-up."""
    return [
        (c.ours["case"].partition("-")[0], " · ".join(c.label), theirs / c.get(OURS))
        for group in ("layers", "batches")
        for c in tables.contests(results, group)
        if (theirs := c.get(c.best_peer()))
    ]


def draw_chart(results: Results, path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    families, labels, ratios = zip(*_bars(results), strict=True)
    colours = {"attention": "#2a6fb0", "mixed": "#1f9079", "conv": "#c9792b", "batch": "#8a6bb8"}
    with rc_context({"font.size": 9, "svg.hashsalt": "chart", "svg.fonttype": "none"}):
        figure = Figure(figsize=(9, 0.9 + 0.26 * len(labels)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(labels, ratios, 0.7, color=[colours[family] for family in families])
        axes.bar_label(bars, fmt="{:.1f}×", padding=3)
        axes.axvline(1, color="#444", linewidth=0.8, linestyle=":")
        axes.invert_yaxis()
        axes.margins(x=0.08, y=0.01)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
        found = results["machine"]
        axes.set_xlabel(f"{found['processor']}, threads: {found['threads']}")
        axes.set_title("Speed-up over the fastest peer, forward and backward", loc="left")
        figure.savefig(path, metadata={"Date": None})


def redraw() -> None:
    cpu, gpu = store.read("cpu"), store.read("cuda")
    PAGE.write_text(filled(PAGE.read_text("utf-8"), cpu, gpu), "utf-8")
    if cpu and _bars(cpu):
        draw_chart(cpu, CHART)
