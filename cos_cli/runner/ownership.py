"""Ownership of per-input output files, decided by content digest.

Each output directory has a write-ahead log in its state directory. A file's digest is logged before
the file is renamed to its final path, so a crash never leaves an output without a log entry.
"""

import hashlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.images.encoding import read_metadata
from cos_cli.runner.file_state import FileState, FileStateCache, read_file_metadata
from cos_cli.runner.journal import JournalRecord
from cos_cli.runner.json_lines import JsonLinesLog, read_json_lines
from cos_cli.runner.outputs import OutputSpec

ARCHIVE_DIRECTORY = Path(STATE_DIRECTORY, "replaced")


class Ownership(Enum):
    ABSENT = auto()  # missing, or empty as after a power failure
    UNMODIFIED = auto()  # has the content that cos wrote, so it may be replaced or deleted
    EDITED = auto()  # written by cos and then modified
    FOREIGN = auto()  # not written for this results directory or this image


class LogEntry(NamedTuple):
    relative_path: str
    output_type: str
    digest: str
    source_digest: str | None  # of the input image
    owner_id: str  # of the results directory
    written_at: int


def read_ownership_log(directory: Path) -> dict[str, list[LogEntry]]:
    """Return the log entries of the output `directory` by relative path, oldest first."""
    entries = [
        LogEntry(*values)
        for path in (directory / STATE_DIRECTORY).glob("files-*.jsonl")
        for values in read_json_lines(path)
    ]
    entries_by_path = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.written_at):
        entries_by_path[entry.relative_path].append(entry)
    return dict(entries_by_path)


class OutputStore:
    """Classifies, writes, archives and deletes the files of `outputs`. The primary output is first.

    In the methods, `record` is the journal record of the file's input, and `image_path` is its image.
    """

    def __init__(self, outputs: Sequence[OutputSpec], input_states: FileStateCache) -> None:
        self._outputs, self._input_states = outputs, input_states
        self._id_path = outputs[0].directory / STATE_DIRECTORY / "id"
        self._owner_id = self._id_path.read_text() if self._id_path.is_file() else ""
        self._logs: dict[OutputSpec, JsonLinesLog] = {}
        # Read on first use: a rerun that finds no change needs no entries.
        self._entries: dict[OutputSpec, dict[str, list[LogEntry]]] = {}
        self._entries_lock = threading.Lock()

    def open_logs(self) -> None:
        """Create the state directories and enable writing. The results directory must be locked."""
        if not self._owner_id:
            self._owner_id = os.urandom(8).hex()
            write_bytes(self._id_path, self._owner_id.encode())
        for output in self._outputs:
            (output.directory / STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
            self._logs[output] = JsonLinesLog(output.directory / STATE_DIRECTORY, f"files-{self._owner_id}")

    def is_recorded(
        self, output: OutputSpec, path: Path, record: JournalRecord | None, image_path: Path | None
    ) -> bool:
        """Return whether cos wrote `path` for this results directory or for the same image."""
        return bool(
            self._select_entries(output, path, image_path) or self._get_legacy_sizes(output, path, record)
        )

    def classify_file(
        self, output: OutputSpec, path: Path, record: JournalRecord | None, image_path: Path | None
    ) -> Ownership:
        """Return the ownership of `path`. A file that has a log entry is always hashed."""
        if not os.path.lexists(path) or (size := read_file_metadata(path).size) == 0:
            return Ownership.ABSENT
        if entries := self._select_entries(output, path, image_path):
            digests = {entry.digest for entry in entries}
            if path.is_file() and compute_sha256(path) in digests:
                return Ownership.UNMODIFIED
        # An edit that preserves both the tag and the exact compressed size is improbable.
        sizes = self._get_legacy_sizes(output, path, record)
        if size in sizes and output.matches_metadata(read_metadata(path)):
            return Ownership.UNMODIFIED
        return Ownership.EDITED if entries or sizes else Ownership.FOREIGN

    def get_source_digest(self, output: OutputSpec, path: Path) -> str | None:
        """Return the digest of the image from which `path` was generated, or None if it is not logged."""
        entries = self._select_entries(output, path, None)
        return _select_latest_entry(entries, path).source_digest if entries else None

    def write_file(self, output: OutputSpec, path: Path, content: bytes, image_path: Path) -> FileState:
        """Log the digest of `content`, write it to `path` atomically, and return the file's state."""
        digest = hashlib.sha256(content).hexdigest()
        source_digest = self._input_states.get_hashed_state(image_path).digest
        relative_path = _get_relative_path(output, path)
        entry = LogEntry(
            relative_path, output.output_type, digest, source_digest, self._owner_id, time.time_ns()
        )
        self._logs[output].append_line(entry)
        self._get_entries(output).setdefault(relative_path, []).append(entry)
        write_bytes(path, content)
        return read_file_metadata(path)._replace(digest=digest)

    def get_archive_path(self, output: OutputSpec, path: Path) -> Path:
        """Return the path under `ARCHIVE_DIRECTORY` for `path`. It is unique to the file's content."""
        directory = output.directory / ARCHIVE_DIRECTORY / compute_sha256(path)[:16]
        return directory / _get_relative_path(output, path)

    def delete_unmodified_files(
        self, output: OutputSpec, paths: Iterable[Path], record: JournalRecord | None, image_path: Path | None
    ) -> None:
        for path in list(paths):
            if self.classify_file(output, path, record, image_path) is Ownership.UNMODIFIED:
                path.unlink(missing_ok=True)

    def merge_logs(self) -> None:
        """Reduce this results directory's logs to one entry per file. No other process may be running."""
        for output, log in self._logs.items():
            if log.list_unmerged_files():
                log.replace_lines(
                    _select_latest_entry(owned_entries, output.directory / relative_path)
                    for relative_path, entries in read_ownership_log(output.directory).items()
                    if (owned_entries := [entry for entry in entries if entry.owner_id == self._owner_id])
                )

    def _get_entries(self, output: OutputSpec) -> dict[str, list[LogEntry]]:
        with self._entries_lock:
            if output not in self._entries:
                self._entries[output] = read_ownership_log(output.directory)
            return self._entries[output]

    def _select_entries(self, output: OutputSpec, path: Path, image_path: Path | None) -> list[LogEntry]:
        def has_same_source(entry: LogEntry) -> bool:
            digest = self._input_states.get_hashed_state(image_path).digest if image_path else None
            return digest is not None and entry.source_digest == digest

        return [
            entry
            for entry in self._get_entries(output).get(_get_relative_path(output, path), ())
            if entry.output_type == output.output_type
            and (entry.owner_id == self._owner_id or has_same_source(entry))
        ]

    def _get_legacy_sizes(self, output: OutputSpec, path: Path, record: JournalRecord | None) -> list[int]:
        """Return the size with which version 0.1.0 wrote `path`, as a list of at most one element."""
        if record is None:
            return []
        return [
            size
            for index, size in enumerate(record.legacy_sizes.get(output.output_type, ()))
            if output.get_path(record.stem, index).with_suffix(path.suffix) == path
        ]


def _select_latest_entry(entries: list[LogEntry], path: Path) -> LogEntry:
    """Return the newest entry that matches the content of `path`, or else the newest entry.

    The two differ if a process was killed after logging a write and before renaming the file.
    """
    digest = compute_sha256(path) if len(entries) > 1 and path.is_file() else None
    return next((entry for entry in reversed(entries) if entry.digest == digest), entries[-1])


def _get_relative_path(output: OutputSpec, path: Path) -> str:
    return "/".join(path.parts[len(output.directory.parts) :])
