"""The data behind the saved runs in format_2/, made without a random generator."""

import torch

import gnas_fast as gf

NODE_IDS = torch.arange(12)
FEATURES = torch.outer(NODE_IDS, NODE_IDS[1:4]).sin()


def make_edges(offset):
    """Edges with loops, duplicates and nodes that receive none."""
    sources = torch.cat([NODE_IDS, NODE_IDS[:6], NODE_IDS[:9]])
    targets = torch.cat([NODE_IDS // 2 * 5, NODE_IDS[:6] // 2 * 5, NODE_IDS[:9] ** 2])
    return torch.stack([sources, (targets + offset) % 10])


def make_example(name):
    """The data and the ids to predict for the run of this name."""
    if name.startswith("static"):
        edges = make_edges(0)
        weights = torch.arange(edges.shape[1]) % 4 / 2 + 0.25
        splits = NODE_IDS.chunk(3)
        return gf.NodeData(FEATURES, edges, NODE_IDS % 2, *splits, edge_weight=weights), NODE_IDS
    slices = [
        {("a", "to", "b"): make_edges(time), ("a", "like", "a"): make_edges(time)[:, time::2]}
        for time in range(5)
    ]
    graph = gf.TemporalGraph({"a": 12, "b": 12, "isolated": 2}, slices)
    pairs = torch.stack([NODE_IDS, NODE_IDS.flip(0)])
    return gf.LinkData(graph, ("a", "to", "b"), features={"a": FEATURES}), pairs
