"""A static graph."""

import torch
from torch import Tensor

from gnas_fast import native
from gnas_fast.graph.adjacency import Adjacency, Edges, index_edges, index_natively
from gnas_fast.graph.caching import cached_index
from gnas_fast.graph.checks import check_count, check_graph, check_ids
from gnas_fast.graph.gpu_index import GpuIndex, build_gpu_index
from gnas_fast.graph.handles import Handled
from gnas_fast.graph.sorting import arange, group, places, take


class Graph(Handled):
    """A snapshot of `edge_index`, checked and indexed once and reused by every call.

    With `self_loops`, every node gets exactly one loop, which weighs 1 unless it replaces a
    weighted one. A pair `num_nodes=(sources, targets)` makes the graph bipartite: an operator's
    input then holds the sources' rows followed by the targets'.
    """

    # The edges in their own order, their weights, the loops and the sources; None if restricted.
    _given: tuple[Tensor, Tensor | None, int, int] | None = None

    def __init__(
        self,
        edge_index: Tensor,
        num_nodes: int | tuple[int, int],
        edge_weight: Tensor | None = None,
        self_loops: bool = True,
    ) -> None:
        sides = num_nodes if isinstance(num_nodes, tuple) else (num_nodes, num_nodes)
        sources, targets = (check_count("num_nodes", count) for count in sides)
        inputs = sources + targets if isinstance(num_nodes, tuple) else targets
        edge_index, weight, replaced_loops, has_negative_weight = check_graph(
            edge_index, edge_weight, sources, targets
        )
        if not has_negative_weight:
            self.has_negative_degree = False
        check_count("nodes plus edges", inputs + edge_index.shape[1])
        loops = min(sources, targets) if self_loops else 0
        self._given = edge_index, weight, loops, sources
        self.num_inputs, self.num_outputs, self.self_loops = inputs, targets, self_loops
        self.num_edges = edge_index.shape[1] + (loops - replaced_loops if self_loops else 0)
        if weight is None and native.can_read(edge_index):
            self.adjacency = index_natively(edge_index, inputs, targets, loops, self.num_edges)
        self._build_index(edge_index.device)

    @cached_index
    def edges(self) -> Edges:
        assert self._given is not None
        source, target, ids, weight = _with_loops(*self._given, self.num_edges)
        first_own = self.num_inputs - self.num_outputs  # 0 unless the graph is bipartite
        degree = _weighted_count(target, weight, self.num_outputs)
        if first_own:
            degree = torch.cat([_weighted_count(source, weight, first_own), degree])
        return Edges(source, target, ids, weight, arange(self.num_outputs, ids) + first_own, degree)

    @cached_index
    def adjacency(self) -> Adjacency:
        return index_edges(self.edges)

    @cached_index
    def gpu_index(self) -> GpuIndex:
        return build_gpu_index(self.edges)

    @cached_index
    def has_negative_degree(self) -> bool:
        return self.edges.weight is not None and bool((self.edges.degree < 0).any())

    def _build_index(self, device: torch.device) -> None:
        """Build the index that the kernels on `device` read, so that no call has to."""
        super().__init__()
        self.device = device
        _ = self.gpu_index if device.type == "cuda" else self.adjacency
        _ = self.has_negative_degree

    def _derive(self, edges: Edges) -> "Graph":
        graph = object.__new__(Graph)
        graph.edges, graph.self_loops = edges, self.self_loops
        graph.num_inputs, graph.num_outputs = len(edges.degree), len(edges.own)
        graph.num_edges = len(edges.source)
        graph._build_index(edges.source.device)
        return graph

    def to(self, device: torch.device | str) -> "Graph":
        if torch.empty(0, device=device).device == self.device:
            return self
        moved = self._derive(Edges._make(t if t is None else t.to(device) for t in self.edges))
        moved._given = self._given
        return moved

    @property
    def size(self) -> int:
        """Nodes plus edges."""
        return self.num_inputs + self.num_edges

    def reach(self, rows: Tensor) -> Tensor:
        """The input rows that the output `rows` depend on: their own first, then the others."""
        rows, entering = self._entering(rows)
        own = take(self.edges.own, rows).long()
        others = torch.zeros(self.num_inputs, dtype=torch.bool, device=self.device)
        others[take(self.edges.source, entering)] = True
        others[own] = False
        return torch.cat([own, others.nonzero()[:, 0]])

    def restrict(self, rows: Tensor, inputs: Tensor | None = None) -> "Graph":
        """The graph that computes only `y[rows]`, from `x[inputs]` (by default, from `x`).

        Degrees and dropout draws stay those of the whole graph, so the results are equal.
        """
        rows, entering = self._entering(rows)
        source, target, ids = (take(column, entering) for column in self.edges[:3])
        weight = None if self.edges.weight is None else take(self.edges.weight, entering)
        own, degree = take(self.edges.own, rows), self.edges.degree
        if inputs is not None:
            inputs = check_ids("inputs", inputs, self.num_inputs, self.device)
            place = places(inputs, self.num_inputs)
            source, own, degree = take(place, source), take(place, own), take(degree, inputs)
            if (source < 0).any() or (own < 0).any():
                raise ValueError("inputs lacks a node that rows depend on; see Graph.reach")
        target = take(places(rows, self.num_outputs), target)
        return self._derive(Edges(source, target, ids, weight, own, degree))

    def _entering(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The checked rows, and the places of the edges that enter them."""
        rows = check_ids("rows", rows, self.num_outputs, self.device)
        return rows, (take(places(rows, self.num_outputs), self.edges.target) >= 0).nonzero()[:, 0]

    def __repr__(self) -> str:
        return (
            f"Graph(inputs={self.num_inputs}, outputs={self.num_outputs}, edges={self.num_edges})"
        )


def _with_loops(
    edge_index: Tensor, weight: Tensor | None, loops: int, sources: int, edge_count: int
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Sources, targets, ids and weights, sorted by source, with one loop on the first nodes."""
    source, target = edge_index.int()
    keys = source
    if loops:
        nodes, is_loop = arange(loops, source), source == target
        # The old loops sort past the last source, where they are cut off.
        keys = torch.cat([source.masked_fill(is_loop, sources), nodes])
        if weight is not None:
            loop_id = arange(len(source), source).where(is_loop, -1)
            last = nodes.new_full((sources,), -1).scatter_reduce_(0, source.long(), loop_id, "amax")
            last = last[:loops]
            weight = torch.cat([weight, torch.cat([weight, weight.new_ones(1)])[last]])
        target = torch.cat([target, nodes])
    ids = group(keys, sources + 1)[0][:edge_count]
    return take(keys, ids), take(target, ids), ids, None if weight is None else take(weight, ids)


def _weighted_count(nodes: Tensor, weight: Tensor | None, count: int) -> Tensor:
    if weight is None and nodes.is_cpu:
        return nodes.bincount(minlength=count).float()
    if weight is None:  # on a GPU, bincount waits for the device
        return nodes.new_zeros(count).index_add_(0, nodes, torch.ones_like(nodes)).float()
    order, ptr = group(nodes, count)  # unlike a scatter, gives the same bits on every GPU run
    return torch.segment_reduce(take(weight, order), "sum", offsets=ptr, initial=0, unsafe=True)
