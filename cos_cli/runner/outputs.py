"""Descriptions of a job's outputs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path


@dataclass(frozen=True)
class OutputSpec:
    """A directory that mirrors the source tree with files of one output type."""

    output_type: str
    directory: Path
    suffix: str
    is_numbered: bool = False  # any number of files per input: `a_1.jpg`, `a_2.jpg`, ...

    def get_path(self, stem: str, index: int = 0) -> Path:
        """Return the path of file number `index` (zero-based) of the input with `stem`."""
        return self.directory / (
            f"{stem}_{index + 1}{self.suffix}" if self.is_numbered else stem + self.suffix
        )

    def find_existing_paths(self, stem: str, start_index: int = 0) -> Iterator[Path]:
        """Yield the consecutive existing files of the input with `stem`, from `start_index`."""
        indices = count(start_index) if self.is_numbered else range(start_index, 1)
        return takewhile(os.path.lexists, (self.get_path(stem, index) for index in indices))

    def build_metadata(self, **fields: str) -> dict[str, str]:
        """Return the metadata to embed in a file: the `Software` tag and `fields`."""
        return {"Software": f"cos {self.output_type}", **fields}

    def matches_metadata(self, metadata: Mapping[str, str]) -> bool:
        """Return whether `metadata` has the `Software` tag of this output type."""
        return metadata.get("Software") == self.build_metadata()["Software"]


@dataclass(frozen=True)
class DocumentSpec:
    """A single file that covers a whole run, such as a COCO file or a gallery."""

    option: str  # the command-line option that names the file
    path: Path
    output_type: str
    header_prefix: str | None = None  # the start of such a file of version 0.1.0, if that version wrote any


def has_header_prefix(path: Path, header_prefix: str) -> bool:
    """Return whether `path` is a file that starts with `header_prefix`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(header_prefix.encode())) == header_prefix.encode()
