"""`gnas-fast predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gnas_fast.cli import table_options


@table_options.of_files
def predict(
    run: Annotated[Path, Argument(help="The folder of a search on tables.")],
    data: Annotated[
        list[str] | None,
        Option(
            metavar="[TABLE=]FILE",
            help="Newer rows, or the whole longer history. Repeatable. By default, the search's.",
        ),
    ] = None,
    top: Annotated[
        int | None, Option(help="How many targets to give for each source; by default 10.")
    ] = None,
    pairs: Annotated[Path | None, Option(help="A table of the pairs to score.")] = None,
    nodes: Annotated[
        str | None, Option(help="The nodes, or the sources, to answer for: a table, or ID,ID.")
    ] = None,
    embeddings: Annotated[
        bool, Option("--embeddings", help="Give each node's embedding, not predictions.")
    ] = False,
    out: Annotated[
        Path | None, Option(help="A .csv, .tsv or .parquet file. By default, standard output.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file of --out.")] = False,
    *,
    described: dict[str, Any],
) -> None:
    """Predict with a saved run, under the tables' own ids and column names."""
    import gnas_fast as gf
    from gnas_fast.tables import output
    from gnas_fast.tables.newer import list_input_paths

    newer = table_options.named_files(data or [])
    if out is not None:
        files = [next(iter(x.values())) if isinstance(x, dict) else x for x in newer]
        inputs = [Path(x).expanduser() for x in [*files, pairs, nodes] if x]
        output.check_destination(out, overwrite, [*inputs, *list_input_paths(newer)])
    asked = {"top": top, "pairs": pairs, "nodes": nodes}
    asked = {name: value for name, value in asked.items() if value is not None}
    if embeddings and asked:
        raise ValueError(f"--embeddings gives every node's, so it takes no --{min(asked)}")
    result = gf.load(run)
    if result.tables is None:
        raise ValueError(f"{run} was not searched on tables; in Python, use gf.load(...).predict")
    answer = (result.embed if embeddings else result.predict)(newer or None, **asked, **described)
    for note in answer.attrs["notes"]:
        print(f"Note: {note}", file=sys.stderr)
    if out is None:
        sys.stdout.buffer.write(output.as_csv(answer))
    else:
        output.write(answer, out, overwrite)
        print(f"Wrote {len(answer):,} rows to {out}", file=sys.stderr)
