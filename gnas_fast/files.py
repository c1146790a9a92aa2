"""Writing files atomically, and locking a directory against a second writer."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path

_LOCK_FILE = ".gnas-fast.lock"


def write_whole(path: Path, content: bytes, mode_source: Path | None = None) -> None:
    """After a kill or a full disk, `path` has its old content or the new one.

    A symbolic link is followed. The file gets the mode and owner of `mode_source`, by default of
    the file that it replaces.
    """
    path = path.resolve()
    mode_source = mode_source or path
    previous = mode_source.stat() if mode_source.exists() else None
    mode = 0o666 if previous is None else 0o600  # private until the previous mode is copied
    partial = path.with_name(f".{path.name.lstrip('.')}.{secrets.token_hex(4)}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if previous is not None:
            _copy_permissions(previous, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_permissions(source: os.stat_result, path: Path) -> None:
    for owner in (-1, source.st_gid), (source.st_uid, -1):
        with suppress(AttributeError, OSError):  # needs POSIX, and the right to assign that id
            os.chown(path, *owner)
    with suppress(PermissionError):  # a file system without modes
        path.chmod(stat.S_IMODE(source.st_mode))


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold `directory` against other threads and processes. A kill releases the lock.

    Directories that this creates are removed again if they stay empty.
    """
    import filelock

    ancestry = directory, *directory.absolute().parents
    created = list(takewhile(lambda path: not path.exists(), ancestry))
    lock = filelock.FileLock(directory / _LOCK_FILE, timeout=0)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise FileExistsError(
            f"another search is writing to {directory}; wait for it, or choose another directory"
        ) from None
    except OSError as error:
        raise OSError(f"cannot write to {directory}: {error.strerror}") from error
    try:
        yield
    finally:
        with suppress(OSError):  # before the release: filelock discards a lock on an unlinked file
            (directory / _LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for path in created:
                path.rmdir()
