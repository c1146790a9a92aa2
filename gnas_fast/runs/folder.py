"""A run's folder: `result.json`, and the files whose hashes it lists.

Saving first writes every file under a name that holds its hash. Replacing `result.json` then
commits the run, and only after that do the others take their plain names. A reader looks under
both, so a crash at any moment leaves either the old run or the new one whole.
"""

import glob
import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gnas_fast.files import write_whole
from gnas_fast.searches.checkpoint import describe_differences, discard_checkpoint, has_checkpoint

FORMAT_VERSION = 3
RESULT, ARCHITECTURE, WEIGHTS = "result.json", "architecture.json", "weights.safetensors"
REPORT = "report.html"  # for people: it has no hash, and may be moved or deleted
CHECKPOINT = ".checkpoint"  # a folder, until the run is saved
TABLES = "tables."  # starts the names of the files that hold a user's tables
_CHECKSUM = "checksum"  # the key of the hash of the record's other keys; older runs lack it
_FILES = (RESULT, ARCHITECTURE, WEIGHTS, REPORT)


def check_destination(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Refuse a folder that holds a run or cannot be written. This changes nothing on disk."""
    _check_free(folder, _FILES, overwrite)
    if not (overwrite or resume) and has_checkpoint(folder / CHECKPOINT):
        raise FileExistsError(
            f"{folder} holds an unfinished run; carry on with --resume, or replace it with "
            "--overwrite (resume=True or overwrite=True in Python)"
        )
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(f"cannot write to {folder}: {error.strerror}") from error


def is_finished(folder: Path, identity: Mapping[str, str], overwrite: bool) -> bool:
    """Whether the folder holds this very run, saved. Another run is refused unless `overwrite`."""
    if not (folder / RESULT).exists():
        return False
    record = _record_if_any(folder) if overwrite else _read_record(folder)
    if (saved := record.get("identity", {})) != identity and not overwrite:
        differences = describe_differences(saved, identity)
        raise FileExistsError(
            f"{folder} already holds a run that differs in: {differences}. Choose another "
            "directory, or replace it with --overwrite"
        )
    return saved == identity


def has_staged_files(folder: Path) -> bool:
    """Whether a save was interrupted."""
    return any(_list_staged(folder, name) for name in {*_FILES, *_listed(_record_if_any(folder))})


def write(
    folder: Path, record: Mapping[str, Any], files: Mapping[str, bytes], overwrite: bool
) -> None:
    """The caller holds `lock_directory(folder)`."""
    _check_free(folder, [*_FILES, *files], overwrite)
    earlier = {*_FILES, *_listed(_record_if_any(folder))}
    hashes = {name: _hash(content) for name, content in files.items() if name != REPORT}
    record = {"format_version": FORMAT_VERSION, **record, "files": hashes}
    record[_CHECKSUM] = _compute_checksum(record)
    contents = {RESULT: encode(record), **files}  # in the order of renaming
    staged = {name: _staged(folder, name, _hash(content)) for name, content in contents.items()}
    for name, content in contents.items():
        write_whole(staged[name], content, mode_source=folder / name)
    for name, path in staged.items():
        path.replace((folder / name).resolve())
    for name in earlier | contents.keys():
        for leftover in _list_staged(folder, name):
            leftover.unlink()
    for name in earlier - contents.keys():
        (folder / name).unlink(missing_ok=True)
    discard_checkpoint(folder / CHECKPOINT)


def read(folder: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    if not (folder / RESULT).is_file():
        unfinished = "; finish it with --resume" if has_checkpoint(folder / CHECKPOINT) else ""
        raise FileNotFoundError(f"{folder} holds no saved run: {RESULT} is missing{unfinished}")
    record = _read_record(folder)
    return record, {name: _verified(folder, name, x) for name, x in _listed(record).items()}


def _read_record(folder: Path) -> dict[str, Any]:
    record = decode(folder / RESULT, (folder / RESULT).read_bytes())
    if _CHECKSUM in record and record.pop(_CHECKSUM) != _compute_checksum(record):
        raise ValueError(f"{folder / RESULT} is changed or damaged: its checksum does not match")
    return record


def _compute_checksum(record: Mapping[str, Any]) -> str:
    """Of the values, so that whitespace, line endings and the order of keys may change."""
    return _hash(json.dumps(json.loads(json.dumps(record)), sort_keys=True).encode())


def encode(record: Mapping[str, Any]) -> bytes:
    """JSON with a line for each key, which keeps long tables out of a reader's way."""
    lines = (
        f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in {"format_version": FORMAT_VERSION, **record}.items()
    )
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def decode(path: Path, content: bytes) -> dict[str, Any]:
    try:
        record = json.loads(content)
        newer = record["format_version"] > FORMAT_VERSION
        if not all(isinstance(digest, str) for digest in record.get("files", {}).values()):
            raise TypeError("`files` must map names to hashes")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None
    if newer:
        raise ValueError(
            f"{path} has format version {record['format_version']}, but this gnas_fast reads "
            f"versions up to {FORMAT_VERSION}; upgrade it"
        )
    return record


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _staged(folder: Path, name: str, digest: str) -> Path:
    """Beside the file that it will replace, which a symbolic link may put on another device."""
    target = (folder / name).resolve()
    return target.with_name(f".{target.name}.{digest[:16]}.staged")


def _list_staged(folder: Path, name: str) -> list[Path]:
    target = (folder / name).resolve()
    return list(target.parent.glob(f".{glob.escape(target.name)}.*.staged*"))


def _check_free(folder: Path, names: Iterable[str], overwrite: bool) -> None:
    if not overwrite and (taken := [name for name in names if (folder / name).exists()]):
        raise FileExistsError(
            f"{folder} already holds a run, or its {taken[0]}; choose another folder, or replace "
            "it with --overwrite (overwrite=True in Python)"
        )


def _record_if_any(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return decode(folder / RESULT, (folder / RESULT).read_bytes())
    return {}


def _listed(record: Mapping[str, Any]) -> dict[str, str]:
    """The hashes of a run's own files. No other name is read or deleted on a record's word."""
    return {
        name: digest
        for name, digest in record.get("files", {}).items()
        if name in _FILES or re.fullmatch(rf"{re.escape(TABLES)}[\w.-]+", name)
    }


def _verified(folder: Path, name: str, digest: str) -> bytes:
    for path in (folder / name, _staged(folder, name, digest)):
        if path.is_file() and _hash(content := path.read_bytes()) == digest:
            return content
    raise ValueError(f"{folder / name} is missing, truncated or changed: its hash does not match")
