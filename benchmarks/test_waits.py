"""Everything else that a user waits for."""

import json
import subprocess
import sys
from functools import cache, partial
from pathlib import Path

import pytest
import torch

import gnas_fast as gf
from gnas_fast.bench import graphs
from gnas_fast.bench.measure import measure, percentiles
from gnas_fast.randomness import seeded
from gnas_fast.searches import Trainer

CPU = torch.device("cpu")
COMMAND = Path(sys.executable).with_name("gnas-fast")
EPOCHS = 10
SIZES = [10**4, 10**5]

needs_data = pytest.mark.skipif(not graphs.has_real_data(), reason="GNAS_FAST_DATA is not set")
kinds = pytest.mark.parametrize("kind", ["nodes", "links"])


@pytest.fixture(autouse=True)
def seed():
    with seeded(0):
        yield


@pytest.fixture
def on_cpu(pytestconfig):
    if pytestconfig.option.device != "cpu":
        pytest.skip("timed on the CPU only")


@pytest.fixture
def grows(on_cpu, request, timer, keep, pytestconfig):
    """Time a call in this process, at one of two sizes."""

    def timed(title, edges, step):
        record = {"group": "growth", "case": request.node.name, "title": title, "edges": edges}
        keep(record | measure(step, CPU, timer, pytestconfig.option.seconds))

    return timed


@pytest.fixture
def starts(on_cpu, request, timer, keep):
    """Time a new process."""

    def timed(title, *arguments, rounds=3):
        times = timer(partial(run, *arguments), rounds)
        keep({"group": "commands", "case": request.node.name, "title": title} | percentiles(times))

    return timed


def run(*arguments):
    subprocess.run(arguments, check=True, stdout=subprocess.DEVNULL)


def raw_data(kind, edges):
    """A function that checks generated arrays and makes a data set of them."""
    if kind == "links":
        graph = graphs.shop(edges, 10).graph
        slices = [{r: links.edge_index for r, links in part.items()} for part in graph.slices]
        target = ("user", "buy", "item")
        return lambda: gf.LinkData(gf.TemporalGraph(graph.num_nodes, slices), target)
    _, edge_index, nodes = graphs.static(edges // 10, edges)
    x, y = torch.randn(nodes, 128), torch.randint(7, (nodes,))
    return partial(gf.NodeData, x, edge_index, y, *torch.randperm(nodes).chunk(3))


@cache
def searched(kind, edges):
    """Generated data, and a barely trained result whose architecture does not depend on size."""
    with seeded(0):
        data = raw_data(kind, edges)()
    if kind == "nodes":
        settings = {"method": "oneshot", "candidates": ["gat-sum-elu"], "architecture_rate": 0}
    else:
        settings = {"architecture_rate": 0}
    return data, gf.search(data, preset="paper", runs=1, epochs=1, retrain_epochs=1, **settings)


@pytest.mark.parametrize("edges", [10**6, 10**7])
def test_index_static(grows, edges):
    _, edge_index, nodes = graphs.static(edges // 10, edges)
    grows("Index a `Graph`", edges, partial(gf.Graph, edge_index, nodes))


@pytest.mark.parametrize("edges", [10**6, 10**7])
def test_index_temporal(grows, edges):
    both_ways = graphs.shop(edges // 2, 5).graph.with_reverse_relations()
    slices = [{r: x.edge_index.long() for r, x in part.items()} for part in both_ways.slices]

    def index():
        graph = gf.TemporalGraph(both_ways.num_nodes, slices)
        return gf.ops.AttentionPlan(graph, gf.ops.Blocks(graph.metadata(), len(graph))).index

    grows("Index a `TemporalGraph` of 5 slices", edges, index)


@pytest.mark.parametrize("edges", SIZES)
@kinds
def test_prepare(grows, kind, edges):
    make = raw_data(kind, edges)
    grows(f"Check and split arrays ({kind})", edges, lambda: make().task(CPU))


@pytest.mark.parametrize("edges", SIZES)
@kinds
def test_retrain(grows, kind, edges):
    data, result = searched(kind, edges)
    task, rate = data.task(CPU), result.settings["retrain_rate"]

    def retrain():
        model = result.model.space.network(result.architecture)
        assert Trainer(task, CPU, None).fit(model, rate, 0, EPOCHS, EPOCHS).epochs == EPOCHS

    grows(f"Retrain for {EPOCHS} epochs ({kind})", edges, retrain)


@pytest.mark.parametrize("edges", SIZES)
@kinds
def test_load_run(grows, kind, edges, tmp_path):
    searched(kind, edges)[1].save(tmp_path / "run")
    grows(f"`gf.load` a run ({kind})", edges, partial(gf.load, tmp_path / "run"))


@pytest.mark.parametrize("edges", SIZES)
@kinds
def test_predict(grows, kind, edges):
    data, result = searched(kind, edges)
    if kind == "nodes":
        grows("Predict every node", edges, partial(result.predict, data))
    else:
        pairs = graphs.skewed_edges(edges, *(data.graph.num_nodes[end] for end in data.ends))
        grows("Predict as many pairs as edges", edges, partial(result.predict, data, pairs))


@pytest.mark.parametrize(
    "code",
    [
        pytest.param("import gnas_fast", id="package"),
        pytest.param("import torch", id="torch"),
        pytest.param("import gnas_fast.nn", id="layers"),
    ],
)
def test_import(starts, code):
    starts(f"`{code}`", sys.executable, "-c", code)


def test_help(starts):
    starts("`gnas-fast --help`", COMMAND, "--help", rounds=9)


@needs_data
@pytest.mark.parametrize("name", ["cora", "ecomm"])
def test_load_data(starts, name):
    load = f"gf.datasets.load({name!r})"
    starts(
        f"Import, then `{load}`", sys.executable, "-c", f"import gnas_fast as gf; {load}", rounds=1
    )


@pytest.mark.parametrize("runs", [0, 1])
def test_demo_command(starts, runs):
    line = f"search demo --runs {runs}"
    starts(f"`gnas-fast {line}`", COMMAND, *line.split(), "--quiet", rounds=1)


def test_cold_prediction(starts, tmp_path):
    gf.search(gf.datasets.load("demo"), runs=1, epochs=1, retrain_epochs=1, out=tmp_path / "run")
    code = (
        "import sys, gnas_fast as gf;"
        "gf.load(sys.argv[1]).predict(gf.datasets.load('demo'), [[0], [0]])"
    )
    starts("Import, `gf.load` and predict on `demo`", sys.executable, "-c", code, tmp_path / "run")


@needs_data
@pytest.mark.parametrize("name", ["cora", "ecomm"])
def test_whole_search(name, timer, keep, tmp_path, pytestconfig):
    if not pytestconfig.option.searches:
        pytest.skip("runs with --searches")
    options = f"--preset paper --runs 0 --quiet --device {pytestconfig.option.device}".split()
    times = timer(partial(run, COMMAND, "search", name, *options, "--out", tmp_path / "run"), 1)
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    record = {
        field: result[field] for field in ("data", "method", "search_epochs", "search_seconds")
    }
    keep({"group": "searches", "case": f"search-{name}"} | record | percentiles(times))
