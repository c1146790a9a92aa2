"""Which blocks each attention layer has, and which prototypes they use."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from gnas_fast.graph import Metadata, Relation
from gnas_fast.text import some

Table = tuple[tuple[int, ...], ...]

_NAMED = 4  # relations in a line of the description; a knowledge graph has hundreds


def as_table(rows: Any) -> Table:
    return tuple(map(tuple, rows.tolist() if isinstance(rows, Tensor) else rows))


@dataclass(frozen=True)
class LayerLayout:
    blocks: Table  # rows of (target time, source slice, relation)
    node_choice: Table  # [time][node type]
    relation_choice: Table  # [lag][relation]

    def tables(self) -> dict[str, Tensor]:
        """The keyword arguments that give `DHGAConv` this layout."""
        by_lag = torch.tensor(self.relation_choice)
        mask = torch.zeros(len(by_lag), *by_lag.shape, dtype=torch.bool)
        mask[torch.tensor(self.blocks, dtype=torch.int64).view(-1, 3).unbind(1)] = True
        return {
            "mask": mask,
            "node_choice": torch.tensor(self.node_choice),
            "relation_choice": by_lag,
        }


@dataclass(frozen=True)
class AttentionLayout:
    """A DHGAS architecture. The layers' tables index `node_types` and `relations`."""

    kind: ClassVar[str] = "attention"
    node_types: tuple[str, ...]
    relations: tuple[Relation, ...]
    layers: tuple[LayerLayout, ...]

    @property
    def window(self) -> int:
        return len(self.layers[0].node_choice)

    def over(self, metadata: Metadata) -> "AttentionLayout":
        """This layout for another graph, which may lack some of the types and relations."""
        node_types, relations = tuple(metadata[0]), tuple(metadata[1])
        for new, known in ((node_types, self.node_types), (relations, self.relations)):
            if unknown := [name for name in new if name not in known]:
                raise ValueError(
                    f"the data has {unknown[0]!r}, but the architecture knows only {list(known)}; "
                    "use the same names (for tables, see --source-type and --target-type), "
                    "or search again"
                )
        types = [self.node_types.index(name) for name in node_types]
        place = {self.relations.index(relation): r for r, relation in enumerate(relations)}
        layers = (
            LayerLayout(
                tuple((t, s, place[r]) for t, s, r in layer.blocks if r in place),
                as_table([row[c] for c in types] for row in layer.node_choice),
                as_table([row[r] for r in place] for row in layer.relation_choice),
            )
            for layer in self.layers
        )
        return AttentionLayout(node_types, relations, tuple(layers))

    def to_json(self) -> dict[str, Any]:
        return {
            "node_types": self.node_types,
            "relations": self.relations,
            "layers": [vars(layer) for layer in self.layers],
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "AttentionLayout":
        layers = (
            LayerLayout(**{name: as_table(rows) for name, rows in layer.items()})
            for layer in record["layers"]
        )
        return cls(
            tuple(record["node_types"]), tuple(map(tuple, record["relations"])), tuple(layers)
        )

    def __str__(self) -> str:
        lines = []
        for number, layer in enumerate(self.layers, 1):
            newest = len(layer.node_choice) - 1
            lines.append(f"layer {number}: {len(layer.blocks)} blocks; at the newest time,")
            alike: dict[tuple[str, str, str], list[str]] = {}
            for r, (source, name, target) in enumerate(self.relations):
                if lags := sorted(t - s for t, s, q in layer.blocks if (t, q) == (newest, r)):
                    alike.setdefault((target, source, " ".join(map(str, lags))), []).append(name)
            for (target, source, listed), names in alike.items():
                along = some(names, _NAMED)
                lines.append(f"  {target} reads {source} along {along} at lag {listed}")
        return "\n".join(lines)
