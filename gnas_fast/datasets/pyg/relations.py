"""The edges of PyG's objects as events, with each link once."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnas_fast.datasets.pyg.stores import Snapshot, Store
from gnas_fast.graph import Relation
from gnas_fast.tasks import checks

TIMES = ("time", "edge_time", "t", "timestamp")
_GIVES_AWAY = 0.5  # the share of a relation's edges that may not be the target's links
_PRIME = 2**31 - 1


class Events(NamedTuple):
    ends: Tensor  # [2, events]
    time: Tensor | None
    weight: Tensor | None
    label: Tensor | None = None

    def part(self, kept: Tensor) -> "Events":
        return Events(self.ends[:, kept], *(x if x is None else x[kept] for x in self[1:]))


def events_of(
    snapshots: Sequence[Snapshot], time: str | bool | None, weight: str | bool | None
) -> dict[Relation, Events]:
    """In a list of snapshots, an edge's time is its snapshot's place."""
    events = {}
    for key in names_for(time, TIMES) if len(snapshots) == 1 else []:
        shape = list(getattr(snapshots[0].others.get(key), "shape", ()))
        if math.prod(shape) > 1:
            count = sum(store["edge_index"].shape[1] for store in snapshots[0].edges.values())
            raise ValueError(
                f"{key} has shape {shape}, but there are {count} edges; time=False ignores it"
            )
    for relation in dict.fromkeys(r for snapshot in snapshots for r in snapshot.edges):
        parts = {t: x.edges[relation] for t, x in enumerate(snapshots) if relation in x.edges}
        ends = [store["edge_index"] for store in parts.values()]
        if len(snapshots) > 1:
            times = torch.cat([torch.full_like(x[0], t) for t, x in zip(parts, ends, strict=True)])
        else:
            times = _column(parts[0], names_for(time, TIMES), relation)
        weights = [_column(x, names_for(weight, ["edge_weight"]), relation) for x in parts.values()]
        filled = [
            torch.ones(x.shape[1]) if w is None else w.float()
            for x, w in zip(ends, weights, strict=True)
        ]
        weighted = any(w is not None for w in weights)
        events[relation] = Events(
            torch.cat(ends, 1), times, torch.cat(filled) if weighted else None
        )
    for option, name in {"time": time, "weight": weight}.items():
        if isinstance(name, str) and all(getattr(x, option) is None for x in events.values()):
            raise ValueError(f"{option} is {name!r}, but no edges have that attribute")
    return events


def names_for(option: str | bool | None, usual: Sequence[str]) -> Sequence[str]:
    return [option] if isinstance(option, str) else [] if option is False else usual


def _column(store: Store, names: Sequence[str], relation: Relation) -> Any:
    name = next((name for name in names if name in store), None)
    if name is None:
        return None
    values, count = checks.as_tensor(name, store[name]).cpu(), store["edge_index"].shape[1]
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} of {relation} has shape {list(values.shape)}, not [{count}]")
    if not values.isfinite().all():
        raise ValueError(f"{name} of {relation} holds NaN or infinity")
    return values.flatten()


def without_reverses(
    events: dict[Relation, Events], targets: Sequence[Relation], notes: list[str]
) -> dict[Relation, Events]:
    """Every relation gets its reverse later, so one that is there already would count twice."""
    kept: dict[Relation, Events] = {}
    for relation in sorted(events, key=lambda r: (r not in targets, r[1].startswith("rev_"))):
        forward = next((r for r in kept if _reverses(relation, r, events)), None)
        spoilt = next((r for r in kept if r in targets and _foretells(relation, r, events)), None)
        if forward and relation not in targets:
            notes.append(f"{relation} is left out, as it is the reverse of {forward}")
        elif spoilt:
            notes.append(f"{relation} is left out, as it holds the links of {spoilt} with no time")
        else:
            kept[relation] = events[relation]
    return kept


def is_undirected(relation: Relation, events: Events) -> bool:
    """Whether each edge is listed both ways, at the same time and with the same weight."""
    return relation[0] == relation[2] and _mirrors(events, events)


def one_way(events: Events) -> Events:
    """A hash picks the direction, since the order of ids may follow the labels."""
    source, target = events.ends
    mixed = (source.minimum(target) * 40503 + source.maximum(target)) % _PRIME
    return events.part(
        (source == target) | ((source < target) == (mixed * mixed % _PRIME % 2 == 0))
    )


def _reverses(one: Relation, other: Relation, events: dict[Relation, Events]) -> bool:
    named = f"rev_{other[1]}" == one[1] or f"rev_{one[1]}" == other[1]
    return one[::2] == other[::-2] and (named or _mirrors(events[one], events[other]))


def _foretells(relation: Relation, target: Relation, events: dict[Relation, Events]) -> bool:
    """A relation without times is in every slice, so it would show the target's future."""
    own, theirs = events[relation], events[target]
    if own.time is not None or theirs.time is None or not own.ends.shape[1]:
        return False
    ways = [own.ends] * (relation[::2] == target[::2])
    ways += [own.ends.flip(0)] * (relation[::2] == target[::-2])
    shares = (torch.isin(*_keys(ends, theirs.ends)).float().mean() for ends in ways)
    return any(share >= _GIVES_AWAY for share in shares)


def _mirrors(one: Events, other: Events) -> bool:
    """Whether they hold the same edges turned round, and agree in the columns that both have."""
    if one.ends.shape != other.ends.shape or not one.ends.shape[1]:
        return False
    if not torch.equal(one.ends.sum(1), other.ends.sum(1).flip(0)):  # spares most the sorting
        return False
    keys = torch.cat(_keys(one.ends, other.ends.flip(0)))
    for own, theirs in zip(one[1:3], other[1:3], strict=True):
        if own is not None and theirs is not None:
            values, codes = torch.cat([own, theirs]).unique(return_inverse=True)
            keys = keys.unique(return_inverse=True)[1] * len(values) + codes
    return np.array_equal(*np.sort(keys.view(2, -1).numpy()))


def _keys(*edges: Tensor) -> list[Tensor]:
    return [source << 32 | target for source, target in edges]
