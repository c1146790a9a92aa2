"""What a forward and a backward pass must move and compute, in float32.

Backward counts as twice forward's arithmetic. Exponentials and activations are not counted.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from gnas_fast.graph import TemporalGraph
from gnas_fast.ops import Blocks

# Flops per channel that a coefficient's scores take: per node, and per edge.
_SCORING = {
    "gat": (4, 0),
    "sym_gat": (4, 0),
    "linear": (2, 0),
    "cos": (1, 2),
    "gene_linear": (2, 3),
}


class Work(NamedTuple):
    least_bytes: int  # as if the cache held everything within a pass
    gathered_bytes: int  # as if every edge fetched its rows from memory
    flops: int


def _work(rows: int, edges: int, channels: int, rows_per_edge: int, forward_flops: int) -> Work:
    # Forward reads x and writes y; backward reads x and dy, and writes dx. Both read the edges.
    least = 4 * (5 * rows * channels + 2 * edges)
    return Work(least, least + 2 * 4 * edges * rows_per_edge * channels, 3 * forward_flops)


def mixed(nodes: int, edges: int, channels: int, names: Sequence[str], heads: int = 1) -> Work:
    """Each of `names` maps `channels` to `channels`, in `heads` parts."""
    flops = 0
    for name in names:
        coefficient, aggregator, _ = name.split("-")
        per_node, per_edge = _SCORING.get(coefficient, (0, 0))
        per_node += 2 * channels + (4 * channels // heads if aggregator == "mlp" else 0)
        flops += channels * (nodes * per_node + edges * (per_edge + 2))
    return _work(nodes, edges, channels, len(names), flops)


def attention(graph: TemporalGraph, blocks: Blocks, channels: int) -> Work:
    """Only rows that send or receive a message count as projected."""
    edges = pairs = projected = 0
    reached = [
        torch.zeros(blocks.window, graph.num_nodes[c], dtype=torch.bool, device=graph.device)
        for c in blocks.types
    ]
    for s, r in blocks.mask.any(0).nonzero().tolist():
        sources, targets = graph.slices[s][blocks.relations[r]].edge_index.long()
        times = blocks.mask[:, s, r].nonzero().to(graph.device)
        reached[blocks.target_type[r]][times, targets.unique()] = True
        edges += len(sources)
        pairs += len(sources) * len(times)
        projected += len(sources.unique())  # to a key and a message
    projected += sum(int(rows.sum()) for rows in reached)  # to a query and an update
    flops = 4 * channels * (channels * projected + pairs)
    return _work(sum(rows.numel() for rows in reached), edges, channels, 2, flops)
