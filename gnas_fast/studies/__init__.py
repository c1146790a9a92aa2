"""The papers' studies and this library's own, each a table of searches."""

from gnas_fast.studies import static, temporal
from gnas_fast.studies.runner import reproduce
from gnas_fast.studies.study import Row, Study

STUDIES: dict[str, Study] = {
    **static.STUDIES,
    **temporal.STUDIES,
}

__all__ = ["STUDIES", "Row", "Study", "reproduce"]
