"""Two processes on loopback. Each runs this file, and trains every case on its half."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
import torch
from torch import distributed, nn

import gnas_fast as gf
from gnas_fast.datasets import demo
from gnas_fast.plain import plain
from gnas_fast.spaces import AttentionLayout, AttentionSpace, Cell, CellSpace
from gnas_fast.spaces.attention_layout import LayerLayout
from gnas_fast.spaces.attention_named import named_layout
from gnas_fast.tasks import RankingData

BUY = ("user", "buy", "item")
CELL = Cell((((0, "gat-sum-elu"), (1, "identity")), ((0, "gcn-max-relu"), (2, "cos-mlp-tanh"))))
SKIPS = Cell((((0, "identity"), (1, "identity")),) * 2)  # its operations have no weights


def static_half(rank):
    return torch.randn(20 + rank, 4), torch.randint(20, (2, 60))


def shop(rank):
    return demo.generate(users=12, slices=4, seed=rank)


def attention_half(rank):
    """The second process has no edges of two relations."""
    graph = shop(rank).graph[:2]
    if rank:
        graph = gf.TemporalGraph(graph.num_nodes, [{BUY: x[BUY].edge_index} for x in graph.slices])
    return {c: torch.randn(2, n, 4) for c, n in graph.num_nodes.items()}, graph


def pairs_half(rank):
    data = shop(rank)
    return {"item": data.features["item"]}, data.graph, torch.randint(12, (2, 9))


def layout_module(layout=None):
    data = RankingData(shop(0).graph, BUY, window=2, features=pairs_half(0)[0])
    space = AttentionSpace(**data.describe(), history=True, relation_prototypes=6)
    layout = layout(*space.metadata) if layout else named_layout("full", space.metadata, 2, 2)
    return plain(space.network(layout), layout)


def one_block(types, relations):
    layer = LayerLayout(((1, 1, 0),), ((0, 0),) * 2, ((0,) * len(relations),) * 2)
    return AttentionLayout(tuple(types), tuple(relations), (layer,))


def cell_module(cell):
    return plain(CellSpace(4, 3, 4, dropout=0.0).network(cell), cell)


CASES = {
    "FusedConv": (lambda: gf.nn.FusedConv(4, 3, "gene_linear-mlp-elu", heads=2), static_half),
    "FusedConv, attention unused": (lambda: gf.nn.FusedConv(4, 3, bias=False), static_half),
    "MixedOp": (lambda: gf.nn.MixedOp(4, ["gat-max-elu", "gcn-sum-relu", "none"]), static_half),
    "DHGAConv": (lambda: gf.nn.DHGAConv(4, shop(0).graph.metadata(), 2, 2), attention_half),
    "cell": (lambda: cell_module(CELL), static_half),
    "cell of skips": (lambda: cell_module(SKIPS), static_half),
    "layout": (layout_module, pairs_half),
    "layout of one block": (lambda: layout_module(one_block), pairs_half),
    "layout, head unused": (layout_module, lambda rank: pairs_half(rank)[:2]),
}


def move_inputs(inputs, device):
    if isinstance(inputs, dict):
        return {name: x.to(device) for name, x in inputs.items()}
    return inputs.to(device)


def train(case, ranks, wrap=lambda module: module, device="cpu"):
    """The weights before and after three steps on the mean loss of these ranks' halves."""
    build, half = CASES[case]
    torch.manual_seed(0)
    module, halves = build(), [half(rank) for rank in (0, 1)]
    before = nn.utils.parameters_to_vector(module.parameters()).detach()
    module.to(device)
    halves = [[move_inputs(inputs, device) for inputs in half] for half in halves]
    model, optimiser = wrap(module), torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(3):
        optimiser.zero_grad()
        outputs = [model(*halves[rank]) for rank in ranks]
        losses = [(y["item"] if isinstance(y, dict) else y).sin().mean() for y in outputs]
        (sum(losses) / len(losses)).backward()
        optimiser.step()
    return before, nn.utils.parameters_to_vector(module.parameters()).detach().cpu()


def train_in_two_processes(folder, device_type):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    environment["OMP_NUM_THREADS"] = "1"
    workers = [
        subprocess.Popen(
            [sys.executable, __file__, str(rank), str(folder), device_type], env=environment
        )
        for rank in (0, 1)
    ]
    try:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in (0, 1)]


@pytest.mark.parametrize("device_type", ["cpu", "cuda"])
def test_two_processes_train_as_one_does_on_both_halves(device_type, tmp_path):
    if device_type == "cuda" and not torch.cuda.is_available():
        pytest.skip("torch sees no GPU")
    trained = train_in_two_processes(tmp_path, device_type)
    for case in CASES:
        before, after = train(case, (0, 1), device=device_type)
        first, second = (weights[case] for weights in trained)
        assert torch.equal(first, second), case
        torch.testing.assert_close(first, after, msg=lambda text, case=case: f"{case}: {text}")
        for other in (before, train(case, (0,))[1]):
            assert (after - other).abs().max() > 1e-4, case


if __name__ == "__main__":
    rank, folder, device, backend = int(sys.argv[1]), sys.argv[2], sys.argv[3], "gloo"
    if device == "cuda" and torch.cuda.device_count() > 1:  # NCCL needs a GPU for each process
        torch.cuda.set_device(rank)
        backend = "nccl"
    store = distributed.FileStore(f"{folder}/store", 2)
    distributed.init_process_group(
        backend, store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120)
    )
    wrap = nn.parallel.DistributedDataParallel  # two calls a step, as for links and non-links
    weights = {case: train(case, [rank, rank], wrap, device)[1] for case in CASES}
    torch.save(weights, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()
