"""From a PyG object to the data of a task."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnas_fast.datasets.events import MOST_SLICES, NODE_SLICES
from gnas_fast.datasets.pyg.goal import Goal, goal_of
from gnas_fast.datasets.pyg.labels import MASK_NAMES, splits_of
from gnas_fast.datasets.pyg.relations import events_of, without_reverses
from gnas_fast.datasets.pyg.slices import graph_of, in_slices
from gnas_fast.datasets.pyg.stores import (
    EDGE,
    Snapshot,
    counts_of,
    features_of,
    identity,
    snapshots_of,
)
from gnas_fast.graph import TemporalGraph
from gnas_fast.graph.checks import check_count
from gnas_fast.graph.temporal import Slice
from gnas_fast.spaces import NODE
from gnas_fast.tasks import (
    Data,
    EdgeClasses,
    EdgeValues,
    ForecastData,
    NodeData,
    NodeValues,
    RankingData,
    TemporalNodeData,
    TemporalNodeValues,
)
from gnas_fast.tasks.edge_columns import EdgeColumn


def from_pyg(
    obj: Any,
    *,
    target: Any = None,
    task: str | None = None,
    label: Any = None,
    split: int | None = None,
    time: str | bool | None = None,
    every: float | None = None,
    slices: int | None = None,
    window: int | None = None,
    weight: str | bool | None = None,
    seed: int = 0,
    name: str = "data",
) -> Data:
    """Data to search on. Its `notes` say what was decided, and `obj` stays as it is.

    Args:
        obj: A `Data`, a `HeteroData`, a list of either (oldest first), or a `TemporalData`.
        target: A node type, or a relation in full or by name; for links also a list of relations.
        task: "classes", "values" or "links". By default the labels tell, and none means links.
        label: The attribute to predict, or a tensor. By default `y`, or on edges `edge_label`.
        split: Which column of masks that have several.
        time: The edges' attribute that holds their time, or False to ignore it.
        every, slices: The width of a slice in the unit of the times, or the number of slices.
        window: How many slices a prediction reads.
        weight: The edges' attribute that holds their weight, or False to ignore `edge_weight`.
        seed: Draws the split of labelled nodes where masks are missing.
    """
    snapshots, notes = snapshots_of(obj), list[str]()
    events = events_of(snapshots, time, weight)
    counts = counts_of(snapshots)
    features = {node_type: x.cpu() for node_type, x in features_of(snapshots).items()}
    goal = goal_of(snapshots, events, target, task, label, notes)
    timed = any(x.time is not None for x in events.values())
    _check_slicing(timed and len(snapshots) == 1, every, slices)
    _check_edge_splits(snapshots, goal)
    notes += _unread(snapshots, [label, weight])
    common: dict[str, Any] = {"window": window, "features": features, "name": name}

    def splits() -> tuple[Tensor, Tensor, Tensor]:
        assert goal.y is not None
        stores = (x.nodes.get(goal.node_type or NODE, {}) for x in reversed(snapshots))
        masks = next((store for store in stores if store.keys() & MASK_NAMES), {})
        return splits_of(masks, goal.y, split, check_count("seed", seed), notes)

    def finished(data: Data, width: float | None, both_ways: dict[str, bool]) -> Data:
        data.notes = [*data.notes, *notes]
        data.pyg_options = {
            "target": goal.node_type or [list(relation) for relation in goal.relations],
            "task": goal.task,
            "label": label if isinstance(label, str) else None,
            "time": time if width else False,
            "every": width,
            "window": window and int(window),
            "weight": weight,
            "stand_in": goal.node_type is not None and not isinstance(data, ForecastData),
            "labels_apart": isinstance(data, EdgeColumn) and not isinstance(label, str | None),
            "both_ways": both_ways,
        }
        return data

    data: Data
    if goal.node_type and not timed and list(events) == [EDGE] and list(counts) == [NODE]:
        if NODE not in features:
            notes.append("there is no x, so each node is its own feature")
        x, edges = features[NODE] if features else identity(counts[NODE]), events[EDGE]
        static = NodeData if goal.task == "classes" else NodeValues
        data = static(x, edges.ends, goal.y, *splits(), edge_weight=edges.weight, name=name)
        return finished(data, None, {})

    if goal.relations and goal.y is not None:
        events[goal.relations[0]] = events[goal.relations[0]]._replace(label=goal.y)
    if timed and any(events[r].time is None for r in goal.relations):
        notes.append("the target's edges have no time, so the graph is taken as static")
        events = {r: x._replace(time=None) for r, x in events.items()}
    events, length = without_reverses(events, goal.relations, notes), len(snapshots)
    width = None
    if length == 1:
        most = NODE_SLICES if goal.node_type else MOST_SLICES
        events, length, width = in_slices(events, every, slices, most)
        if width and every is None:
            notes.append(f"time is cut into {length} slices, as by every={width:.12g}")
    graph, labels, undirected = graph_of(counts, events, length)
    notes += [f"{r} lists each edge both ways, and is taken as undirected" for r in undirected]

    if goal.task == "links":
        directed = not set(goal.relations) <= set(undirected)
        data = RankingData(graph, goal.relations, directed=directed, **common)
    elif goal.node_type is None:
        of_edges = EdgeClasses if goal.task == "classes" else EdgeValues
        data = of_edges(graph, goal.relations[0], labels, **common)
    elif goal.y is not None and goal.y.dim() == 2:
        notes.append("each snapshot's values are forecast from the snapshots before it")
        data = ForecastData(_once_if_constant(graph), goal.node_type, goal.y, **common)
    else:
        of_nodes = TemporalNodeData if goal.task == "classes" else TemporalNodeValues
        data = of_nodes(graph, goal.node_type, goal.y, splits=splits(), **common)
    both_ways = {str(r): r in undirected for r, x in events.items() if x.ends.shape[1]}
    return finished(data, width, both_ways)


def _check_slicing(possible: bool, every: float | None, slices: int | None) -> None:
    if every is not None and slices is not None:
        raise ValueError("give every or slices, not both")
    if not possible and (every is not None or slices is not None):
        raise ValueError("every and slices cut one graph's edges by a time; name it with time=")
    if slices is not None:
        check_count("slices", slices, least=1)
    if isinstance(every, str):
        raise ValueError(f"every must be a number in the unit of the times, not {every!r}")


def _check_edge_splits(snapshots: Sequence[Snapshot], goal: Goal) -> None:
    """Edges are split by time or at random, so a split of the user's own could not be kept."""
    if goal.node_type is not None and goal.y is not None and goal.y.dim() == 1:
        return
    for snapshot in snapshots:
        stores = [snapshot.others, *(snapshot.edges.get(r, {}) for r in goal.relations)]
        if goal.node_type is not None:
            stores.append(snapshot.nodes.get(goal.node_type, {}))
        for name in (name for store in stores for name in store):
            if name in MASK_NAMES or name.endswith("edge_label_index"):
                raise ValueError(
                    f"{name} holds a split, but this task splits by time or at random; give the "
                    f"whole graph, without {name}"
                )


def _unread(snapshots: Sequence[Snapshot], read: Sequence[Any]) -> list[str]:
    names = {name for x in snapshots for store in x.edges.values() for name in store}
    names -= {name for name in read if isinstance(name, str)}
    return [f"{name} is not read" for name in sorted(names & {"edge_attr", "msg"})]


def _once_if_constant(graph: TemporalGraph) -> TemporalGraph:
    """One slice stands for all if they are equal, and is then indexed only once."""

    def tensors(edges: Slice) -> list[Tensor]:
        return [x for links in edges.values() for x in links if x is not None]

    first, *others = map(tensors, graph.slices)
    return graph[:1] if all(all(map(torch.equal, first, other)) for other in others) else graph
