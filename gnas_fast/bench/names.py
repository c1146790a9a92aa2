"""The vocabulary of results: their types, the contestants and the passes."""

from typing import Any

Record = dict[str, Any]  # one measurement
Results = dict[str, Any]  # `machine`, `limits` and a list of `records`

OURS = "gnas_fast"  # on a GPU, the triton back end
THREADS = {"one thread": 1, "two threads": 2}

TORCH = "PyTorch eager"
TORCH_SPARSE = "PyTorch on CSR"
TORCH_COMPILED = "PyTorch compiled"
PYG = "PyG eager"
COMPILED = "PyG compiled"
SCATTER = "torch-scatter"
GCN = "GCNConv"
GCN_SPARSE = "GCNConv on CSR"
GAT = "GATConv"
HGT = "HGTConv"
PYG_PEERS = (PYG, COMPILED, GCN, GCN_SPARSE, GAT, HGT)
PEERS = (TORCH, TORCH_SPARSE, TORCH_COMPILED, PYG, COMPILED, SCATTER, GCN, GCN_SPARSE, GAT, HGT)

STEP = "step"  # forward and backward
FORWARD = "forward"
