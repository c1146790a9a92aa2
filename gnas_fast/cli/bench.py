"""`gnas-fast bench`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option


def bench(
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
    every_case: Annotated[
        bool, Option("--all", help="Run every case; it takes minutes and several GB.")
    ] = False,
    only: Annotated[
        str | None, Option(help="Run the cases whose name holds this, as in attention or paper.")
    ] = None,
    compiled: Annotated[
        bool, Option("--compile", help="Add a peer under torch.compile, at the papers' sizes.")
    ] = False,
    seconds: Annotated[float, Option(min=0, help="Time each contestant for this long.")] = 0.4,
    out: Annotated[Path | None, Option(help="Also save the figures in this new JSON file.")] = None,
) -> None:
    """Time the layers beside plain PyTorch, and PyTorch Geometric if it is installed."""
    from rich import box
    from rich.console import Console
    from rich.progress import track
    from rich.table import Column, Table

    from gnas_fast.bench import machine
    from gnas_fast.bench.cases import CASES
    from gnas_fast.bench.measure import plain_timer
    from gnas_fast.bench.tables import TABLES
    from gnas_fast.bench.trials import trials
    from gnas_fast.extras import PYG_INSTALL_COMMAND, get_pyg_error

    place = machine.usable_device(device)
    cases = [case for case in CASES if (only in case.name if only else every_case or case.quick)]
    chosen = list(trials(cases, place, compiled))
    if not chosen:
        names = dict.fromkeys(trial.case.name for trial in trials(CASES, place))
        raise ValueError(f"no case's name holds {only!r}; the cases are {', '.join(names)}")
    if out is not None and (out.exists() or not out.parent.is_dir()):
        raise ValueError(f"--out must name a new file in an existing folder, not {out}")

    # The bar is redrawn only between trials, so that it takes no time from them.
    shown = track(
        chosen, "Timing", auto_refresh=False, console=Console(stderr=True), transient=True
    )
    results = {
        "machine": machine.describe(place),
        "limits": machine.limits(place),
        "records": [trial.run(plain_timer, seconds) for trial in shown],
    }
    if out is not None:
        out.write_text(json.dumps(results, indent=1) + "\n")
    console = Console()
    console.width = console.width if console.is_terminal else 160
    for title, header, rows in (make(results) for make in TABLES.values()):
        columns = (Column(name, overflow="fold") for name in header)
        table = Table(*columns, title=title, title_justify="left", box=box.SIMPLE)
        for row in rows:
            table.add_row(*row)
        if rows:
            console.print(table)
    if get_pyg_error() is not None:
        print(f"To add PyTorch Geometric's layers, on Python 3.14: {PYG_INSTALL_COMMAND}")
