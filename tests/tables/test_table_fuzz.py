"""Randomly damaged files and options give a result or a `ValueError` of the reader's own."""

import gzip
import os
import random
import traceback
from pathlib import Path

import pytest

import gnas_fast as gf

CASE_COUNT = int(os.environ.get("GNAS_FAST_FUZZ_CASES", "150"))
TOKENS = [*"\"',;|\t\r\n #%\0\ufeff=", "::", "", "NULL", "NA", "1e999", "-1", "9" * 30, "1,234"]
TOKENS += ["0.1, 0.2", "[]", "13/05/50", "2020-W99", "9999-12-31", "0001-01-01", "Total", "顧客"]
TOKENS += ["2024-03-09 10:00+09:00", "train", "split", "train_mask", "id", "ts", "user", "label"]
OPTIONS = {
    "time": ["ts", "amount", ""],
    "predict": ["amount", "label", "age", "action", "buy"],
    "predict_as": ["numbers", "classes"],
    "weight": ["amount"],
    "relation": ["action"],
    "every": ["1d", "1mo", "3"],
    "where": ["action=buy", "amount>100", "item!="],
    "lists": ["item", "tags"],
    "missing": ["3", "u1"],
    "skip": [1, 500],
    "sep": [",", " ", "::", '"', "\n", "§"],
    "quote": ["none", "'", ","],
    "encoding": ["latin-1", "utf-16", "hex"],
    "columns": ["user,item", "user,item,action,ts,amount"],
    "time_format": ["s", "iso-week", "year-first", "%Y%Y", "%G%V", "%"],
    "time_zone": ["Asia/Tokyo", "local"],
    "since": ["2024-03-10", "soon"],
}


def damage_text(text, generator):
    rows = [line.split(",") for line in text.splitlines()]
    for _ in range(generator.randrange(3)):
        row_index = generator.choice([0, 1, -1, generator.randrange(len(rows))]) % len(rows)
        column, token = generator.randrange(5), generator.choice(TOKENS)
        match generator.randrange(6):
            case 0:
                rows.insert(row_index, [token])
            case 1:
                rows = rows[: row_index + 1]
            case 2:
                for row in rows[1:]:
                    row[column : column + 1] = [token]
            case _:
                rows[row_index][column : column + 1] = [token]
    return "\n".join(map(",".join, rows))


def write_damaged_file(stem, frame, generator):
    content = damage_text(frame.to_csv(index=False), generator).encode()
    suffix = generator.choice([".csv"] * 30 + [".csv.gz", ".parquet", ".zip", ".jsonl", ".xz"])
    content = gzip.compress(content) if suffix == ".csv.gz" else content
    content = frame.to_parquet() if suffix == ".parquet" else content
    if generator.random() < 0.05:
        offset = generator.randrange(len(content) + 1)
        content = content[:offset] + generator.randbytes(4) + content[offset + 9 :]
    Path(stem + suffix).write_bytes(content)
    return stem + suffix


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_reader_gives_a_result_or_its_own_error(events, users):
    edges = events[::12]
    nodes = users[["user", "age"]].assign(
        label=users.group, tags="a|b", ts=edges.ts.to_numpy()[:30]
    )
    result_count, failures = 0, {}
    for seed in range(CASE_COUNT):
        generator = random.Random(seed)
        names = generator.sample(sorted(OPTIONS), generator.randrange(3))
        options = {"time": "ts"} | {name: generator.choice(OPTIONS[name]) for name in names}
        if generator.random() < 0.5:
            table = nodes.assign(user=nodes.user.str[:2]) if generator.random() < 0.4 else nodes
            options["nodes"] = write_damaged_file("n", table, generator)
            options.setdefault("predict", generator.choice([None, "label", "age"]))
        try:
            assert "Predicts" in str(gf.read(write_damaged_file("e", edges, generator), **options))
            result_count += 1
        except Exception as error:
            origin = traceback.extract_tb(error.__traceback__)[-1]
            is_own = Path(gf.__file__).parent in Path(origin.filename).parents
            if not (type(error) is ValueError and is_own and origin.line.startswith("raise")):
                failures[f"{origin.filename}:{origin.lineno} {error!r:.120}"] = seed
    assert not failures, "\n".join(f"seed {seed}: {text}" for text, seed in failures.items())
    assert result_count > CASE_COUNT / 10
