"""The refit on all the data, and retraining an earlier run's winner on other data."""

import pytest
import torch

import gnas_fast as gf
from gnas_fast.datasets import demo
from gnas_fast.spaces import Propagation


def test_the_refit_learns_the_held_out_labels_and_changes_no_score():
    ids = torch.arange(30)
    y = torch.randint(2, (30,), generator=torch.Generator().manual_seed(0))
    x = torch.eye(30)
    x[10:20], y[10:20] = x[:10], y[:10]  # validation repeats training; test can only be memorised
    data = gf.NodeData(x, torch.empty(2, 0, dtype=torch.int64), y, *ids.chunk(3))
    scored, refitted = (gf.search(data, "mlp", runs=2, refit=refit) for refit in (False, True))
    assert (scored.validation, scored.test) == (refitted.validation, refitted.test)
    assert (scored.refitted, refitted.refitted) == (False, True)
    before, after = (run.predict(data)[ids, y][20:].mean() for run in (scored, refitted))
    assert after > before + 0.01


def test_a_contests_winner_is_retrained_as_it_is(nodes, node_fields, quick, tmp_path):
    earlier = quick(nodes, contest=True, retrain_epochs=20, out=tmp_path)
    assert isinstance(earlier.architecture, Propagation)
    other = gf.NodeData(**node_fields | {"x": node_fields["x"][:, :20]})
    again = gf.search(other, architecture=tmp_path, runs=1)
    assert (again.architecture, again.search_epochs) == (earlier.architecture, 0)
    assert (again.finalists, again.finalist_changes) == ([], earlier.finalist_changes)
    assert again.model.space.in_channels == 20
    assert gf.search(nodes, architecture=earlier, runs=1).test == earlier.test
    space = gf.search(
        nodes, architecture=earlier, retrain_channels=5, retrain_dropout=0.1
    ).model.space
    assert (space.channels, space.dropout) == (5, 0.1)


def test_a_layout_follows_relations_by_name(links, quick):
    earlier = quick(links, budget=5)
    first, *others = links.graph.relations
    slices = [{r: part[r].edge_index for r in others} for part in links.graph.slices]
    fewer = gf.LinkData(gf.TemporalGraph(links.graph.num_nodes, slices), window=links.window)

    def blocks(layout):
        return {(t, s, layout.relations[r]) for t, s, r in layout.layers[0].blocks}

    kept = {block for block in blocks(earlier.architecture) if not block[2][1].endswith(first[1])}
    again = gf.search(fewer, architecture=earlier, runs=1)
    assert blocks(again.architecture) == kept
    assert gf.search(demo.generate(users=20, slices=9), architecture=earlier, runs=1).test
    with pytest.raises(ValueError, match=f"the data has .*{first[1]}"):
        gf.search(links, architecture=again)


def test_an_architecture_for_another_kind_of_graph_is_refused(nodes, links, quick):
    cell, layout = quick(nodes, runs=0), quick(links, runs=0)
    for data, architecture in [(links, cell.searched), (nodes, layout.searched)]:
        with pytest.raises(ValueError, match="cannot retrain"):
            gf.search(data, architecture=architecture)
    with pytest.raises(ValueError, match="dss cannot take this data"):
        gf.search(links, architecture=cell)


def test_the_settings_are_the_winners_and_reproduce_it(nodes, quick):
    result = quick(nodes, contest=True, retrain_epochs=20)
    assert isinstance(result.architecture, Propagation)
    for name in ("dropout", "node_dropout", "normalise", "channels"):
        assert result.settings[f"retrain_{name}"] == getattr(result.model.space, name)
    assert result.finalist_changes.items() <= result.settings.items()
    repeated = gf.search(nodes, architecture=result.architecture, runs=1, **result.settings)
    assert torch.equal(repeated.predict(nodes), result.predict(nodes))
