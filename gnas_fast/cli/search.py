"""`gnas-fast search`."""

import sys
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from gnas_fast.cli import options, table_options

_INTERRUPTED = 130


@table_options.of_tables
def search(
    data: Annotated[
        list[str],
        Argument(
            help="A CSV or Parquet file of edges, its parts, or a TOML file. Or a data set: demo, "
            "cora, citeseer, pubmed, actor, ecomm, aminer, dblp, covid or mathoverflow."
        ),
    ],
    budget: Annotated[
        str | None, Option(help="The time for the whole run, such as 90s, 5m or 1h30m.")
    ] = None,
    out: Annotated[Path | None, Option(help="Save the run and its report in this folder.")] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a run that --out already holds.")
    ] = False,
    resume: Annotated[
        bool, Option("--resume", help="Carry on with the run that --out holds.")
    ] = False,
    method: Annotated[
        str | None,
        Option(
            help="By default dss for a static graph and dhgas for a temporal one. "
            "Also random, and baselines such as gcn."
        ),
    ] = None,
    preset: Annotated[
        str | None, Option(help="default, or paper for the published settings.")
    ] = None,
    runs: Annotated[int, Option(help="Seeds to retrain on; 0 stops after the search.")] = 3,
    architecture: Annotated[
        Path | None,
        Option(metavar="RUN", help="Retrain this saved run's architecture, in place of a search."),
    ] = None,
    refit: Annotated[
        bool | None, Option(help="Train once more on all the data. By default, for tables.")
    ] = None,
    ray: Annotated[
        str | None,
        Option(metavar="ADDRESS", help="Run independent work on this Ray cluster, or on 'local'."),
    ] = None,
    seed: options.Seed = 0,
    device: options.Device = "cpu",
    data_dir: options.DataDir = None,
    settings: options.Settings = None,
    quiet: options.Quiet = False,
    *,
    described: dict[str, Any],
) -> None:
    """Search for an architecture, retrain it and print what was found."""
    start = time.monotonic()
    try:
        import gnas_fast as gf
        from gnas_fast.pipeline import TimeBudget
        from gnas_fast.runs.folder import check_destination
        from gnas_fast.searches.clock import seconds_in

        with options.parsed(settings) as changes:
            seconds = seconds_in(budget)
            if out is not None and not resume:
                check_destination(out, overwrite)
            loaded = _load(data, data_dir, described)
            result = gf.search(
                loaded,
                method,
                preset=preset,
                runs=runs,
                seed=seed,
                device=device,
                architecture=architecture,
                time_budget=TimeBudget(seconds, time.monotonic() - start),
                refit=refit,
                out=out,
                overwrite=overwrite,
                resume=resume,
                ray=ray,
                progress=not quiet,
                **changes,
            )
    except KeyboardInterrupt:
        how = "run the same command with --resume" if out else "give --out next time, then --resume"
        print(f"Interrupted. To carry on from where it stopped, {how}.", file=sys.stderr)
        raise Exit(_INTERRUPTED) from None
    print(result)
    if out is not None:
        print(f"Saved in {out}; the report is {out / 'report.html'}")


def _load(data: list[str], data_dir: Path | None, described: dict[str, Any]) -> Any:
    from gnas_fast import datasets

    name = data[0]
    is_file = len(data) > 1 or bool(Path(name).suffix) or Path(name).is_file()
    if is_file or (described and name.lower() not in datasets.NAMES):
        return table_options.read(data, data_dir, described)
    if described:
        raise ValueError(f"--{min(described)} describes a file, but {name} is a named data set")
    return datasets.load(name, data_dir)
