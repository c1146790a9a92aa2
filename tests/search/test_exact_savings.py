"""The searches' savings change no result.

The plain side computes every row from dense features, an edge at a time, on the float64 reference,
with all gradients and `torch.optim.Adam`.
"""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close

import gnas_fast as gf
from gnas_fast.randomness import seeded
from gnas_fast.searches import DHGAS, DSS, Trainer
from gnas_fast.searches.adam import frozen
from gnas_fast.spaces import Sparsity
from gnas_fast.spaces.dropout import dropout
from gnas_fast.spaces.features import SparseRows

CPU = torch.device("cpu")
EPOCHS = 20


def plain_step(optimiser, loss):
    optimiser.zero_grad()
    value = loss()
    value.backward()
    optimiser.step()
    return value.item()


def plain_cell_loss(net, data, graph, rows):
    def cell(layer, states):
        mixes = iter(net.alpha.softmax(1))
        for node in layer.nodes:
            x, alone = torch.stack(states, 1), torch.eye(len(states))
            states.append(sum(node(x, graph, torch.kron(one, next(mixes))) for one in alone))
        return torch.cat(states[2:], 1)

    first, second, skip = (data.x.double() @ net.feature_weight + net.feature_bias).chunk(3, 1)
    h = cell(net.second, [skip, net.bridge(cell(net.first, [first, second]))])
    return torch.nn.functional.cross_entropy(net.classifier(h, graph)[rows], data.y[rows])


def test_dss_epochs_equal_the_plain_ones(nodes):
    method, trainer = DSS(dropout=0.0, channels=4), Trainer(nodes.task(CPU), CPU)
    subsets = [[*gf.ops.CANDIDATES[7 + 9 * e :: 113], "identity", "none"] for e in range(5)]
    with seeded(0):
        fast = method.space(nodes).supernet(subsets)
    plain = copy.deepcopy(fast).double()
    (plan,) = fast.plan(trainer.task.validation.query)
    assert isinstance(plan.inputs, SparseRows)
    assert plan.hops[0].num_outputs < len(nodes.x) / 2

    with frozen(fast):
        epoch = method.supernet_epoch(fast, trainer)
        losses = [epoch().item() for _ in range(EPOCHS)]

    loss = partial(plain_cell_loss, plain, nodes, gf.Graph(nodes.edge_index, len(nodes.x)))
    body = [p for name, p in plain.named_parameters() if not name.startswith(("alpha", "classif"))]
    groups = [{"params": body, "weight_decay": 3e-4}, {"params": plain.classifier.parameters()}]
    weights = torch.optim.Adam(groups, lr=0.007)
    alpha = torch.optim.Adam([plain.alpha], lr=0.1, weight_decay=1e-3)
    expected = []
    for _ in range(EPOCHS):
        plain_step(weights, partial(loss, nodes.train))
        expected.append(plain_step(alpha, partial(loss, nodes.validation)))

    assert plain.alpha.abs().max() > 0.5
    assert losses == pytest.approx(expected, rel=1e-4)
    assert_close(fast.alpha.double(), plain.alpha, rtol=0, atol=1e-3)


def plain_link_loss(net, data, split):
    window = data.history[split.query.time - data.window : split.query.time]
    h = {}
    for name, encoder in zip(net.node_types, net.encoders, strict=True):
        x = data.features[name].double() if name in data.features else encoder.embedding
        h[name] = encoder.linear(x).tanh().expand(data.window, -1, -1)
    for depth, (layer, choices) in enumerate(zip(net.layers, net.choices, strict=True)):
        h = layer(
            {name: x.relu() if depth else x for name, x in h.items()},
            window,
            gate=choices.blocks(),
            node_mix=choices.nodes(),
            relation_mix=choices.relations(),
        )
    return split.loss({name: h[name][-1, ids] for name, ids in split.query.nodes.items()})


@pytest.mark.parametrize("stage", [0, 2, 4])
def test_dhgas_epochs_equal_the_plain_ones(links, stage):
    features = {"item": links.features["item"]}
    data = gf.LinkData(links.graph[:5], links.target, window=2, features=features)
    method, trainer = DHGAS(), Trainer(data.task(CPU), CPU)
    task = trainer.task
    with seeded(0):
        fast = method.space(data).supernet(layers=2, patches=2, sparsity=Sparsity())
    fast.decisions()[stage].relax()
    plain = copy.deepcopy(fast).double()
    fast_logits, plain_logits = (net.decisions()[stage].logits for net in (fast, plain))

    with seeded(1), frozen(fast):
        epoch = method.stage_epoch(fast, [fast_logits], trainer, EPOCHS)
        losses = [task.validation.loss(epoch()).item() for _ in range(EPOCHS)]

    loss = partial(plain_link_loss, plain, data)
    weights = torch.optim.Adam(plain.weights(), lr=0.01)
    logits = torch.optim.Adam([plain_logits], lr=3e-3, weight_decay=1e-3)
    expected = []
    with seeded(1):
        for _ in range(EPOCHS):
            plain_step(logits, partial(loss, task.validation))
            for split in task.train:
                plain_step(weights, partial(loss, split))
            expected.append(loss(task.validation).item())

    assert plain_logits.abs().max() > 0.02
    assert losses == pytest.approx(expected, rel=1e-4)
    assert_close(fast_logits.double(), plain_logits, rtol=0, atol=1e-4)


def test_sparse_rows_drop_the_same_entries_forward_and_backward(nodes):
    rows, weight = SparseRows(nodes.x), torch.eye(40, requires_grad=True)
    with seeded(0):
        dropped = rows.project(weight, 0.5)
        pull = torch.randn(dropped.shape)
    assert set(dropped[nodes.x == 1].tolist()) == {0.0, 2.0}
    assert not dropped[nodes.x == 0].any()
    assert_close(torch.autograd.grad(dropped, weight, pull)[0], dropped.T @ pull)


@pytest.mark.parametrize("rate", [0.1, 0.6, 0.9])
def test_dropout_has_its_rate_and_keeps_the_mean(rate):
    with seeded(0):
        y = dropout(torch.ones(100_001, 3), rate)
    assert (y == 0).float().mean(0).tolist() == pytest.approx([rate] * 3, abs=0.01)
    assert y.mean().item() == pytest.approx(1, abs=0.02)
