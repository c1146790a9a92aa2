"""The graphs that are timed. Generated ones draw from torch's generator and have hubs."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from gnas_fast import datasets
from gnas_fast.graph import Relation, TemporalGraph
from gnas_fast.tasks import LinkData, NodeData

SKEW = 2  # the busiest of n nodes is at the end of n ** (-1 / SKEW) of the edges


class Static(NamedTuple):
    name: str
    edge_index: Tensor
    num_nodes: int


class Temporal(NamedTuple):
    name: str
    graph: TemporalGraph  # without reverse relations


def has_real_data() -> bool:
    return bool(os.environ.get("GNAS_FAST_DATA"))


def skewed_edges(count: int, sources: int, targets: int) -> Tensor:
    def ends(nodes: int) -> Tensor:
        rank = torch.rand(count, dtype=torch.float64).pow_(SKEW).mul_(nodes).long()
        return torch.randperm(nodes)[rank]  # so that hubs do not lie side by side

    return torch.stack([ends(sources), ends(targets)])


def static(nodes: int, edges: int) -> Static:
    half = skewed_edges(edges // 2, nodes, nodes)
    return Static(f"{short(edges)} edges", torch.cat([half, half.flip(0)], 1), nodes)


def temporal(num_nodes: dict[str, int], per_slice: Mapping[Relation, int], slices: int) -> Temporal:
    history = [
        {r: skewed_edges(n, num_nodes[r[0]], num_nodes[r[2]]) for r, n in per_slice.items()}
        for _ in range(slices)
    ]
    name = f"{short(slices * sum(per_slice.values()))} events"
    return Temporal(name, TemporalGraph(num_nodes, history))


def shop(events: int, slices: int) -> Temporal:
    """Three node types and three relations, with a node for about every twenty events."""
    num_nodes = {"user": events // 30, "item": events // 60, "brand": 1 + events // 3000}
    tenth = events // (10 * slices)
    per_slice = {
        ("user", "view", "item"): 6 * tenth,
        ("user", "buy", "item"): 3 * tenth,
        ("user", "follow", "brand"): tenth,
    }
    return temporal(num_nodes, per_slice, slices)


def cora() -> Static:
    if not has_real_data():
        return static(2708, 10556)._replace(name="like Cora")
    data = datasets.load("cora")
    assert isinstance(data, NodeData)
    return Static("Cora", data.edge_index.long(), len(data.x))


def ecomm(slices: int = 7) -> Temporal:
    if not has_real_data():
        counts = {"click": 5800, "buy": 550, "cart": 1500, "favorite": 670}
        per_slice = {("user", name, "item"): count for name, count in counts.items()}
        generated = temporal({"user": 1476, "item": 34505}, per_slice, slices)
        return generated._replace(name="like Ecomm")
    data = datasets.load("ecomm")
    assert isinstance(data, LinkData)
    return Temporal("Ecomm", data.graph[:slices])


def small_graphs(batches: int = 8, graphs: int = 128, nodes: int = 25) -> list[Static]:
    """Batches of disjoint graphs, with four edges to a node."""

    def batch() -> Tensor:
        return torch.cat([static(nodes, 4 * nodes)[1] + i * nodes for i in range(graphs)], 1)

    return [Static(f"{graphs} graphs of {nodes}", batch(), graphs * nodes) for _ in range(batches)]


def neighbourhoods(
    graph: Static, batches: int = 8, seeds: int = 512, fanouts: tuple[int, ...] = (10, 10)
) -> list[Static]:
    """Sampled subgraphs around random nodes, each numbered from 0."""
    edges = graph.edge_index[:, graph.edge_index[1].argsort()]
    degree = edges[1].bincount(minlength=graph.num_nodes)
    first = degree.cumsum(0) - degree

    def batch() -> Static:
        frontier, taken = torch.randperm(graph.num_nodes)[:seeds], []
        for fanout in fanouts:
            frontier = frontier[degree[frontier] > 0, None]
            drawn = torch.randint(2**31, (len(frontier), fanout)) % degree[frontier]
            taken.append((first[frontier] + drawn).flatten())
            frontier = edges[0, taken[-1]].unique()
        nodes, edge_index = edges[:, torch.cat(taken).unique()].unique(return_inverse=True)
        return Static(f"{seeds} neighbourhoods", edge_index, len(nodes))

    return [batch() for _ in range(batches)]


def short(count: int) -> str:
    if count >= 10**6:
        return f"{count / 10**6:.3g}M"
    return f"{count / 10**3:.3g}k" if count >= 10**3 else str(count)
