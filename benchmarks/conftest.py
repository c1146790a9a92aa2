"""Options, and the bridge from pytest-benchmark to the results file."""

import time
from collections.abc import Callable

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from gnas_fast.bench.measure import Step, Timer
from gnas_fast.bench.names import Record

GPU_MINUTES = 4.5


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--device", default="cpu", help="cpu or cuda")
    parser.addoption("--compile", action="store_true", help="add PyG under torch.compile")
    parser.addoption("--searches", action="store_true", help="add the papers' whole searches")
    parser.addoption("--large", action="store_true", help="add the graphs of millions of edges")
    parser.addoption("--seconds", type=float, default=0.6, help="time each trial for this long")
    parser.addoption("--minutes", type=float, help="skip the trials that would start after this")


@pytest.fixture(scope="session")
def deadline(pytestconfig: pytest.Config) -> float:
    usual = GPU_MINUTES if pytestconfig.option.device == "cuda" else float("inf")
    return time.monotonic() + 60 * (pytestconfig.option.minutes or usual)


@pytest.fixture(autouse=True)
def in_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        pytest.skip("out of time; raise --minutes")


@pytest.fixture
def timer(benchmark: BenchmarkFixture) -> Timer:
    def timed(step: Step, rounds: int) -> list[float]:
        benchmark.pedantic(step, rounds=rounds)
        assert benchmark.stats is not None
        return list(benchmark.stats.stats.data)

    return timed


@pytest.fixture
def keep(request: pytest.FixtureRequest) -> Callable[[Record], None]:
    """Hands a record to `python -m benchmarks`."""
    return lambda record: request.node.user_properties.append(("record", record))
