"""Actors who share Wikipedia pages (Tang et al. 2009), with the first split of Pei et al. 2020."""

from pathlib import Path

import numpy as np
import torch

from gnas_fast.datasets.source import Source, github
from gnas_fast.tasks import NodeData

_ORIGIN = "graphdml-uiuc-jlu/geom-gcn", "f1fc0d14b3b019c562737240d06ec83b07d16a8f"
_NODES, _EDGES = "out1_node_feature_label.txt", "out1_graph_edges.txt"
_SPLIT = "film_split_0.6_0.2_0.npz"
GRAPH = Source(
    github(*_ORIGIN, "new_data/film"),
    "actor",
    {
        _NODES: "1d5cdd094f8b91e770f6decfca85b35cf42f75d1efb51055fd6af16e11820ff8",
        _EDGES: "997cdce67ea9c29257d3ffe796328391931901cf823830affa453178b60e2c3e",
    },
)
SPLIT = Source(
    github(*_ORIGIN, "splits"),
    "actor",
    {_SPLIT: "4505a41d4e90abd94d1ec22571ce528b09ad7cf20d87f764aebd4177590767f5"},
)


def load(data_dir: Path | None) -> NodeData:
    import pandas as pd

    folder = GRAPH.fetch(data_dir)
    nodes = pd.read_table(folder / _NODES, header=0, names=["id", "words", "y"], index_col="id")
    nodes = nodes.sort_index()
    words = nodes["words"].str.split(",").explode().astype(int)
    x = torch.zeros(len(nodes), int(words.max()) + 1)
    x[torch.tensor(words.index.to_numpy()), torch.tensor(words.to_numpy())] = 1
    edges = np.unique(np.loadtxt(folder / _EDGES, dtype=np.int64, skiprows=1), axis=0)
    with np.load(SPLIT.fetch(data_dir) / _SPLIT) as masks:
        splits = [masks[f"{part}_mask"].astype(bool) for part in ("train", "val", "test")]
    return NodeData(x, edges.T, nodes["y"].tolist(), *splits, name="actor")
