"""Both operators and FusedConv, beside their peers."""

import pytest

from gnas_fast.bench import machine
from gnas_fast.bench.cases import CASES
from gnas_fast.bench.trials import trials


def pytest_generate_tests(metafunc):
    option = metafunc.config.option
    chosen = trials(CASES, machine.usable_device(option.device), option.compile)
    metafunc.parametrize("trial", list(chosen), ids=str)


@pytest.mark.filterwarnings("ignore:Benchmark fixture was not used")  # by a peer that failed
def test_layer(trial, benchmark, timer, keep, pytestconfig):
    benchmark.group = f"{trial.case.name} {trial.mode}"
    keep(trial.run(timer, pytestconfig.option.seconds))
