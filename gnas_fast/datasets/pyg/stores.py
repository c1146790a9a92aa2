"""PyTorch Geometric's objects in one form: attributes by snapshot, node type and relation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gnas_fast.extras import require_pyg
from gnas_fast.graph import Relation
from gnas_fast.spaces import NODE
from gnas_fast.tasks import checks

EDGE: Relation = (NODE, "to", NODE)  # the one relation of a `Data`
_OF_EDGES = ("time", "t", "timestamp")  # on a `Data`, where only its size tells an attribute's kind

Store = dict[str, Any]
# An edge attribute that marks a store whose `edge_label` may not follow the order of its edges.
UNALIGNED_MARKER = "edge_label_is_unaligned"


def is_pyg(obj: object) -> bool:
    """Whether this is one of PyG's objects or a list of them. PyG is not imported."""
    first = obj[0] if isinstance(obj, list | tuple) and obj else obj
    return any(kind.__module__.startswith("torch_geometric.") for kind in type(first).__mro__)


@dataclass
class Snapshot:
    counts: dict[str, int]
    nodes: dict[str, Store]
    edges: dict[Relation, Store]  # each has an `edge_index`
    others: Store = field(default_factory=dict)  # attributes of neither nodes nor edges


def snapshots_of(obj: Any) -> list[Snapshot]:
    if isinstance(obj, list) and obj and isinstance(obj[0], Snapshot):
        return obj
    if not is_pyg(obj):  # an existing PyG object shows that its classes import
        require_pyg("gf.from_pyg")
    from torch_geometric.data import Data, Dataset, HeteroData, TemporalData

    if isinstance(obj, Dataset):
        if len(obj) != 1:
            raise ValueError(
                f"the data set holds {len(obj)} graphs; give one, or a list of them if they are "
                "snapshots of one graph over time"
            )
        obj = obj[0]
    if isinstance(obj, TemporalData):
        return [_of_events(obj)]
    graphs = list(obj) if isinstance(obj, list | tuple) else [obj]
    for kind, read in ((Data, _of_data), (HeteroData, _of_hetero)):
        if graphs and all(isinstance(graph, kind) for graph in graphs):
            return [read(graph) for graph in graphs]
    found = ", ".join(sorted({type(graph).__name__ for graph in graphs})) or "an empty list"
    raise TypeError(f"give a Data, a HeteroData, a list of either or a TemporalData, not {found}")


def counts_of(snapshots: Sequence[Snapshot]) -> dict[str, int]:
    """A later snapshot may have more nodes than an earlier one."""
    types = dict.fromkeys(name for snapshot in snapshots for name in snapshot.counts)
    return {name: max(snapshot.counts.get(name, 0) for snapshot in snapshots) for name in types}


def features_of(snapshots: Sequence[Snapshot]) -> dict[str, Tensor]:
    """Per type that has an `x`: [nodes, width], or [snapshots, nodes, width] if it changes."""
    features = {}
    for name, count in counts_of(snapshots).items():
        given = [snapshot.nodes.get(name, {}).get("x") for snapshot in snapshots]
        if parts := [as_matrix(x) for x in given if x is not None]:
            if len(parts) not in (1, len(snapshots)) or len({x.shape[-1] for x in parts}) > 1:
                raise ValueError(f"x of {name!r} needs one width, in every snapshot or in only one")
            features[name] = parts[0] if len(parts) == 1 else _over_time(parts, count)
    return features


def as_matrix(x: Any) -> Tensor:
    """Unlike the checks of a task, this keeps the gradient."""
    x = x if isinstance(x, Tensor) else checks.as_tensor("x", x)
    return x.unsqueeze(1) if x.dim() == 1 else x


def identity(count: int, device: torch.device | None = None) -> Tensor:
    """Sparse features for nodes that have none."""
    diagonal = torch.arange(count, device=device).expand(2, -1)
    ones = torch.ones(count, device=device)
    return torch.sparse_coo_tensor(diagonal, ones, (count, count), check_invariants=False)


def _over_time(parts: Sequence[Tensor], count: int) -> Tensor:
    """Nodes that have not appeared yet get zeros, unless no node's row ever changes."""
    parts = [x.to_dense().float() for x in parts]
    if len(parts[-1]) == count and all(torch.equal(x, parts[-1][: len(x)]) for x in parts):
        return parts[-1]
    return torch.stack([torch.nn.functional.pad(x, (0, 0, 0, count - len(x))) for x in parts])


def _of_data(data: Any) -> Snapshot:
    attributes = with_edge_index("the Data", data.to_dict())
    edge_index = attributes.pop("edge_index")
    count = _count(attributes, [edge_index], edge_index.shape[1])
    snapshot = Snapshot({NODE: count}, {NODE: {}}, {EDGE: {"edge_index": edge_index}})
    for name, value in attributes.items():
        rows = tuple(getattr(value, "shape", ()))[:1]
        of_edges = rows == edge_index.shape[1:] and name != "x"
        if of_edges and (rows != (count,) or name.startswith("edge") or name in _OF_EDGES):
            snapshot.edges[EDGE][name] = value
        elif of_edges and not name.endswith(("_idx", "_mask")):  # the options decide
            snapshot.edges[EDGE][name] = snapshot.nodes[NODE][name] = value
        elif rows == (count,) or name == "x" or name.endswith(("_idx", "_mask")):
            snapshot.nodes[NODE][name] = value
        else:
            snapshot.others[name] = value
    if "edge_type" in snapshot.edges[EDGE]:
        snapshot.edges = _by_type(snapshot.edges[EDGE])
    return snapshot


def _by_type(store: Store) -> dict[Relation, Store]:
    types = checks.as_integers("edge_type", store.pop("edge_type")).cpu()
    return {
        (NODE, str(number), NODE): {
            name: x[:, types == number] if name == "edge_index" else x[types == number]
            for name, x in store.items()
        }
        for number in types.unique().tolist()
    }


def _of_hetero(data: Any) -> Snapshot:
    # Looking a relation up creates it, so PyG leaves empty stores behind.
    edges = {r: with_edge_index(str(r), x.to_dict()) for r, x in data.edge_items() if len(x)}
    ends = [(r[2 * i], x["edge_index"][i]) for r, x in edges.items() for i in (0, 1)]
    nodes: dict[str, Store] = {name: {} for name, _ in ends}
    nodes |= {c: x.to_dict() for c, x in data.node_items() if len(x)}
    counts = {c: _count(x, [ids for name, ids in ends if name == c]) for c, x in nodes.items()}
    return Snapshot(counts, nodes, edges)


def _of_events(data: Any) -> Snapshot:
    """If no id is both a source and a destination, these are two types. Ids stay as they are."""
    store = dict(data.to_dict())
    if missing := [name for name in ("src", "dst", "t") if name not in store]:
        raise ValueError(f"the TemporalData has no {missing[0]}")
    source, target = (checks.as_integers(name, store.pop(name)).cpu() for name in ("src", "dst"))
    store["edge_index"] = torch.stack([source, target])
    nodes = {"x": store.pop("x")} if "x" in store else {}
    if torch.isin(source, target).any():
        return Snapshot({NODE: _count(nodes, [source, target])}, {NODE: nodes}, {EDGE: store})
    counts = {"src": _count(nodes, [source]), "dst": _count(nodes, [target])}
    return Snapshot(counts, {"src": nodes, "dst": nodes}, {("src", "to", "dst"): store})


def with_edge_index(owner: str, attributes: Mapping[str, Any]) -> Store:
    store = dict(attributes)
    if "edge_index" not in store and isinstance(store.get("adj_t"), Tensor):
        matrix = store.pop("adj_t").to_sparse_coo().coalesce()
        store["edge_index"] = matrix.indices().flip(0)
        if (matrix.values() != 1).any():
            store["edge_weight"] = matrix.values()
    if "edge_index" not in store:
        raise ValueError(f"{owner} has no edge_index")
    edge_index = checks.as_integers("edge_index", store["edge_index"]).cpu()
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(
            f"edge_index of {owner} has shape {list(edge_index.shape)}, not [2, edges]"
        )
    if "adj_t" in attributes and "edge_label" in store:
        store[UNALIGNED_MARKER] = torch.ones(edge_index.shape[1], dtype=torch.bool)
    return store | {"edge_index": edge_index}


def _count(store: Store, ids: Sequence[Tensor], edges: int | None = None) -> int:
    """As PyG counts nodes, but without its warning where only the edges tell.

    A `y` with as many rows as there are `edges` may belong to those.
    """
    if store.get("num_nodes") is not None:
        return int(store.pop("num_nodes"))
    for name in ("x", "pos", "node_id", "n_id", "train_mask"):
        if store.get(name) is not None:
            return int(store[name].shape[0])
    reached = max((int(x.max()) + 1 for x in ids if x.numel()), default=0)
    labels = tuple(getattr(store.get("y"), "shape", ()))[:1]
    return reached if labels == (edges,) else max([reached, *labels])
