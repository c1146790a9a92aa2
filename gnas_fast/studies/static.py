"""The tables of the DSS paper (Li, Wen, Wang and Xu 2021), and this library's default."""

from collections.abc import Iterator
from dataclasses import replace

from gnas_fast.searches.static import BASELINES
from gnas_fast.studies.study import Row, Study

_CITATIONS = ("cora", "citeseer", "pubmed")
_TUNED = {"trials": 30}
_SEEDS = 10

# Published test accuracy on cora, citeseer and pubmed
_SEMI = {
    "GCN": ("81.4 ± 0.5", "70.9 ± 0.5", "79.0 ± 0.4"),
    "GAT": ("83.0 ± 0.7", "72.5 ± 0.7", "79.0 ± 0.3"),
    "ARMA": ("82.8 ± 0.6", "72.3 ± 1.1", "78.8 ± 0.3"),
    "APPNP": ("83.3 ± 0.1", "71.8 ± 0.4", "80.2 ± 0.2"),
    "H-GCN": ("79.8 ± 1.2", "70.0 ± 1.3", "78.4 ± 0.6"),
    "AGNN": ("83.6 ± 0.3", "73.8 ± 0.7", "79.7 ± 0.4"),
    "GraphNAS": ("83.7 ± 0.4", "73.5 ± 0.3", "80.5 ± 0.3"),
    "DSS": ("83.9 ± 0.3", "73.3 ± 0.3", "80.3 ± 0.2"),
}
_FULL = {
    "GCN": ("90.2 ± 0.0", "80.0 ± 0.3", "87.8 ± 0.2"),
    "GAT": ("89.5 ± 0.3", "78.6 ± 0.3", "86.5 ± 0.6"),
    "ARMA": ("89.8 ± 0.1", "79.9 ± 0.6", "88.1 ± 0.2"),
    "APPNP": ("90.4 ± 0.2", "79.2 ± 0.4", "87.4 ± 0.3"),
    "H-GCN": ("89.7 ± 0.4", "79.2 ± 0.5", "88.0 ± 0.5"),
    "GraphNAS": ("90.6 ± 0.3", "81.2 ± 0.5", "91.2 ± 0.3"),
    "DSS": ("91.0 ± 0.2", "81.4 ± 0.4", "88.2 ± 0.4"),
}
_SPACES = {
    "fixed-space": ("83.4 ± 0.2", "71.8 ± 0.2", "78.9 ± 0.3"),
    "random-space": ("82.7 ± 0.9", "71.2 ± 0.2", "79.2 ± 0.2"),
    "dss": ("83.9 ± 0.3", "72.2 ± 0.3", "80.3 ± 0.2"),
}
# (M, K) -> on cora's public and full split
_SUBSETS = {
    (8, 1): ("82.2 ± 0.3", "91.0 ± 0.2"),
    (8, 3): ("82.8 ± 0.3", "91.1 ± 0.1"),
    (10, 1): ("82.6 ± 0.4", "90.8 ± 0.3"),
    (10, 3): ("83.9 ± 0.3", "91.0 ± 0.2"),
}


def _on_full_split(row: Row, published: str) -> Row:
    """As in the paper, the cell comes from the search on the public split."""
    return replace(row, data=f"{row.data}-full", published=published, architecture_of=row)


def _comparison() -> Iterator[Row]:
    runnable = [baseline.name for baseline in BASELINES]
    for column, name in enumerate(_CITATIONS):
        dss = Row(name, "DSS", "dss", "paper", _TUNED, _SEMI["DSS"][column])
        for figures, last in ((_SEMI, dss), (_FULL, _on_full_split(dss, _FULL["DSS"][column]))):
            for label in (label for label in figures if label != "DSS"):
                method, published = label.lower(), figures[label][column]
                yield Row(
                    last.data, label, method, published=published, runnable=method in runnable
                )
            yield last


def _spaces() -> Iterator[Row]:
    for column, name in enumerate(_CITATIONS):
        for method, figures in _SPACES.items():
            yield Row(name, method, method, "paper", _TUNED, figures[column])


def _subsets() -> Iterator[Row]:
    for (subset, keep), (semi, full) in _SUBSETS.items():
        settings = _TUNED | {"subset": subset, "keep": keep}
        row = Row("cora", f"M = {subset}, K = {keep}", "dss", "paper", settings, semi)
        yield from (row, _on_full_split(row, full))


def _default() -> Iterator[Row]:
    published = dict(zip(_CITATIONS, _SEMI["DSS"], strict=True))
    for name in ("cora", "citeseer", "actor"):
        yield (default := Row(name, "default"))
        yield Row(name, "paper preset", preset="paper", published=published.get(name, ""))
        yield Row(name, "random search, equal time", "random", as_long_as=default)
        for baseline in BASELINES:
            yield Row(name, baseline.name.upper(), baseline.name)


STUDIES = {
    "dss": Study("DSS beside other models", list(_comparison()), _SEEDS),
    "dss-spaces": Study("DSS in a fixed, a random and the dynamic space", list(_spaces()), _SEEDS),
    "dss-subsets": Study("DSS with other subset sizes M and K", list(_subsets()), _SEEDS),
    "static": Study("The default on static graphs", list(_default()), _SEEDS),
}
