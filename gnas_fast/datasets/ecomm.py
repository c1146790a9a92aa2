"""Ten days of shoppers' actions (Xue et al. 2020, from Alibaba Tianchi), in time order."""

from pathlib import Path

import numpy as np
import torch

from gnas_fast.datasets.source import Source, github
from gnas_fast.graph import TemporalGraph
from gnas_fast.tasks import LinkData

_FILE = "ecomm_edge_train.txt"
_ACTIONS = {1: "click", 2: "buy", 3: "cart", 4: "favorite"}
SOURCE = Source(
    github("skx300/DyHATR", "af8e7795724b4ccdc9cc92051cc6582ecb89a635", "dataset/ecomm"),
    "ecomm",
    {_FILE: "479af25632faa3299328758509bbb297bef3b1f2f1c09666b1a0ff60c63b8055"},
)


def load(data_dir: Path | None) -> LinkData:
    return read(SOURCE.fetch(data_dir) / _FILE)


def read(path: Path) -> LinkData:
    """Rows of user, item, action and yyyymmdd, in any order."""
    events = np.loadtxt(path, dtype=np.int64)
    user, item, action, date = events[np.lexsort(events.T)].T
    (users, user), (items, item) = (np.unique(ids, return_inverse=True) for ids in (user, item))
    pairs = np.stack([user, item])
    slices = [
        {
            ("user", name, "item"): torch.from_numpy(pairs[:, (date == day) & (action == code)])
            for code, name in _ACTIONS.items()
        }
        for day in np.unique(date)
    ]
    graph = TemporalGraph({"user": len(users), "item": len(items)}, slices)
    return LinkData(graph, window=7, name="ecomm")
