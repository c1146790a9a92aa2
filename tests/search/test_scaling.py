"""Feature columns in other units, and the range of predicted values."""

import pytest
import torch

import gnas_fast as gf
from gnas_fast.spaces.scaling import fit_column_scales

LINKS = ("a", "links", "a")
SPLITS = torch.arange(300).chunk(3)


def build_node_data(is_typed, x, y):
    edges = torch.arange(300).expand(2, -1)
    if is_typed:
        data_type = gf.TemporalNodeValues if y.is_floating_point() else gf.TemporalNodeData
        graph = gf.TemporalGraph({"a": 300}, [{LINKS: edges}])
        return data_type(graph, "a", y, features={"a": x}, splits=SPLITS)
    return (gf.NodeValues if y.is_floating_point() else gf.NodeData)(x, edges, y, *SPLITS)


def draw_features():
    return torch.randn(300, 5, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(("column", "factor"), [(4, 50_000), (0, 1 / 50_000)])
def test_a_columns_unit_leaves_the_score_unchanged(is_typed, column, factor, tmp_path):
    x = draw_features()
    y = (x[:, 0] > 0).long()
    x[:, 0] += 2 * y - 1
    rescaled = x.clone()
    rescaled[:, column] *= factor
    settings = {"runs": 1, "retrain_epochs": 40}
    expected = gf.search(build_node_data(is_typed, x, y), "mlp", **settings)
    data = build_node_data(is_typed, rescaled, y)
    actual = gf.search(data, "mlp", out=tmp_path, **settings)
    assert actual.test[0] == pytest.approx(expected.test[0], abs=0.03)
    assert actual.test[0] > 0.9
    assert torch.equal(gf.load(tmp_path).predict(data), actual.predict(data))


def test_only_outlying_columns_are_scaled_in_any_layout():
    x = torch.tensor([[1.0, 0, -2, 8000, 0], [0, 2, 2, 0, 0]])
    assert fit_column_scales(x[:, :3]) == ()
    for matrix in (x, x.to_sparse()):
        assert fit_column_scales(matrix) == pytest.approx((1, 1, 1, 1 / 4000, 1))
        assert fit_column_scales(matrix, torch.tensor([1])) == ()


def test_sparse_and_dense_features_are_scaled_alike():
    x = draw_features().relu() * torch.tensor([1, 1, 1, 1, 50_000])
    dense, sparse = (build_node_data(False, m, (x[:, 0] > 0).long()) for m in (x, x.to_sparse()))
    result = gf.search(dense, "gcn", runs=1, retrain_epochs=3)
    torch.testing.assert_close(result.predict(sparse), result.predict(dense))


@pytest.mark.parametrize("kind", ["static nodes", "typed nodes", "edges"])
def test_predicted_values_stay_within_the_training_range(kind, tmp_path):
    x = draw_features()
    ratings, pairs = (3 + 3 * x[:, 0]).clamp(0.5, 5), None
    data = build_node_data(kind == "typed nodes", x, ratings)
    if kind == "edges":
        pairs = torch.randint(30, (2, 300), generator=torch.Generator().manual_seed(0))
        graph = gf.TemporalGraph({"a": 30}, [{LINKS: pairs}])
        data = gf.EdgeValues(graph, LINKS, [ratings])
    gf.search(data, "mlp", runs=1, retrain_epochs=2, out=tmp_path)
    result = gf.load(tmp_path)
    for parameter in result.model.parameters():
        parameter.data.mul_(30)  # so that the raw outputs exceed the range
    predicted = result.predict(data, pairs)
    assert ((predicted >= 0.5) & (predicted <= 5)).all()
    assert {0.5, 5.0} & {*predicted.tolist()}
