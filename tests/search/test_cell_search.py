import pytest
import torch

import gnas_fast as gf
from gnas_fast.searches import DSS
from gnas_fast.spaces import Cell, CellSpace


@pytest.fixture
def supernets(monkeypatch):
    """Every supernet that a search builds."""
    built, build = [], CellSpace.supernet

    def record(space, subsets):
        built.append(build(space, subsets))
        return built[-1]

    monkeypatch.setattr(CellSpace, "supernet", record)
    return built


def test_45_rounds_offer_each_candidate_once_and_keep_the_best_three(nodes, supernets, monkeypatch):
    # The rounds' bookkeeping needs no training: α keeps its random start.
    monkeypatch.setattr(DSS, "supernet_epoch", lambda *_: lambda: torch.zeros(()))
    monkeypatch.setattr("gnas_fast.searches.Trainer.score", lambda *_: 0.5)
    result = gf.search(nodes, preset="paper", runs=0)
    assert (len(supernets), result.search_epochs) == (45, 4500)
    assert result.architecture == supernets[-1].derive()
    assert supernets[0].subsets[0] != supernets[0].subsets[1]
    for edge in range(5):
        seen, best = [], set()
        for supernet in supernets:
            names = supernet.subsets[edge]
            assert len(names) == (6 if supernet is supernets[-1] else 10)
            assert best | {"identity", "none"} <= set(names)
            alpha = dict(zip(names, supernet.alpha[edge].tolist(), strict=True))
            passing = set(names) - {"identity", "none"}
            seen += passing - best
            best = set(sorted(passing, key=alpha.get)[-3:])
        assert sorted(seen) == sorted(gf.ops.CANDIDATES)


def test_none_strongest_everywhere_still_gives_a_connected_cell():
    mix = torch.tensor([[3, 1, 6], [1, 2, 7], [1, 0, 9], [1, 4, 5], [3, 1, 6]]) / 10
    cell = Cell.derive([["gat-sum-elu", "identity", "none"]] * 5, mix)
    assert cell.nodes == (
        ((0, "gat-sum-elu"), (1, "identity")),
        ((1, "identity"), (2, "gat-sum-elu")),
    )


def test_a_diverging_candidate_is_reported_and_never_chosen(nodes, quick, monkeypatch):
    faulty, build = "gat-mean-elu", CellSpace.supernet

    def poisoned(space, subsets):
        supernet = build(space, subsets)
        if any(faulty in names for names in subsets):
            supernet.feature_bias.data[0] = torch.nan
        return supernet

    monkeypatch.setattr(CellSpace, "supernet", poisoned)
    result = quick(nodes)
    assert result.notes == [f"{faulty} diverged and was dropped"]
    assert len(result.history) == 2
    assert faulty not in str(result.history)
    assert len(result.test) == 1


def test_a_search_that_cannot_train_at_all_says_so(nodes, quick):
    with pytest.raises(FloatingPointError, match="rate"):
        quick(nodes, rate=1e38)


def test_a_diverging_retraining_run_is_reported_and_left_out(nodes, quick):
    result = quick(nodes, retrain_rate=1e37)
    assert (result.test, result.model) == ([], None)
    assert "run 1 diverged" in str(result)


def test_sparse_and_dense_features_give_one_result(node_fields, quick):
    dense = quick(gf.NodeData(**node_fields))
    data = gf.NodeData(**node_fields | {"x": node_fields["x"].to_sparse()})
    assert torch.equal(quick(data).predict(data), dense.predict(data))


def test_predictions_are_those_that_were_scored(nodes, quick):
    result = quick(nodes, runs=3, retrain_epochs=8)
    right = result.predict(nodes).argmax(1) == nodes.y
    assert right[nodes.validation].double().mean() == pytest.approx(max(result.validation))
    torch.testing.assert_close(result.predict(nodes, [9, 2, 9]), result.predict(nodes)[[9, 2, 9]])
