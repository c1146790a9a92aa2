"""The attention's kernels against the float64 reference and the authors' layer."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import (
    SEEDS,
    assert_close,
    assert_matches_reference,
    differentiate,
    features,
    on,
    random_history,
    randomised,
)

import gnas_fast as gf

SIZES = {"a": 23, "b": 9}
RELATIONS = [("a", "to", "a"), ("a", "to", "b"), ("b", "from", "a")]


def random_layer(history, width, heads, density=0.6, norm=True):
    T, R, types = len(history), len(history.relations), len(history.num_nodes)
    layer = gf.nn.DHGAConv(
        width * heads,
        history.metadata(),
        T,
        heads,
        mask=torch.rand(T, T, R) < density,
        node_choice=torch.randint(3, (T, types)),
        relation_choice=torch.randint(2, (2 * T - 1, R)),
        node_prototypes=3,
        relation_prototypes=2,
        norm=norm and width * heads > 2,  # on two channels LayerNorm's gradient is only rounding
    )
    return randomised(layer).to(history.device)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-12)])
def test_the_authors_layer(anywhere, dtype, tolerance):
    file = np.load(Path(__file__).parents[1] / "data/dhga_layer.npz")
    saved = {key: torch.from_numpy(value).to(anywhere) for key, value in file.items()}
    leaves = {k: v.to(dtype).requires_grad_() for k, v in saved.items() if f"grad.{k}" in saved}
    types = ["user", "item"]
    relations = [("user", "click", "item"), ("item", "shown", "user"), ("user", "follow", "user")]
    slices = [{r: saved[f"edges.{s}.{r[1]}"] for r in relations} for s in range(3)]
    tables = [saved[name] for name in ("mask", "node_choice", "relation_choice")]

    def affine(name):
        return torch.cat([leaves[name % "weight"], leaves[name % "bias"].unsqueeze(-2)], -2)

    weights = gf.ops.AttentionWeights(
        torch.stack([affine(f"{name}.%s") for name in "QKV"], 1),
        torch.stack([leaves["A"], leaves["M"]], 1),
        leaves["p"],
        torch.stack([affine(f"linear.%s.{c}") for c in types]),
        torch.stack(
            [torch.stack([leaves[f"norm.{p}.{c}"] for p in ("weight", "bias")]) for c in types]
        ),
    )
    y = gf.ops.dhga(
        {c: leaves[f"h.{c}"] for c in types},
        gf.TemporalGraph({"user": 6, "item": 9}, slices),
        weights,
        gf.ops.Blocks((types, relations), 3, *tables),
    )
    sum((y[c] * saved[f"grad.out.{c}"]).sum() for c in types).backward()
    for c in types:
        assert_close(c, y[c], leaves.pop(f"out.{c}"), tolerance)
    assert len(leaves) == 19
    for name, leaf in leaves.items():
        assert_close(name, leaf.grad, saved[f"grad.{name}"], tolerance)


@pytest.mark.parametrize(
    ("width", "heads"),
    [(1, 1), (3, 1), (4, 2), (2, 4), (4, 3), (4, 5), (8, 4), (16, 4), (1, 16), (2, 20), (257, 1)],
)
@pytest.mark.slow_to_interpret(width=[1, 3, 8], heads=[1, 4])
def test_any_width_and_heads(fused, width, heads):
    history = random_history(SIZES, RELATIONS, 3, 40, fused)
    inputs = features(history, width * heads)
    assert_matches_reference(random_layer(history, width, heads), inputs, on(history))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow_to_interpret
def test_random_masks(fused, seed):
    torch.manual_seed(seed)
    draw = random.Random(seed)
    sizes = {"a": draw.randint(1, 150), "b": draw.randint(0, 20)}
    window, width, heads = draw.randint(1, 5), draw.randint(1, 12), draw.randint(1, 5)
    edges, density = draw.randint(0, 300), draw.choice([0.15, 0.5, 1])
    options = draw.sample(["gate", "mix", "weighted", "norm"], draw.randint(0, 4))
    history = random_history(sizes, RELATIONS, window, edges, fused, "weighted" in options)
    layer = random_layer(history, width, heads, density, "norm" in options)
    inputs = features(history, width * heads)
    if "gate" in options:
        inputs["gate"] = torch.randn(window, window, 3).to(fused)
    if "mix" in options:
        inputs["node_mix"] = torch.randn(3, 3).softmax(1).to(fused)
        inputs["relation_mix"] = torch.randn(2, 2).softmax(1).to(fused)
    assert_matches_reference(layer, inputs, on(history))


@pytest.mark.many_rows
def test_a_graph_of_many_tiles_on_several_threads(fused, threads):
    history = random_history({"a": 3000, "b": 400}, RELATIONS, 3, 4000, fused)
    inputs = features(history, 8) | {"gate": torch.randn(3, 3, 3).to(fused)}
    assert_matches_reference(random_layer(history, 4, 2), inputs, on(history))


@pytest.mark.slow_to_interpret
@pytest.mark.parametrize("weighted", [False, True])
def test_many_senders_to_few_rows_on_several_threads(fused, threads, weighted):
    history = random_history({"a": 3000, "b": 40}, [("a", "to", "b")], 3, 4000, fused, weighted)
    inputs = features(history, 12) | ({"gate": torch.randn(3, 3, 1).to(fused)} if weighted else {})
    assert_matches_reference(random_layer(history, 4, 3), inputs, on(history))


@pytest.mark.parametrize("offset", [-70.0, 70.0])
def test_scores_that_need_their_maximum_subtracted(fused, offset):
    history = random_history(SIZES, RELATIONS, 3, 40, fused)
    inputs = features(history, 8) | {"gate": torch.randn(3, 3, 3).to(fused) + offset}
    assert_matches_reference(random_layer(history, 4, 2), inputs, on(history))


def test_a_closed_gate_equals_a_masked_block(anywhere):
    history = random_history(SIZES, RELATIONS, 3, 15, anywhere)
    layer, h = random_layer(history, 4, 2, density=1), features(history, 8)
    mask = torch.rand(3, 3, 3) < 0.3
    mask[:, 0] = True  # keeps each type a target
    gate = torch.zeros(3, 3, 3).masked_fill(~mask, -torch.inf).to(anywhere)
    gated = differentiate(layer, h | {"gate": gate}, on(history))
    assert not gated.pop("d gate").cpu()[~mask].any()
    blocks = layer.blocks
    layer.blocks = gf.ops.Blocks(
        blocks.metadata(), 3, mask, blocks.node_choice, blocks.relation_choice
    )
    for name, expected in differentiate(layer, h, on(history)).items():
        assert_close(name, gated[name], expected)


def test_a_row_whose_gates_are_all_closed_gets_no_message(anywhere):
    history = random_history(SIZES, RELATIONS, 2, 30, anywhere)
    layer, h = random_layer(history, 4, 2, density=1, norm=False), features(history, 8)
    gate = torch.full((2, 2, 3), -torch.inf).to(anywhere)
    found = differentiate(layer, h | {"gate": gate}, on(history))
    assert all(value.isfinite().all() for value in found.values())
    assert_close("y", found["y[a]"], h["a"] + layer.update[0, -1])


def test_a_type_that_no_block_targets_passes_through(anywhere):
    history = random_history(SIZES, RELATIONS, 2, 30, anywhere)
    mask = torch.zeros(2, 2, 3, dtype=torch.bool)
    mask[1, 0, 1] = True
    layer, h = (
        gf.nn.DHGAConv(8, history.metadata(), 2, mask=mask).to(anywhere),
        features(history, 8),
    )
    y = layer(h, history)
    assert torch.equal(y["a"], h["a"])
    assert torch.equal(y["b"][0], h["b"][0])
    assert not torch.equal(y["b"][1], h["b"][1])


def test_the_default_mask_does_not_look_ahead(anywhere):
    history = random_history(SIZES, RELATIONS, 3, 40, anywhere)
    layer, h = gf.nn.DHGAConv(8, history.metadata(), 3, 2).to(anywhere), features(history, 8)
    before = layer(h, history)["a"]
    h["b"][2] += 1
    after = layer(h, history)["a"]
    assert torch.equal(before[:2], after[:2])
    assert not torch.equal(before[2], after[2])


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("wanted", [{"a": 7, "b": 4}, {"b": 2}, {"a": 69, "b": 27}])
@pytest.mark.slow_to_interpret(wanted=[{"a": 7, "b": 4}])
def test_chosen_rows_equal_the_whole_pass(anywhere, static, wanted):
    history = random_history(SIZES, RELATIONS, 3, 20, anywhere, weighted=True)
    layer = random_layer(history, 3, 2)
    rows = {c: torch.randperm(3 * SIZES[c])[:n].to(anywhere) for c, n in wanted.items()}
    plan = gf.ops.AttentionPlan(history, layer.blocks, rows, static)

    def call(layer, h):
        if h["a"].dtype == torch.float64:
            y = layer({c: x.expand(3, -1, -1) for c, x in h.items()}, history)
            return {c: y[c].flatten(0, 1)[rows[c]] for c in rows}
        y = layer({c: x.flatten(0, 1)[plan.inputs[c]] for c, x in h.items()}, plan)
        return {c: y[c] for c in rows}

    h = {c: x[:1] if static else x for c, x in features(history, 6).items()}
    assert_matches_reference(layer, h, call)


@pytest.mark.parametrize("trained", ["gate", "a", "prior", "update", "norm"])
def test_one_gradient_alone(fused, trained):
    history = random_history(SIZES, RELATIONS, 3, 40, fused)
    layer = random_layer(history, 4, 2).requires_grad_(False)
    fixed = features(history, 8) | {"gate": torch.randn(3, 3, 3).to(fused)}
    free = {trained: fixed.pop(trained)} if trained in fixed else {}
    if not free:
        getattr(layer, trained).requires_grad_()

    def call(layer, free):
        return on(history)(layer, {k: x.to(layer.prior.dtype) for k, x in fixed.items()} | free)

    assert_matches_reference(layer, free, call)
