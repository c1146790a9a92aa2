"""Pieces of a static graph that may be too large to index for the kernels whole."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnas_fast.graph.adjacency import Adjacency, Edges
from gnas_fast.graph.caching import cached_index
from gnas_fast.graph.checks import check_count
from gnas_fast.graph.handles import Handled
from gnas_fast.graph.neighbours import Neighbours, is_first, ordered
from gnas_fast.graph.sorting import take
from gnas_fast.graph.static import Graph

_samplers: WeakKeyDictionary[Graph, "_Sampler"] = WeakKeyDictionary()


class LazyGraph(Graph):
    """A graph with loops on edges that are checked already. It copies and indexes on demand."""

    def __init__(self, edge_index: Tensor, num_nodes: int, edge_weight: Tensor | None = None):
        Handled.__init__(self)
        self._size = check_count("nodes plus edges", num_nodes + edge_index.shape[1])
        self._given = edge_index, edge_weight, num_nodes, num_nodes
        self.num_inputs = self.num_outputs = num_nodes
        self.self_loops, self.device = True, edge_index.device

    @property
    def size(self) -> int:
        return self._size

    @cached_index
    def num_edges(self) -> int:
        assert self._given is not None
        source, target = self._given[0]
        return int((source != target).count_nonzero()) + self.num_outputs


class Hop(LazyGraph):
    """Some or all of the edges into some rows, with the degrees of the whole graph."""

    def __init__(self, edges: Edges, stands_for: Tensor | None = None) -> None:
        """`stands_for` [outputs]: how many edges of the whole graph each one here represents."""
        Handled.__init__(self)
        self.edges, self.stands_for = edges, stands_for
        self.num_inputs, self.num_outputs = len(edges.degree), len(edges.own)
        self.self_loops, self.device = True, edges.source.device
        self.num_edges = len(edges.source)
        self._size = self.num_inputs + self.num_edges

    def to(self, device: torch.device | str) -> "Hop":
        *columns, factor = (
            t if t is None else t.to(device) for t in (*self.edges, self.stands_for)
        )
        return Hop(Edges._make(columns), factor)

    def summing_weight(self) -> Tensor | None:
        """The edges' weights under which a sum over them is unbiased."""
        return _scaled(self.edges, self.stands_for)

    @cached_index
    def views(self) -> tuple["Hop", "Hop"]:
        """The edges with the weights for sums, and with their own. On a CPU they share an index."""
        summing, plain = Hop(self.edges._replace(weight=self.summing_weight())), Hop(self.edges)
        if self.device.type == "cpu":
            plain.adjacency = index = self.adjacency
            factor = None if self.stands_for is None else take(self.stands_for, index.output_row)
            summing.adjacency = index._replace(weight=_scaled(index, factor))
        return summing, plain


def _scaled(edges: Edges | Adjacency, factor: Tensor | None) -> Tensor | None:
    """A loop is never dropped, so it stands only for itself."""
    if factor is None:
        return edges.weight
    is_loop = edges.source == take(edges.own, edges.target)
    scale = take(factor, edges.target).masked_fill_(is_loop, 1)
    return scale if edges.weight is None else scale * edges.weight


def hop_into(graph: Graph, rows: Tensor, cap: int | None, draw: int) -> tuple[Hop, Tensor]:
    """What `graph.restrict` and `graph.reach` give, with at most `cap` neighbours per row.

    The first call on a graph indexes it, on the host, where the results are too.
    """
    if graph not in _samplers:
        _samplers[graph] = _Sampler(graph)
    return _samplers[graph].hop(rows, cap, draw)


class _Sampler:
    def __init__(self, graph: Graph) -> None:
        count = graph.num_outputs
        edge_index, weight, *_ = graph._given or (torch.stack(graph.edges[:2]), graph.edges.weight)
        self.index = Neighbours([edge_index], count, loops=False)
        (self.source, _), self.count = self.index.parts[0], edge_index.shape[1]
        self.weight = None if weight is None else weight.numpy(force=True)
        if self.weight is None:
            self.degree = self.index.sample(np.arange(count), 0, 0).offered.astype(np.float32) + 1
            return
        degree, self.loop_weight = np.zeros(count), np.ones(count, self.weight.dtype)
        for ids, targets in self.index.chunks(loops=True):
            is_loop = self.source[ids] == targets
            np.add.at(degree, targets, np.where(is_loop, 0.0, self.weight[ids].astype(float)))
            self.loop_weight[targets[is_loop]] = self.weight[ids[is_loop]]
        self.degree = (degree + self.loop_weight).astype(self.weight.dtype)

    def hop(self, rows: Tensor, cap: int | None, draw: int) -> tuple[Hop, Tensor]:
        nodes = rows.numpy(force=True)
        ids, taken, offered = self.index.sample(nodes, cap, draw)
        own = np.arange(len(nodes), dtype=np.int32)
        sources, order = ordered(np.concatenate([self.source[ids], nodes]))  # the loops come last
        target = np.concatenate([own.repeat(taken), own])[order]

        first = is_first(sources)
        number, is_loop = first.cumsum() - 1, order >= len(ids)
        place = np.full(np.count_nonzero(first), -1, np.int32)
        place[number[is_loop]] = target[is_loop]
        others = np.flatnonzero(place < 0)
        place[others] = np.arange(len(nodes), len(place))
        read = np.concatenate([nodes, sources[first][others]])

        weight = None
        if self.weight is not None:
            weight = np.concatenate([self.weight[ids], self.loop_weight[nodes]])[order]
        ids = np.concatenate([ids, nodes + self.count], dtype=np.int32)[order]
        columns = place[number], target, ids, weight, own, self.degree[read]
        edges = Edges._make(x if x is None else torch.from_numpy(x) for x in columns)
        if np.array_equal(taken, offered):
            return Hop(edges), torch.from_numpy(read)
        stands_for = torch.from_numpy(offered / taken.clip(min=1)).float()
        return Hop(edges, stands_for), torch.from_numpy(read)
