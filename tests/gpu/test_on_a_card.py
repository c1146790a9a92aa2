"""What only a real GPU can show. Values are checked by the suite in tests/ops."""

import warnings
from functools import partial

import pytest
import steps
import torch

import gnas_fast as gf

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")

LARGE = {"nodes": 20_000, "count": 200_000}
STEPS = {
    "mixed": partial(steps.mixed, names=gf.ops.CANDIDATES[::9], **LARGE),
    "wide mixed": partial(steps.mixed, width=128, **LARGE),
    "attention": partial(steps.attention, gated=True, **LARGE),
    "wide attention": partial(steps.attention, width=64, gated=True, **LARGE),
}


@pytest.fixture(autouse=True)
def backend():
    torch.manual_seed(0)
    with gf.backend("triton"):
        yield


@pytest.fixture(params=STEPS)
def step(request):
    return STEPS[request.param]("cuda")


def results(step):
    """Detached, so that no autograd node outlives the stream that it ran on."""
    return [tensor.detach() for tensor in step()]


def assert_equal(found, expected):
    assert all(torch.equal(a, b) for a, b in zip(found, expected, strict=True))


def captured(step):
    """A CUDA graph of the step, and the tensors that its replays fill."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        results(step)
    with torch.cuda.graph(graph, stream=stream):
        return graph, results(step)


def test_every_run_gives_the_same_bits(step):
    expected = results(step)
    for _ in range(5):
        assert_equal(results(step), expected)


def test_a_step_never_waits_on_the_host(step):
    expected = results(step)
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = results(step)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_equal(found, expected)


def test_a_replay_equals_the_eager_step(step):
    """A kernel on any stream but the current one would be missing from the capture."""
    graph, found = captured(step)
    for tensor in found:
        tensor.fill_(torch.nan)
    graph.replay()
    assert_equal(found, results(step))


def test_each_replay_draws_its_own_dropout():
    graph, (y, *_) = captured(steps.mixed("cuda", dropout=0.5))
    graph.replay()
    first = y.clone()
    graph.replay()
    assert not torch.equal(y, first)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_a_new_edge_index_waits_on_the_host_at_most_twice(is_weighted):
    layer, x = gf.nn.FusedConv(16, 16).cuda(), torch.randn(500, 16, device="cuda")
    edge_index = steps.edges(500, 5000, "cuda")
    weight = torch.rand(5000, device="cuda") if is_weighted else None
    layer(x, edge_index, weight).sum().backward()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            layer(x, edge_index, weight).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [(w.filename, w.lineno) for w in caught if "called a synchronizing" in str(w.message)]
    assert 0 < len(waits) <= 2, waits


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("operator", ["mixed", "attention"])
def test_a_step_takes_at_most_eight_launches_in_all(operator, dtype):
    edge_index, x = steps.edges(500, 5000, "cuda"), torch.randn(500, 16).to("cuda", dtype)
    if operator == "mixed":
        layer, graph = gf.nn.MixedOp(16, steps.FEW).cuda(), gf.Graph(edge_index, 500)
    else:
        graph = gf.TemporalGraph({"a": 500}, [{("a", "to", "a"): edge_index}])
        layer, x = gf.nn.DHGAConv(16, graph.metadata(), 1, 2).cuda(), x[None]

    def run_step():
        y = layer(x, graph) if operator == "mixed" else layer({"a": x}, graph)["a"]
        torch.autograd.grad(y, [x, *layer.parameters()], x.detach())
        torch.cuda.synchronize()

    x.requires_grad_()
    run_step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run_step()
    names = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert 0 < len(names) <= 8, names


def test_products_follow_the_matmul_precision():
    step = steps.mixed("cuda", width=128, names=["const-sum-linear", "none"])
    exact = results(step)[0]
    torch.set_float32_matmul_precision("high")
    try:
        rounded = results(step)[0]
    finally:
        torch.set_float32_matmul_precision("highest")
    assert 1e-5 < (rounded - exact).norm() / exact.norm() < 1e-2


def test_more_than_65535_candidates():
    graph, x = gf.Graph(steps.edges(5, 20, "cuda"), 5), torch.randn(5, 16, device="cuda")
    copies, pair = 33_000, gf.nn.MixedOp(16, ["gat-sum-elu", "gcn-max-tanh"]).cuda()
    many = gf.nn.MixedOp(16, pair.candidates.names * copies).cuda()
    many.load_state_dict(
        {k: v.repeat(copies, *[1] * (v.dim() - 1)) for k, v in pair.state_dict().items()}
    )
    x.requires_grad_()
    actual, expected = (steps.step_of(lambda f=f: [f(x, graph)], [x])() for f in (many, pair))
    torch.testing.assert_close(actual, expected, rtol=2e-3, atol=2e-3)  # a sum of 66,000 terms


def skip_without_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 2**30:
        pytest.skip(f"needs {gigabytes} GiB of free GPU memory")


def test_mixed_offsets_past_two_to_the_31():
    """The last of 66 · 2**18 · 128 elements in each buffer lies past 2**31."""
    skip_without_memory(52)
    node_count, edge_index = 2**18, steps.edges(1000, 4000, "cuda")
    layer = gf.nn.MixedOp(128, ["const-sum-tanh"] * 64 + ["gat-sum-elu", "cos-max-tanh"]).cuda()
    x = torch.randn(1000, 128, device="cuda", requires_grad=True)
    expected = steps.step_of(lambda: [layer(x, edge_index)], [x, layer.project])()
    shift = node_count - 1000
    actual = steps.step_of(
        lambda: [layer(torch.nn.functional.pad(x, (0, 0, shift, 0)), edge_index + shift)[shift:]],
        [x, layer.project],
    )()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_attention_offsets_past_two_to_the_31():
    skip_without_memory(52)
    edge_index, x = steps.edges(1000, 4000, "cuda"), torch.randn(1, 1000, 64, device="cuda")
    layer = gf.nn.DHGAConv(64, (["a"], [("a", "to", "a")]), 1, 4).cuda()

    def run_step(shift):
        graph = gf.TemporalGraph({"a": shift + 1000}, [{("a", "to", "a"): edge_index + shift}])
        h = torch.nn.functional.pad(x.requires_grad_(), (0, 0, shift, 0))
        return steps.step_of(lambda: [layer({"a": h}, graph)["a"][:, shift:].clone()], [x])()

    torch.testing.assert_close(run_step(2**25), run_step(0), rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("make", [steps.mixed, steps.attention])
def test_a_card_that_is_not_the_current_one(make):
    found = []
    for device in ("cuda:0", "cuda:1"):
        torch.manual_seed(0)
        found.append([tensor.cpu() for tensor in results(make(device))])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
    assert torch.cuda.current_device() == 0
