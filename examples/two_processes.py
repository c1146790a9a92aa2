"""A found network under DistributedDataParallel: each of two processes has half the users.

With two GPUs, each process trains on its own. Otherwise both train on the CPU.
"""

import tempfile

import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

import gnas_fast as gf

PROCESSES = 2


def train(rank: int, folder: str) -> None:
    torch.set_num_threads(1)
    store = distributed.FileStore(f"{folder}/store", PROCESSES)
    backend, device = "gloo", "cpu"
    if torch.cuda.device_count() >= PROCESSES:
        backend, device = "nccl", f"cuda:{rank}"
        torch.cuda.set_device(device)
    distributed.init_process_group(backend, store=store, rank=rank, world_size=PROCESSES)
    model = DistributedDataParallel(gf.load(f"{folder}/run").module().to(device).train())
    optimiser = torch.optim.Adam(model.parameters(), 0.01)

    # The earlier slices predict the purchases of the newest.
    data = gf.datasets.load("demo")
    past, links = data.graph[:-1], data.graph.slices[-1]["user", "buy", "item"].edge_index.long()
    links = links[:, links[0] % PROCESSES == rank]
    for step in range(30):
        others = torch.stack([links[0], torch.randint_like(links[1], data.graph.num_nodes["item"])])
        true, false = model(data.features, past, torch.cat([links, others], 1)).chunk(2)
        loss = torch.nn.functional.softplus(false - true).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if rank == 0 and step % 10 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        quick = {"runs": 1, "layers": 1, "epochs": 3, "retrain_epochs": 3}
        gf.search(gf.datasets.load("demo"), preset="paper", out=f"{folder}/run", **quick)
        multiprocessing.spawn(train, (folder,), nprocs=PROCESSES)
