"""Goals on nodes: a column's missing values, or a series' next value."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnas_fast import tasks
from gnas_fast.datasets.splits import HELD_OUT, hold_out, split_nodes
from gnas_fast.graph.neighbours import Array
from gnas_fast.spaces import Network
from gnas_fast.tables import cells
from gnas_fast.tables.goal import Goal, Question, frame
from gnas_fast.tables.graphs import graph_of, simplified
from gnas_fast.tables.layout import ALWAYS, LATE, Layout
from gnas_fast.tables.node_features import check_size, features_of
from gnas_fast.tables.options import flag
from gnas_fast.tasks.temporal_nodes import TemporalNodeValues

_MOST_DISTINCT = 0.8  # of the labels
_LONGEST_WINDOW = 12  # by default; attention's cost grows with its square


class NodeGoal(Goal):
    takes = ("nodes",)
    splits: list[int] | None = None  # label counts of train, validation and test

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.spec = next(spec for spec in self.description.nodes if spec.value)
        self.type = str(self.spec.type)
        self.ends = (self.type,)
        self.tables = [table for spec, table in layout.records.tables_of(self.type) if spec.value]
        if all(table["value"].null_count == len(table) for table in self.tables):
            raise ValueError(f"the column {self.spec.value!r} has no value to learn from")

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        asked = question.nodes
        nodes = self.numbers(self.type, self.layout.ids[self.type] if asked is None else asked)
        outputs = self.predicted(self.spec, network, self.data.predict(network, nodes, device))
        return frame((str(self.spec.id), self.ids(self.type, nodes)), *outputs)

    def _by_node(self, column: str, tables: list[pa.Table]) -> Any:
        """Each node's newest known value."""
        found = []
        for table in tables:
            table = table.filter(table[column].is_valid())
            if "time" in table.column_names:
                table = table.sort_by([("time", "descending")])
            rows = pc.index_in(self.layout.ids[self.type], cells.whole(table["id"]))
            found.append(cells.whole(table[column]).take(rows))
        return pc.coalesce(*found)

    def _get_node_splits(self) -> Array | None:
        """The user's split of each node, if one of the type's tables defines it."""
        tables = [x for spec, x in self.layout.records.tables_of(self.type) if spec.has_split]
        return cells.floats(self._by_node("split", tables)) if tables else None

    def _insert_next_time(self, answer: pd.DataFrame) -> pd.DataFrame:
        slicing = self.layout.fitted.slicing
        assert slicing is not None
        start = slicing.start(self.layout.length) - self.layout.shift
        answer.insert(1, str(self.spec.time), self.times(self.spec, np.full(len(answer), start)))
        return answer

    def _check_classes(self, label_count: int) -> None:
        if len(self.choices["classes"]) < 2:
            raise ValueError(
                f"{self.spec.value!r} has one class only, so there is nothing to learn"
            )
        if len(self.choices["classes"]) > _MOST_DISTINCT * label_count:
            raise ValueError(
                f"{self.spec.value!r} differs from node to node, so it holds no classes"
            )

    def _apply_user_split(self, split: Array, classes: torch.Tensor | None) -> list[torch.Tensor]:
        """`split` is 0, 1 or 2 for each example, or NaN for one that is not used."""
        train, validation, test = (torch.from_numpy(np.flatnonzero(split == i)) for i in range(3))
        if not len(validation):
            train, validation = hold_out(
                train, None if classes is None else classes[train], HELD_OUT
            )
        if not (len(train) and len(test)):
            columns = [self.spec.split] if self.spec.split else [*self.spec.split_masks]
            raise ValueError(
                f"the split in {columns} needs labelled nodes in train and in test; for a random "
                f"split, list its columns in {flag('ignore')}"
            )
        return [train, validation, test]


class NodeColumn(NodeGoal):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        spec, labels = self.spec, self._by_node("value", self.tables)
        known = cells.holds(labels.is_valid())
        y = self.classes(labels, known) if spec.classes else cells.floats(labels)
        if spec.changing:
            layout.notes.append(f"a node has several rows; its newest {spec.value!r} is its label")
        splits = self._splits(torch.from_numpy(y), known)
        if lonely := [name for name, count in (self.balance or {}).items() if count == 1]:
            layout.notes.append(
                f"classes with one member, which only trains: {', '.join(lonely[:10])}"
            )
        past = {name: np.ones(len(ids), bool) for name, ids in layout.ids.items()}
        past[self.type][torch.cat(splits[1:]).numpy()] = False
        self.splits = [len(ids) for ids in splits]
        kinds = "classes" if spec.classes else "numbers"
        self.text = f"{spec.value} of each {self.type}, as {kinds}"

        plain = not layout.temporal and len(layout.ids) == len(layout.events) == 1
        features = features_of(layout, past, layout.length, dense=not plain)
        events = (
            layout.events
            if layout.temporal
            else simplified(layout, bool(self.description.directed))
        )
        name = self.description.title
        if plain and features:
            ((edge_index, weight),) = graph_of(layout, events, 1, 1)[0].slices[0].values()
            static = tasks.NodeData if spec.classes else tasks.NodeValues
            self.data = static(
                features[self.type], edge_index, y, *splits, edge_weight=weight, name=name
            )
            return
        usual = self.description.window or _LONGEST_WINDOW
        window = self.choices.setdefault("window", min(usual, layout.length))
        early = layout.length - window  # so many slices join the one after them
        events = {
            r: replace(x, slice=np.where(x.slice == ALWAYS, ALWAYS, np.maximum(x.slice - early, 0)))
            for r, x in events.items()
        }
        if early:
            layout.notes.append(f"the oldest {early + 1} slices are read as one, to fit the window")
        features = {key: x[early:] if x.dim() == 3 else x for key, x in features.items()}
        typed = tasks.TemporalNodeData if spec.classes else TemporalNodeValues
        graph, _ = graph_of(layout, events, window, window)
        self.data = typed(graph, self.type, y, features=features, splits=splits, name=name)

    def _splits(self, y: torch.Tensor, known: Array) -> list[torch.Tensor]:
        classes = y if self.spec.classes else None
        if self.spec.classes:
            self._check_classes(int(known.sum()))
        if (part := self._get_node_splits()) is None:
            ids = torch.from_numpy(np.flatnonzero(known))
            return [*split_nodes(ids, None if classes is None else classes[ids])]
        return self._apply_user_split(np.where(known, part, np.nan), classes)


class Series(NodeGoal):
    data: tasks.ForecastData

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        (values, known), spec = self._values(), self.spec
        window = self.choices.get("window", self.description.window)
        timeless = all((x.slice == ALWAYS).all() for x in layout.events.values())
        # The split, which the scalers need, follows from the values alone.
        empty = tasks.ForecastData(graph_of(layout, {}, 1, 1)[0], self.type, values, window=window)
        past = max(empty.validation.start, 1)
        self.held = past, empty.test.start
        seen = {name: (first < past) | (first == LATE) for name, first in layout.first.items()}
        graph, _ = graph_of(layout, layout.events, 1 if timeless else layout.length, past)
        features, name = features_of(layout, seen, past), self.description.title
        self.data = tasks.ForecastData(
            graph, self.type, values, window=window, features=features, known=known, name=name
        )
        self.choices["window"] = self.data.window
        self.text = f"the next {spec.value} of each {self.type}"

    def answer(self, network: Network, question: Question, device: torch.device) -> pd.DataFrame:
        return self._insert_next_time(super().answer(network, question, device))

    def _values(self) -> tuple[Array, Array | None]:
        """[slices, nodes], and which are real. A gap takes the value before it, else the mean."""
        layout, summed = self.layout, self.description.aggregate == "sum"
        table = pa.concat_tables([x.select(["id", "time", "value"]) for x in self.tables])
        table = table.filter(table["value"].is_valid())
        shape = layout.length, len(layout.ids[self.type])
        check_size(self.type, *shape, 2)
        cell = layout.slices_of(table) * np.int64(shape[1]) + layout.numbers(self.type, table["id"])
        counts, sums = (
            np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape)
            for weights in (None, np.asarray(table["value"]))
        )
        if (counts > 1).any() and not self.description.aggregate:
            layout.notes.append(f"values in one slice are averaged; see {flag('aggregate')}")
        if summed:
            return sums.astype(np.float32), None
        if not counts.all():
            layout.notes.append(
                f"{(counts == 0).mean():.1%} of the series' values are missing; each is read as "
                "the one before it, and is neither learned nor scored"
            )
        values = pd.DataFrame(sums / np.where(counts, counts, np.nan)).ffill()
        usual = values.mean(axis=1).fillna(0).to_numpy()[:, None]
        filled = np.where(values.isna(), usual, values).astype(np.float32)
        return filled, None if counts.all() else counts > 0
