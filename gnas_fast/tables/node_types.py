"""Which node type each column of ids holds, where the user has not said."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from gnas_fast.tables import cells
from gnas_fast.tables.description import nearest, stem
from gnas_fast.tables.options import EdgeSpec, NodeSpec, flag
from gnas_fast.tables.sheet import Sheet, plain

_SOURCE_WORDS = (
    "source src from start origin orig sender head subject u a i x left parent caller payer citing "
    "follower first home"
)
_TARGET_WORDS = (
    "target tgt trg dst dest destination to end receiver recipient tail object v b j y right child "
    "callee payee cited followee followed following second other away"
)
_ITEM_WORDS = r"item|product|movie|film|book|song|track|artist|article|paper|sku|^i$"
_PEERS = {"friend", "neighbor", "neighbour", "follower", "followee", "follows", "cites", "coauthor"}
_SHARED = 0.2  # of the smaller column's ids
_TELLING = 20  # so many ids in each column, and none in both, are no accident


def name_ends(spec: EdgeSpec, sources: pa.Array, targets: pa.Array, alone: bool) -> None:
    """One type if the names differ only in direction, or if the columns share telling ids."""
    names = str(spec.source), str(spec.target)
    one, other = map(_words, names)
    if spec.source_type and spec.target_type:
        return
    shared = int((cells.positions(sources, targets) >= 0).sum())
    fewest = min(len(sources), len(targets))
    if opposed(*names) or plain(strip_id_suffix(names[1])) in _PEERS:
        same = bool(shared or fewest < _TELLING or not alone)
    else:
        same = shared >= _SHARED * fewest and not (_counted(sources) or _counted(targets))
        # Two ranges of integers overlap by chance, so only the names can tell one type from two.
        are_agents = all(re.search("(er|or|ee)$", plain(strip_id_suffix(name))) for name in names)
        min_shared = _SHARED * fewest if are_agents else max(len(sources), len(targets)) / 2
        is_decided = same or spec.source_type or spec.target_type
        has_items = any(re.search(_ITEM_WORDS, plain(name)) for name in names)
        if not (is_decided or has_items) and shared >= max(min_shared, _TELLING):
            raise ValueError(
                f"{spec.label}: {names[0]!r} and {names[1]!r} share {shared:,} integer ids, so "
                f"they may be one node type or two. Give {flag('source_type')} and --target-type, "
                "with the same name for one type"
            )
    if same:
        name = "_".join(sorted(one - _PEERS or other - _PEERS)) or "node"
        spec.source_type = spec.target_type = spec.source_type or spec.target_type or name
    else:
        spec.source_type = spec.source_type or strip_id_suffix(names[0])
        spec.target_type = spec.target_type or strip_id_suffix(names[1])


def name_table(
    spec: NodeSpec,
    sheet: Sheet,
    edges: Sequence[EdgeSpec],
    ids: Mapping[str, list[pa.Array]],
    predict: Sequence[str],
) -> None:
    """Find a node table's column of ids and its type: by names, else by the ids themselves."""
    if spec.type is not None and spec.type not in ids:
        raise ValueError(
            f"{spec.label}: no edge has the type {spec.type!r}{nearest(spec.type, ids)}"
        )
    types = {plain(strip_id_suffix(name)): name for name in ids}
    for edge in edges:
        for column, end in zip((edge.source, edge.target), edge.ends, strict=True):
            types.setdefault(plain(strip_id_suffix(str(column))), end)
    types = {key: name for key, name in types.items() if spec.type in (None, name)}
    if spec.id is None:
        known = pa.concat_arrays([x for name in {*types.values()} for x in ids[name]]).unique()
        named = [x for x in sheet.names if plain(x) == "id" or plain(strip_id_suffix(x)) in types]
        spec.id = _select_id_column(spec, sheet, named, known, predict)
    sheet.clean_ids(spec.id, spec)
    hints = [plain(strip_id_suffix(spec.id)), plain(stem(spec.label)), plain(stem(spec.label))[:-1]]
    spec.type = spec.type or next((types[hint] for hint in hints if hint in types), None)
    own = sheet.ids(spec.id).dictionary
    shares = {
        name: np.any([cells.positions(own, part) >= 0 for part in parts], 0).sum()
        for name, parts in ids.items()
        if spec.type in (None, name)
    }
    best, *others = sorted(shares, key=shares.__getitem__, reverse=True)
    if not shares[best]:
        raise ValueError(
            f"no id in the column {spec.id!r} of {spec.label} is in any edge, such as "
            f"{ids[best][0][0].as_py()!r}; name the column of ids with {flag('id')}"
        )
    if others and shares[others[0]] > _SHARED * shares[best]:
        raise ValueError(
            f"{spec.label} may describe {best!r} or {others[0]!r}; say which with "
            f"--nodes {best}=FILE (nodes={{{best!r}: table}} in Python, type= in TOML)"
        )
    spec.type = best


def _select_id_column(
    spec: NodeSpec, sheet: Sheet, named: list[str], known: pa.Array, predict: Sequence[str]
) -> str:
    """The column that contains the `known` ids of the edges. `named` ones are named like ids."""
    if not named:
        id_name_count = (cells.positions(pa.array(sheet.names), known) >= 0).sum()
        if id_name_count > max(len(sheet.names) / 2, min(len(known) / 2, 10)):
            raise ValueError(
                f"{spec.label} is in wide format, with a column for each node. Convert it to one "
                "row per node and time, as pandas.melt does"
            )
        sheet.check_header(sheet.names[0], guessed=True, known=known)
    taken = {plain(name) for name in (spec.time, spec.split, *predict) if name}
    match_counts, row_numbers = {}, []
    for name in sheet.names:
        sample = sheet[name][:1000]
        if plain(name) in taken or pa.types.is_nested(sample.type):
            continue
        sample_values = cells.distinct(sample)[1]
        may_repeat = spec.time and not named
        if name in named or may_repeat or 2 * len(sample_values) > len(sample):
            count = int((cells.positions(sheet.distinct(name)[1], known) >= 0).sum())
            numbers = cells.plain_numbers(sheet[name]) if is_index(name) else None
            if numbers is None or (np.diff(numbers) != 1).any() or numbers[0] > 1:
                match_counts[name] = count
            elif count == len(known):  # row numbers are ids only if no column is
                row_numbers.append(name)
    ranked = sorted(match_counts, key=lambda name: (name not in named, -match_counts[name]))
    best_count = match_counts[ranked[0]] if ranked else 0
    if named and ranked:
        rivals = [x for x in ranked if match_counts[x] > best_count * (1 if is_id(x) else 2)]
    elif row_numbers and 2 * best_count <= len(known):
        return row_numbers[0]
    else:
        rivals = [name for name in ranked[1:] if 2 * match_counts[name] > best_count]
    if rivals:
        counts = ", ".join(f"{x!r} matches {match_counts[x]:,}" for x in [ranked[0], *rivals[:3]])
        raise ValueError(
            f"the id column of {spec.label} is ambiguous: of the edges' ids, {counts}. Name it "
            f"with {flag('id')}"
        )
    if not (named or best_count) or not ranked:
        raise ValueError(
            f"no column of {spec.label} contains the edges' ids, such as {known[0].as_py()!r}; "
            f"name it with {flag('id')}"
        )
    return ranked[0]


def is_directed_pair(source: str, target: str) -> bool:
    """Whether the names mark a source and a target, as `from_id, to_id` and `user1, user2` do."""
    numbers = re.findall(r"\d+", source), re.findall(r"\d+", target)
    is_numbered = numbers in ((["1"], ["2"]), (["0"], ["1"]))
    ends = (source, _SOURCE_WORDS), (target, _TARGET_WORDS)
    is_marked = all(_split_words(name).intersection(words.split()) for name, words in ends)
    return _words(source) == _words(target) and (is_marked or is_numbered)


def opposed(one: str, other: str) -> bool:
    """Whether two names differ only in direction. `u` and `i` are a user and an item."""
    return _words(one) == _words(other) and {plain(one), plain(other)} != {"u", "i"}


def is_index(name: str) -> bool:
    """Whether pandas or R wrote this column of row numbers."""
    return bool(re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__|\.\.\.1", name))


def strip_id_suffix(name: str) -> str:
    """`user_id` and `userId` hold a `user`."""
    return re.sub(r"(?<=.)([\s_\-.]+(id|Id|ID)|(?<=[a-z])(Id|ID))$", "", name)


def is_id(name: str) -> bool:
    return strip_id_suffix(name) != name or plain(name) in (
        "id",
        "index",
        "key",
        "no",
        "row",
        "uuid",
    )


def _words(name: str) -> set[str]:
    """A name's words, but for those that tell one end of an edge from the other."""
    return _split_words(name) - {"id", *_SOURCE_WORDS.split(), *_TARGET_WORDS.split()}


def _split_words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return set(re.findall(r"[^\W\d_]+", spaced))


def _counted(ids: pa.Array) -> bool:
    """Whether ids are numbers so close together that two types would share them by chance."""
    numbers = cells.plain_numbers(ids)
    return numbers is not None and bool(np.ptp(numbers) < 100 * len(ids))
