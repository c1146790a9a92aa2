"""`gnas-fast reproduce`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gnas_fast.cli import options


def reproduce(
    study: Annotated[str | None, Argument(help="Leave it out to list the studies.")] = None,
    data: Annotated[
        list[str] | None, Option(help="Run only this data set's rows. Repeatable.")
    ] = None,
    runs: Annotated[
        int | None, Option(help="Seeds to retrain on, in place of the study's.")
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    data_dir: options.DataDir = None,
    out: Annotated[
        Path | None, Option(help="Where the runs and the table go; by default runs/STUDY.")
    ] = None,
    settings: options.Settings = None,
    quiet: options.Quiet = False,
) -> None:
    """Run a study and write its table. Rows that --out already holds are not run again."""
    from gnas_fast import studies

    if study is None:
        for name, entry in studies.STUDIES.items():
            print(f"{name:16} {entry.title}")
        return
    if study not in studies.STUDIES:
        raise ValueError(f"there is no study {study!r}; choose from {', '.join(studies.STUDIES)}")

    def announce(row: studies.Row) -> None:
        if not quiet:
            print(f"{row.data}: {row.label}", file=sys.stderr)

    folder = out or Path("runs", study)
    with options.parsed(settings) as changes:
        table = studies.reproduce(
            studies.STUDIES[study],
            folder,
            only=data or (),
            runs=runs,
            seed=seed,
            device=device,
            data_dir=data_dir,
            settings=changes,
            progress=not quiet,
            announce=announce,
        )
    print(f"{table}\nSaved in {folder}")
