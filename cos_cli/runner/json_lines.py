"""Append-only JSON Lines files that tolerate a crash of the writer."""

import json
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cos_cli.files.atomic import atomic_write


class JsonLinesLog:
    """A log named `name` in `directory`: a merged file, and one unmerged file per writing process.

    Processes do not share a file, because appends are not atomic on NFS. The standard library encodes
    the lines, because msgspec rejects the surrogates in file names that are not valid UTF-8.
    """

    def __init__(self, directory: Path, name: str) -> None:
        self._directory, self._name = directory, name
        self._process_path = directory / f"{name}-{os.urandom(6).hex()}.jsonl"
        self._append_lock = threading.Lock()

    def list_unmerged_files(self) -> list[Path]:
        """Return the files of processes that are still running or were killed."""
        return list(self._directory.glob(f"{self._name}-*.jsonl"))

    def create_process_file(self) -> None:
        self._process_path.touch()

    def append_line(self, value: object) -> None:
        with self._append_lock, self._process_path.open("ab") as file:
            file.write(_encode_line(value))

    def replace_lines(self, values: Iterable[object]) -> None:
        """Replace all of the log's files with a merged file of `values`. No other writer may be running."""
        with (
            atomic_write(self._directory / f"{self._name}.jsonl", keep_suffix=False) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            file.writelines(map(_encode_line, values))
            file.flush()
            os.fsync(file.fileno())
        for path in self.list_unmerged_files():
            path.unlink()


def read_json_lines(path: Path) -> Iterator[Any]:
    """Yield the value of each line of `path`, skipping lines that a crash or a full disk truncated."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        for line in file:
            try:
                yield json.loads(line.decode())
            except ValueError:
                continue


def _encode_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"
