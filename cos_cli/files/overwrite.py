"""Overwrite protection for single output files: reports, plots and COCO files.

A command calls `validate_output_file` before it starts work, then `write_output_file` or
`stage_output_file`. Each write records the file's SHA-256 digest. A file that has no record, or
whose content differs from the record, belongs to the user and is replaced only with `force`.

The record of a file inside a results directory is stored in that directory's `.cos`, so it moves
with the directory. Any other record is stored in the user's state directory.
"""

import hashlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_state_path

from cos_cli.errors import CosError
from cos_cli.files.atomic import atomic_write, write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.files.pairing import normalize_name

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".cos"  # The subdirectory that marks a results directory and holds its state.
_RECORD_DIRECTORY = "output-digests"


def validate_output_file(path: Path, output_type: str, force: bool = False) -> None:
    """Raise CosError if `path` is not writable, or if writing it would replace a user's file.

    Args:
        path: The file to write.
        output_type: A constant that identifies the format, such as "evaluate json". An output of
            one type does not replace an output of another type.
        force: Whether to permit replacing a user's file.
    """
    if path.is_dir():
        raise CosError(f"{path} is a directory; expected a file name.")
    validate_writable_directory(path.parent)
    if not path.exists():
        return
    if not path.is_file():
        raise CosError(f"{path} is not a regular file; expected a file name.")
    # A power failure can leave an output empty, and replacing an empty file loses no data.
    if force or path.stat().st_size == 0 or is_unmodified_output(path, output_type):
        return
    cause = "was modified after this command wrote it"
    if not _read_digests(path, output_type):
        cause = "exists, and there is no record that this command wrote it"
    raise CosError(f"{path} {cause}. Choose another path, or add --force to overwrite it.")


def is_unmodified_output(path: Path, output_type: str) -> bool:
    """Return whether `path` holds exactly the bytes that were written to it as `output_type`."""
    digests = _read_digests(path, output_type)
    return bool(digests) and path.is_file() and compute_sha256(path) in digests


@contextmanager
def stage_output_file(path: Path, output_type: str, force: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, then record its digest and rename it to `path`.

    `path` is validated again before the rename, because the user can edit it during a long run.
    The parameters are those of `validate_output_file`.
    """
    with atomic_write(path, keep_suffix=False) as temporary_path:
        yield temporary_path
        validate_output_file(path, output_type, force)
        # The previous digest stays valid, so a process that is killed before the rename loses no record.
        digests = [compute_sha256(temporary_path)]
        if is_unmodified_output(path, output_type):
            digests.append(compute_sha256(path))
        try:
            write_bytes(_get_record_paths(path, output_type)[0], "\n".join(digests).encode())
        except OSError as error:
            logger.warning(
                "Cannot record the digest of %s (%s). Overwriting that file will require --force.",
                path,
                error,
            )


def write_output_file(path: Path, content: bytes, output_type: str, force: bool = False) -> None:
    """Write `content` to `path` atomically and record its digest. See `stage_output_file`."""
    with stage_output_file(path, output_type, force) as temporary_path:
        temporary_path.write_bytes(content)


def validate_distinct_outputs(outputs: Mapping[str, Path]) -> None:
    """Raise CosError if two of `outputs`, a mapping from option name to path, refer to the same path."""
    option_by_path: dict[str, str] = {}
    for option, path in outputs.items():
        # Names are compared without case, as the default file systems of macOS and Windows compare them.
        first_option = option_by_path.setdefault(normalize_name(path.resolve()), option)
        if first_option != option:
            raise CosError(f"{first_option} and {option} both refer to {path}. Use a separate path for each.")


def validate_not_inputs(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raise CosError if one of `output_paths` is the same file as one of `input_paths`."""
    # Links and case-insensitive file systems give one file several names, so inodes are compared.
    output_by_inode = {_get_inode(path): path for path in output_paths if path.exists()}
    for path in input_paths if output_by_inode else ():
        if path.exists() and (output_path := output_by_inode.get(_get_inode(path))):
            raise CosError(f"{output_path} is an input, and is never overwritten. Choose another path.")


def validate_writable_directory(directory: Path) -> None:
    """Raise CosError unless `directory` is writable or can be created."""
    ancestor = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
    if not ancestor.is_dir():
        raise CosError(f"{ancestor} is not a directory.")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise CosError(f"{ancestor} is not writable.")


def _get_inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _get_record_paths(path: Path, output_type: str) -> list[Path]:
    """Return every path that can hold the record of `path`. A new record is written to the first."""
    path = path.parent.resolve() / path.name
    locations = [
        (parent / STATE_DIRECTORY, path.relative_to(parent))
        for parent in path.parents
        if os.access(parent / STATE_DIRECTORY, os.W_OK | os.X_OK)
    ]
    locations.append((user_state_path("cos", appauthor=False), path))
    return [
        directory / _RECORD_DIRECTORY / hashlib.sha256(os.fsencode(f"{output_type}\0{key}")).hexdigest()
        for directory, key in locations
    ]


def _read_digests(path: Path, output_type: str) -> list[str]:
    digests = []
    for record_path in _get_record_paths(path, output_type):
        with suppress(OSError):
            digests += record_path.read_text("ascii", errors="replace").split()
    return digests
