"""The plain module for graphs with types or with time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gnas_fast.datasets.pyg import is_pyg
from gnas_fast.datasets.pyg.stores import as_matrix, features_of
from gnas_fast.graph import TemporalGraph
from gnas_fast.plain.base import Indexed, PlainModule
from gnas_fast.plain.known import Features, KnownGraph
from gnas_fast.plain.snapshots import as_snapshots, contents, graph_from
from gnas_fast.spaces import Outputs
from gnas_fast.spaces.window import WindowNetwork
from gnas_fast.spaces.window_query import PAIRS, PairQuery, WindowQuery
from gnas_fast.tasks import EdgeClasses, EdgeValues, checks
from gnas_fast.tasks.edge_columns import EdgeColumn
from gnas_fast.tasks.target_links import pair_scores, renumber


class TemporalModule(PlainModule):
    network: WindowNetwork

    def forward(
        self,
        x: Any,
        graph: Any = None,
        pairs: Any = None,
        *,
        labels: Any = None,
        backlog: bool = False,
    ) -> Tensor | Outputs:
        """Logits or values for the target type's nodes or for `pairs`; else each type's rows.

        Args:
            x: Features by type, a tensor if one type has them, or None. A PyG object or a list
                of them may stand for both `x` and `graph`.
            graph: A `TemporalGraph` without reverse relations; or a snapshot or a list of them,
                each a PyG object, a dictionary of `edge_index`es or a lone `edge_index`.
            pairs: [2, P], for a network that predicts links or their labels.
            labels: For the latter, a tensor per slice with the edges' labels, NaN or −1 if unknown.
            backlog: As in `LinkData`.
        """
        space = self.network.space
        features, known = self._read(x, graph)
        query = known.query(features, backlog)
        if len(space.targets) == 1:
            if pairs is not None:
                raise ValueError(
                    f"the network predicts on the nodes {space.targets[0]!r}, not pairs"
                )
            query, rows = self._rows(query, known.indices, space.targets)
            y = self.network.head(rows, self.network.head.plan(query))[space.targets[0]]
        elif pairs is None:
            _, rows = self._rows(query, known.indices, self.network.node_types)
            return {name: self._reaching_all_weights(y) for name, y in rows.items()}
        elif space.predicts == "links":
            y = self._links(query, known, pairs)
        else:
            y = self._with_facts(query, known, pairs, labels)
        return self._reaching_all_weights(y)

    @torch._disable_dynamo
    def _read(self, x: Any, graph: Any) -> tuple[Features, KnownGraph]:
        space, like = self.network.space, next(self.parameters())
        if graph is None and is_pyg(x):
            x, graph = features_of(as_snapshots(x, space)), x
        if isinstance(x, Tensor) and len(space.in_channels) == 1:
            x = dict.fromkeys(space.in_channels, x)
        if not isinstance(x := {} if x is None else x, Mapping):
            raise TypeError(f"x must map the node types {list(space.in_channels)} to features")
        features = {name: as_matrix(x[name]).to_dense().to(like) for name in sorted(x)}
        counts = {name: rows.shape[-2] for name, rows in features.items()}
        if isinstance(graph, TemporalGraph):
            for name, count in counts.items():
                if count != graph.num_nodes.get(name):
                    raise ValueError(f"x[{name!r}] has {count} rows, but the graph is {graph}")
            return features, self._graphs.get(
                [graph, like.device], lambda: KnownGraph(like.device, graph)
            )
        snapshots = as_snapshots(graph, space)
        return features, self._graphs.get(
            [*contents(snapshots), counts, like.device],
            lambda: KnownGraph(like.device, *graph_from(snapshots, space, counts)),
        )

    def _rows(
        self, query: WindowQuery, indices: dict[Any, Indexed], types: Sequence[str]
    ) -> tuple[WindowQuery, Outputs]:
        """Of every node of these types, so that one index serves whichever are wanted."""
        graph, body = query.graph, self.network.body()
        nodes = {c: torch.arange(graph.num_nodes[c], device=graph.device) for c in types}
        changing = any(x.dim() == 3 for x in query.features.values())
        index = indices[tuple(nodes), changing, query.backlog, query.shared is None]
        query = replace(query, nodes=nodes)
        return query, body(index.plan(body, query))

    def _links(self, query: WindowQuery, known: KnownGraph, pairs: Any) -> Tensor:
        if not self.network.space.targets:
            raise ValueError("this saved run does not name its links' ends: multiply the rows")
        source, target = self.network.space.targets
        counts = known.graph.num_nodes
        pairs = checks.as_pairs("pairs", pairs, counts[source], counts[target])
        nodes, pairs = renumber((source, target), pairs.to(known.graph.device))
        when = query.graph, query.features, nodes, query.time
        asked = PairQuery(*when, past=query.past, ends=(source, target), pairs=pairs)
        outputs = self._head(asked, self._rows(query, known.indices, asked.ends)[1])
        return outputs[PAIRS] if PAIRS in outputs else pair_scores(outputs, asked.ends, pairs)

    def _with_facts(self, query: WindowQuery, known: KnownGraph, pairs: Any, labels: Any) -> Tensor:
        network, device = self.network, known.graph.device
        data = known.data(network.space, query.features, labels)
        pairs = checks.as_pairs("pairs", pairs, *data.shape)
        asked, row, folds = known.questions.get(
            [data, pairs], lambda: (*data.query(network, pairs, device), dict[int, Any]())
        )
        pieces = []
        for number, piece in enumerate(asked.pieces()):
            assert isinstance(piece, PairQuery)
            own, indices = query, known.indices
            if data.static and isinstance(
                data, EdgeColumn
            ):  # an edge is predicted without its own fold
                own = replace(query, graph=piece.graph, past=piece.past)
                indices = folds.setdefault(number, defaultdict(Indexed))
            pieces.append(self._head(piece, self._rows(own, indices, data.ends)[1])[PAIRS])
        scores = torch.cat(pieces)[row]
        if isinstance(data, EdgeValues):
            return data.answers(network, scores)
        prior = data.answers(network, torch.zeros(1, scores.shape[1], device=device))
        return (
            scores + prior.log() if isinstance(data, EdgeClasses) else scores[:, 0] + prior.logit()
        )

    @torch._disable_dynamo  # a pair's features are computed by NumPy and SciPy
    def _head(self, asked: PairQuery, rows: Outputs) -> Outputs:
        wanted = {name: rows[name].index_select(0, ids) for name, ids in asked.nodes.items()}
        return self.network.head(wanted, self.network.head.plan(asked))
