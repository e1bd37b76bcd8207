"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_PREFIX = ".cos-partial-"


@contextmanager
def atomic_write(path: str | Path, keep_suffix: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path, which is renamed to `path` if the block succeeds.

    Missing parent directories are created. With `keep_suffix`, the temporary path has the suffix of
    `path`, for writers that select a format by suffix.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(
        PARTIAL_PREFIX + os.urandom(8).hex() + (path.suffix if keep_suffix else "")
    )
    try:
        yield temporary_path
        temporary_path.replace(path)
    except BaseException as error:
        temporary_path.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary_path)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def write_bytes(path: str | Path, content: bytes) -> None:
    with atomic_write(path, keep_suffix=False) as temporary_path:
        temporary_path.write_bytes(content)
