"""Random inputs, and comparison with the float64 reference."""

import copy

import torch

import gnas_fast as gf

TOLERANCE = 1e-4
SEEDS = range(40)


def assert_close(name, found, expected, tolerance=TOLERANCE, floor=0.0):
    """Relative error in norm. `floor` is the scale below which `expected` is a cancelled sum."""
    assert found.shape == expected.shape, name
    error = (found.detach().cpu().double() - expected.detach().cpu().double()).norm().item()
    scale = max(expected.detach().double().norm().item(), floor)
    assert error <= tolerance * scale, f"{name}: error {error:.1e} on a norm of {scale:.1e}"


def skewed_edges(sources, targets, count, device="cpu"):
    """Has hubs, parallel edges, loops and nodes without edges."""
    count = count if sources and targets else 0
    ends = [torch.randperm(n)[(n * torch.rand(count) ** 2).long()] for n in (sources, targets)]
    return torch.stack(ends).to(device)


def random_history(sizes, relations, window, count, device="cpu", weighted=False):
    slices = [
        {
            r: skewed_edges(sizes[r[0]], sizes[r[2]], int(torch.randint(count + 1, ())), device)
            for r in relations
        }
        for _ in range(window)
    ]
    weights = [{r: torch.rand(e.shape[1]).to(device) for r, e in s.items()} for s in slices]
    return gf.TemporalGraph(sizes, slices, weights if weighted else None)


def features(history, channels):
    return {
        c: torch.randn(len(history), n, channels).to(history.device)
        for c, n in history.num_nodes.items()
    }


def randomised(layer):
    """Moves biases off 0 and gains off 1, where they would hide a mistake."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.add_(0.1 * torch.randn(parameter.shape).to(parameter))
    return layer


def differentiate(layer, inputs, call, dtype=None):
    """The outputs of `call(layer, inputs)` and all their gradients, by name."""
    layer = copy.deepcopy(layer) if dtype is None else copy.deepcopy(layer).to(dtype)
    inputs = {k: x.detach().to(dtype or x.dtype).requires_grad_() for k, x in inputs.items()}
    torch.manual_seed(1)  # the same dropout key on each side
    y = call(layer, inputs)
    outputs = {f"y[{c}]": part for c, part in y.items()} if isinstance(y, dict) else {"y": y}
    generator = torch.Generator().manual_seed(2)
    # Whole eighths, so that every dtype feeds in the same gradient.
    feed = [(torch.randn(t.shape, generator=generator) * 8).round() / 8 for t in outputs.values()]
    loss = sum((t * g.to(t)).sum() for t, g in zip(outputs.values(), feed, strict=True))
    leaves = inputs | {k: p for k, p in layer.named_parameters() if p.requires_grad}
    grads = torch.autograd.grad(loss, [*leaves.values()], materialize_grads=True)
    return outputs | {f"d {name}": g for name, g in zip(leaves, grads, strict=True)}


def assert_same(found, expected, tolerance=TOLERANCE):
    # A softmax's gradient sums to zero over a row, so a score's weights can get a gradient that is
    # only rounding, as when each row has one edge. Its terms are as large as the other gradients'.
    largest = max(g.double().norm().item() for name, g in expected.items() if name.startswith("d "))
    for name in expected:
        cancels = name in ("d attention", "d prior", "d gate")
        assert_close(name, found[name], expected[name], tolerance, 0.01 * largest * cancels)


def assert_matches_reference(layer, inputs, call, tolerance=TOLERANCE):
    found = differentiate(layer, inputs, call)
    assert_same(found, differentiate(layer, inputs, call, torch.float64), tolerance)
    return found


def on(graph, **options):
    """A `call` that passes the layer its one input, or its dictionary of inputs."""

    def call(layer, inputs):
        if set(inputs) == {"x"}:
            return layer(inputs["x"], graph, **options)
        extras = {k: inputs[k] for k in ("gate", "node_mix", "relation_mix") if k in inputs}
        return layer({c: h for c, h in inputs.items() if c not in extras}, graph, **extras)

    return call
