"""A PyG object to predict on, read as the one that a model was trained on."""

from collections.abc import Mapping
from typing import Any

import torch

from gnas_fast.datasets.pyg.convert import from_pyg
from gnas_fast.datasets.pyg.labels import MASK_NAMES
from gnas_fast.datasets.pyg.stores import counts_of, snapshots_of
from gnas_fast.tasks import Data


def for_prediction(obj: Any, pyg_options: Mapping[str, Any]) -> Data:
    """`pyg_options` are those of the data that `from_pyg` gave. Nodes need no labels or masks."""
    snapshots, options = snapshots_of(obj), dict(pyg_options)
    if options.pop("labels_apart", False):
        raise ValueError(
            "the model reads the edges' known labels, and the search's were given as a tensor; "
            "predict on gf.from_pyg(obj, label=...) with the same options"
        )
    for snapshot in snapshots:
        for store in (snapshot.others, *snapshot.nodes.values(), *snapshot.edges.values()):
            for name in store.keys() & {*MASK_NAMES, "edge_label_index"}:
                del store[name]
    if options.pop("stand_in", False):  # a prediction reads no node's label, but a task needs some
        options["label"] = torch.arange(counts_of(snapshots).get(options["target"], 0)) % 2
    trained = options.pop("both_ways", {})
    data = from_pyg(snapshots, **options)
    _check_directions(trained, data.pyg_options["both_ways"])
    return data


def _check_directions(trained: Mapping[str, bool], now: Mapping[str, bool]) -> None:
    """A relation that is listed both ways keeps half its edges, so the two graphs must agree."""
    for relation, both_ways in trained.items():
        if now.get(relation, both_ways) != both_ways:
            where = "the search's graph, but not in this one"
            if not both_ways:
                where = "this graph, but not in the search's"
            raise ValueError(f"{relation} lists each edge both ways in {where}; list them alike")
