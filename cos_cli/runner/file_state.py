"""Content identity of files. A file is hashed only when its size or timestamps have changed."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cos_cli.files.digests import compute_sha256


class FileState(NamedTuple):
    """A file's metadata and SHA-256 digest. The default values describe a missing file."""

    size: int = -1
    mtime_ns: int = -1
    ctime_ns: int | None = None  # None in a version 1 journal
    digest: str | None = None  # None in a version 1 journal, or if the file has not been hashed

    def has_same_metadata(self, current: FileState) -> bool:
        """Return whether the size and timestamps of `current` equal these recorded values."""
        return self[:2] == current[:2] and self.ctime_ns in (None, current.ctime_ns)

    def has_same_content(self, current: FileState) -> bool:
        """Return whether the metadata or the digest shows that `current` has the recorded content."""
        return self.has_same_metadata(current) or (self.digest is not None and self.digest == current.digest)


def read_file_metadata(path: Path) -> FileState:
    """Return the state of `path` without a digest."""
    try:
        status = path.stat()
    except OSError:
        return FileState()
    return FileState(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FileStateCache:
    """Reads the metadata and the digest of each file at most once.

    The metadata is read first, so the next run detects a file that is modified during this run.
    """

    def __init__(self) -> None:
        self._states: dict[Path, FileState] = {}

    def get_metadata(self, path: Path) -> FileState:
        """Return the state of `path`, which has a digest only if one is cached."""
        if (state := self._states.get(path)) is None:
            state = self._states[path] = read_file_metadata(path)
        return state

    def get_hashed_state(self, path: Path) -> FileState:
        """Return the state of `path`, with a digest unless the file is unreadable."""
        state = self.get_metadata(path)
        if state.digest is None and path.is_file():
            with suppress(OSError):
                state = self._states[path] = state._replace(digest=compute_sha256(path))
        return state

    def get_state(self, path: Path, recorded: FileState | None) -> FileState:
        """Return `recorded` if `path` still has its metadata, and otherwise the hashed state."""
        if recorded is not None and recorded.has_same_metadata(self.get_metadata(path)):
            return recorded
        return self.get_hashed_state(path)
