import hashlib
import pickle
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import gnas_fast as gf
from gnas_fast.datasets import ecomm, planetoid
from gnas_fast.datasets.source import Source

CONTENT = b"1 2 3\n"
HASHES = {"edges.txt": hashlib.sha256(CONTENT).hexdigest()}


class QuietHandler(SimpleHTTPRequestHandler):
    rate_limited_count = 0  # of the next requests

    def do_GET(self):
        if not QuietHandler.rate_limited_count:
            return super().do_GET()
        QuietHandler.rate_limited_count -= 1
        return self.send_error(429)

    def log_message(self, *_):
        pass


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A source that a loopback server serves from `tmp_path`, with an empty cache."""
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield Source(f"http://127.0.0.1:{server.server_port}", "toy", HASHES)
        server.shutdown()


def test_a_download_is_silent_and_happens_once(source, tmp_path, capfd):
    (tmp_path / "edges.txt").write_bytes(CONTENT)
    source.fetch(None)
    (tmp_path / "edges.txt").unlink()
    assert (source.fetch(None) / "edges.txt").read_bytes() == CONTENT
    assert capfd.readouterr() == ("", "")


def test_a_rate_limited_download_is_retried(source, tmp_path, monkeypatch):
    monkeypatch.setattr(QuietHandler, "rate_limited_count", 2)
    (tmp_path / "edges.txt").write_bytes(CONTENT)
    assert (source.fetch(None) / "edges.txt").read_bytes() == CONTENT
    assert QuietHandler.rate_limited_count == 0


def test_a_download_with_another_hash_is_refused_and_not_kept(source, tmp_path):
    (tmp_path / "edges.txt").write_bytes(b"other")
    with pytest.raises(ValueError, match="hash"):
        source.fetch(None)
    assert not list((tmp_path / "cache/toy").iterdir())


def test_a_failed_download_says_what_to_do(source):
    with pytest.raises(OSError, match=r"could not download .*data directory"):
        source.fetch(None)


def test_a_data_directory_is_checked_and_never_written(source, tmp_path):
    (tmp_path / "edges.txt").write_bytes(CONTENT)
    with pytest.raises(FileNotFoundError, match=r"edges\.txt is missing"):
        source.fetch(tmp_path / "data")
    assert not (tmp_path / "data").exists()
    (tmp_path / "data/toy").mkdir(parents=True)
    (tmp_path / "data/toy/edges.txt").write_bytes(b"other")
    with pytest.raises(ValueError, match="differs from the published file"):
        source.fetch(tmp_path / "data")


def test_shuffled_event_rows_give_the_same_result(tmp_path, quick):
    rng = np.random.default_rng(0)
    events = rng.integers([0, 100, 1, 20190610], [15, 130, 5, 20190620], (400, 4))
    results = []
    for rows in (events, rng.permutation(events)):
        np.savetxt(tmp_path / "events.txt", rows, "%d", "\t")
        data = ecomm.read(tmp_path / "events.txt")
        first_day = sum(links.edge_index.shape[1] for links in data.graph.slices[0].values())
        assert first_day == (events[:, 3] == 20190610).sum()
        result = quick(data, layers=1)
        results.append((result.architecture, result.history, result.validation, result.test))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("name", "shape", "edges", "train"),
    [("cora", (2708, 1433), 10556, 140), ("citeseer", (3327, 3703), 9104, 120)],
)
def test_planetoid_has_its_published_sizes(data_dir, name, shape, edges, train):
    data = gf.datasets.load(name, data_dir)
    assert (data.x.shape, data.edge_index.shape[1]) == (shape, edges)
    assert (len(data.train), len(data.validation), len(data.test)) == (train, 500, 1000)


def test_ecomm_has_its_sizes_in_time_order(data_dir):
    data = gf.datasets.load("ecomm", data_dir)
    task = data.task(torch.device("cpu"))
    assert data.graph.num_nodes == {"user": 1476, "item": 34505}
    sizes = [split.links.shape[1] for split in (*task.train, task.validation, task.test)]
    assert sizes == [4950, 5743, 2018]


@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_planetoid_reads_as_pyg_reads_it(data_dir, name):
    from torch_geometric.io import read_planetoid_data

    data = gf.datasets.load(name, data_dir)
    want = read_planetoid_data(str(data_dir / "planetoid" / name / "raw"), name)
    assert all(torch.equal(getattr(data, key), want[key]) for key in ("x", "y", "edge_index"))
    assert torch.equal(data.test, want.test_mask.nonzero()[:, 0])


def test_a_pickle_without_a_hash_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    folder = tmp_path / "planetoid/PubMed/raw"
    folder.mkdir(parents=True)
    for name in planetoid.SOURCES["pubmed"].files:
        (folder / name).write_bytes(b"0\n" if "index" in name else pickle.dumps(Touch()))
    with pytest.raises(ValueError, match="differs from the published file"):
        gf.datasets.load("pubmed", tmp_path)
    with pytest.raises(ValueError, match="no pickle of plain arrays: it asks for"):
        planetoid.read(folder, "pubmed")
    assert not (tmp_path / "ran").exists()
