"""Phrases that messages and descriptions share."""

from collections.abc import Sequence


def some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
