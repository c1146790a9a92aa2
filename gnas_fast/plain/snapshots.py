"""The graph that a temporal module is given, in any of its forms."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gnas_fast.datasets.pyg import is_pyg
from gnas_fast.datasets.pyg.relations import TIMES, Events, events_of, without_reverses
from gnas_fast.datasets.pyg.slices import graph_of
from gnas_fast.datasets.pyg.stores import Snapshot, counts_of, snapshots_of, with_edge_index
from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.graph.checks import describe
from gnas_fast.spaces.window import WindowSpace


def own_relations(space: WindowSpace) -> list[Relation]:
    """Those of the data, without the reverses that were added."""
    relations = space.metadata[1]
    return [(a, name, b) for a, name, b in relations if (b, f"rev_{name}", a) in relations]


def as_snapshots(graph: Any, space: WindowSpace) -> list[Snapshot]:
    if not is_pyg(graph):
        parts = graph if isinstance(graph, list | tuple) else [graph]
        return [_of_edges(edges, space) for edges in parts]
    snapshots = snapshots_of(graph)
    if len(snapshots) == 1 and any(x.keys() & TIMES for x in snapshots[0].edges.values()):
        raise ValueError(
            "these edges have times: cut them into slices first, by from_pyg(...).graph"
        )
    return snapshots


def contents(snapshots: Sequence[Snapshot]) -> list[Any]:
    """All that `graph_from` reads."""
    return [
        part
        for time, snapshot in enumerate(snapshots)
        for relation, store in snapshot.edges.items()
        for part in (time, relation, store["edge_index"], store.get("edge_weight"))
    ] + [len(snapshots), counts_of(snapshots)]


def graph_from(
    snapshots: Sequence[Snapshot], space: WindowSpace, counts: Mapping[str, int]
) -> tuple[TemporalGraph, list[Tensor]]:
    """Read as `from_pyg` reads. `counts` has the numbers of nodes that features tell.

    Edges get sorted, so for those that have labels it also gives their former places, by slice.
    """
    events, own = events_of(snapshots, None, None), own_relations(space)
    if unknown := without_reverses(events, own, []).keys() - own:
        raise ValueError(f"the network reads the relations {own}, not {min(unknown)}")
    nothing = Events(torch.empty(2, 0, dtype=torch.int64), None, None)
    events = {relation: events.get(relation, nothing) for relation in own}
    if space.predicts == "edge labels":
        target = tuple(space.head_options["target"][0])
        events[target] = events[target]._replace(label=torch.arange(events[target].ends.shape[1]))
    sizes = dict(space.num_nodes)
    for relation, (ends, *_) in events.items():
        for name, ids in zip(relation[::2], ends, strict=True):
            sizes[name] = max(sizes[name], int(ids.max()) + 1 if len(ids) else 0)
    return graph_of(sizes | counts_of(snapshots) | dict(counts), events, len(snapshots))[:2]


def _of_edges(edges: Any, space: WindowSpace) -> Snapshot:
    own = own_relations(space)
    if isinstance(edges, Tensor) and len(own) == 1:
        edges = {own[0]: edges}
    if not isinstance(edges, Mapping):
        raise TypeError(
            f"graph must be a TemporalGraph, or snapshots that map {own} to edges, "
            f"not {describe(edges)}"
        )
    stores = {r: with_edge_index(str(r), {"edge_index": x}) for r, x in edges.items()}
    return Snapshot({}, {}, stores)
