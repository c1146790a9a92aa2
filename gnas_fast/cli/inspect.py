"""`gnas-fast inspect`."""

from typing import Annotated, Any

from typer import Argument

from gnas_fast.cli import options, table_options


@table_options.of_tables
def inspect(
    files: Annotated[list[str], Argument(help="A table file of edges, its parts, or a TOML file.")],
    data_dir: options.DataDir = None,
    *,
    described: dict[str, Any],
) -> None:
    """Show how tables are understood, and what a search on them would cost."""
    print(table_options.read(files, data_dir, described))
