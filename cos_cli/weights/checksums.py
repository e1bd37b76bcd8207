"""SHA-256 verification of pretrained weight files, with the hashes cached between runs."""

import hashlib
import os
import re
import time
from contextlib import suppress
from pathlib import Path

from huggingface_hub import constants

from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.weights.cache import WEIGHTS_FILENAME, Repo
from cos_cli.weights.registry import ENCODER_SHA256

SHA256_PATTERN = re.compile(r"[0-9a-f]{64}")
# Smaller files are hashed in a few milliseconds.
MIN_CACHED_FILE_BYTES = 4_000_000
# Timestamps can have a resolution of 2 s, so a second write to a newer file might not change them.
MIN_CACHED_FILE_AGE_SECONDS = 2.0


def get_hub_sha256(path: Path) -> str | None:
    """Return the SHA-256 that the Hub published for the cached file `path`, or None if it is unknown."""
    # A snapshot file is a symbolic link to a blob, whose name is its checksum.
    if path.is_symlink() and SHA256_PATTERN.fullmatch(blob_name := path.readlink().name):
        return blob_name
    # A cache on Windows, or a copied cache, can lack the links. A snapshot is named by its commit hash.
    return ENCODER_SHA256.get(path.parent.name) if path.name == WEIGHTS_FILENAME else None


def get_file_sha256(path: Path) -> str:
    """Return the SHA-256 of `path`, hashing it only if its inode, size or timestamps changed."""
    status = path.stat()
    if status.st_size < MIN_CACHED_FILE_BYTES:
        return compute_sha256(path)
    signature = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    entry_path = _get_entry_path(path)
    with suppress(OSError, UnicodeError):
        cached_signature, _, sha256 = entry_path.read_text().rpartition(" ")
        if cached_signature == signature and SHA256_PATTERN.fullmatch(sha256):
            return sha256
    is_cacheable = time.time() - status.st_ctime >= MIN_CACHED_FILE_AGE_SECONDS
    sha256 = compute_sha256(path)
    if is_cacheable:
        with suppress(OSError):  # With a read-only cache, every run hashes the file.
            write_bytes(entry_path, f"{signature} {sha256}".encode())
    return sha256


def discard_cached_sha256(path: Path) -> None:
    """Make the next run hash `path`. Disk corruption changes no timestamp."""
    with suppress(OSError):
        _get_entry_path(path).unlink()


def _get_entry_path(path: Path) -> Path:
    entry_name = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return Path(constants.HF_ASSETS_CACHE) / "cos-cli" / "sha256" / entry_name


def verify_sha256(path: Path, location: Path | Repo, rehash: bool = False) -> str:
    """Return the SHA-256 of `path`, and raise `CosError` if it differs from the Hub's checksum.

    Args:
        path: A weight file.
        location: The repository or local directory that `path` belongs to, for the error message.
        rehash: Read the file even if its hash is cached.
    """
    actual, expected = compute_sha256(path) if rehash else get_file_sha256(path), get_hub_sha256(path)
    if expected not in (None, actual):
        discard_cached_sha256(path)
        remedy = f"Run `cos weights download {location}`" if isinstance(location, Repo) else "Copy it again"
        raise CosError(
            f"{path} is damaged: its SHA-256 is {actual}, and the Hub's checksum is {expected}. "
            f"{remedy} to replace it."
        )
    return actual
