"""A result as one HTML page, which needs no network and no script."""

from gnas_fast.report.render import page

__all__ = ["page"]
