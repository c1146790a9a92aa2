"""Search a cell, then train it from scratch as a plain module, in a loop of your own."""

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomNodeSplit
from torch_geometric.utils import stochastic_blockmodel_graph

import gnas_fast as gf

# Three communities, whose features are too noisy to tell them apart without the edges.
torch.manual_seed(0)
y = torch.arange(300) // 100
edge_index = stochastic_blockmodel_graph([100] * 3, 0.08 * torch.eye(3) + 0.004)
graph = Data(x=torch.eye(3)[y] + torch.randn(300, 3), edge_index=edge_index, y=y)
graph = RandomNodeSplit(num_val=0.2, num_test=0.2)(graph)

quick = {"epochs": 20, "retrain_epochs": 20, "retrain_channels": 16, "retrain_dropout": 0.1}
result = gf.search(graph, "fixed-space", runs=1, **quick)
print(result.architecture)

module = result.module()
module.reset_parameters()
optimiser = torch.optim.AdamW(module.parameters(), 0.01)
module.train()
for _ in range(60):
    optimiser.zero_grad()
    logits = module(graph.x, graph.edge_index)[graph.train_mask]
    torch.nn.functional.cross_entropy(logits, y[graph.train_mask], label_smoothing=0.1).backward()
    optimiser.step()

predicted = module.eval()(graph.x, graph.edge_index).argmax(1)
accuracy = (predicted == y)[graph.test_mask].float().mean()
print(f"test accuracy: {accuracy:.2f}")
