"""Running a study's rows. Each is saved as it ends, so a second call carries on."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from gnas_fast import datasets
from gnas_fast.files import write_whole
from gnas_fast.pipeline import search
from gnas_fast.runs import Result, load
from gnas_fast.runs.folder import RESULT
from gnas_fast.studies import table
from gnas_fast.studies.study import Row, Study
from gnas_fast.tasks import Data


def reproduce(
    study: Study,
    folder: Path,
    *,
    only: Collection[str] = (),
    runs: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    data_dir: Path | None = None,
    settings: Mapping[str, Any] = {},
    progress: bool = False,
    announce: Callable[[Row], None] = lambda row: None,
) -> str:
    """Run the rows, on the data sets `only` if given, and return the table as Markdown.

    `folder` gets each row's run, `table.md` and `table.json`. `settings` change every row.
    """
    names = list(dict.fromkeys(row.data for row in study.rows))
    if unknown := set(only) - set(names):
        raise ValueError(f"this study has no rows on {min(unknown)!r}; it has {', '.join(names)}")
    if (runs := study.runs if runs is None else runs) < 1:
        raise ValueError(f"runs is {runs}, but a table needs at least 1")
    data = cache(partial(datasets.load, data_dir=data_dir))
    common = {"runs": runs, "seed": seed, "device": device, **settings}
    runner = _Runner(folder, data, common, progress, announce)
    records: list[dict[str, Any]] = []
    for row in (row for row in study.rows if not only or row.data in only):
        records.append({"data": row.data, "model": row.label, "published": row.published})
        if row.runnable:
            result = runner.result(row)
            more = {name: column(result, data(row.data)) for name, column in study.columns.items()}
            records[-1] |= table.measures(result) | more
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "table.json", f"{json.dumps(records, indent=1)}\n".encode())
        write_whole(folder / "table.md", table.markdown(study, records).encode())
    if study.draw is not None:
        study.draw(records, folder)
    return table.markdown(study, records)


@dataclass(frozen=True)
class _Runner:
    folder: Path
    data: Callable[[str], Data]
    common: Mapping[str, Any]  # arguments of every search
    progress: bool
    announce: Callable[[Row], None]

    def result(self, row: Row) -> Result:
        # The name holds all that was asked for, so a run under other settings is never reused.
        asked = json.dumps([asdict(row), self.common], sort_keys=True).encode()
        name = re.sub(r"\W+", "-", f"{row.data} {row.label}".lower()).strip("-")
        out = self.folder / f"{name}-{hashlib.sha256(asked).hexdigest()[:8]}"
        if (out / RESULT).is_file():
            return load(out)
        arguments = {"preset": row.preset, **row.settings, **self.common}
        if row.as_long_as is not None:
            other = self.result(row.as_long_as)
            arguments["seconds"] = other.search_seconds + other.choice_seconds
        if row.architecture_of is not None:
            arguments["architecture"] = self.result(row.architecture_of).searched
        self.announce(row)
        data = self.data(row.data)
        return search(data, row.method, out=out, resume=True, progress=self.progress, **arguments)
