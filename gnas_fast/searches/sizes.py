"""The sizes of data and its task, as far as they decide the cost of a run."""

import math
from typing import Any, NamedTuple

from torch import Tensor

from gnas_fast.spaces.history import meetings_width
from gnas_fast.tasks import Data, LinkData, RankingData, StaticData, WindowedData
from gnas_fast.tasks.dated_nodes import DatedLabels
from gnas_fast.tasks.pairs import PairData

# The nodes that one example asks for, by the data's kind. A link comes with its non-links.
_ASKED = {"missing links": 4, "links": 8, "missing typed links": 8, "ranked links": 28}
_FOLDS = 10  # of a static graph's links
# About what a `PairData` affords: edges in its walks, events in all its rounds, and examples.
_WALKED_EDGES, _READ, _USUAL_EXAMPLES = 4 * 10**6, 2 * 10**7, 20_000
_OTHER_PAIR_FEATURES = 20  # about, beside those that count each relation's events
_SOURCES_PER_CHUNK = 1024  # whose earlier pairs are counted at a time


class Shape(NamedTuple):
    nodes: int
    edges: float  # that one pass can read
    width: float  # stored features per node
    examples: float  # of one training split
    held_out: float  # examples of validation
    data_bytes: float
    splits: int = 1
    asked: int = 1
    times: int | None = None  # of a window, on a temporal graph
    relations: float = 1  # that enter a node
    all_edges: float = 0  # of all slices
    embedded: int = 0  # nodes without features
    preparation: tuple[float, float] = (0, 0)  # the seconds and bytes of the task's statistics
    passes: float = 1  # over the training splits, that count as an epoch
    pair_bytes: float = 0  # the part of `data_bytes` that holds the features of pairs


def shape_of(data: Data, method: Any) -> Shape | None:
    """None for data of a kind that the library does not know."""
    if isinstance(data, WindowedData):
        shape = _windowed(
            data, getattr(method, "examples", None), getattr(method, "history", False)
        )
        if most := getattr(method, "epoch_steps", None):
            return shape._replace(passes=min(max(shape.splits, 2), most) / shape.splits)
        return shape
    if not isinstance(data, StaticData):
        return None
    nodes, edges = len(data.x), data.edge_index.shape[1]
    train, held = (
        ids.shape[-1] if isinstance(ids := getattr(data, name, None), Tensor) else nodes
        for name in ("train", "validation")
    )
    glimpse = data.x.values() if data.x.is_sparse else data.x[:: 1 + nodes // 256]
    share = glimpse.count_nonzero() / max(
        data.x.numel() if data.x.is_sparse else glimpse.numel(), 1
    )
    width = data.x.shape[1] * min(1.0, 5 * float(share))  # a sparse entry costs as much as five
    size = _bytes(data.x) + data.edge_index.nbytes + 30 * nodes
    asked = _ASKED.get(data.kind, 1)
    size += 100 * edges * (asked > 1)  # the links' own lists, and their non-links
    return Shape(nodes, edges + nodes, width, train, held, size, asked=asked, all_edges=edges)


def _windowed(data: WindowedData, wanted: int | None, history: bool) -> Shape:
    graph, counts, window = data.history, data.graph.num_nodes, data.window
    sizes = [sum(x.edge_index.shape[1] for x in part.values()) for part in graph.slices]
    nodes, total = sum(counts.values()), sum(sizes)
    edges = max(sum(sizes[t : t + window]) for t in range(len(sizes)))
    examples, held, splits = _examples(data, wanted)
    on_pairs = isinstance(data, LinkData | PairData)
    asked = _ASKED.get(data.kind, 2 if on_pairs else 1)

    embedded = nodes - sum(counts[name] for name in data.features)
    entering = max(1, sum(counts[target] for *_, target in graph.relations) / max(nodes, 1))
    tallies = (4 * entering + 4) * history
    entries = embedded * tallies + sum(x.shape[-1] * counts[c] for c, x in data.features.items())
    pasts = splits + 2 if on_pairs or splits > 1 else 1
    size: float = sum(map(_bytes, data.features.values())) + 8 * total
    size += 8 * total * pasts * (on_pairs and len(graph) == 1)  # each fold has its own graph
    seconds = scratch = pair_bytes = 0.0
    if history and (embedded or on_pairs):
        seconds, scratch = pasts * (3e-8 * total + 1e-7 * nodes * tallies), 20 * nodes * tallies
        size += 4 * pasts * nodes * tallies
    if history and on_pairs:
        pairs = pasts * examples * asked / 2
        walked = min(total, _WALKED_EDGES) if isinstance(data, PairData) else total
        seconds += pasts * (3e-7 * walked + 3e-6 * nodes) + 3e-6 * pairs
        pair_bytes, scratch = 300 * pairs, scratch + 60 * walked + 2000 * min(nodes, walked)
    if isinstance(data, PairData) or (history and isinstance(data, LinkData)):
        table_bytes, chunk_bytes = _estimate_pair_features(data, examples, held, splits)
        pair_bytes, scratch = max(pair_bytes, table_bytes), max(scratch, chunk_bytes)
    return Shape(
        nodes=nodes,
        edges=edges * window if len(graph) == 1 else edges,
        width=entries / max(nodes, 1),
        examples=examples,
        held_out=held,
        data_bytes=size + pair_bytes,
        pair_bytes=pair_bytes,
        splits=splits,
        asked=asked,
        times=window,
        relations=entering,
        all_edges=total,
        embedded=embedded,
        preparation=(seconds, scratch),
    )


def _estimate_pair_features(
    data: LinkData | PairData, examples: float, held_out: float, splits: int
) -> tuple[float, float]:
    """The bytes of all splits' pair features, and the scratch bytes of computing them.

    A pair has a few columns for each relation, so with many relations these outweigh all else.
    """
    source, _, target = data.target[0]
    source_count, target_count = (data.graph.num_nodes[name] for name in (source, target))
    width = meetings_width(data.history.relations, (source, target))
    if isinstance(data, RankingData):

        def count_pairs(link_count: float, negative_count: int) -> float:
            """Up to four links of one source share their negatives."""
            sources = source_count * -math.expm1(-link_count / source_count)
            pairs = link_count + max(link_count / 4, sources) * negative_count
            return min(pairs, sources * target_count)

        training = splits * count_pairs(data.cheapness * examples, 18)  # distinct, of 26 drawn
        rounds = min(math.ceil(data.useful / max(held_out, 1)), 16)  # of each held-out split
        scored = sum(rounds * count_pairs(min(held_out, x / rounds), 100) for x in (2000, 5000))
    else:
        pairs_per_example = _ASKED.get(data.kind, 2) / 2
        training, scored = splits * examples * pairs_per_example, 4 * held_out
    pair_count = 2 * training + scored  # a refit builds its own training splits
    events = data.graph.size * min(1, _SOURCES_PER_CHUNK / source_count)
    met_pairs = min(events, _SOURCES_PER_CHUNK * target_count)
    # A third of the columns count the pair's own events, at 16 bytes each while they are summed.
    return 4 * (width + _OTHER_PAIR_FEATURES) * pair_count, 16 * width / 3 * met_pairs


def _examples(data: WindowedData, wanted: int | None) -> tuple[float, float, int]:
    """Those of a training split and of validation, and the number of training splits."""
    slices, times = data.graph.slices, max(1, data.length - data.window - 2)
    if isinstance(train := getattr(data, "train", None), Tensor):
        splits = len(data.times[train].unique()) if isinstance(data, DatedLabels) else 1
        return len(train) / splits, len(getattr(data, "validation", train)), splits
    if isinstance(data, LinkData | PairData):
        events = sum(x[r].edge_index.shape[1] for x in slices for r in data.target if r in x)
        each = events / (_FOLDS if len(slices) == 1 else len(slices))
        times = _FOLDS - 2 if len(slices) == 1 else times
    else:
        counts = data.graph.num_nodes
        each = counts.get(getattr(data, "node_type", ""), sum(counts.values()))
    if isinstance(data, PairData):  # it samples its examples, over a few rounds
        rounds = min(max(times, len(slices) - 3), _FOLDS, max(2, _READ // max(events, 1)))
        return min(each, (wanted or _USUAL_EXAMPLES) / rounds), min(each, 8000), rounds
    return each, each, min(times, 128, math.ceil(wanted / max(each, 1))) if wanted else times


def _bytes(x: Tensor) -> int:
    return x.indices().nbytes + x.values().nbytes if x.is_sparse else x.nbytes
