"""The journal of a results directory: one record per input, appended when the input is finished."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cos_cli.errors import CosError
from cos_cli.runner.file_state import FileState, read_file_metadata
from cos_cli.runner.json_lines import JsonLinesLog, read_json_lines

JOURNAL_VERSION = 2
type Row = dict[str, str]


@dataclass
class JournalRecord:
    """The result of one input. The field names are the keys in the journal."""

    name: str
    stem: str
    source: str  # the absolute path of the image
    command: str
    fingerprint: str  # identifies the weights and options
    inputs: list[FileState]
    row: Row  # the cells of results.csv, and any other fields of the job's typed record
    files: dict[str, list[FileState]]  # the output files that agree with `row`, by output type
    is_edited: bool = False  # whether the user has modified the primary output
    error: str = ""  # why the latest attempt failed; `row` can still hold an earlier result
    failed_attempt: str = ""  # identifies the options and inputs of that attempt
    # The sizes of the files that version 0.1.0 wrote, by output type. That version recorded no digests.
    legacy_sizes: dict[str, list[int]] = field(default_factory=dict)
    written_at: int = field(default_factory=time.time_ns)
    version: int = JOURNAL_VERSION

    @property
    def has_result(self) -> bool:
        return self.row["status"] == "ok"


class Journal:
    """Each process appends to a separate file, and the last process to finish merges the files."""

    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory
        self._log = JsonLinesLog(state_directory, "journal")
        self._cache_key: dict[Path, FileState] = {}
        self._cached_records: dict[str, JournalRecord] = {}

    def has_unmerged_files(self) -> bool:
        return bool(self._log.list_unmerged_files())

    def register_process(self) -> None:
        """Create this process's file. If it remains after exit, the next run detects a crash."""
        self._log.create_process_file()

    def append_record(self, record: JournalRecord) -> None:
        record.written_at = time.time_ns()
        self._log.append_line(vars(record))

    def read_records(self) -> dict[str, JournalRecord]:
        """Return the newest record of each input, by name."""
        states = {path: read_file_metadata(path) for path in sorted(self._directory.glob("journal*.jsonl"))}
        states = {path: state for path, state in states.items() if state.size > 0}
        if states != self._cache_key:
            records: dict[str, JournalRecord] = {}
            for path in states:
                for fields in read_json_lines(path):
                    try:
                        record = _parse_record(fields, path)
                    except ValueError, TypeError, KeyError:
                        continue  # The input of a corrupt record is processed again.
                    if record.name not in records or record.written_at >= records[record.name].written_at:
                        records[record.name] = record
            self._cache_key, self._cached_records = states, records
        return self._cached_records

    def merge_files(self, records: Iterable[JournalRecord]) -> None:
        """Replace the journal with `records`. No other process may be running."""
        self._log.replace_lines(map(vars, records))


def _parse_record(fields: dict[str, Any], path: Path) -> JournalRecord:
    version = fields["version"]
    if version > JOURNAL_VERSION:
        raise CosError(
            f"{path} has journal version {version}, and this cos reads versions up to {JOURNAL_VERSION}. "
            "Upgrade cos, or choose another output directory."
        )

    def parse_states(values: list[Any]) -> list[FileState]:
        # Version 1 stores a flat list: size, mtime, size, mtime, ...
        rows = zip(values[::2], values[1::2], strict=True) if version == 1 else values
        return [FileState(*row) for row in rows]

    record = JournalRecord(**fields)
    record.inputs = parse_states(fields["inputs"])
    record.files = {output_type: parse_states(values) for output_type, values in fields["files"].items()}
    if version == 1:
        record.legacy_sizes = {output_type: values[::2] for output_type, values in fields["files"].items()}
        record.error, record.version = record.row["error"], JOURNAL_VERSION
    return record
