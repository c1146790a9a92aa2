"""The `gnas-fast` command. Commands import the library when they run, so `--help` is quick."""

import sys

import typer

from gnas_fast.cli.bench import bench
from gnas_fast.cli.doctor import doctor
from gnas_fast.cli.inspect import inspect
from gnas_fast.cli.predict import predict
from gnas_fast.cli.reproduce import reproduce
from gnas_fast.cli.search import search

app = typer.Typer(
    help="Graph neural architecture search on fused kernels.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(inspect)
app.command()(search)
app.command()(predict)
app.command()(reproduce)
app.command()(doctor)
app.command()(bench)


def main() -> None:
    try:
        app()
    except (ValueError, OSError, FloatingPointError, MemoryError, ImportError) as error:
        sys.exit(f"error: {str(error) or type(error).__name__}")
