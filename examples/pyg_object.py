"""A search on a HeteroData: which of three fields does each author write in?"""

import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import gnas_fast as gf

# Only the papers have features, so an author's field must come along the edges.
torch.manual_seed(0)
field, author = torch.arange(150) % 3, torch.arange(600) % 150
graph = HeteroData()
graph["author"].num_nodes, graph["author"].y = 150, field
graph["paper"].x = torch.eye(3)[field[author]] + 0.5 * torch.randn(600, 3)
graph["author", "writes", "paper"].edge_index = torch.stack([author, torch.arange(600)])

data = gf.from_pyg(ToUndirected()(graph))
result = gf.search(data, preset="paper", runs=1, layers=1, retrain_epochs=60)
print(result)

predicted = result.predict(data).argmax(1)
accuracy = (predicted == field)[data.test].float().mean()
print(f"test accuracy: {accuracy:.2f}")
