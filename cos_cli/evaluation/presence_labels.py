"""Reads image-level labels and matches them to the image names of a results table."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from cos_cli.errors import CosError
from cos_cli.evaluation.csv_input import BOOLEAN_VALUES, read_csv_rows
from cos_cli.files.discovery import IMAGE_SUFFIXES, find_images
from cos_cli.files.layouts import list_subdirectories
from cos_cli.files.pairing import normalize_name
from cos_cli.text import format_truncated_list

_PRESENCE_BY_DIRECTORY = {"animal": True, "empty": False}


def match_labels(path: Path, image_names: Collection[str]) -> tuple[dict[str, bool], list[str]]:
    """Return the labels in `path` keyed by `image_names`, and the labeled names that match no image.

    A label matches the image with the same path, or else the only image whose path ends with the label's.

    Args:
        path: A CSV file with `image` and `present`, or a directory with `animal/` and `empty/`.
    """
    names_by_path, names_by_tail = defaultdict(list), defaultdict(list)
    for name in image_names:
        parts = _split_name(name)
        names_by_path[parts].append(name)
        for start in range(1, len(parts)):
            names_by_tail[parts[start:]].append(name)
    is_directory = path.is_dir()
    labels: dict[str, bool] = {}
    unmatched_names = []
    for name, is_present in (
        _list_directory_labels(path, image_names) if is_directory else _read_csv_labels(path)
    ):
        parts = _split_name(name)
        # The results contain `animal/` and `empty/` only if the label directory itself was segmented.
        keys = [parts, parts[1:]] if is_directory else [parts]
        matches = next(
            (index[key] for key in keys for index in (names_by_path, names_by_tail) if key in index), []
        )
        if len(matches) > 1:
            matches = [match for match in matches if match == name] or matches
        if len(matches) > 1:
            raise CosError(
                f"{name} in {path} matches several images. "
                f"Use its full relative path:{format_truncated_list(matches)}"
            )
        if not matches:
            unmatched_names.append(name)
        elif labels.setdefault(matches[0], is_present) != is_present:
            raise CosError(f"{path} labels {matches[0]} as both present and empty.")
    return labels, unmatched_names


def _split_name(name: str) -> tuple[str, ...]:
    return PurePosixPath(normalize_name(name).replace("\\", "/")).parts


def _read_csv_labels(path: Path) -> list[tuple[str, bool]]:
    rows = [row for row in read_csv_rows(path, ["image", "present"]) if row["present"]]
    for row in rows:
        if row["present"].lower() not in BOOLEAN_VALUES:
            raise CosError(
                f"{path}: `present` of {row['image']} is {row['present']!r}. "
                f"Use one of {', '.join(BOOLEAN_VALUES)}."
            )
    return [(row["image"], BOOLEAN_VALUES[row["present"].lower()]) for row in rows]


def _list_directory_labels(directory: Path, image_names: Collection[str]) -> list[tuple[str, bool]]:
    subdirectories = [
        path for path in list_subdirectories(directory) if path.name.lower() in _PRESENCE_BY_DIRECTORY
    ]
    if not subdirectories:
        raise CosError(f"--labels {directory} has neither an animal/ nor an empty/ subdirectory.")
    suffixes = IMAGE_SUFFIXES | {PurePosixPath(name).suffix.lower() for name in image_names}
    labels = []
    for subdirectory in subdirectories:
        listing = find_images(subdirectory, suffixes)
        if listing.unreadable:
            raise CosError(f"Cannot read {listing.unreadable[0]}, so the labels would be incomplete.")
        is_present = _PRESENCE_BY_DIRECTORY[subdirectory.name.lower()]
        labels += [(path.relative_to(directory).as_posix(), is_present) for path in listing.images]
    return labels
