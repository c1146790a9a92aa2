"""`gf.read`, and what it gives."""

import json
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from gnas_fast.spaces import Network
from gnas_fast.tables import inspection, notes, questions
from gnas_fast.tables.dated_goal import DatedNodeColumn
from gnas_fast.tables.description import checked, describe
from gnas_fast.tables.edge_goal import EdgeColumn
from gnas_fast.tables.goal import Goal, frame
from gnas_fast.tables.layout import Fitted, Layout
from gnas_fast.tables.link_goal import Links
from gnas_fast.tables.newer import extended
from gnas_fast.tables.node_goals import NodeColumn, Series
from gnas_fast.tables.options import Description, EdgeSpec, Format, NodeSpec
from gnas_fast.tables.records import Records
from gnas_fast.tables.slicing import Slicing
from gnas_fast.tasks import Data

_MANIFEST = "tables.json"


def read(source: Any, /, **options: Any) -> "Tables":
    """Read a table of edges or events, and any tables of nodes.

    Args:
        source: A table file, a DataFrame, a list of these, or a TOML file.
        options: Those of `gnas-fast inspect --help`, such as source="user", target="item",
            time="ts", every="1d", nodes="users.csv" or predict="rating".
    """
    tables = Tables(Records.read(describe(source, options)), Fitted())
    tables.goal  # noqa: B018  (fits now, so that faults are found now)
    return tables


class Tables:
    """A user's tables as a graph with something to predict. Printing shows what was understood."""

    def __init__(self, records: Records, fitted: Fitted) -> None:
        self.records, self.fitted = records, fitted

    @cached_property
    def goal(self) -> Goal:
        goal = self._kind(Layout(self.records, self.fitted))
        goal.data.notes = [*goal.layout.notes, *notes.of_data(goal), *goal.data.notes]
        return goal

    @property
    def data(self) -> Data:
        return self.goal.data

    @property
    def has_user_split(self) -> bool:
        """Whether the user chose the test rows, which a default refit must then not train on."""
        return self.records.description.has_user_split

    def predict(
        self,
        network: Network,
        device: torch.device,
        newer: Any = None,
        *,
        top: int | None = None,
        pairs: Any = None,
        nodes: Any = None,
        **form: Any,
    ) -> pd.DataFrame:
        """Predictions under the user's ids. `attrs["notes"]` says what was handled.

        Args:
            device: Where the graph is held.
            newer: Tables with new rows, or with the whole longer history.
            top: How many targets to give for each source; by default 10.
            pairs: A table or a list of pairs to score.
            nodes: A table or a list of the nodes, or the sources, to answer for.
            form: How the files given here differ from the search's, such as sep=";".
        """
        form = checked(form, Format)
        question, asked = questions.read(
            self._kind, self.records, self.fitted, top, pairs, nodes, form
        )
        goal = self._now(newer, form, asked)
        with torch.no_grad():
            answer = goal.answer(network.eval(), question, device)
        return self._noted(answer, goal)

    def embed(
        self, network: Network, device: torch.device, newer: Any = None, **form: Any
    ) -> pd.DataFrame:
        """A row for each node: its type, its id, and the columns e0, e1 and so on."""
        goal = self._now(newer, checked(form, Format), {})
        with torch.no_grad():
            rows = goal.data.embed(network.eval(), device)
        names = list(goal.layout.ids)
        by_type = {name: rows[name if name in rows else next(iter(rows))].cpu() for name in names}
        ids = [goal.ids(name, np.arange(len(x))) for name, x in by_type.items()]
        if len({x.dtype for x in ids}) > 1:  # one column holds them all
            ids = [goal.layout.ids[name].to_pandas() for name in names]
        x = torch.cat(list(by_type.values())).numpy()
        answer = frame(
            ("type", np.repeat(names, [len(part) for part in ids])),
            ("id", pd.concat(ids, ignore_index=True)),
            *((f"e{channel}", x[:, channel]) for channel in range(x.shape[1])),
        )
        return self._noted(answer, goal)

    def facts(self) -> dict[str, str]:
        return inspection.facts(self.goal)

    def files(self) -> dict[str, bytes]:
        """JSON and Arrow files, from which `from_files` makes these tables again."""
        fitted, records = self.fitted, self.records
        manifest = {
            "description": asdict(records.description),
            "outside": records.outside,
            "notes": records.notes,
            "slicing": fitted.slicing and asdict(fitted.slicing),
            "relations": fitted.relations,
            "choices": fitted.choices,
        }
        ids = [pa.table({"id": fitted.ids[name]}) for name in records.description.id_types]
        groups = {"edges": records.edges, "nodes": records.nodes, "ids": ids}
        groups["missed"] = records.missed
        return {_MANIFEST: json.dumps(manifest, indent=1).encode()} | {
            f"tables.{group}.{place}.arrow": _packed(table)
            for group, tables in groups.items()
            for place, table in enumerate(tables)
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        def group(name: str) -> list[pa.Table]:
            count = sum(key.startswith(f"tables.{name}.") for key in files)
            return [
                pa.ipc.open_file(files[f"tables.{name}.{i}.arrow"]).read_all() for i in range(count)
            ]

        manifest = json.loads(files[_MANIFEST])
        description = Description(**manifest["description"])
        version_2 = {"reader_version": 2, "max_year": 2068}  # its manifests lack these keys
        description.edges = [EdgeSpec(**version_2 | x) for x in manifest["description"]["edges"]]
        description.nodes = [NodeSpec(**version_2 | x) for x in manifest["description"]["nodes"]]
        ids = [table["id"].combine_chunks() for table in group("ids")]
        fitted = Fitted(
            dict(zip(description.id_types, ids, strict=True)),
            manifest["slicing"] and Slicing(**manifest["slicing"]),
            [tuple(relation) for relation in manifest["relations"]],
            manifest["choices"],
        )
        tables = map(group, ("edges", "nodes", "missed"))
        notes = manifest.get("notes", [])
        return cls(Records(description, *tables, outside=manifest["outside"], notes=notes), fitted)

    def __str__(self) -> str:
        return "\n".join(inspection.lines(self.goal))

    __repr__ = __str__

    @property
    def _kind(self) -> type[Goal]:
        description = self.records.description
        if any(spec.value for spec in description.edges):
            return EdgeColumn
        if spec := description.label_spec:
            if spec.dated_labels:
                return DatedNodeColumn
            return Series if spec.is_series else NodeColumn
        return Links

    def _now(self, newer: Any, form: dict[str, Any], asked: dict[str, list[pa.Array]]) -> Goal:
        """The goal on all that is known now. Nothing is fitted again, and `self` stays as it is."""
        records = (
            replace(self.records, outside=0, notes=[])
            if newer is None
            else extended(self.records, newer, form, self.fitted.slicing)
        )
        fitted = replace(self.fitted, choices=deepcopy(self.fitted.choices))
        summed = records.description.aggregate == "sum"
        to_end = self._kind in (Links, EdgeColumn, DatedNodeColumn) or (
            self._kind is Series and summed
        )
        return self._kind(Layout(records, fitted, asked, to_end))

    def _noted(self, answer: pd.DataFrame, goal: Goal) -> pd.DataFrame:
        answer.attrs["notes"] = [*dict.fromkeys(goal.layout.notes), *notes.of_prediction(goal)]
        return answer


def _packed(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(
        sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")
    ) as file:
        file.write_table(table)
    return sink.getvalue().to_pybytes()
