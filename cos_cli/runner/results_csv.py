"""Writing of the CSV files of a results directory."""

import csv
import hashlib
import io
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.files.overwrite import STATE_DIRECTORY, validate_output_file
from cos_cli.runner.journal import Row
from cos_cli.runner.outputs import has_header_prefix

logger = logging.getLogger(__name__)

CSV_NAME = "results.csv"
REPLACED_CSV_NAME = "results-replaced.csv"


def validate_results_csv(directory: Path, columns: Sequence[str], force: bool) -> None:
    """Raise CosError if results.csv in `directory` is from another program or command.

    An edited file is valid, because `write_table` renames it.
    """
    header = ",".join(columns[: columns.index("error") + 1])  # Version 0.1.0 has no later columns.
    is_recognized = any(
        has_header_prefix(path, header)
        for path in (directory / CSV_NAME, _get_record_path(directory / CSV_NAME))
    )
    validate_output_file(directory / CSV_NAME, CSV_NAME, force or is_recognized)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Row]) -> None:
    """Write `rows` to `path`. An existing file whose digest is not recorded is renamed first."""
    record_path = _get_record_path(path)
    content = encode_rows(columns, rows)
    digests = [hashlib.sha256(content).hexdigest()]
    if path.is_file() and path.stat().st_size:
        digest = compute_sha256(path)
        if digest in digests or (record_path.is_file() and digest.encode() in record_path.read_bytes()):
            digests.append(digest)  # It stays valid, in case the process is killed before the next write.
        else:
            backup_path = path.replace(path.with_stem(f"{path.stem}-edited-{digest[:8]}"))
            logger.warning("%s had been edited, and was renamed to %s.", path.name, backup_path)
    write_bytes(record_path, encode_rows(columns, []) + " ".join(digests).encode())
    write_bytes(path, content)


def append_replaced_row(directory: Path, columns: Sequence[str], row: Row) -> None:
    """Append `row` to results-replaced.csv in `directory`. Concurrent calls need a lock."""
    with (directory / REPLACED_CSV_NAME).open("ab") as file:
        file.write(encode_rows(columns, [row], has_header=file.tell() == 0))


def encode_rows(columns: Sequence[str], rows: Iterable[Row], has_header: bool = True) -> bytes:
    buffer = io.StringIO(newline="")
    writer = csv.DictWriter(buffer, columns, extrasaction="ignore")
    if has_header:
        writer.writeheader()
    writer.writerows(rows)
    return buffer.getvalue().encode(errors="backslashreplace")


def _get_record_path(path: Path) -> Path:
    """Return the file that holds the header and the latest digests of the table at `path`."""
    return path.parent / STATE_DIRECTORY / f"{path.name}.written"
