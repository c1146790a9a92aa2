"""The pairs and nodes that a caller asks about."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gnas_fast.tables import cells
from gnas_fast.tables.description import is_path, located
from gnas_fast.tables.goal import Goal, Question
from gnas_fast.tables.layout import Fitted
from gnas_fast.tables.options import Format, TableSpec
from gnas_fast.tables.records import Records
from gnas_fast.tables.sheet import ID_MARKERS, Sheet


def read(
    kind: type[Goal],
    records: Records,
    fitted: Fitted,
    top: Any,
    pairs: Any,
    nodes: Any,
    form: Mapping[str, Any],
) -> tuple[Question, dict[str, list[pa.Array]]]:
    """The question, and its ids by type."""
    for name, value in {"top": top, "pairs": pairs}.items():
        if value is not None and name not in kind.takes:
            raise ValueError(f"this run predicts a column of nodes, so it takes nodes, not {name}")
    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or int(top) < 1):
        raise ValueError(f"top must be a whole number from 1 up, not {top!r}")
    if pairs is not None and (top is not None or nodes is not None):
        raise ValueError("give either pairs to score, or top and nodes, not both")
    description, question = records.description, Question(None if top is None else int(top))
    if "pairs" in kind.takes:
        ends = tuple(fitted.choices["target"][0][::2])
        spec: Any = next(spec for spec in description.edges if spec.ends == ends)
        names = [str(spec.source), str(spec.target)]
    else:
        spec = description.label_spec
        ends, names = (str(spec.type),), [str(spec.id)]
    spec = replace(spec, literal=form.get("literal", spec.literal))
    ids = []
    if pairs is not None:
        ids = _ids(pairs, names, "pairs", form, spec, fitted.ids[ends[0]])
        question.pairs = ids[0], ids[1]
    elif nodes is not None:
        ids = _ids(nodes, names[:1], "nodes", form, spec, fitted.ids[ends[0]])
        question.nodes = ids[0]
    return question, {end: [x for e, x in zip(ends, ids, strict=False) if e == end] for end in ends}


def _ids(
    source: Any,
    names: Sequence[str],
    label: str,
    form: Mapping[str, Any],
    spec: TableSpec,
    known: pa.Array,
) -> list[pa.Array]:
    """The columns of these names; or, if a table has just as many and none of them, its own."""
    if isinstance(source, str) and len(names) == 1 and not Path(source).is_file():
        listed = pa.array(source.split(","))
        if not Path(source).suffix or (cells.positions(listed, known) >= 0).all():
            return [listed]
    if len(names) == 2 and isinstance(source, tuple) and all(map(pd.api.types.is_scalar, source)):
        source = [source]
    if is_path(source):
        source, label = located(source), Path(source).name
    elif not hasattr(source, "columns"):  # a pandas, Polars or Arrow table has them
        if isinstance(source, set | pd.Series | pd.Index) or not isinstance(source, Iterable):
            source = list(source) if isinstance(source, Iterable) else [source]
        if isinstance(source, Mapping):
            return _ids(pd.DataFrame(source), names, label, form, spec, known)
        source = pd.DataFrame(
            source.tolist() if hasattr(source, "tolist") else list(source), dtype=object
        )
        source = source if len(source) else pd.DataFrame(columns=list(names))
    sheet = Sheet(source, Format(**form), label)
    if len(sheet.names) == len(names) and not any(map(sheet.has, names)):
        names = sheet.names
        for name in names:
            sheet.check_header(name, guessed=True, known=known)
    # A short list cannot show whether `NA` is a code, so the run's ids decide.
    spec.literal = [
        *(spec.literal or []),
        *known.filter(pc.is_in(known, pa.array(ID_MARKERS))).to_pylist(),
    ]
    for name in names:
        sheet.clean_ids(name, spec)
    columns = [sheet.ids(name).dictionary_decode() for name in names]
    if sheet.from_text:  # as `output` guards them against spreadsheets
        return [pc.replace_substring_regex(x, r"^'(\s*[=+\-@])", r"\1") for x in columns]
    return columns
