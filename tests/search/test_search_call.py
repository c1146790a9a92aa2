"""What `gf.search` promises, whatever the method."""

import gc
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import gnas_fast as gf
from gnas_fast.datasets import demo
from gnas_fast.searches import DHGAS, Trainer
from gnas_fast.searches.trainer import KEPT_TRAINING_PLANS
from gnas_fast.spaces import CellNetwork, Network, Sparsity
from gnas_fast.spaces.layered import Plan

CPU = torch.device("cpu")


def alive(kind):
    gc.collect()
    return sum(issubclass(type(thing), kind) for thing in gc.get_objects())


@pytest.mark.parametrize("kind", ["nodes", "links"])
def test_search_is_silent_and_leaves_random_state_alone(kind, request, quick, capfd, tmp_path):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    data, before = request.getfixturevalue(kind), states()
    result = quick(data, out=tmp_path)
    gf.load(tmp_path)
    assert states() == before
    assert capfd.readouterr() == ("", "")
    assert all(parameter.requires_grad for parameter in result.model.parameters())


def test_a_seed_gives_one_result_in_two_processes(nodes, links, quick, new_process, tmp_path):
    results = [quick(data, seed=5) for data in (nodes, links)]
    jobs = [(data, r.settings) for data, r in zip((nodes, links), results, strict=True)]
    (tmp_path / "jobs").write_bytes(pickle.dumps(jobs))
    printed = new_process(
        "import pickle, sys, gnas_fast as gf\n"
        "for data, settings in pickle.load(open(sys.argv[1], 'rb')):\n"
        "    r = gf.search(data, seed=5, runs=1, **settings)\n"
        "    print([r.architecture, r.history, r.validation, r.test])\n"
        "assert 'torch._dynamo' not in sys.modules, 'the search imported the compiler'",
        tmp_path / "jobs",
    )
    assert printed.splitlines() == [
        str([r.architecture, r.history, r.validation, r.test]) for r in results
    ]
    assert quick(links, seed=6).history != results[1].history


def test_progress_counts_every_epoch_and_run(links, quick):
    calls = []
    quick(links, layers=1, progress=lambda *call: calls.append(call))
    assert calls == [*[("search", n, 6) for n in range(1, 7)], ("retrain", 0, 1), ("retrain", 1, 1)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": "dhgas"}, "choose from dss, oneshot"),
        ({"preset": "fast"}, "no preset 'fast'"),
        ({"epocs": 3}, "the nearest is 'epochs'"),
        ({"epochs": 0}, "epochs is 0"),
        ({"retrain_dropout": 1.0}, "retrain_dropout"),
        ({"rate": "high"}, "rate"),
        ({"subset": 5}, "subset must exceed"),
        ({"candidates": ["gat-sum-elus"]}, "gat-sum-elu'"),
        ({"candidates": ["none"]}, "besides"),
        ({"contest": "yes"}, "true or false"),
        ({"rivals": "gcn"}, "list of names"),
        ({"rivals": ["gnn"]}, "no method 'gnn'"),
        ({"runs": -1}, "runs"),
        ({"device": "tpu"}, "cpu or cuda"),
        ({"device": "cuda:99"}, "GPUs"),
    ],
)
def test_bad_arguments_are_refused_before_the_search(nodes, changes, message):
    with pytest.raises(ValueError, match=message):
        gf.search(nodes, progress=lambda *_: pytest.fail("the search started"), **changes)


def test_training_returns_to_its_best_epoch(nodes, monkeypatch):
    trainer, network = Trainer(nodes.task(CPU), CPU), Network()
    network.bias = torch.nn.Parameter(torch.zeros(1))
    monkeypatch.setattr(trainer.task.validation, "score", lambda outputs: outputs["x"].item())
    scores = iter([1.0, 3.0, 2.0, 3.0, 9.0])
    fit = trainer.run_to_best(network, lambda: {"x": network.bias.data.fill_(next(scores))}, 5, 2)
    assert fit == (3.0, 4, False, False, 2, [1.0, 3.0, 2.0, 3.0])
    assert network.bias.item() == 3.0


def test_plans_do_not_pile_up_over_300_slices():
    long = demo.generate(users=4, slices=300)
    data = gf.LinkData(long.graph, long.target, window=7)
    trainer, before = Trainer(data.task(CPU), CPU), alive(Plan)
    supernet = DHGAS().space(data).supernet(layers=1, patches=1, sparsity=Sparsity())
    for split in trainer.task.train[::-6]:
        trainer.loss(supernet, split)
    assert len(trainer.task.train) > 250
    assert 0 < alive(Plan) - before <= KEPT_TRAINING_PLANS


def test_rounds_share_plans_and_free_their_supernets(nodes, quick, monkeypatch):
    planned, plan, held = [], CellNetwork.plan, []
    monkeypatch.setattr(CellNetwork, "plan", lambda *a: planned.append(a[1]) or plan(*a))

    def count_at_the_end(activity, done, total):
        if done == total:
            held.append(alive(CellNetwork) - before)

    before = alive(CellNetwork)
    quick(nodes, candidates=gf.ops.CANDIDATES[:15], epochs=1, runs=0, progress=count_at_the_end)
    assert len(planned) == 2
    assert held[0] <= 2


@pytest.mark.parametrize("kind", ["nodes", "links"])
def test_epochs_after_the_first_read_no_value_and_keep_their_shapes(
    kind, request, quick, monkeypatch
):
    """What a CUDA graph needs, as far as a CPU can show it."""
    if gf.ops.backend_for(torch.empty(0)) == "reference":
        pytest.skip("the reference is never captured")
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    traces = []

    class Trace(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            assert not waiting & set(function.tags), function
            result = function(*arguments, **keywords or {})
            traces[-1].append((function, getattr(result, "shape", None)))
            return result

    def replayed(trainer, epoch):
        epoch()
        for _ in range(2):
            traces.append([])
            with Trace():
                epoch()
        return epoch

    monkeypatch.setattr(Trainer, "replayed", replayed)
    quick(request.getfixturevalue(kind), epochs=1, retrain_epochs=1)
    assert traces[0]
    assert traces[::2] == traces[1::2]
