from collections import Counter

import pytest
import torch

import gnas_fast as gf
from gnas_fast.searches import DHGAS
from gnas_fast.spaces import Sparsity
from gnas_fast.spaces.attention_choices import BlockChoice


def test_architecture_obeys_the_constraints(links, quick):
    result = quick(links, layers=3, budget=3, patches=2, runs=0)
    first, second, last = result.architecture.layers
    assert result.search_epochs == 6 * 2
    assert first == second
    assert all(s <= t for t, s, _ in first.blocks)
    assert Counter(t for t, _, _ in first.blocks) == dict.fromkeys(range(4), 3)
    assert Counter(t for t, _, _ in last.blocks) == {3: 3}
    for table in (first.node_choice, first.relation_choice):
        assert (table[0], table[2]) == (table[1], table[3])
    assert len(set(last.node_choice)) == len(set(last.relation_choice)) == 1


def test_patches_start_from_the_oldest(links):
    data = gf.LinkData(links.graph, window=3)
    first = DHGAS().space(data).supernet(layers=2, patches=2, sparsity=Sparsity()).choices[0]
    assert first.nodes.groups[:, 0].tolist() == [0, 0, 2]  # by time, with two types
    assert first.relations.groups[:, 0].tolist() == [6, 0, 0]  # by lag, with six relations


@pytest.mark.parametrize(
    ("sparsity", "kept"),
    [
        (Sparsity(1), [0]),
        (Sparsity(2), [0, 3]),
        (Sparsity(3), [0, 1, 3]),
        (Sparsity(least_share=0.4), [0, 1, 2, 3]),
        (Sparsity(least_share=0.5), [0, 1, 3]),
    ],
)
def test_each_type_gets_its_best_block_first(sparsity, kept):
    choice = BlockChoice("", torch.ones(1, 1, 4, dtype=torch.bool), "aabb", sparsity)
    choice.logits.data[0, 0] = torch.tensor([3.0, 2.0, -2.0, -1.0])
    choice.settle()
    assert choice.mask.flatten().nonzero().flatten().tolist() == kept


def test_derived_network_computes_what_the_settled_supernet_does(links):
    space = DHGAS().space(links)
    supernet = space.supernet(layers=2, patches=2, sparsity=Sparsity(4))
    for decision in supernet.decisions():
        torch.nn.init.normal_(decision.logits)
        supernet.settle(decision)
    network = space.network(supernet.derive())
    assert not network.load_state_dict(supernet.state_dict(), strict=False).missing_keys
    query = links.task(torch.device("cpu")).validation.query
    torch.testing.assert_close(network(network.plan(query)), supernet(supernet.plan(query)))


def test_a_search_that_diverges_throughout_says_so(links, quick):
    with pytest.raises(FloatingPointError, match="every stage diverged"):
        quick(links, rate=1e37)


def test_links_within_one_type(quick):
    edges = torch.randint(20, (5, 2, 30), generator=torch.Generator().manual_seed(0))
    data = gf.LinkData(gf.TemporalGraph({"a": 20}, [{("a", "to", "a"): x} for x in edges]))
    there, back = quick(data).predict(data, [[3, 8], [8, 3]])
    assert there == back


def test_prediction_refuses_what_the_model_cannot_read(links, nodes, quick):
    result = quick(gf.LinkData(links.graph, window=4), history=False)
    grown = gf.TemporalGraph(
        {"user": 31, "item": 120}, [{links.target[0]: torch.eye(2).long()}] * 4
    )
    for data, pairs, message in [
        (gf.LinkData(links.graph[:3]), [[0], [0]], "reads 4 slices"),
        (gf.LinkData(grown), [[0], [0]], "embeddings for 30 nodes of type 'user'"),
        (links, [[0], [0]], "takes features"),
        (links, [[30], [0]], r"pairs\[0\]"),
        (links, None, "give the pairs"),
    ]:
        with pytest.raises(ValueError, match=message):
            result.predict(data, pairs)
    with pytest.raises(TypeError, match="predicts links"):
        result.predict(nodes)
