"""Bad input is refused by name, before any kernel runs."""

import re

import pytest
import torch

import gnas_fast as gf

EDGES = torch.tensor([[0, 1, 4], [1, 2, 0]])
TO = ("a", "to", "b")


def history(edges=EDGES, relation=TO):
    return gf.TemporalGraph({"a": 5, "b": 3}, [{relation: edges}] * 2)


def mixed(x=None, graph=EDGES, **options):
    return gf.nn.MixedOp(4, ["gat-sum-elu"])(torch.ones(5, 4) if x is None else x, graph, **options)


def attend(graph=None, layer=None, h=None, **options):
    conv = gf.nn.DHGAConv(4, history().metadata(), 2, **(layer or {}))
    h = {"a": torch.ones(2, 5, 4), "b": torch.ones(2, 3, 4)} | (h or {})
    return conv(h, history() if graph is None else graph, **options)


REFUSALS = {
    "edge_index[0] (sources) holds -1": lambda: gf.Graph(EDGES - 1, 5),
    "edge_index[0] (sources) holds 4": lambda: mixed(torch.ones(4, 4)),
    "holds 4294967300": lambda: gf.Graph(EDGES + 2**32, 5),
    "(targets) holds 4, outside the range 0 to 2; are its rows swapped?": lambda: gf.Graph(
        EDGES.flip(0), (5, 3)
    ),
    "slices[0][('a', 'to', 'b')][1] (targets) holds 4": lambda: history(EDGES.flip(0)),
    "edge_index must be dense, of shape [2, edges]": lambda: gf.Graph(EDGES.T, 5),
    "edge_index must be an int32 or int64 tensor": lambda: gf.Graph(EDGES.float(), 5),
    "num_nodes is 2147483648, outside the limits": lambda: gf.Graph(EDGES, 2**31),
    "the number of edges in edge_index is": lambda: gf.Graph(EDGES[:, :1].expand(2, 2**31), 5),
    "window × nodes": lambda: gf.ops.AttentionPlan(
        gf.TemporalGraph({"a": 2**30}, [{}] * 2), gf.ops.Blocks((["a"], []), 2)
    ),
    "edge_weight must have shape [3]": lambda: gf.Graph(EDGES, 5, torch.ones(2)),
    "edge_weight holds NaN": lambda: gf.Graph(EDGES, 5, torch.ones(3) * torch.nan),
    "edge_weight requires a gradient": lambda: gf.Graph(EDGES, 5, torch.ones(3).requires_grad_()),
    "edge_weight is on meta": lambda: gf.Graph(EDGES, 5, torch.ones(3, device="meta")),
    "rows repeats an id": lambda: gf.Graph(EDGES, 5).restrict(torch.tensor([1, 1])),
    "inputs lacks a node": lambda: gf.Graph(EDGES, 5).restrict(
        torch.tensor([1]), torch.tensor([1])
    ),
    "x is on meta": lambda: mixed(torch.ones(5, 4, device="meta")),
    "x must have shape [5, 4], not [5, 3]": lambda: mixed(torch.ones(5, 3)),
    "x must have shape [6, 4]": lambda: mixed(graph=gf.Graph(EDGES, 6)),
    "x must be a dense floating-point tensor": lambda: mixed(torch.ones(5, 4).long()),
    "mix must have shape [1]": lambda: mixed(mix=torch.ones(2)),
    "x must have shape [nodes, 3]": lambda: gf.nn.FusedConv(3, 2)(torch.ones(5, 4), EDGES),
    "the nearest valid name is 'gat-sum-elu'": lambda: gf.nn.MixedOp(4, ["GAT_sum_elu"]),
    "the nearest valid name is 'identity'": lambda: gf.nn.FusedConv(4, 4, "identiy"),
    "candidates must be a list": lambda: gf.nn.MixedOp(4, "gat-sum-elu"),
    "dropout is 1.5": lambda: gf.nn.MixedOp(4, ["none"], 1.5),
    "the node type 'c'": lambda: history(relation=("a", "to", "c")),
    "a relation is three names": lambda: history(relation="to"),
    "slices is empty": lambda: gf.TemporalGraph({"a": 1}, []),
    "already has the relation": lambda: history().with_self_relations().with_self_relations(),
    "the graph has 1 slices, but the window is 2": lambda: attend(history()[:1]),
    "('b', 'rev_to', 'a'), which the metadata": lambda: attend(history().with_reverse_relations()),
    "h['b'] must have shape [2, 3, 4]": lambda: attend(h={"b": torch.ones(2, 5, 4)}),
    "h['b'] is on meta": lambda: attend(h={"b": torch.ones(2, 3, 4, device="meta")}),
    "h['b'] is torch.float64": lambda: attend(h={"b": torch.ones(2, 3, 4).double()}),
    "h must map the node types": lambda: attend(h={"c": torch.ones(2, 3, 4)}),
    "gate must have shape [2, 2, 1]": lambda: attend(gate=torch.ones(2, 2)),
    "mask must have shape [2, 2, 1]": lambda: attend(layer={"mask": torch.ones(2, 2)}),
    "mask must hold whole numbers": lambda: attend(layer={"mask": torch.full((2, 2, 1), 0.5)}),
    "node_choice must hold": lambda: attend(layer={"node_choice": -torch.ones(2, 2)}),
    "node_choice holds 1, but there are only 1": lambda: attend(node_mix=torch.ones(1, 2)),
    "must be a multiple of heads": lambda: attend(layer={"heads": 3}),
    "unknown back end 'gpu'": lambda: gf.backend("gpu").__enter__(),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refused(message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        REFUSALS[message]()
