"""A search's result, and its form on disk."""

from gnas_fast.runs.result import Result, load

__all__ = ["Result", "load"]
