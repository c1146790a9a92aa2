"""Pieces of a temporal graph, at a cost in proportion to their size."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.neighbours import Array, Neighbours, renumbered
from gnas_fast.graph.temporal import Links, Relation, Slice, TemporalGraph

_indices: WeakKeyDictionary[TemporalGraph, dict[Relation, Neighbours]] = WeakKeyDictionary()


def excerpt(
    graph: TemporalGraph,
    times: range,
    nodes: Mapping[str, Tensor],
    spans: Mapping[Relation, range],
    cap: int | None,
    draw: int,
) -> tuple[TemporalGraph, dict[str, Tensor]]:
    """The slices `times` with only edges into `nodes`, and the sorted ids of that graph's nodes.

    Each relation gives edges from its span of slices only, and at most `cap` per node. The first
    call on a relation indexes it, on the host, where the results are too.
    """
    nothing = np.empty(0, np.int64)
    asked = {
        c: renumbered(nodes[c].numpy(force=True))[0] if c in nodes else nothing
        for c in graph.num_nodes
    }
    ends: dict[str, list[Array]] = {c: [ids] for c, ids in asked.items()}
    lanes: list[tuple[int, Relation, Tensor | None]] = []
    for relation, span in spans.items():
        if not len(asked[relation[2]]):
            continue
        index = _index(graph, relation)
        ids = np.sort(index.sample(asked[relation[2]], cap, draw, span).ids)
        cuts = ids.searchsorted(index.starts[span.start : span.stop + 1])
        for offset in np.flatnonzero(np.diff(cuts)).tolist():
            time = span.start + offset
            own = ids[cuts[offset] : cuts[offset + 1]] - index.starts[time]
            for name, column in zip(relation[::2], index.parts[time], strict=True):
                ends[name].append(column[own])
            weight = graph.slices[time][relation].weight
            lanes.append((time, relation, None if weight is None else weight[own].cpu()))

    kept, local = {}, {}
    for name, columns in ends.items():
        ids, places = renumbered(np.concatenate(columns))
        kept[name] = torch.from_numpy(ids)
        local[name] = iter(torch.from_numpy(places).split([len(x) for x in columns])[1:])
    slices: list[Slice] = [{} for _ in times]
    for time, relation, weight in lanes:
        edge_index = torch.stack([next(local[name]) for name in relation[::2]])
        slices[time - times.start][relation] = Links(edge_index, weight)
    return TemporalGraph.unchecked({c: len(ids) for c, ids in kept.items()}, slices), kept


def _index(graph: TemporalGraph, relation: Relation) -> Neighbours:
    known = _indices.setdefault(graph, {})
    if relation not in known:
        nothing = torch.empty(2, 0, dtype=torch.int32)
        parts = [x[relation].edge_index if relation in x else nothing for x in graph.slices]
        known[relation] = Neighbours(parts, graph.num_nodes[relation[2]])
    return known[relation]
