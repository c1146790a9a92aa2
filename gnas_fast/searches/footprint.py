"""The time and memory of one pass, from the sizes of the data and of the network."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gnas_fast.graph.neighbours import Array
from gnas_fast.searches.sizes import Shape
from gnas_fast.spaces.layered import caps_for

# Per unit of each of the `terms`, and a row per field of `Pass`. `python -m benchmarks.calibrate`
# fits them to measured passes.
_RATES = {
    "pyg": [
        [0.002, 0, 0, 1e-8, 1.5e-7, 0, 0, 6.7e-11, 6.8e-9, 2.4e-11],
        [6.1e5, 14, 0, 4.5, 2.6e2, 0, 0, 0.19, 2.6, 0],
        [0.00069, 0, 0, 0, 1.1e-8, 0, 0, 0, 4e-9, 0],
        [1.7e6, 2.5, 0, 0, 24, 0, 0, 0, 2.2, 0],
    ],
    "mixed": [
        [0.0056, 0, 1.6e-10, 1.5e-9, 0, 8.2e-9, 1.7e-9, 1.2e-10, 0, 0],
        [8.7e5, 1.2, 7.1, 0.003, 0, 19, 2.4, 0.041, 0, 0],
        [0, 5.2e-8, 0, 0, 0, 2.6e-10, 0, 0, 0, 1.5e-10],
        [3.8e5, 12, 0, 0, 34, 0, 0, 0, 2, 0],
    ],
    "attention": [
        [0.0026, 5e-8, 0, 4.2e-9, 0, 0, 0, 1.1e-10, 0, 4.7e-10],
        [2e6, 24, 0, 2.4, 0, 0, 0, 0.047, 0, 0.19],
        [0.0026, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [2.1e6, 12, 0, 0.0024, 0, 0, 0, 0, 3.4, 0],
    ],
}


class Work(NamedTuple):
    """Networks of one size, and how long a run trains them in all."""

    operations: Sequence[int]  # that pass messages, in each layer from the first
    channels: int
    epochs: float
    supernet: bool = False  # whether an epoch also takes a step on the choices
    fused: bool = True


class Pass(NamedTuple):
    seconds: float  # forward and backward, on one core
    bytes: float  # while it runs
    plan_seconds: float
    plan_bytes: float


def one_pass(shape: Shape, work: Work, examples: float, neighbours: Sequence[int] | None) -> Pass:
    kind = "pyg" if not work.fused else "attention" if shape.times else "mixed"
    return Pass(*(np.array(_RATES[kind]) @ terms(shape, work, examples, neighbours)).tolist())


def terms(shape: Shape, work: Work, examples: float, neighbours: Sequence[int] | None) -> Array:
    """The counts on which a pass's cost depends, if edges fell at random."""
    count, C, T = max(shape.nodes, 1), work.channels, shape.times

    def distinct(draws: float, among: float) -> float:
        return among * -math.expm1(-draws / count)

    nodes = max(min(examples, count), distinct(examples * shape.asked, count))
    newest = nodes = nodes if work.fused or neighbours else count
    total = np.zeros(8)
    for hop, cap in enumerate(caps_for(neighbours, len(work.operations))[::-1]):
        # A neighbour tends to have more neighbours than a node picked at random.
        degree = shape.edges / count * (2 if hop else 1)
        degree = degree if cap is None else min(degree, cap * shape.relations)
        edges = min(shape.edges, nodes * degree)
        newest = distinct(min(edges, newest * degree), count - nodes)  # the others' are in already
        given, read = nodes, nodes + newest
        if T and work.fused:  # rows are nodes at a time, and keys are senders by slice and relation
            given = min(nodes * T, nodes + shape.edges) if hop else nodes
            read = min(edges, read * T * shape.relations) * ((T + 1) / 2 if hop else 1)
        units, rows = work.operations[-1 - hop], given + read
        in_edges, in_rows = edges * np.array([1, units, units * C]), rows * C * units
        total += 1, *in_edges, rows, rows * C, in_rows, in_rows * C
        nodes += newest
    return np.append(total, [nodes * shape.width, nodes * shape.width * C])
