"""What a run has finished so far, on disk.

A run is a fixed program of numbered steps, and only their outcomes steer it. To resume, it starts
again and reads each finished step's outcome in place of computing it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gnas_fast.files import write_whole
from gnas_fast.searches.clock import Clock

_IDENTITY = "identity.json"  # exists whenever a step does; holds {} while they are being deleted
_STEP_NAME = re.compile(r"\d{5,}\.safetensors")
_PARTIAL_NAME = re.compile(rf"\.(?:{_STEP_NAME.pattern}|identity\.json)\.(?:\w+\.)?partial")


class Outcome(NamedTuple):
    value: Any  # JSON
    tensors: Mapping[str, Tensor] = {}


def has_checkpoint(directory: Path) -> bool:
    return (directory / _IDENTITY).is_file()


def discard_checkpoint(directory: Path) -> None:
    """Delete a checkpoint's own files, and `directory` if that leaves it empty."""
    if has_checkpoint(directory):
        write_whole(directory / _IDENTITY, b"{}")  # first: a kill must not leave it valid
        for path in _list_files(directory, _STEP_NAME):
            path.unlink()
        (directory / _IDENTITY).unlink()
    for path in _list_files(directory, _PARTIAL_NAME):
        path.unlink()
    with suppress(OSError):
        directory.rmdir()


def read_identity(directory: Path) -> dict[str, str]:
    """That of the run whose steps `directory` holds; empty if there is none."""
    if not has_checkpoint(directory):
        return {}
    with suppress(ValueError):
        if isinstance(identity := json.loads((directory / _IDENTITY).read_bytes()), dict):
            return identity
    raise ValueError(
        f"{directory / _IDENTITY} is damaged, so the run cannot be resumed; start it again with "
        "--overwrite and without --resume"
    )


def describe_differences(saved: Mapping[str, str], requested: Mapping[str, str]) -> str:
    """The parts in which two identities differ. Two versions' checksums are not comparable."""
    names = [name for name in requested if saved.get(name) != requested[name]]
    return "the version of gnas_fast" if "version" in names else ", ".join(names)


def _list_files(directory: Path, pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in directory.glob("*") if pattern.fullmatch(path.name)]


class Checkpoint:
    """A file per step. Without a folder, nothing is kept.

    `identity` says which run this is. Unless `resume`, an earlier checkpoint there is discarded.
    """

    def __init__(
        self,
        clock: Clock,
        folder: Path | None = None,
        identity: Mapping[str, str] = {},
        resume: bool = False,
    ) -> None:
        self._clock, self._folder, self._identity = clock, folder, dict(identity)
        self._numbers: Iterator[int] = count(1)
        if folder is None or not folder.exists():
            return
        saved = read_identity(folder) if resume else {}
        if not saved:
            discard_checkpoint(folder)
            if folder.is_file() or _list_files(folder, _STEP_NAME):
                raise FileExistsError(
                    f"{folder} holds files that a checkpoint would replace, but no {_IDENTITY}; "
                    "move it, or choose another output directory"
                )
        elif saved != identity:
            raise ValueError(
                f"the run in {folder.parent} cannot be resumed, as it differs in: "
                f"{describe_differences(saved, identity)}"
            )

    def next_step(self) -> int:
        return next(self._numbers)

    def recall(self, compute: Callable[[], Outcome]) -> Outcome:
        """The next step's outcome, computed only if it is not on disk."""
        step = self.next_step()
        if (outcome := self.read(step)) is None:
            self.write(step, outcome := compute())
        return outcome

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """Within a step, there are no further ones."""
        state, self._folder, self._numbers = (self._folder, self._numbers), None, count()
        try:
            yield
        finally:
            self._folder, self._numbers = state

    def read(self, step: int) -> Outcome | None:
        if (path := self._path(step)) is None or not path.is_file():
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata()
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            if metadata["checksum"] != self._compute_checksum(step, metadata["step"], tensors):
                raise ValueError("the checksum does not match")
            record = json.loads(metadata["step"])
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} is damaged; delete it to repeat that step") from error
        self._clock.skip_to(record["elapsed"])
        return Outcome(record["value"], tensors)

    def write(self, step: int, outcome: Outcome) -> None:
        if (path := self._path(step)) is None:
            return
        if not (marker := path.with_name(_IDENTITY)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(marker, json.dumps(self._identity).encode())
        text = json.dumps({"elapsed": self._clock.elapsed, "value": outcome.value})
        tensors = {name: x.detach().cpu().contiguous() for name, x in outcome.tensors.items()}
        metadata = {"step": text, "checksum": self._compute_checksum(step, text, tensors)}
        write_whole(path, safetensors.torch.save(tensors, metadata))

    def _compute_checksum(self, step: int, text: str, tensors: Mapping[str, Tensor]) -> str:
        """It also ties the file to its step number and its run."""
        digest = hashlib.sha256(f"{self._identity} {step} {text}".encode())
        for name, x in sorted(tensors.items()):
            digest.update(f"{name} {x.dtype} {x.shape}".encode())
            digest.update(x.flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _path(self, step: int) -> Path | None:
        return self._folder and self._folder / f"{step:05}.safetensors"
