"""Files at a fixed address with known hashes."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

_RETRY_COUNT = 3  # after 1, 2 and 3 seconds


@dataclass(frozen=True)
class Source:
    url: str  # of the folder that holds the files
    folder: str  # where they lie under a data directory
    files: Mapping[str, str | None]  # name -> SHA-256; None if it is not known

    def fetch(self, data_dir: Path | None) -> Path:
        """A local folder in which every file has the right hash."""
        if data_dir is None:
            return self._download()
        folder = data_dir / self.folder
        for name, expected in self.files.items():
            path = folder / name
            if not path.is_file():
                raise FileNotFoundError(f"{path} is missing; its source is {self.url}/{name}")
            with path.open("rb") as file:
                if expected and hashlib.file_digest(file, "sha256").hexdigest() != expected:
                    raise ValueError(f"{path} differs from the published file, {self.url}/{name}")
        return folder

    def _download(self) -> Path:
        import pooch

        folder = Path(pooch.os_cache("gnas-fast"), self.folder)
        urls = {name: f"{self.url}/{quote(name)}" for name in self.files}
        cache = pooch.Pooch(folder, "", dict(self.files), urls, retry_if_failed=_RETRY_COUNT)
        logger = pooch.get_logger()
        was_disabled, logger.disabled = logger.disabled, True
        try:
            for name, url in urls.items():
                try:
                    cache.fetch(name)
                except OSError as error:
                    raise OSError(
                        f"could not download {url} ({type(error).__name__}). Put the file in "
                        f"DIR/{self.folder}, and give DIR as the data directory"
                    ) from error
        finally:
            logger.disabled = was_disabled
        return folder


def github(repository: str, commit: str, path: str) -> str:
    return f"https://raw.githubusercontent.com/{repository}/{commit}/{path}".rstrip("/")
