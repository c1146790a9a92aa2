"""Answers and comments between MathOverflow's users (Paranjape, Benson and Leskovec 2017)."""

from pathlib import Path

import numpy as np

from gnas_fast.datasets.events import sliced
from gnas_fast.datasets.source import Source, github
from gnas_fast.tasks import LinkData

_SLICE_SECONDS = 30 * 24 * 3600
_RELATIONS = {"a2q": "answers", "c2a": "comments_on_answer", "c2q": "comments_on_question"}
_HASHES = {
    "a2q": "1e160dcd3e685f7467f4869451899bae0299016080ae994895a900b57812ca78",
    "c2a": "bdfa7b71ba564c8b9307ae9892ab7138c35ac5a0e4a285cb9021d1e6598a27a4",
    "c2q": "ee99942bc234cb3596e93a5c49ce8e3bd82af6dcca4adb687f287b2eef5f0a3e",
}
SOURCE = Source(
    github(
        "USFDataVisualization/Persistent-Homology-On-Time-Varying-Graphs",
        "fb38be6585af192e481bab4efbae227d5b71ed23",
        "data",
    ),
    "mathoverflow",
    {f"sx-mathoverflow-{kind}.txt.gz": digest for kind, digest in _HASHES.items()},
)


def load(data_dir: Path | None) -> LinkData:
    """Slices of 30 days, counted back from the last event so that the test slice is whole."""
    folder = SOURCE.fetch(data_dir)
    tables = [np.loadtxt(folder / name, dtype=np.int64).T for name in SOURCE.files]
    everything = np.hstack(tables)
    users, end = np.unique(everything[:2]), everything[2].max()
    oldest = (end - everything[2].min()) // _SLICE_SECONDS
    events = {}
    for name, table in zip(_RELATIONS.values(), tables, strict=True):
        rows = table[:, table[0] != table[1]]  # a reply to oneself would be a free guess
        time = oldest - (end - rows[2]) // _SLICE_SECONDS
        events["user", name, "user"] = (*users.searchsorted(rows[:2]), time)
    return LinkData(sliced({"user": len(users)}, events), window=7, name="mathoverflow")
