"""Recursive search for image files."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cos_cli.errors import CosError

type Sources = str | Path | Sequence[str | Path]

IMAGE_SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
        ".bmp",
        ".heic",
        ".heif",
        ".hif",
        ".avif",
    }
)
MAP_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".pgm"}

_SIDECAR_SUFFIXES = {".xmp", ".aae", ".thm", ".pp3", ".dop", ".on1", ".ctg"}
_SYSTEM_NAMES = {
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
}


@dataclass
class Listing:
    """The contents of a directory tree. Paths are sorted and start with the `directory` argument."""

    images: list[Path] = field(default_factory=list)
    skipped: list[Path] = field(default_factory=list)  # Other files, excluding hidden files and sidecars
    unreadable: list[Path] = field(default_factory=list)  # Subdirectories that could not be listed


def find_images(
    directory: str | Path, suffixes: Collection[str] = IMAGE_SUFFIXES, exclude: Iterable[Path] = ()
) -> Listing:
    """List the files with `suffixes` under `directory`, skipping the subdirectories in `exclude`.

    Symbolic links are followed, and each directory is visited once. A missing `directory` raises CosError.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise CosError(
            f"{directory} is not a directory." if directory.exists() else f"{directory} does not exist."
        )
    listing = Listing()
    # A link to an ancestor of `directory` is also a cycle.
    visited = {path.resolve() for path in exclude} | set(directory.resolve().parents)
    pending = deque([directory])
    while pending:
        current = pending.popleft()
        resolved = current.resolve()
        if resolved in visited and current is not directory:
            continue
        visited.add(resolved)
        try:
            with os.scandir(current) as scan:
                entries = sorted(scan, key=lambda entry: entry.name)
        except OSError as error:
            if current is directory:
                raise CosError(f"{directory} cannot be read: {error.strerror}.") from error
            listing.unreadable.append(current)
            continue
        for entry in entries:
            path = current / entry.name
            suffix = path.suffix.lower()
            if (
                entry.name.startswith(".")
                or entry.name.lower() in _SYSTEM_NAMES
                or suffix in _SIDECAR_SUFFIXES
            ):
                continue
            if entry.is_symlink():
                # Linked directories are visited last, so that an image is listed under its real path.
                # A broken link is listed as an image, so that its failure is reported.
                if os.path.isdir(path):  # noqa: PTH112 - Path.is_dir raises on an inaccessible target
                    pending.append(path)
                    continue
            elif entry.is_dir():
                pending.appendleft(path)
                continue
            is_image = suffix in suffixes and (entry.is_symlink() or entry.is_file())
            (listing.images if is_image else listing.skipped).append(path)
    for paths in (listing.images, listing.skipped, listing.unreadable):
        paths.sort()
    return listing


def list_source_paths(sources: Sources) -> list[Path]:
    """Return `sources`, which is a single path or a sequence of paths, as a list."""
    return [Path(sources)] if isinstance(sources, str | Path) else list(map(Path, sources))


def normalize_path(path: Path) -> Path:
    """Return `path` as an absolute path without `..`. Symbolic links keep the names that the user chose."""
    return Path(os.path.normpath(path.absolute()))
