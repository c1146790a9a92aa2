"""What the user should know about their data, or about a prediction."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables.goal import Goal
from gnas_fast.tables.pair_goal import PairGoal
from gnas_fast.tables.times import NEVER


def of_data(goal: Goal) -> Iterator[str]:
    layout = goal.layout
    for node_type, ids in layout.ids.items():
        yield from _twins(node_type, ids)
    if (slicing := layout.fitted.slicing) is None or not (counts := layout.counts()).any():
        return
    ticks = [np.asarray(table["time"]) for table in layout.records.edges]
    if early := sum(int(((x != NEVER) & (x < slicing.start(0))).sum()) for x in ticks):
        yield f"{early:,} events lie far before the others, and join the first slice"
    if empty := int((counts == 0).sum()):
        yield f"{empty:,} of the {len(counts):,} slices hold no event"
    if layout.unfilled and isinstance(goal, PairGoal):
        yield "the last slice is only partly filled; to predict, slices are cut back from its end"


def of_prediction(goal: Goal) -> Iterator[str]:
    layout, window = goal.layout, goal.choices.get("window", 0)
    if layout.temporal and goal.held:
        yield f"this is as of {layout.start(layout.length)}, for a slice of {layout.fitted.slicing}"
        counts = layout.counts()
        if counts.any() and (empty := int((counts[-window:] == 0).sum())):
            yield f"{empty} of the last {window} slices hold no event; is some data missing?"


def _twins(node_type: str, ids: pa.Array) -> Iterator[str]:
    """Ids that look the same are kept apart, since they are returned as given."""
    if pc.all(pc.string_is_ascii(ids)).as_py():
        return
    codes = np.asarray(pc.utf8_normalize(ids, "NFKC").dictionary_encode().indices)
    if (twice := np.flatnonzero(np.bincount(codes)[codes] > 1)).size:
        one, other, *_ = ids.filter(codes == codes[twice[0]]).to_pylist()
        yield f"the {node_type} ids {one!a} and {other!a} look alike, but are two nodes"
