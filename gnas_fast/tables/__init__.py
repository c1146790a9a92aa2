"""Users' tables in, and predictions under their own ids out.

The command line reads `options` to build its help, so importing this package loads nothing heavy.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gnas_fast.tables.tables import Tables, read

__all__ = ["Tables", "read"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gnas_fast.tables import tables

    return getattr(tables, name)
