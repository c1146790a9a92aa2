"""A node column whose labels have times: each is predicted from what precedes its time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from gnas_fast.datasets.splits import HELD_OUT, hold_out, split_nodes
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.tables import cells
from gnas_fast.tables.goal import Question
from gnas_fast.tables.graphs import graph_of
from gnas_fast.tables.layout import LATE, Layout
from gnas_fast.tables.node_features import features_of
from gnas_fast.tables.node_goals import NodeGoal
from gnas_fast.tables.options import flag
from gnas_fast.tasks.dated_nodes import DatedNodeData, DatedNodeValues


class DatedNodeColumn(NodeGoal):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        spec = self.spec
        dated_pairs = [edges.ends for edges in self.description.edges if edges.time]
        layout.drop_undated_relations(dated_pairs, include_inherited=True)
        table, nodes, times = self._collect_examples()
        held_out_times = _find_held_out_times(times)
        is_past = times < (held_out_times[0] if held_out_times else LATE)
        if spec.classes:
            y = self.classes(table["value"], is_past)
            self._check_classes(len(table))
        else:
            y = cells.floats(table["value"])
        splits = self._split_examples(table, times, torch.from_numpy(y) if spec.classes else None)
        self.splits = [len(indices) for indices in splits]
        train_stop = int(times[splits[0].numpy()].max())  # training reads the slices before it
        fit_masks = {name: (x < train_stop) | (x == LATE) for name, x in layout.first.items()}
        fit_masks[self.type][nodes[splits[0].numpy()]] = True
        self.data = (DatedNodeData if spec.classes else DatedNodeValues)(
            graph_of(layout, layout.events, layout.length, train_stop)[0],
            self.type,
            y,
            nodes=torch.from_numpy(nodes),
            times=torch.from_numpy(times),
            splits=splits,
            window=self.choices.get("window", self.description.window),
            features=features_of(layout, fit_masks, train_stop),
            name=self.description.title,
        )
        self.choices["window"] = self.data.window
        kind = "classes" if spec.classes else "numbers"
        self.text = (
            f"{spec.value} of each {self.type} from what precedes its {spec.time}, as {kind}"
        )
        if (layout.first[self.type][nodes] >= times).mean() > 0.5:
            layout.notes.append(
                f"most labelled nodes have no edge before their {spec.time!r}; if that column does "
                'not date the labels, give the table time = ""'
            )

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        return self._insert_next_time(super().answer(network, question, device))

    def _collect_examples(self) -> tuple[pa.Table, Array, Array]:
        """The labelled rows, their nodes and their slices, sorted by slice and then by node."""
        layout = self.layout
        parts = [x.select([n for n in x.column_names if ":" not in n]) for x in self.tables]
        table = pa.concat_tables(parts, promote_options="default")
        table = table.filter(table["value"].is_valid()).sort_by("time")
        nodes = layout.numbers(self.type, table["id"]).astype(np.int64)
        times = layout.slices_of(table.select(["time"])).astype(np.int64)
        _, rows = np.unique(times << 32 | nodes, return_index=True)
        if dropped_count := len(table) - len(rows):
            layout.notes.append(
                f"{dropped_count:,} labels follow another of their node in the same slice, and are "
                f"left out; narrow the slices with {flag('every')}"
            )
        return table.take(rows), nodes[rows], times[rows]

    def _split_examples(
        self, table: pa.Table, times: Array, classes: torch.Tensor | None
    ) -> list[torch.Tensor]:
        """By the user's split, else by time, or at random as far as there are too few times."""
        if "split" in table.column_names:
            return self._apply_user_split(cells.floats(table["split"]), classes)
        if (node_splits := self._get_node_splits()) is not None:
            nodes = self.layout.numbers(self.type, table["id"])
            return self._apply_user_split(node_splits[nodes], classes)
        indices, boundaries = torch.arange(len(times)), _find_held_out_times(times)
        if not boundaries:
            return [*split_nodes(indices, classes)]
        *earlier, test = indices.tensor_split(times.searchsorted(boundaries).tolist())
        if len(boundaries) == 2:
            self.held = boundaries[0], boundaries[1]
            return [*earlier, test]
        train_classes = None if classes is None else classes[earlier[0]]
        return [*hold_out(earlier[0], train_classes, HELD_OUT), test]


def _find_held_out_times(times: Array) -> list[int]:
    """The first slices of validation and test, each with about a fifth of the sorted `times`.

    With labels in only two slices it is the test's alone, and with one slice there is none.
    """
    distinct, starts = np.unique(times, return_index=True)
    if len(distinct) < 3:
        return distinct[1:].tolist()
    test = 2 + int(np.abs(starts[2:] - (1 - HELD_OUT) * len(times)).argmin())
    validation = 1 + int(np.abs(starts[1:test] - starts[test] + HELD_OUT * len(times)).argmin())
    return distinct[[validation, test]].tolist()
