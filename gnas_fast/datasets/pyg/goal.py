"""What to predict on a PyG object."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnas_fast.datasets.pyg.labels import MASKS, as_labels, task_of, typed_as
from gnas_fast.datasets.pyg.relations import Events, without_reverses
from gnas_fast.datasets.pyg.stores import EDGE, UNALIGNED_MARKER, Snapshot, counts_of
from gnas_fast.graph import Relation
from gnas_fast.spaces import NODE

TASKS = ("classes", "values", "links")
EDGE_LABELS = ("edge_label", "edge_y")


class Goal(NamedTuple):
    task: str
    node_type: str | None = None
    relations: Sequence[Relation] = ()
    y: Tensor | None = None  # [nodes], [snapshots, nodes] if values change, or [events]


def goal_of(
    snapshots: Sequence[Snapshot],
    events: dict[Relation, Events],
    target: Any,
    task: str | None,
    label: Any,
    notes: list[str],
) -> Goal:
    if task not in (None, *TASKS):
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {task!r}")
    counts = counts_of(snapshots)
    on_nodes = isinstance(target, str) and target in counts and task != "links"
    relations = [] if target is None or on_nodes else _named(target, list(events), list(counts))
    if task != "links" and not relations:
        name = label if isinstance(label, str) else "y"
        types = [target] if on_nodes else _labelled_types(snapshots, name, label)
        if len(types) > 1:
            raise ValueError(f"the node types {types} all have labels; name one with target=")
        if types and not on_nodes and name != "y" and _is_shared(snapshots[-1], name):
            raise ValueError(
                f"the graph has as many edges as nodes, so {name} may belong to either; give "
                f"target={types[0]!r} or target={next(iter(events))[1]!r}"
            )
        if types:
            return _node_goal(snapshots, types[0], task, name, label, notes)
        if name in snapshots[-1].others:
            as_labels(name, snapshots[-1].others[name], max(counts.values()))

    names = [label] if isinstance(label, str) else [*EDGE_LABELS, *["y"] * bool(task)]
    offered = relations or list(without_reverses(events, [], []))
    labelled = [
        r for r in offered if any(name in x.edges.get(r, {}) for x in snapshots for name in names)
    ]
    if task != "links" and not labelled and "edge_label_index" not in snapshots[-1].others:
        for name in snapshots[-1].others.keys() & {*names} - {"y"}:  # raises, as the length differs
            as_labels(
                name, snapshots[-1].others[name], sum(x.ends.shape[1] for x in events.values())
            )
    if task == "links" or (task is None and label is None and not labelled):
        if not relations and len(offered) != 1:
            raise ValueError(f"say whose links to predict with target=, among {offered}")
        return Goal("links", relations=offered)
    if not labelled and (label is None or isinstance(label, str)):
        wanted = label or "y or edge_label"
        raise ValueError(f"no nodes or edges have {wanted}; name the attribute with label=")
    if len(labelled or offered) != 1:
        raise ValueError(f"say whose labels to predict with target=, among {labelled or offered}")
    (relation,) = labelled or offered
    if label is None or isinstance(label, str):
        stores = [x.edges[relation] for x in snapshots if relation in x.edges]
        name = next(name for name in names if any(name in store for store in stores))
        y = torch.cat([_edge_labels(name, store) for store in stores])
    else:
        name, y = "label", as_labels("label", label, events[relation].ends.shape[1])
    task = task or task_of(name, y, ordered=True)
    return Goal(task, relations=[relation], y=typed_as(task, name, y))


def _named(target: Any, relations: list[Relation], types: list[str]) -> list[Relation]:
    """A relation in full or by its name, or a list of these."""
    whole = isinstance(target, str) or (isinstance(target, tuple | list) and _is_one(target, types))
    chosen = []
    for wanted in [target] if whole or not isinstance(target, tuple | list) else target:
        key = tuple(wanted) if isinstance(wanted, list) else wanted
        found = [relation for relation in relations if key in (relation, relation[1])]
        if len(found) != 1:
            raise ValueError(
                f"target {wanted!r} must be one of the node types {types} or, for links and "
                f"their labels, exactly one of the relations {relations}"
            )
        chosen += found
    return chosen


def _is_shared(snapshot: Snapshot, name: str) -> bool:
    """Whether a `Data` with equal node and edge counts has this attribute in both stores."""
    stores = snapshot.nodes.get(NODE, {}), snapshot.edges.get(EDGE, {})
    return all(name in store for store in stores) and stores[0][name] is stores[1][name]


def _is_one(target: Sequence[Any], types: list[str]) -> bool:
    return len(target) == 3 and target[0] in types and target[2] in types


def _labelled_types(snapshots: Sequence[Snapshot], name: str, label: Any) -> list[str]:
    counts = counts_of(snapshots)
    if label is not None and not isinstance(label, str):
        return [c for c, count in counts.items() if count == len(label)]
    types = [c for c in counts if any(name in x.nodes.get(c, {}) for x in snapshots)]
    masked = [c for c in types if snapshots[-1].nodes.get(c, {}).keys() & MASKS["train"]]
    return masked or types


def _node_goal(
    snapshots: Sequence[Snapshot],
    node_type: str,
    task: str | None,
    name: str,
    label: Any,
    notes: list[str],
) -> Goal:
    count = counts_of(snapshots)[node_type]
    if label is None or isinstance(label, str):
        having = [x for x in snapshots if name in x.nodes.get(node_type, {})]
        given = [as_labels(name, x.nodes[node_type][name], x.counts[node_type]) for x in having]
    else:
        name, given = "label", [as_labels("label", label, count)]
    if not given:
        raise ValueError(f"{node_type!r} has no {name} for each node; give the labels with label=")
    task = task or task_of(name, torch.cat(given))
    *earlier, y = (typed_as(task, name, part) for part in given)
    if not all(len(x) <= len(y) and x.allclose(y[: len(x)], 0, 0, True) for x in earlier):
        if task == "values":
            if len(given) < len(snapshots) or any(len(x) != count for x in (*earlier, y)):
                raise ValueError(
                    f"to forecast {name}, every snapshot needs it for all {count} nodes"
                )
            return Goal(task, node_type, y=torch.stack([*earlier, y]))
        notes.append(f"{name} changes over time; its classes in the last snapshot are predicted")
    unknown = torch.nan if task == "values" else -1
    return Goal(task, node_type, y=torch.cat([y, y.new_full([count - len(y)], unknown)]))


def _edge_labels(name: str, store: dict[str, Any]) -> Tensor:
    count = store["edge_index"].shape[1]
    if name not in store:
        raise ValueError(f"a snapshot has no {name}; mark unknown labels with NaN or −1")
    if name == "edge_label" and UNALIGNED_MARKER in store:
        raise ValueError(
            "edge_label beside adj_t may be in another order than the edges: ToSparseTensor sorts "
            "the edges and every attribute but edge_label. Pass the graph without that transform, "
            "or before it, run data.edge_y = data.edge_label; del data.edge_label"
        )
    return as_labels(name, store[name], count)
