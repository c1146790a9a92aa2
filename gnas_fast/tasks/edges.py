"""Link prediction on a static graph: some of its links are hidden, and must be found."""

from typing import Any

import torch
from torch import Tensor

from gnas_fast.graph.checks import check_count
from gnas_fast.graph.hops import LazyGraph
from gnas_fast.spaces import NODE, Network, Outputs, Query
from gnas_fast.tasks import checks
from gnas_fast.tasks.base import Task, TensorScoredSplit, outputs_for
from gnas_fast.tasks.link_rules import common_neighbours
from gnas_fast.tasks.metrics import auc, compute_auc
from gnas_fast.tasks.negatives import NonLinks
from gnas_fast.tasks.static import StaticData
from gnas_fast.tasks.target_links import pair_scores


class EdgeData(StaticData):
    """An undirected graph whose missing links are to be predicted.

    Args:
        x: Features, [nodes, features], dense or sparse.
        edge_index: [2, edges]. A link counts once, in whichever directions and however often it
            is listed. Loops are dropped.
        validation, test: The shares of the links to hide.
        seed: Decides which links those are.
    """

    kind = "missing links"
    out_channels = 32

    def __init__(
        self,
        x: Any,
        edge_index: Any,
        *,
        validation: float = 0.05,
        test: float = 0.1,
        seed: int = 0,
        name: str = "data",
    ) -> None:
        super().__init__(x, edge_index, name=name)
        self.seed, nodes = check_count("seed", seed), len(self.x)
        low, high = self.edge_index.cpu().long().sort(0).values
        cells = (low * nodes + high)[low != high].unique()
        if len(cells) == nodes * (nodes - 1) // 2:
            raise ValueError("edge_index links every pair of nodes, so no non-link can be drawn")
        hidden = [round(share * len(cells)) for share in (validation, test)]
        sizes = [len(cells) - sum(hidden), *hidden]
        if min(sizes) < 1:
            raise ValueError(
                f"validation={validation} and test={test} cut the {len(cells)} links into "
                f"{sizes}, but train, validation and test each need one"
            )
        cells = cells[torch.randperm(len(cells), generator=torch.Generator().manual_seed(seed))]
        links = torch.stack([cells // nodes, cells % nodes])
        self.train, self.validation, self.test = links.split(sizes, 1)
        self.edge_index = _both_ways(links)

    def task(self, device: torch.device) -> Task:
        """Messages pass along the training links only. No split knows of a later one's links."""
        nodes = len(self.x)
        graph = LazyGraph(_both_ways(self.train), nodes).to(device)
        everyone = torch.arange(nodes, device=device)
        query = Query(graph, {NODE: self.x.to(device)}, {NODE: everyone})
        known, splits = everyone.expand(2, -1), []
        generator = torch.Generator().manual_seed(self.seed)
        for links in (self.train, self.validation, self.test):
            known = torch.cat([known, _both_ways(links).to(device)], 1)
            non_links = NonLinks(known, nodes, nodes)
            fixed = None if links is self.train else non_links.draw(links.shape[1], generator)
            splits.append(HiddenLinks(query, links.to(device), non_links, fixed))
        train, validation, test = splits

        def everything() -> list[HiddenLinks]:
            links = torch.cat([self.train, self.validation, self.test], 1).to(device)
            return [HiddenLinks(self._everyone(device), links, non_links, None)]

        return Task("auc", [train], validation, test, everything=everything)

    def embed(self, network: Network, device: torch.device) -> Outputs:
        """The rows whose inner products score the links."""
        return outputs_for(network, self._everyone(device))

    def predict(self, network: Network, pairs: Any, device: torch.device) -> Tensor:
        """For `pairs` [2, P], the probability of a link. Messages pass along all the links."""
        if pairs is None:
            raise ValueError("give the pairs to score, as node ids of shape [2, pairs]")
        pairs = checks.as_pairs("pairs", pairs, len(self.x), len(self.x)).to(device)
        nodes, positions = pairs.unique(return_inverse=True)
        outputs = outputs_for(network, Query(*self.inputs(device), {NODE: nodes}))
        return pair_scores(outputs, (NODE, NODE), positions).sigmoid()

    def baselines(self, task: Task) -> dict[str, float]:
        from scipy.sparse import csr_array

        assert isinstance(task.test, HiddenLinks)
        source, target = task.test.query.nodes[NODE][task.test.pairs()].cpu().numpy()
        edges = _both_ways(self.train)
        linked = csr_array((torch.ones(edges.shape[1]), tuple(edges)), (len(self.x),) * 2)
        degree = linked.sum(1)
        scores = {
            "popularity": degree[source] * degree[target],
            "common neighbours": common_neighbours(linked, source, target, one_type=True),
        }
        return {name: auc(*torch.as_tensor(values).chunk(2)) for name, values in scores.items()}


class HiddenLinks(TensorScoredSplit):
    """Links against as many non-links, which are `fixed` or else drawn anew each time."""

    def __init__(self, query: Query, links: Tensor, non_links: NonLinks, fixed: Tensor | None):
        self.query, self.links, self.non_links, self.fixed = query, links, non_links, fixed

    def __len__(self) -> int:
        return self.links.shape[1]

    def part(self, index: Tensor) -> "HiddenLinks":
        others = self.non_links.draw(len(index)) if self.fixed is None else self.fixed[:, index]
        nodes, pairs = torch.cat([self.links[:, index], others], 1).unique(return_inverse=True)
        links, others = pairs.chunk(2, 1)
        query = self.query.about({NODE: self.query.nodes[NODE][nodes]})
        return HiddenLinks(query, links, self.non_links, others)

    def pairs(self) -> Tensor:
        others = self.non_links.draw(len(self)) if self.fixed is None else self.fixed
        return torch.cat([self.links, others], 1)

    def loss(self, outputs: Outputs) -> Tensor:
        links, others = self._scores(outputs)
        return torch.nn.functional.softplus(torch.cat([-links, others])).mean()

    def compute_score(self, outputs: Outputs) -> Tensor:
        return compute_auc(*self._scores(outputs))

    def _scores(self, outputs: Outputs) -> tuple[Tensor, ...]:
        return pair_scores(outputs, (NODE, NODE), self.pairs()).chunk(2)


def _both_ways(links: Tensor) -> Tensor:
    return torch.cat([links, links.flip(0)], 1)
