"""DBLP's four-area set, with years from the authors of DyHNet: each author's research area."""

from pathlib import Path
from typing import Any

import numpy as np

from gnas_fast.datasets.events import sliced
from gnas_fast.datasets.source import Source, github
from gnas_fast.tasks import TemporalNodeData

_YEARS = (1997, 2008)  # earlier papers join the first slice; the few later dates are faulty
SOURCE = Source(
    github("hoangntc/DyHNet", "fa0c2ebd28899d3daa0a636e9f3788702e25ef9b", "dataset/dblp_four_area"),
    "dblp",
    {
        "author_label.txt": "0930fc9116caccc64e6a07a54164dfc9d2e21c9ed6e620f464a2b687b6e88281",
        "paper_author.txt": "8d5e93dd298b4ab5ac9e800405599a0ccad250f16028efe78b3e7e1ac16fde74",
        "paper_conf.txt": "43dfb296928f09d71b1e938fa34b952e1c7e280dd06d2b1e3ef8c5d5762beb86",
        "paper_term.txt": "e8f22b835c51b9cd85f4ee7c8158db06f644dcae95660e9e822f69cd1df0ee18",
        "paper_year.txt": "b0da1c1b359fb2818a24aa6ac386a7b0f28284bd171b37b5c0ed2bd36ccc65f9",
    },
)


def load(data_dir: Path | None) -> TemporalNodeData:
    folder = SOURCE.fetch(data_dir)

    def columns(name: str) -> Any:
        path = folder / f"{name}.txt"
        rows = np.loadtxt(path, np.int64, None, "\t", usecols=(0, 1), encoding="latin-1")
        return rows[rows[:, 0].argsort()].T

    papers, year = columns("paper_year")
    time = year.clip(*_YEARS) - _YEARS[0]
    ids, events = {"paper": papers}, {}
    for other, relation in {"author": "by", "conf": "at", "term": "uses"}.items():
        paper, end = columns(f"paper_{other}")
        ids[other], end = np.unique(end, return_inverse=True)
        paper = papers.searchsorted(paper)
        events["paper", relation, other] = (paper, end, time[paper])
    labelled, area = columns("author_label")
    y = np.full(len(ids["author"]), -1)
    y[ids["author"].searchsorted(labelled)] = area
    graph = sliced({name: len(nodes) for name, nodes in ids.items()}, events)
    data = TemporalNodeData(graph, "author", y, window=len(graph), name="dblp")
    data.paper_settings = {"relation_prototypes": 5, "epochs": 20}  # those published for Yelp
    return data
