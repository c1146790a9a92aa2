"""Records as numbered nodes and sliced edges. What is fitted once is kept for newer data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.graph import Relation
from gnas_fast.graph.neighbours import Array
from gnas_fast.tables import cells
from gnas_fast.tables.options import EdgeSpec
from gnas_fast.tables.records import Records
from gnas_fast.tables.slicing import Slicing
from gnas_fast.tables.timeline import timeline
from gnas_fast.tables.times import NEVER

LATE = np.iinfo(np.int32).max  # the first slice of a node that has no edge
ALWAYS = -1  # the slice of an edge that has no time


@dataclass
class Fitted:
    ids: dict[str, pa.Array] = field(default_factory=dict)  # by type, in the order of the numbers
    slicing: Slicing | None = None  # None for a static graph
    relations: list[Relation] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)  # scalers, classes and such, as JSON


@dataclass
class Events:
    """One relation's edges, in no particular order."""

    spec: EdgeSpec
    source: Array
    target: Array
    slice: Array
    rest: pa.Table  # their time and, if they have them, weight and value

    def __len__(self) -> int:
        return len(self.source)

    def only(self, rows: Any) -> "Events":
        ends = (x[rows] for x in (self.source, self.target, self.slice))
        return Events(self.spec, *ends, self.rest.take(np.arange(len(self))[rows]))  # type: ignore

    def followed_by(self, more: "Events") -> "Events":
        ends = (
            np.append(getattr(self, x), getattr(more, x)) for x in ("source", "target", "slice")
        )
        rest = pa.concat_tables([self.rest, more.rest], promote_options="default")
        return Events(self.spec if self.spec.value else more.spec, *ends, rest)  # type: ignore


class Layout:
    """Nodes are numbered by their first slice and then their id, so later events change nothing.

    Args:
        fitted: What is missing in it is fitted on these records. Its ids keep their numbers.
        asked: More ids by type, which need be in no table.
        to_end: Whether to move the cuts so that a partly filled last slice becomes a full one.
    """

    def __init__(
        self,
        records: Records,
        fitted: Fitted,
        asked: Mapping[str, list[pa.Array]] = {},
        to_end: bool = False,
    ) -> None:
        self.records, self.description, self.fitted = records, records.description, fitted
        self.notes = list(records.notes)
        if records.outside:
            self.notes.append(f"{records.outside:,} rows lie outside since and before: left out")
        fitted.slicing, self.length, self.unfilled = timeline(records, fitted.slicing)
        self.shift = self.unfilled * to_end  # ticks that are added to every time
        slices = [self.slices_of(table) for table in records.edges]
        self.ids: dict[str, pa.Array] = {}
        self.first: dict[str, Array] = {}  # each node's first slice
        for node_type in self.description.id_types:
            self._number(node_type, slices, asked.get(node_type, []))
        self.events: dict[Relation, Events] = {}
        for spec, table, time in zip(records.forms, records.edges, slices, strict=True):
            self._add_events(spec, table, time)
        fitted.relations = fitted.relations or sorted(r for r, x in self.events.items() if len(x))
        for relation in self.events.keys() - {*fitted.relations}:
            if count := len(self.events[relation]):
                self.notes.append(
                    f"{count:,} events of the relation {relation[1]!r} are left out, as the search "
                    "saw none"
                )
        self.events = {relation: self.events[relation] for relation in fitted.relations}

    @property
    def temporal(self) -> bool:
        return self.fitted.slicing is not None

    def slices_of(self, table: pa.Table) -> Array:
        ticks, slicing = np.asarray(table["time"]), self.fitted.slicing
        if slicing is None:
            return np.zeros(len(table), np.int32)
        timeless = ticks == NEVER
        if self._has_dated_labels(table):  # a label's row holds the features as of its time
            ticks = ticks - 1
        time = slicing.index(np.where(timeless, 0, ticks + self.shift))
        return np.where(timeless, ALWAYS, time).astype(np.int32)

    def _has_dated_labels(self, table: pa.Table) -> bool:
        spec = self.description.label_spec
        return bool(spec and spec.dated_labels) and {"id", "value"} <= {*table.column_names}

    def numbers(self, node_type: str, ids: Any) -> Array:
        ids = cells.whole(ids)
        if pa.types.is_dictionary(ids.type):
            return cells.positions(ids.dictionary, self.ids[node_type])[np.asarray(ids.indices)]
        return cells.positions(ids, self.ids[node_type])

    def spelled(self, what: str, codes: Array, names: pa.Array) -> list[str]:
        """`names`, with those that differ only in case or the like under their commonest form."""
        given, usual = names.to_pylist(), self.fitted.choices.setdefault(f"{what} spellings", {})
        counts = np.bincount(codes[codes >= 0], minlength=len(given))
        keys = [cells.normalize_name(name) for name in given]
        for _, name, key in sorted(zip(-counts, given, keys, strict=True)):
            if usual.setdefault(key, name) != name:
                self.notes.append(f"the {what} {name!a} is taken as {usual[key]!a}")
        return [usual[key] for key in keys]

    def drop_undated_relations(
        self, type_pairs: Sequence[tuple[str, str]], include_inherited: bool
    ) -> None:
        """Drop the relations between `type_pairs` that have no time, as they may list the future.

        With `include_inherited`, times that edges took from a node table count as none.
        """
        for relation, events in list(self.events.items()):
            spec = events.spec
            is_undated = (events.slice == ALWAYS).any() or (
                include_inherited and spec.reader_version >= 3
            )
            if {*relation[::2]} in map(set, type_pairs) and is_undated and spec.time is None:
                del self.events[relation]
                self.notes.append(
                    f"{spec.label} has no times and could show the future, so it is left out; if "
                    'its edges were known from the start, give it time = ""'
                )

    def counts(self) -> Array:
        """Events per slice, but for those without a time."""
        each = [np.bincount(x.slice + 1, minlength=self.length + 1) for x in self.events.values()]
        return np.sum(each, 0)[1:]

    def start(self, time: int) -> str:
        """When a slice starts, in words."""
        assert self.fitted.slicing is not None
        return self.fitted.slicing.shown(self.fitted.slicing.start(time) - self.shift)

    def _number(self, node_type: str, slices: list[Array], asked: list[pa.Array]) -> None:
        known = self.fitted.ids.get(node_type, pa.array([], pa.string()))
        parts = [(ids, np.full(len(ids), LATE)) for ids in (known, *asked)]
        timed = [{*spec.ends} for spec in self.records.forms if spec.time]
        for spec, table, time in zip(self.records.forms, self.records.edges, slices, strict=True):
            always = LATE - 1 if {*spec.ends} in timed else 0  # else the future would count as past
            for end, own in zip(("source", "target"), spec.ends, strict=True):
                if own == node_type:
                    ids = cells.whole(table[end])
                    first = np.full(len(ids.dictionary), LATE, np.int32)
                    np.minimum.at(
                        first, np.asarray(ids.indices), np.where(time < 0, np.int32(always), time)
                    )
                    parts.append((ids.dictionary.filter(first < LATE), first[first < LATE]))
        for nodes, table in self.records.tables_of(node_type):
            first = self.slices_of(table) if nodes.changing else np.full(len(table), LATE)
            parts.append((cells.whole(table["id"]), first))
        encoded = pa.concat_arrays([ids for ids, _ in parts]).dictionary_encode()
        first = np.full(len(encoded.dictionary), LATE, np.int64)
        times = np.concatenate([time for _, time in parts], dtype=np.int64)
        np.minimum.at(first, np.asarray(encoded.indices), times)
        length = pc.binary_length(encoded.dictionary)  # so that 9 comes before 10
        new = pa.table({"first": first, "length": length, "id": encoded.dictionary})[len(known) :]
        order = np.asarray(pc.sort_indices(new, [(key, "ascending") for key in new.column_names]))
        order = np.append(np.arange(len(known)), order.astype(np.int64) + len(known))
        self.ids[node_type], self.first[node_type] = encoded.dictionary.take(order), first[order]
        self.fitted.ids.setdefault(node_type, self.ids[node_type])
        if len(known) and len(new):
            self.notes.append(
                f"{node_type!r} has new nodes ({len(new):,}, such as {new['id'][0].as_py()!r}); "
                "their edges and features stand for them"
            )

    def _add_events(self, spec: EdgeSpec, table: pa.Table, time: Array) -> None:
        source, target = map(self.numbers, spec.ends, (table["source"], table["target"]))
        events = Events(spec, source, target, time, table.select(table.column_names[3:]))
        relations = cells.whole(table["relation"])
        codes = np.asarray(relations.indices)
        names = self.spelled("relation", codes, relations.dictionary)
        for code, name in enumerate(names):
            relation = spec.ends[0], name, spec.ends[1]
            own = events if len(names) == 1 else events.only(np.flatnonzero(codes == code))
            known = self.events.get(relation)
            self.events[relation] = own if known is None else known.followed_by(own)
