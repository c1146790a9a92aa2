"""What was understood, in words."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gnas_fast.memory import size_text
from gnas_fast.searches.cost import estimate
from gnas_fast.tables.dated_goal import DatedNodeColumn
from gnas_fast.tables.goal import Goal
from gnas_fast.tables.layout import ALWAYS, LATE
from gnas_fast.tables.node_goals import NodeGoal
from gnas_fast.tables.options import EdgeSpec, TableSpec
from gnas_fast.tables.pair_goal import PairGoal
from gnas_fast.text import some

_LISTED = 24  # rows of one list
_BARS = " ▁▂▃▄▅▆▇█"


def facts(goal: Goal) -> dict[str, str]:
    layout = goal.layout
    edges = sum(map(len, layout.events.values()))
    relations = some([name for _, name, _ in layout.events])
    return {
        "Predicts": goal.text,
        "Nodes": ", ".join(f"{len(ids):,} {name}" for name, ids in layout.ids.items()),
        "Edges": f"{edges:,} ({relations})",
        "Time": _time(goal),
        "Split": _split(goal),
    }


def lines(goal: Goal) -> Iterator[str]:
    layout = goal.layout
    yield from _aligned(facts(goal).items(), "")
    for spec in layout.description.specs:
        yield f"\nColumns of {spec.label}"
        yield from _aligned(_roles(spec, goal))
    yield "\nNode types"
    yield from _aligned(_node_type(goal, name) for name in layout.ids)
    if len(layout.description.edges) == 1:
        yield from _one_or_two(layout.description.edges[0])
    yield "\nRelations"
    yield from _aligned(
        (
            name,
            f"{a} → {b}",
            f"{len(x):,} edges",
            "in every slice" * bool((x.slice == ALWAYS).any()),
        )
        for (a, name, b), x in layout.events.items()
    )
    if layout.temporal and (counts := layout.counts()).any():
        yield "\nEvents per slice"
        yield from _slices(goal, counts)
    if goal.balance:
        total = sum(goal.balance.values())
        yield "\nClasses"
        ranked = sorted(goal.balance.items(), key=lambda item: -item[1])
        yield from _aligned((name, f"{count:,}", f"{count / total:.1%}") for name, count in ranked)
    yield "\nA search"
    yield from _cost(goal)
    if goal.data.notes:
        yield "\nNotes"
        yield from (f"  {note}" for note in goal.data.notes)


def _time(goal: Goal) -> str:
    layout = goal.layout
    if not layout.temporal:
        return "none; the graph is static"
    return (
        f"{layout.length:,} slices of {layout.fitted.slicing}, from {layout.start(0)} until "
        f"{layout.start(layout.length)}; a prediction reads {goal.choices['window']}"
    )


def _split(goal: Goal) -> str:
    if isinstance(goal, NodeGoal) and goal.splits and not goal.held:
        unit = "labels" if goal.spec.dated_labels else "nodes"
        train, validation, test = (f"{count:,}" for count in goal.splits)
        return f"{train} {unit} to train on, {validation} for validation, {test} for the test"
    if goal.held is None:
        return "at random: a tenth of the pairs each for validation and the test"
    if not 0 < goal.held[0] < goal.held[1] < goal.layout.length + isinstance(goal, DatedNodeColumn):
        return "none: too few slices hold events; cut narrower ones with --every"
    return "by time: validation from {}, the test from {}".format(
        *map(goal.layout.start, goal.held)
    )


def _roles(spec: TableSpec, goal: Goal) -> Iterator[tuple[str, str]]:
    words = {"value": "to predict, as " + ("classes" if spec.classes else "numbers")}
    words["time"] = f"time ({spec.time_form})"
    if isinstance(spec, EdgeSpec):
        words["source"] = f"source: ids of {spec.source_type}"
        words["target"] = f"target: ids of {spec.target_type}"
    else:
        node_type = getattr(spec, "type", "")
        words["id"] = f"ids of {node_type}"
        encoders = goal.choices.get("encoders", {}).get(node_type, {})
    for name, role in spec.roles.items():
        if role in ("category", "list"):
            yield name, f"{role} ({len(encoders[f'{role}:{name}']['values'])} values)"
        else:
            yield name, words.get(role, role)


def _one_or_two(spec: EdgeSpec) -> Iterator[str]:
    one = spec.source_type == spec.target_type
    names = ("A", "B") if one else (spec.source_type,) * 2
    yield (
        f"  {spec.source} and {spec.target} are taken as {'one type' if one else 'two types'}; "
        f"if not, give --source-type {names[0]} --target-type {names[1]}"
    )


def _node_type(goal: Goal, name: str) -> Sequence[str]:
    layout, ids = goal.layout, goal.layout.ids[name]
    degrees = np.zeros(len(ids), np.int64)
    for (a, _, b), events in layout.events.items():
        for end, nodes in (a, events.source), (b, events.target):
            degrees += np.bincount(nodes, minlength=len(ids)) if end == name else 0
    hubs = np.argsort(-degrees, kind="stable")[:3]
    x = getattr(goal.data, "features", {name: getattr(goal.data, "x", None)}).get(name)
    parts = [
        name,
        f"{len(ids):,} nodes",
        "no features" if x is None else f"{x.shape[-1]:,} features",
    ]
    if goal.held and isinstance(goal, PairGoal):
        first = layout.first[name]
        parts.append(f"{((first >= goal.held[0]) & (first < LATE)).mean():.0%} unseen in training")
    parts.append(f"{(degrees == 0).sum():,} without edges" * bool((degrees == 0).any()))
    listed = ", ".join(f"{ids[hub].as_py()[:24]} ({degrees[hub]:,})" for hub in hubs)
    return [*parts, f"median edges {np.median(degrees):g}; hubs {listed}"]


def _slices(goal: Goal, counts: np.ndarray) -> Iterator[str]:
    def row(time: int) -> tuple[str, ...]:
        parts = ("train", "validation", "test")
        role = parts[sum(time >= first for first in goal.held)] if goal.held else ""
        return goal.layout.start(time), f"{counts[time]:,}", role

    if len(counts) > _LISTED:
        means = np.array([part.mean() for part in np.array_split(counts, min(len(counts), 80))])
        yield "  " + "".join(_BARS[int(x)] for x in np.ceil(means / means.max() * (len(_BARS) - 1)))
        least, median, most = np.quantile(counts, [0, 0.5, 1])
        yield f"  least {least:,.0f}, median {median:,.0f}, most {most:,.0f}; the last are"
    yield from _aligned(map(row, range(len(counts))[-5 if len(counts) > _LISTED else 0 :]))


def _cost(goal: Goal) -> Iterator[str]:
    try:
        cost = estimate(goal.data)
    except ValueError as refusal:
        yield f"  cannot run as it is: {refusal}"
        return
    minutes = cost.seconds / 60
    time = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{math.ceil(minutes)} min"
    yield f"  takes roughly {time} on one core without --budget, and {size_text(cost.bytes)}"
    yield f"  uses {cost.batches}"


def _aligned(entries: Iterable[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    rows = [[x if x.isprintable() else repr(x) for x in row] for row in entries]
    widths = [max(map(len, column)) for column in zip(*rows[:_LISTED], strict=True)]
    for row in rows[:_LISTED]:
        parts = (
            cell.rjust(width) if cell[:1].isdigit() and place else cell.ljust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
            if width
        )
        yield (indent + "  ".join(parts if indent else [row[0].ljust(widths[0]), row[1]])).rstrip()
    if len(rows) > _LISTED:
        yield f"{indent}and {len(rows) - _LISTED:,} more"
