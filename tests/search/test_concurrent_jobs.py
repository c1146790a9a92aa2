"""The GPU's scheduling on a CPU: deferred scores, concurrent jobs, and a reused supernet."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from test_resuming import assert_same

import gnas_fast as gf
from gnas_fast.searches import DSS, Finalist, Trainer, clock, concurrency, epochs, trainer
from gnas_fast.searches.rounds import RoundTrainer
from gnas_fast.spaces import Network
from gnas_fast.tasks import Task
from gnas_fast.tasks.base import TensorScoredSplit

CPU = torch.device("cpu")
SETTINGS = {"runs": 10, "retrain_epochs": 40, "retrain_patience": 18}


@pytest.fixture
def simulate_gpu(monkeypatch):
    """Switches the GPU's code paths on. Returns the simulated device's counters."""
    device = SimpleNamespace(running=set(), max_running=0, step_count=0, read_count=0, reserved=0.0)

    class DeferredReplay:
        """Runs replays as late as a stream may, with the generator state of their capture."""

        def __init__(self, step, _):
            self.step, self.queued_count = step, 0
            self.is_warm = self.is_captured = False

        def run_step(self):
            device.step_count += 1
            self.step()

        def launch_steps(self, count):
            if not self.is_warm:
                self.run_step()
                self.is_warm, count = True, count - 1
            if count and not self.is_captured:
                self.run_step()
                self.is_captured, self.state, count = True, torch.get_rng_state(), count - 1
            self.queued_count += count
            device.running.add(self)
            device.max_running = max(device.max_running, len(device.running))

        def join_stream(self):
            device.read_count += self in device.running
            device.running.discard(self)
            if self.queued_count:
                with torch.random.fork_rng([]):
                    torch.set_rng_state(self.state)
                    for _ in range(self.queued_count):
                        self.run_step()
                    self.state, self.queued_count = torch.get_rng_state(), 0

    def enable_simulation():
        monkeypatch.setattr(Trainer, "can_replay", True)
        monkeypatch.setattr(Trainer, "replayed", lambda self, epoch: epoch)
        monkeypatch.setattr(epochs, "Replay", DeferredReplay)
        monkeypatch.setattr(trainer, "in_process", concurrency.run_concurrently)
        monkeypatch.setattr(concurrency, "get_reserved_fraction", lambda _: device.reserved)
        return device

    return enable_simulation


@pytest.fixture
def retrain(nodes, quick):
    """Retrains one cell, so that no supernet is trained."""
    cell = quick(nodes, runs=0).architecture
    return lambda *method, **changes: quick(nodes, *method, architecture=cell, **SETTINGS | changes)


class EchoSplit(TensorScoredSplit):
    def compute_score(self, outputs):
        return outputs["x"].sum().clamp(max=100)


@pytest.mark.parametrize("patience", [None, 1, 3, 20, math.inf])
@pytest.mark.parametrize("watch", [None, lambda done, best: done == 21])
@pytest.mark.parametrize("diverging_epoch", [0, 19, 50])
def test_deferred_scores_stop_at_the_same_epoch(patience, watch, diverging_epoch, simulate_gpu):
    scores = torch.randn(51, generator=torch.Generator().manual_seed(0)) + torch.arange(51) / 20
    scores[diverging_epoch] = math.inf

    def train():
        split, network, values = EchoSplit(), Network(), iter(scores.tolist())
        network.bias = torch.nn.Parameter(torch.zeros(1))

        def epoch():
            return {"x": network.bias.data.fill_(next(values))}

        runner = Trainer(Task("score", [split], split, split), CPU)
        fit = runner.run_to_best(network, epoch, 45, patience, watch=watch)
        return repr(fit), network.bias.item()  # a repr, since NaN is unequal to itself

    expected = train()
    device = simulate_gpu()
    assert train() == expected
    assert device.read_count


def test_concurrent_seeds_equal_serial_seeds(retrain, simulate_gpu):
    expected = retrain(refit=True)
    device = simulate_gpu()
    actual = retrain(refit=True)
    assert_same(actual, expected)
    assert len(set(map(len, actual.curves))) > 1  # the jobs of a group end at different times
    assert device.max_running == concurrency.MAX_CONCURRENT_JOBS
    assert device.read_count < device.step_count / 5


def test_concurrent_finalists_with_different_plans_equal_serial_ones(retrain, simulate_gpu):
    settings = {"contest": True, "runs": 1, "retrain_epochs": 4}
    expected = retrain(**settings)
    device = simulate_gpu()
    assert_same(retrain(**settings), expected)
    assert device.max_running > 1


def test_no_further_job_starts_while_memory_is_scarce(retrain, simulate_gpu):
    device = simulate_gpu()
    device.reserved = 0.5
    assert len(retrain(runs=3).test) == 3
    assert device.max_running == 1


def test_a_job_that_runs_out_of_memory_runs_again_alone(retrain, simulate_gpu):
    @dataclass(frozen=True, kw_only=True, eq=False)
    class LargeFinalist(Finalist):
        def train(self, trainer, watch=None):
            if len(device.running) == 2:
                raise torch.OutOfMemoryError
            return Finalist.train(self, trainer, watch)

    class LargeDSS(DSS):
        def finalist(self, *arguments, **changes):
            return LargeFinalist(**vars(DSS.finalist(self, *arguments, **changes)))

    expected = retrain(runs=5)
    device = simulate_gpu()
    assert_same(retrain(LargeDSS, runs=5), expected)
    assert device.max_running == 2


@pytest.mark.parametrize("budget", [30, 100, 400])
def test_a_budget_gives_the_runs_that_it_gives_serially(budget, retrain, simulate_gpu, monkeypatch):
    """An epoch takes one second, whatever runs beside it."""
    settings = {"retrain_patience": 40}
    expected, device = retrain(**settings), simulate_gpu()
    monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: float(device.step_count)))
    actual = retrain(time_budget=budget, **settings)
    assert actual.cut_short
    assert actual.seconds <= budget
    complete_count = int(0.85 * budget) // 40
    assert len(actual.test) == max(complete_count, 1)
    assert actual.curves[:complete_count] == expected.curves[:complete_count]
    assert (device.max_running > 1) == (budget == 400)


def test_a_resumed_run_repeats_only_the_interrupted_group(retrain, simulate_gpu, tmp_path):
    def interrupt(activity, done, total):
        if done == concurrency.MAX_CONCURRENT_JOBS:
            raise KeyboardInterrupt

    expected, device = retrain(), simulate_gpu()
    with pytest.raises(KeyboardInterrupt):
        retrain(out=tmp_path, progress=interrupt)
    device.step_count = 0
    assert_same(retrain(out=tmp_path, resume=True), expected)
    assert device.step_count == sum(map(len, expected.curves[concurrency.MAX_CONCURRENT_JOBS :]))


def test_a_reused_supernet_trains_as_new_supernets_do(nodes, quick, simulate_gpu, monkeypatch):
    """Three rounds, of which the last has fewer operations than the reused supernet holds."""
    supernets, train_supernet = [], RoundTrainer.train_supernet

    def record_supernet(*arguments):
        supernet, fit = train_supernet(*arguments)
        supernets.append(supernet)
        return supernet, fit

    monkeypatch.setattr(RoundTrainer, "train_supernet", record_supernet)
    settings = {"candidates": gf.ops.CANDIDATES[::38], "runs": 0, "epochs": 4}
    with gf.backend("reference"):
        quick(nodes, **settings)
        simulate_gpu()
        quick(nodes, **settings)
    assert [supernet.alpha.shape[1] for supernet in supernets] == [5, 5, 4] * 2
    for expected, actual in zip(supernets[:3], supernets[3:], strict=True):
        assert actual.subsets == expected.subsets
        torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=1e-5)
