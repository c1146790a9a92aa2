"""Searches on mini-batches, the choice of them, and inputs that stay mapped."""

import tracemalloc

import numpy as np
import pytest
import torch

import gnas_fast as gf
from gnas_fast import memory, tasks
from gnas_fast.graph.neighbours import Neighbours
from gnas_fast.randomness import seeded
from gnas_fast.searches import DHGAS, DSS, batches, cost, method_for
from gnas_fast.searches.adam import Adam
from gnas_fast.spaces import NODE, Propagation, PropagationSpace
from gnas_fast.tasks.base import outputs_for
from gnas_fast.tasks.temporal_nodes import TemporalNodeData, TemporalNodeValues

CPU = torch.device("cpu")
BUYS = ("user", "buys", "item")
PAIRS = torch.tensor([[0, 1, 2], [3, 4, 5]])


def shop(slices):
    parts = [{BUYS: torch.randint(60, (2, 150))} for _ in range(slices)]
    return gf.TemporalGraph({"user": 60, "item": 60}, parts)


def static(kind, y):
    return kind(torch.randn(90, 5), torch.randint(90, (2, 400)), y, *torch.arange(90).chunk(3))


TASKS = {
    "classes": lambda: static(gf.NodeData, torch.arange(90) % 3),
    "values": lambda: static(gf.NodeValues, torch.randn(90)),
    "edges": lambda: gf.EdgeData(torch.randn(40, 5), torch.randint(40, (2, 160))),
    "links": lambda: gf.LinkData(shop(5), window=2),
    "typed edges": lambda: tasks.TypedEdgeData(shop(1)),
    "ranking": lambda: tasks.RankingData(shop(6), window=2),
    "ratings": lambda: tasks.EdgeValues(shop(5), BUYS, list(torch.rand(5, 150)), window=2),
    "typed classes": lambda: TemporalNodeData(shop(3), "user", torch.arange(60) % 2),
    "typed values": lambda: TemporalNodeValues(shop(3), "user", torch.randn(60)),
    "series": lambda: gf.ForecastData(shop(1), "user", torch.rand(22, 60), window=2),
}


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


@pytest.mark.parametrize("name", TASKS)
def test_every_task_runs_on_capped_batches(name, quick, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_VALIDATION_BOUNDS", (5, 5))
    if name != "ranking":  # it samples its test itself
        monkeypatch.setattr(batches, "MOST_TEST_EXAMPLES", 12)
    monkeypatch.setattr(batches, "EPOCH_STEPS", 2)
    data = TASKS[name]()
    refit = data.task(CPU).everything is not None
    settings = {"batch_size": 4, "neighbours": [2, 1], "epochs": 1, "retrain_epochs": 1}
    result = quick(data, refit=refit, **settings)
    assert result.batches.startswith("mini-batches of 4 with at most 2, 1 neighbours")
    assert "validation on 5 of" in result.batches
    assert result.refitted == refit
    assert all(np.isfinite([*result.test, *result.baselines.values()]))
    result.save(tmp_path / "run")
    loaded, ids = (
        gf.load(tmp_path / "run"),
        PAIRS if hasattr(data, "ends") or name == "edges" else None,
    )
    assert list(loaded.model.space.neighbours) == [2, 1]
    assert torch.equal(loaded.predict(data, ids), result.predict(data, ids))


@pytest.mark.parametrize("name", TASKS)
def test_a_part_with_all_examples_scores_as_its_split(name):
    data = TASKS[name]()
    if isinstance(data, tasks.StaticData):
        network = PropagationSpace(5, data.out_channels).network(Propagation(2))
    else:
        network = DHGAS.configure("default", {}).supernet(data, 2)
    split = data.task(CPU, *[100] * isinstance(data, tasks.WindowedData)).validation
    part, halves = split.part(torch.arange(len(split))), torch.arange(len(split)).chunk(2)
    outputs = outputs_for(network.eval(), split.query)
    assert part.score(network(network.plan_batch(part.query))) == pytest.approx(
        split.score(outputs)
    )
    losses = [
        len(x) * x.loss(network(network.plan_batch(x.query))) for x in map(split.part, halves)
    ]
    torch.testing.assert_close(sum(losses) / len(split), split.loss(outputs))


def test_mini_batches_learn_from_neighbours_and_repeat(quick):
    y, source = torch.arange(300) % 3, torch.randint(300, (3000,))
    edges = torch.stack([source, torch.randint(100, (3000,)) * 3 + source % 3])
    x = torch.eye(3)[y] * (torch.arange(300) >= 90)[:, None]  # none for the labelled nodes
    nodes = gf.NodeData(x, edges, y, *torch.arange(90).chunk(3))
    settings = {"batch_size": 10, "neighbours": 4, "retrain_dropout": 0, "retrain_rate": 0.05}
    settings |= {"retrain_epochs": 12, "retrain_consistency": 1.0}
    first, second = (quick(nodes, "oneshot", **settings) for _ in range(2))
    assert first.test[0] > 0.9
    assert torch.equal(first.predict(nodes), second.predict(nodes))


def test_an_epoch_is_bounded_or_else_takes_every_example_once(nodes, monkeypatch):
    trainer = DSS.configure("default", {"batch_size": 4}).trainer(nodes, CPU)
    taken = [part.query.nodes[NODE] for part in trainer._steps(trainer.task.train, False)]
    assert torch.equal(torch.cat(taken).sort().values, nodes.train)
    assert max(map(len, taken)) == 4
    monkeypatch.setattr(batches, "EPOCH_STEPS", 2)
    assert len(list(trainer._steps(trainer.task.train, False))) == trainer.epoch_steps == 2


def test_a_sparse_gradient_steps_only_its_rows():
    dense, sparse = (torch.nn.Parameter(torch.ones(6, 2)) for _ in range(2))
    ids = torch.tensor([4, 1, 4])
    for table in (dense, sparse):
        Adam([table], 0.1, 0.01).minimise(
            lambda x=table: torch.nn.functional.embedding(ids, x, sparse=x is sparse).square().sum()
        )
    torch.testing.assert_close(sparse[ids], dense[ids])
    assert (sparse[[0, 2, 3, 5]] == 1).all()


def imagined(nodes, edges):
    """Data with these sizes, which takes no memory."""
    data = TASKS["classes"]()
    data.x, data.edge_index = data.x[:1].expand(nodes, -1), data.edge_index[:, :1].expand(2, edges)
    data.train = data.validation = data.train[:1].expand(nodes // 2)
    return data


def test_the_library_chooses_by_memory_and_time():
    def chosen(data, preset="default", **settings):
        return cost.estimate(data, DSS.configure(preset, {"memory": "12GB"} | settings))

    assert chosen(imagined(20_000, 100_000)).batch_size == "full"
    middling = imagined(200_000, 2_000_000)
    assert "a full batch would take" in chosen(middling).batches
    assert chosen(middling, "paper").batch_size == "full"
    assert "would need" in chosen(middling, "paper", memory="1.5GB").batches
    huge = chosen(imagined(5_000_000, 50_000_000))
    assert (huge.neighbours, huge.bytes < 12e9) == ((16, 4, 2, 1), True)
    assert chosen(imagined(500, 900), batch_size=16).neighbours == "all"


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dss", {"batch_size": "full", "memory": "4GB"}, 'batch_size is "full"'),
        ("dss", {"memory": "500MB"}, "raise `memory`"),
        ("dss", {"batch_size": 4096, "neighbours": "all", "memory": "4GB"}, "lower batch_size"),
        ("appnp", {"memory": "4GB"}, "appnp reads the whole graph"),
        ("arma", {"batch_size": 64}, "arma reads the whole graph"),
        ("dss", {"batch_size": "full", "neighbours": 5}, "need mini-batches"),
        ("dss", {"batch_size": 0}, "batch_size is 0"),
        ("dss", {"neighbours": "some"}, 'neighbours takes numbers or "all"'),
        ("dss", {"neighbours": []}, "neighbours takes numbers"),
        ("dss", {"memory": "lots"}, "memory must be"),
    ],
)
def test_refusals_name_the_setting(method, settings, message):
    data = imagined(5_000_000, 50_000_000)
    with pytest.raises(ValueError, match=message):
        cost.estimate(data, method_for(data, method).configure("default", settings))


def test_a_search_that_cannot_fit_does_not_start(nodes, quick):
    with pytest.raises(ValueError, match="raise `memory`"):
        quick(nodes, memory="10MB")


def test_a_users_own_task_stays_at_full_batch(node_fields, quick):
    class Own(gf.NodeData):
        def task(self, device):
            return super().task(device)

    assert quick(Own(**node_fields), runs=0).batches.startswith("full")
    with pytest.raises(ValueError, match="Own does not set `cuttable`"):
        quick(Own(**node_fields), batch_size=8)


@pytest.mark.parametrize("name", ["cora", "ecomm"])
def test_named_data_stays_at_full_batch(name, data_dir):
    assert cost.estimate(gf.datasets.load(name, data_dir)).batch_size == "full"


@pytest.mark.parametrize(
    ("group", "limit", "stat"),
    [
        ("0::/job/step", "sys/fs/cgroup/job/memory.max", "anon 1000"),
        ("4:memory:/docker/a", "sys/fs/cgroup/memory/memory.limit_in_bytes", "total_rss 1000"),
    ],
)
def test_a_containers_limit_counts(tmp_path, group, limit, stat):
    files = {"proc/self/cgroup": group, limit: "5000", "sys/fs/cgroup/memory.max": "max"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / limit).with_name("memory.stat").write_text(f"file 7\n{stat}\n")
    assert memory.total_bytes(CPU, tmp_path) == 5000
    assert memory.bytes_in("1.5 GiB") == 3 * 2**29
    (tmp_path / "proc/meminfo").write_text("MemAvailable:   100 kB\n")
    assert memory.free_bytes(tmp_path) == 4000


def test_a_sweep_short_of_memory_uses_files(nodes, monkeypatch):
    network = PropagationSpace(40, 3, neighbours=(2,)).network(Propagation(2)).eval()
    expected = nodes.predict(network, None, CPU)
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda: 0)
    assert torch.equal(nodes.predict(network, None, CPU), expected)


def test_mapped_inputs_are_not_copied(node_fields, quick, tmp_path):
    arrays = {"x": node_fields["x"].half().numpy(), "edge_index": node_fields["edge_index"].numpy()}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
        arrays[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    mapped, plain = gf.NodeData(**node_fields | arrays), gf.NodeData(**node_fields)
    assert [mapped.x.data_ptr(), mapped.edge_index.data_ptr()] == [
        x.ctypes.data for x in arrays.values()
    ]
    for settings in ({}, {"batch_size": 8, "neighbours": 2}):
        one, other = (quick(data, "oneshot", **settings).predict(data) for data in (mapped, plain))
        assert torch.equal(one, other)


def test_the_index_needs_four_bytes_an_edge_and_a_sample_none(monkeypatch):
    monkeypatch.setattr("gnas_fast.graph.neighbours._CHUNK", 1000)
    edges = torch.randint(5000, (2, 200_000))
    tracemalloc.start()
    index = Neighbours([edges], 5000)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.reset_peak()
    ids = index.sample(np.array([7]), None, 0).ids
    sampling = tracemalloc.get_traced_memory()[1] - held
    tracemalloc.stop()
    assert peak < 6 * 200_000
    assert sampling < 5000
    assert ids.tolist() == (edges[1] == 7).nonzero().flatten().tolist()


def test_a_temporal_graph_stays_mapped(quick, tmp_path):
    np.save(tmp_path / "edges.npy", torch.randint(60, (2, 300)).int().numpy())
    np.save(tmp_path / "x.npy", torch.randn(3, 60, 4).half().numpy())
    edges, x = (np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in ("edges", "x"))

    def data(form):
        slices = [{BUYS: form(part)} for part in np.split(edges, 3, 1)]
        graph = gf.TemporalGraph({"user": 60, "item": 60}, slices)
        return TemporalNodeData(graph, "user", torch.arange(60) % 2, features={"item": form(x)})

    mapped, plain = data(lambda array: array), data(torch.tensor)
    assert mapped.history.slices[0][BUYS].edge_index.data_ptr() == edges.ctypes.data
    assert mapped.features["item"].data_ptr() == x.ctypes.data
    for settings in ({}, {"batch_size": 30, "neighbours": 2}):
        one, other = (quick(x, layers=1, **settings).predict(x) for x in (mapped, plain))
        assert torch.equal(one, other)
