from contextlib import ExitStack

import pytest
import torch
from without_gpu import interpret_triton

import gnas_fast as gf
from gnas_fast import native

FUSED = [*(f"cpu-{name}" for name in native.LANES), "triton"]


def use(request, monkeypatch):
    """Yields the device on which the back end takes tensors."""
    backend, _, instructions = request.param.partition("-")
    device = torch.device("cpu")
    if backend == "triton":
        device = prepare_gpu(request, monkeypatch)
    if reason := gf.ops.available_backends()[backend]:
        pytest.skip(reason)
    if instructions and instructions not in native.instruction_sets():
        pytest.skip(f"this processor does not run {instructions}")
    # Whatever a kernel fails to write shows up as NaN.
    empty = native.empty
    monkeypatch.setattr(native, "empty", lambda *shape: empty(*shape).fill_(torch.nan))
    torch.manual_seed(0)
    with ExitStack() as stack:
        stack.enter_context(gf.backend(backend))
        if instructions:
            stack.enter_context(native.instruction_set(instructions))
        yield device


def describe_argument(argument):
    """A `Launcher` reuses one binary, so each call needs the first one's types and alignment."""
    if isinstance(argument, tuple):
        return [describe_argument(part) for part in argument]
    if not torch.is_tensor(argument):
        assert type(argument) in (int, float)
        return type(argument)
    assert argument.is_contiguous()
    assert argument.data_ptr() % 16 == 0
    return argument.dtype, argument.device


def prepare_gpu(request, monkeypatch):
    pytest.importorskip("triton")
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", torch.cuda.current_device())
    else:
        interpret_triton(request, monkeypatch)
    from gnas_fast.ops.gpu import launch

    def poisoned(*arguments, allocate=launch.allocate, **options):
        buffer = allocate(*arguments, **options)
        return buffer.fill_(torch.nan if buffer.is_floating_point() else 2**30)

    def launch_checked(launcher, program_count, *arguments, call=launch.Launcher.__call__):
        signature = describe_argument(arguments)
        assert vars(launcher).setdefault("signature", signature) == signature
        call(launcher, program_count, *arguments)

    monkeypatch.setattr(launch, "allocate", poisoned)
    monkeypatch.setattr(launch.Launcher, "__call__", launch_checked)
    return device


@pytest.fixture(params=FUSED)
def fused(request, monkeypatch):
    """Runs the test on each fused back end and instruction set."""
    yield from use(request, monkeypatch)


@pytest.fixture(params=["reference", *FUSED])
def anywhere(request, monkeypatch):
    """Runs the test on the reference too."""
    yield from use(request, monkeypatch)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)
