"""The fused layers in an ordinary PyG model and loop: is a graph a ring or a star?"""

import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_mean_pool
from torch_geometric.utils import to_undirected

import gnas_fast as gf


def ring_or_star(size: int, star: bool) -> Data:
    nodes = torch.arange(size)
    edge_index = to_undirected(torch.stack([nodes, 0 * nodes if star else nodes.roll(1)]))
    return Data(x=torch.ones(size, 1), edge_index=edge_index, y=torch.tensor([int(star)]))


class Model(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = gf.nn.FusedConv(1, 16, "gcn-sum-relu")
        self.second = gf.nn.MixedOp(16, ["gat-sum-elu", "gcn-max-relu", "identity"])
        self.out = torch.nn.Linear(16, 2)

    def forward(self, batch: Batch) -> torch.Tensor:
        x = self.second(self.first(batch.x, batch.edge_index), batch.edge_index)
        return self.out(global_mean_pool(x, batch.batch))


torch.manual_seed(0)
graphs = [ring_or_star(size, star) for size in range(6, 38) for star in (False, True)]
model = Model()
optimiser = torch.optim.Adam(model.parameters(), 0.02)
for _ in range(40):
    for batch in DataLoader(graphs[:48], batch_size=16, shuffle=True):
        optimiser.zero_grad()
        logits = model(batch)
        torch.nn.functional.cross_entropy(logits, batch.y).backward()
        optimiser.step()

(test,) = DataLoader(graphs[48:], batch_size=16)
accuracy = (model(test).argmax(1) == test.y).float().mean()
print(f"test accuracy: {accuracy:.2f}")
