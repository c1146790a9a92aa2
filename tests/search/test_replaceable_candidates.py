import pytest
import torch

from gnas_fast.ops.mixed.candidates import Candidates, ReplaceableCandidates, RowCounts

CPU = torch.device("cpu")
NAMES = ["gat-max-elu", "identity", "cos-mlp-tanh", "gcn-max-relu"]
INPUTS = [0, 0, 1, 1]


def test_the_gpu_table_numbers_the_max_candidates():
    candidates = Candidates(NAMES, INPUTS)
    assert candidates.gpu_table(CPU)[:, 7].tolist() == [0, -1, -1, 1]
    assert torch.equal(candidates.table(CPU), candidates.gpu_table(CPU)[:, :7])
    assert (candidates.num_maxima, candidates.is_replaceable) == (2, False)


def test_replacing_names_rewrites_the_tables_in_place():
    candidates = ReplaceableCandidates(["none"] * 4, INPUTS, capacities=RowCounts(4, 3, 2))
    cpu_table, gpu_table = candidates.table(CPU), candidates.gpu_table(CPU)
    candidates.replace_names(NAMES)
    expected = Candidates(NAMES, INPUTS)
    assert (candidates.names, candidates.units) == (expected.names, expected.units)
    assert torch.equal(cpu_table, expected.table(CPU))
    assert torch.equal(gpu_table, expected.gpu_table(CPU))
    assert (candidates.num_weights, candidates.num_mlps, candidates.num_maxima) == (4, 3, 2)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["gat-max-elu"] * 4, "num_maxima=4, but the capacity is 2"), (["none"], "4 entries, got 1")],
)
def test_invalid_names_leave_the_candidates_unchanged(names, message):
    candidates = ReplaceableCandidates(NAMES, INPUTS, capacities=RowCounts(4, 3, 2))
    with pytest.raises(ValueError, match=message):
        candidates.replace_names(names)
    assert candidates.units == Candidates(NAMES, INPUTS).units
