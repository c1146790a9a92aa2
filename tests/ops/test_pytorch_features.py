"""The layers under the rest of PyTorch: compilation, copies, threads, second derivatives."""

import copy
import gc
import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from oracle import assert_same, differentiate, features, on, random_history, skewed_edges
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import gnas_fast as gf
from gnas_fast.graph import handles
from gnas_fast.ops import backends

NAMES = ["gat-max-elu", "gcn-mlp-tanh", "gene_linear-mean-sigmoid", "identity", "none"]
RELATIONS = [("a", "to", "b"), ("b", "to", "a")]
KINDS = ["graph", "edge_index", "conv", "history", "plan"]


def case(kind, nodes=20, device="cpu", dropout=0.0):
    """A layer, its inputs and its graph."""
    if kind in ("history", "plan"):
        history = random_history({"a": nodes, "b": nodes // 2}, RELATIONS, 2, 4 * nodes, device)
        layer, h = gf.nn.DHGAConv(8, history.metadata(), 2, 2).to(device), features(history, 8)
        if kind == "history":
            return layer, h | {"gate": torch.randn(2, 2, 2).to(device)}, history
        plan = gf.ops.AttentionPlan(history, layer.blocks, {"a": torch.arange(9, 19).to(device)})
        return layer, {c: x.flatten(0, 1)[plan.inputs[c]] for c, x in h.items()}, plan
    edges = skewed_edges(nodes, nodes, 4 * nodes, device)
    layer = gf.nn.MixedOp(8, NAMES, dropout)
    if kind == "conv":
        layer = gf.nn.FusedConv(8, 3, NAMES[0], heads=2, dropout=dropout)
    graph = gf.Graph(edges, nodes) if kind == "graph" else edges
    return layer.to(device), {"x": torch.randn(nodes, 8).to(device)}, graph


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", ["reference", None])
def test_full_graph_compilation_on_three_graphs(kind, backend):
    torch.compiler.reset()
    layer = case(kind)[0]
    compiler = "aot_eager" if backend else "inductor"
    compiled = torch.compile(layer, fullgraph=True, backend=compiler)
    with gf.backend(backend or gf.ops.backend_for(torch.ones(1))):
        for nodes in (20, 20, 34):
            _, inputs, graph = case(kind, nodes)
            inputs = {name: x.requires_grad_() for name, x in inputs.items()}
            results = []
            for run in (compiled, layer):
                y = on(graph)(run, inputs)
                y = torch.cat([t.flatten() for t in y.values()]) if isinstance(y, dict) else y
                leaves = inputs | dict(layer.named_parameters())
                grads = torch.autograd.grad(y.sin().sum(), [*leaves.values()])
                results.append({"y": y} | {f"d {k}": g for k, g in zip(leaves, grads, strict=True)})
            assert_same(*results)


def test_a_compiled_step_outlives_its_graph_and_leaks_nothing():
    torch.compiler.reset()
    layer, inputs, edges = case("edge_index", dropout=0.5)
    compiled, counts = torch.compile(layer, fullgraph=True, backend="aot_eager"), []
    for _ in range(4):
        y = compiled(inputs["x"], gf.Graph(edges, 20))
        gc.collect()
        y.sum().backward()
        counts.append(len(handles._objects))
    assert counts[1] == counts[3]
    assert layer.alpha.grad.isfinite().all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_stand_alone(kind, clone):
    layer, inputs, graph = case(kind)
    expected = differentiate(layer, inputs, on(graph))
    layer, graph = clone((layer, graph))
    gc.collect()
    assert_same(differentiate(layer, inputs, on(graph)), expected, 0)
    assert torch.is_tensor(graph) or handles.resolve(graph.handle) is graph


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_two_python_threads(kind):
    layer, inputs, graph = case(kind, nodes=2000)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: differentiate(layer, inputs, on(graph)), range(6)))
    for found in results:
        assert_same(found, differentiate(layer, inputs, on(graph)), 0)


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_a_gradient_of_a_gradient(anywhere, kind):
    layer, inputs, graph = case(kind, device=anywhere, dropout=0.3)

    def call(layer, inputs):
        y = on(graph)(layer, inputs)
        y, x = (y["a"], inputs["b"]) if kind == "history" else (y, inputs["x"])
        return torch.autograd.grad(y.sin().sum(), x, create_graph=True)[0]

    assert_same(
        differentiate(layer, inputs, call), differentiate(layer, inputs, call, torch.float64)
    )


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_checkpointing_and_a_repeated_backward_pass(fused, kind):
    layer, inputs, graph = case(kind, device=fused, dropout=0.3)

    def call(layer, inputs):
        y = checkpoint(on(graph), layer, inputs, use_reentrant=False)
        (y["a"] if kind == "history" else y).sum().backward(retain_graph=True)
        return y

    assert_same(differentiate(layer, inputs, call), differentiate(layer, inputs, on(graph)), 0)


@pytest.mark.parametrize("kind", ["edge_index", "history"])
def test_function_transforms(kind):
    layer, inputs, graph = case(kind)

    def loss(inputs):
        y = on(graph)(layer, inputs)
        return (y["a"] if kind == "history" else y).sin().sum()

    found = torch.func.grad(loss)(inputs)
    leaves = {name: x.requires_grad_() for name, x in inputs.items()}
    expected = torch.autograd.grad(loss(leaves), [*leaves.values()])
    torch.testing.assert_close([*found.values()], [*expected])


def create_function(kind, device="cpu"):
    """A layer as a function of one input, and that input."""
    layer, inputs, graph = case(kind, device=device)
    name = "b" if kind == "history" else "x"

    def function(x):
        y = on(graph)(layer, inputs | {name: x})
        return y["a"] if kind == "history" else y

    layer.requires_grad_(False)
    return function, inputs[name]


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_forward_mode_make_fx_and_batched_gradients(kind):
    function, x = create_function(kind)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.sin()))).tangent
    torch.testing.assert_close(tangent, torch.func.jvp(function, (x,), (x.sin(),))[1])
    torch.testing.assert_close(make_fx(function)(x)(x.cos()), function(x.cos()))
    y = function(x.requires_grad_())
    grads = torch.randn(3, *y.shape)
    (actual,) = torch.autograd.grad(y, x, grads, retain_graph=True, is_grads_batched=True)
    expected = [torch.autograd.grad(y, x, grad, retain_graph=True)[0] for grad in grads]
    torch.testing.assert_close(actual, torch.stack(expected))


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_an_output_gradient_without_memory(fused, kind):
    function, x = create_function(kind, fused)
    function(x.requires_grad_()).sgn().sum().backward()
    assert not x.grad.any()


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_saved_tensor_hooks_round_only_the_inputs(fused, kind):
    layer, inputs, graph = case(kind, device=fused)
    layer, inputs = layer.bfloat16().float(), {k: x.bfloat16().float() for k, x in inputs.items()}
    if kind == "graph":  # weights of 1/4 and 0, which bfloat16 also holds exactly
        layer.alpha.data.zero_()[-1] = -torch.inf

    def call(layer, inputs):
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x: (x.bfloat16() if x.is_floating_point() else x, x.dtype),
            lambda packed: packed[0].to(packed[1]),
        ):
            return on(graph)(layer, inputs)

    assert_same(differentiate(layer, inputs, call), differentiate(layer, inputs, on(graph)), 0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["graph", "history"])
def test_export_and_jit_trace_are_refused_by_name(kind):
    function, x = create_function(kind)
    module = type("Model", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()
    with pytest.raises(NotImplementedError, match=r"torch\.export"):
        torch.export.export(module, (x,))
    with pytest.raises(NotImplementedError, match=r"torch\.jit\.trace"):
        torch.jit.trace(function, x)


@pytest.mark.parametrize("kind", ["graph", "history"])
def test_a_graph_whose_memory_moves_to_another_process(kind):
    layer, inputs, graph = case(kind, nodes=2000)
    expected = differentiate(layer, inputs, on(graph))
    ForkingPickler.dumps(graph)
    _overwritten = [torch.full((2000 * k,), -1, dtype=torch.int32) for k in range(1, 9)]
    assert_same(differentiate(layer, inputs, on(graph)), expected, 0)


def test_weights_of_other_candidates_are_refused():
    state = torch.nn.Sequential(gf.nn.MixedOp(4, NAMES)).state_dict()
    torch.save(state, file := io.BytesIO())
    state = torch.load(io.BytesIO(file.getvalue()))
    reordered = torch.nn.Sequential(gf.nn.MixedOp(4, NAMES[::-1]))
    with pytest.raises(ValueError, match=r"saved for the candidates \['gat-max-elu'"):
        reordered.load_state_dict(state)
    reordered.load_state_dict(dict(state))
    assert torch.equal(reordered[0].project, state["0.project"])


@pytest.mark.parametrize("operator", ["mixed", "attention"])
@pytest.mark.slow_to_interpret
def test_nothing_of_size_edges_times_channels_is_kept(fused, operator):
    nodes, count, channels = 10, 6000, 32
    edges, sizes = skewed_edges(nodes, nodes, count, fused), []
    if operator == "mixed":
        layer, x = gf.nn.MixedOp(channels, NAMES[2:]), torch.randn(nodes, channels).to(fused)
    else:
        edges = gf.TemporalGraph({"a": nodes}, [{("a", "to", "a"): edges}])
        layer, x = gf.nn.DHGAConv(channels, edges.metadata(), 1), features(edges, channels)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), lambda t: t):
        layer.to(fused)(x, edges)
    assert 0 < sum(sizes) < count * channels / 4


def test_without_the_kernels_the_first_use_warns_why(monkeypatch):
    missing = backends.BACKENDS["cpu"]._replace(why_missing=lambda: "no compiler")
    monkeypatch.setitem(backends.BACKENDS, "cpu", missing)
    backends._default.cache_clear()
    layer, inputs, graph = case("graph")
    with pytest.warns(UserWarning, match="reference: no compiler"):
        layer(inputs["x"], graph)
    with warnings.catch_warnings(action="error"):
        layer(inputs["x"], graph)
    backends._default.cache_clear()
