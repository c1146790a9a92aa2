"""A layer, its inputs, and the peers that compute the same."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gnas_fast.bench import peers, work
from gnas_fast.bench.graphs import Static, Temporal
from gnas_fast.bench.names import GAT, GCN, GCN_SPARSE, HGT, OURS, PYG, SCATTER, TORCH, TORCH_SPARSE
from gnas_fast.graph import Graph
from gnas_fast.nn import DHGAConv, FusedConv, MixedOp
from gnas_fast.ops.mixed.candidates import ACTIVATIONS, AGGREGATORS, COEFFICIENTS

# A DSS subset that holds every coefficient, aggregator and activation, so no draw is lucky.
SUBSET = tuple(
    f"{COEFFICIENTS[k % len(COEFFICIENTS)]}-{AGGREGATORS[k % len(AGGREGATORS)]}-{activation}"
    for k, activation in enumerate(ACTIVATIONS)
)
_PRIMITIVES: dict[str, Callable[[], peers.Primitives]] = {
    TORCH: lambda: peers.TORCH_PRIMITIVES,
    PYG: lambda: _import_pyg_peers().PRIMITIVES,
    SCATTER: peers.torch_scatter,
}


class Entrant(NamedTuple):
    layer: nn.Module
    calls: Sequence[tuple[Any, ...]]  # arguments, taken in turn; the features come first


class Problem(NamedTuple):
    title: str
    graph: str
    entrants: dict[str, Callable[[], Entrant]]
    work: work.Work | None


def _import_pyg_peers() -> ModuleType:
    """PyG is optional, so it is imported only when one of its peers is built."""
    return import_module("gnas_fast.bench.pyg_peers")


def _features(device: torch.device, *shape: int) -> Tensor:
    return torch.randn(shape, device=device, requires_grad=True)


def mixed(
    graph: Static,
    device: torch.device,
    channels: int,
    names: Sequence[str] = SUBSET,
    dropout: float = 0.0,
) -> Problem:
    edge_index, nodes = graph.edge_index.to(device), graph.num_nodes
    layer = MixedOp(channels, [*names, "identity", "none"], dropout).to(device)
    x, indexed = _features(device, nodes, channels), Graph(edge_index, nodes)

    def peer(name: str) -> Entrant:
        return Entrant(peers.Mixed(layer, edge_index, nodes, _PRIMITIVES[name]()), [(x,)])

    entrants: dict[str, Callable[[], Entrant]] = {OURS: lambda: Entrant(layer, [(x, indexed)])}
    entrants |= {name: partial(peer, name) for name in _PRIMITIVES}
    title = f"MixedOp {channels} × {len(names)}" + (", dropout" if dropout else "")
    return Problem(
        title, graph.name, entrants, work.mixed(nodes, indexed.num_edges, channels, names)
    )


class _Relaxed(nn.Module):
    """A `DHGAConv` with the gates and mixtures that a search would learn."""

    def __init__(self, layer: DHGAConv, relaxed: dict[str, Tensor]) -> None:
        super().__init__()
        self.layer = layer
        self.relaxed = nn.ParameterDict({name: nn.Parameter(x) for name, x in relaxed.items()})

    def forward(self, *arguments: Any) -> Any:
        return self.layer(*arguments, **self.relaxed)


def attention(
    graph: Temporal,
    device: torch.device,
    channels: int,
    heads: int,
    *,
    sparse: bool = False,
    gates: bool = False,
    prototypes: bool = False,
    norm: bool = True,
) -> Problem:
    """By default under the full causal mask; a `sparse` one keeps a fifth of its blocks."""
    history = graph.graph.to(device).with_reverse_relations()
    types, relations = history.metadata()
    T, R = len(history), len(relations)
    mask = torch.ones(T, T).tril().bool()[:, :, None].repeat(1, 1, R)
    if sparse:
        count = int(mask.sum())
        mask[mask.clone()] = torch.randperm(count) < count // 5
    relaxed = {"gate": torch.randn(T, T, R).sigmoid().log()} if gates else {}
    counts: dict[str, Any] = {}
    if prototypes:
        counts = {"node_prototypes": 5, "relation_prototypes": 3}
        relaxed["node_mix"] = torch.randn(len(types), counts["node_prototypes"]).softmax(1)
        relaxed["relation_mix"] = torch.randn(R, counts["relation_prototypes"]).softmax(1)
    layer = DHGAConv(channels, (types, relations), T, heads, mask=mask, norm=norm, **counts)
    ours = _Relaxed(layer, relaxed).to(device)
    x = {c: _features(device, T, history.num_nodes[c], channels) for c in types}

    def peer(name: str) -> Entrant:
        module = peers.Attention(layer, relaxed, history, _PRIMITIVES[name]())
        return Entrant(module.to(device), [(x,)])

    entrants: dict[str, Callable[[], Entrant]] = {OURS: lambda: Entrant(ours, [(x, history)])}
    entrants |= {name: partial(peer, name) for name in _PRIMITIVES}
    if T == 1 and not (sparse or relaxed or norm):
        entrants[HGT] = lambda: Entrant(_import_pyg_peers().HGT(layer, history), [(x,)])
    traits = {"sparse mask": sparse, "gates": gates, "mixed prototypes": prototypes}
    title = ", ".join([f"DHGAConv {channels} / {heads}", *filter(traits.__getitem__, traits)])
    name = f"{graph.name}, " + (f"{T} slices" if T > 1 else "1 slice")
    return Problem(title, name, entrants, work.attention(history, layer.blocks, channels))


def _build_conv(device: torch.device, channels: int, heads: int | None) -> tuple[str, FusedConv]:
    """A title and a layer: a GAT, or a GCN if there are no heads."""
    if heads is None:
        return f"FusedConv as GCN {channels}", FusedConv(channels, channels).to(device)
    layer = FusedConv(channels, channels // heads, "gat-sum-linear", heads)
    return f"FusedConv as GAT {channels} / {heads}", layer.to(device)


def _build_conv_peer(name: str, layer: FusedConv, is_gat: bool, prepared: bool) -> nn.Module:
    build = peers.Conv if name in (TORCH, TORCH_SPARSE) else _import_pyg_peers().copy_conv
    return build(layer, is_gat, prepared)


def conv(graph: Static, device: torch.device, channels: int, heads: int | None = None) -> Problem:
    edge_index, nodes = graph.edge_index.to(device), graph.num_nodes
    title, ours = _build_conv(device, channels, heads)
    x, indexed = _features(device, nodes, channels), Graph(edge_index, nodes)

    def peer(name: str) -> Entrant:
        edges: tuple[Tensor, ...]
        if name in (TORCH_SPARSE, GCN_SPARSE):
            edges = (peers.build_csr_adjacency(edge_index, nodes),)
        else:
            edges = peers.prepare_edges(edge_index, nodes)[: 1 if heads else 2]
        return Entrant(_build_conv_peer(name, ours, bool(heads), prepared=True), [(x, *edges)])

    entrants: dict[str, Callable[[], Entrant]] = {OURS: lambda: Entrant(ours, [(x, indexed)])}
    names = (TORCH, GAT) if heads else (TORCH, TORCH_SPARSE, GCN, GCN_SPARSE)
    entrants |= {name: partial(peer, name) for name in names}
    needed = work.mixed(nodes, indexed.num_edges, channels, ours.candidates.names[:1], heads or 1)
    return Problem(title, graph.name, entrants, needed)


def batches(
    graphs: Sequence[Static], device: torch.device, channels: int, heads: int | None = None
) -> Problem:
    """Each step gets the next plain `edge_index`, so both sides prepare it inside the step."""
    title, ours = _build_conv(device, channels, heads)
    calls = [(_features(device, g.num_nodes, channels), g.edge_index.to(device)) for g in graphs]

    def peer(name: str) -> Entrant:
        return Entrant(_build_conv_peer(name, ours, bool(heads), prepared=False), calls)

    entrants: dict[str, Callable[[], Entrant]] = {OURS: lambda: Entrant(ours, calls)}
    entrants |= {name: partial(peer, name) for name in (TORCH, GAT if heads else GCN)}
    return Problem(title, graphs[0].name, entrants, None)
