"""Training steps of single layers. Each returns its outputs and gradients."""

from functools import partial

import torch

import gnas_fast as gf

FEW = ["gat-max-elu", "gcn-mlp-tanh", "identity", "none"]


def edges(nodes, count, device):
    """Skewed at both ends, so there are hubs."""
    return (nodes * torch.rand(2, count) ** 3).long().to(device)


def step_of(forward, leaves):
    def step():
        outputs = forward()
        return [*outputs, *torch.autograd.grad(sum(y.sin().sum() for y in outputs), leaves)]

    return step


def mixed(
    device, width=16, names=FEW, nodes=50, count=300, dropout=0.0, weighted=False, dtype=None
):
    weight = torch.rand(count).to(device) if weighted else None
    graph = gf.Graph(edges(nodes, count, device), nodes, weight)
    layer = gf.nn.MixedOp(width, names, dropout).to(device)
    # A view that starts off the allocation's alignment, for some sizes.
    x = torch.randn(nodes * (width + 1)).to(device, dtype)[nodes:].view(nodes, width)
    return step_of(lambda: [layer(x, graph)], [x.requires_grad_(), *layer.parameters()])


def attention(
    device,
    width=8,
    window=3,
    relations=2,
    nodes=50,
    count=300,
    density=1.0,
    gated=False,
    weighted=False,
    dtype=None,
):
    names = [("ab"[r % 2], f"r{r}", "ba"[r % 2]) for r in range(relations)]
    slices = [{r: edges(nodes, count, device) for r in names} for _ in range(window)]
    weights = [{r: torch.rand(count).to(device) for r in names}] * window if weighted else None
    history = gf.TemporalGraph({"a": nodes, "b": nodes}, slices, weights)
    mask = torch.rand(window, window, relations) < density
    heads = 2 if width <= 16 else 4
    layer = gf.nn.DHGAConv(width, history.metadata(), window, heads, mask=mask).to(device)
    h = {c: torch.randn(window, nodes, width).to(device, dtype).requires_grad_() for c in "ab"}
    gate = torch.randn(mask.shape).to(device).requires_grad_() if gated else None
    leaves = [*h.values(), *layer.parameters(), *[gate] * gated]
    return step_of(lambda: [*layer(h, history, gate=gate).values()], leaves)


def first_steps(width, device):
    """Between them, these launch every kernel. Width 0 stands for the papers' widths."""
    return [mixed(device, width or 16), attention(device, width or 8)]


# At the papers' widths. The counts include 1 and multiples of 16, which Triton likes to specialise.
VARIED = {
    "mixed": mixed,
    "mixed, two candidates": partial(mixed, names=["cos-mlp-relu", "none"]),
    "mixed, 16 candidates": partial(mixed, names=gf.ops.CANDIDATES[::13][:16]),
    "mixed, all candidates": partial(mixed, names=gf.ops.CANDIDATES),
    "mixed, one node": partial(mixed, nodes=1),
    "mixed, a larger graph": partial(mixed, nodes=1024, count=4096),
    "mixed, dropout and weights": partial(mixed, dropout=0.5, weighted=True),
    "attention": attention,
    "attention, one block": partial(attention, window=1, relations=1, nodes=1, count=1),
    "attention, 16 slices and 8 relations": partial(attention, window=16, relations=8, nodes=64),
    "attention, a sparse mask and weights": partial(attention, density=0.4, weighted=True),
    "gated attention": partial(attention, gated=True),
    "gated attention, 16 slices": partial(attention, gated=True, window=16, relations=4),
}


if __name__ == "__main__":  # the workload of compute-sanitizer: FMA and tensor-core products
    torch.manual_seed(0)
    for width in (16, 64):
        names = [*gf.ops.CANDIDATES[::25], "identity", "none"]
        mixed("cuda", width, names, nodes=150, count=900, dropout=0.3, weighted=True)()
        attention("cuda", width, density=0.7, gated=True, weighted=True)()
    torch.cuda.synchronize()
