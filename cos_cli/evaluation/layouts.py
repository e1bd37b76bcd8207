"""Finds the ground-truth masks of each dataset and the predictions of each method."""

import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.files.directory_names import get_directory_role
from cos_cli.files.discovery import MAP_SUFFIXES, find_images, normalize_path
from cos_cli.files.layouts import detect_layouts, list_subdirectories
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.files.pairing import normalize_name
from cos_cli.images.masks import is_cos_output

type FilesByName = dict[Path, Path]
"""File paths keyed by their relative name within a dataset, such as `sequence/0001.png`."""


def find_datasets(
    directory: Path, prediction_directories: Sequence[Path], one_dataset: bool
) -> tuple[dict[str, FilesByName], list[str]]:
    """Return the ground-truth masks by dataset name, and notes on the files that were skipped.

    Args:
        directory: A single dataset, or a directory with one dataset per subdirectory.
        prediction_directories: Those inside `directory` are not searched for masks.
        one_dataset: Whether the subdirectories are sequences of a single dataset.
    """
    directory_path = normalize_path(directory)
    nested_directories = [
        directory / path.relative_to(directory.resolve())
        for path in map(Path.resolve, prediction_directories)
        if directory.resolve() in path.parents
    ]
    files = {
        name: path
        for name, path in _list_files(directory).items()
        if not any(map(path.is_relative_to, nested_directories))
    }
    files_by_subdirectory = _group_by_subdirectory(files)
    has_mask_role = get_directory_role(directory_path.name) == "masks"
    masks = _select_masks(directory, files)
    if (
        one_dataset
        or directory_path.name.lower() == "masks"
        or (has_mask_role and _find_sibling_image_directories(directory_path))
        or any(len(name.parts) == 1 for name in masks)
        or any(get_directory_role(name) == "masks" for name in files_by_subdirectory)
    ):
        candidates = {(has_mask_role and directory_path.parent.name) or directory_path.name: masks}
    else:
        # An image directory and its auxiliary maps are not datasets, unless they are inside `gt/`.
        roles = {name: get_directory_role(name) for name in files_by_subdirectory}
        has_images = "images" in roles.values() and not has_mask_role
        candidates = {
            name: _select_masks(directory / name, subdirectory_files, has_mask_role)
            for name, subdirectory_files in files_by_subdirectory.items()
            if not (has_images and roles[name])
        }

    datasets, notes = {}, []
    for dataset, masks in candidates.items():
        ground_truth = {name: path for name, path in masks.items() if not is_cos_output(path)}
        if skipped_count := len(masks) - len(ground_truth):
            notes.append(
                f"Skipped {skipped_count} files of {dataset}: they are outputs of cos, not ground truth."
            )
        if ground_truth:
            datasets[dataset] = ground_truth
    if not datasets:
        causes = [
            f"{directory} contains no ground-truth masks outside of image and prediction directories.",
            *notes,
        ]
        raise CosError(" ".join([*causes, "The ground-truth directory must be the last argument."]))
    return datasets, notes


def derive_method_names(directories: Sequence[Path], datasets: Mapping[str, FilesByName]) -> list[str]:
    """Return a method name for each of the prediction `directories`.

    The name is that of the directory or, for `METHOD/DATASET`, of its parent. Equal names are prefixed
    with parent directories until they are unique.
    """
    paths = []
    for directory in directories:
        dataset_directory = _find_dataset_directory(directory, datasets)
        paths.append(dataset_directory.parent if dataset_directory else normalize_path(directory))
    names = {path: Path(path.name) for path in paths}
    while duplicate_names := [name for name, count in Counter(names.values()).items() if count > 1]:
        for path, name in names.items():
            if name in duplicate_names:
                names[path] = Path(*path.parts[-len(name.parts) - 1 :])
    return [names[path].as_posix() for path in paths]


def find_predictions(directory: Path, datasets: Mapping[str, FilesByName]) -> dict[str, FilesByName] | None:
    """Return the predictions in `directory` by dataset name, or None if it contains no image files."""
    files = _list_prediction_files(directory, datasets)
    if not files:
        return None
    files_by_subdirectory = _group_by_subdirectory(files)
    dataset_directory = _find_dataset_directory(directory, datasets)
    predictions = {}
    for dataset, masks in datasets.items():
        key = dataset.casefold()
        subdirectories = [name for name in files_by_subdirectory if name.casefold() == key]
        is_sequence_name = any(name.parts[0].casefold() == key for name in masks)
        if subdirectories and not is_sequence_name:
            subdirectory = dataset if dataset in subdirectories else subdirectories[0]
            predictions[dataset] = _normalize_prediction_names(files_by_subdirectory[subdirectory], masks)
        elif len(datasets) == 1 or (dataset_directory and dataset_directory.name.casefold() == key):
            predictions[dataset] = _normalize_prediction_names(files, masks)
    return predictions


def _select_masks(directory: Path, files: FilesByName, is_ground_truth: bool = False) -> FilesByName:
    """Return the masks among `files`, the contents of `directory`, keyed without the mask directory name.

    If there is no mask directory, all files outside image directories are masks. `is_ground_truth`
    states that a parent directory identifies `directory` as ground truth, regardless of its name.
    """
    layouts = detect_layouts(directory, require_images=False)
    mask_directories = {
        path for layout in layouts if (path := layout.directories.get("masks")) and directory in path.parents
    }
    if any(len(name.parts) == 1 for name in files):
        # Files at the top level take precedence over the mask directories of nested datasets.
        mask_directories = {
            path
            for path in mask_directories
            if get_directory_role(path.relative_to(directory).parts[0]) == "masks"
        }
    masks = {}
    for name, path in files.items() if mask_directories else ():
        if mask_directory := next((parent for parent in path.parents if parent in mask_directories), None):
            depth = len(mask_directory.parts) - len(directory.parts)
            masks[_remove_role_directories(Path(*name.parts[:depth])) / Path(*name.parts[depth:])] = path
    role = get_directory_role(normalize_path(directory).name)
    if masks or (role == "images" and not is_ground_truth):
        return masks
    if role == "masks":
        return files
    non_mask_directories = [path for layout in layouts for path in layout.directories.values()]
    return {
        name: path
        for name, path in files.items()
        if "images" not in _get_roles(name) and not any(map(path.is_relative_to, non_mask_directories))
    }


def _list_prediction_files(directory: Path, datasets: Mapping[str, FilesByName]) -> FilesByName:
    """List `directory`, excluding the images and masks of `datasets` and predictions made from masks."""
    masks = [path for files in datasets.values() for path in files.values()]
    mask_directories = {parent: parent.resolve() for parent in {path.parent for path in masks}}
    image_directories = [
        sibling
        for parent in mask_directories.values()
        if get_directory_role(parent.name) == "masks"
        for sibling in _find_sibling_image_directories(parent)
    ]
    files = _list_files(directory, image_directories)
    resolved_parents = {parent: parent.resolve() for parent in {path.parent for path in files.values()}}
    mask_keys = {(mask_directories[path.parent], path.name) for path in masks}
    predictions = {
        name: path
        for name, path in files.items()
        if (resolved_parents[path.parent], path.name) not in mask_keys
    }
    # Scoring the masks against themselves is a valid check, if `directory` contains nothing else.
    files = predictions or files
    mirrored_directories = set(filter(_is_mirrored_mask_directory, resolved_parents))
    return {
        name: path
        for name, path in files.items()
        if not (path.parent in mirrored_directories and is_cos_output(path))
    }


def _is_mirrored_mask_directory(directory: Path) -> bool:
    """Return whether `directory` is in a results directory and mirrors a mask directory of its input."""
    path = normalize_path(directory)
    for parent in (path, *path.parents):
        if os.access(parent / STATE_DIRECTORY, os.F_OK):
            return any(get_directory_role(part) == "masks" for part in path.relative_to(parent).parts)
    return False


def _normalize_prediction_names(files: FilesByName, masks: FilesByName) -> FilesByName:
    """Key `files` like `masks`: `sequence/images/1.png` and `sequence/GT/1.png` become `sequence/1.png`.

    Raises:
        CosError: Several directories could contain the predictions for the same masks.
    """
    mask_parents = {normalize_name(parent) for parent in {name.parent for name in masks}}
    files_by_parent: dict[Path, FilesByName] = defaultdict(dict)
    for name, path in files.items():
        files_by_parent[name.parent][name] = path
    predictions: FilesByName = {}
    candidates: dict[Path, list[FilesByName]] = defaultdict(list)
    for parent, parent_files in files_by_parent.items():
        short_parent = _remove_role_directories(parent)
        if normalize_name(parent) in mask_parents or normalize_name(short_parent) not in mask_parents:
            predictions |= parent_files
        else:
            candidates[short_parent].append(parent_files)

    exact_stems = {normalize_name(name.with_suffix("")) for name in predictions} if candidates else set()
    for short_parent, groups in candidates.items():
        # A file that already has the name of a mask takes precedence.
        groups = [
            {
                name: path
                for name, path in group.items()
                if normalize_name(short_parent / name.stem) not in exact_stems
            }
            for group in groups
        ]
        if groups := [group for group in groups if group]:
            predictions |= {short_parent / name.name: path for name, path in _select_group(groups).items()}
    return predictions


def _select_group(groups: list[FilesByName]) -> FilesByName:
    """Return the element of `groups`, the contents of sibling directories, with the predictions.

    `cos segment` mirrors its input tree, so its predictions are in `images/`. Other tools copy their
    inputs to `images/` and write predictions to `masks/`, so the names alone are ambiguous.
    """
    if len(groups) == 1:
        return groups[0]
    selected_groups = [
        group
        for group in groups
        if "images" in _get_roles(next(iter(group))) and any(map(is_cos_output, group.values()))
    ]
    if len(selected_groups) != 1:
        directories = " and ".join(str(next(iter(group.values())).parent) for group in groups)
        raise CosError(f"{directories} match the same masks. Pass only the prediction directory.")
    return selected_groups[0]


def _find_dataset_directory(directory: Path, datasets: Mapping[str, FilesByName]) -> Path | None:
    """Return the absolute path of `DATASET` if `directory` is `DATASET` or `DATASET/images`."""
    path = normalize_path(directory)
    dataset_names = {name.casefold() for name in datasets}
    candidates = [path, path.parent] if get_directory_role(path.name) == "images" else [path]
    return next((candidate for candidate in candidates if candidate.name.casefold() in dataset_names), None)


def _find_sibling_image_directories(directory: Path) -> list[Path]:
    return [
        path for path in list_subdirectories(directory.parent) if get_directory_role(path.name) == "images"
    ]


def _get_roles(name: Path) -> set[str | None]:
    return set(map(get_directory_role, name.parts[:-1]))


def _remove_role_directories(directory: Path) -> Path:
    return Path(*(part for part in directory.parts if get_directory_role(part) not in ("images", "masks")))


def _list_files(directory: Path, excluded_directories: Sequence[Path] = ()) -> FilesByName:
    listing = find_images(directory, MAP_SUFFIXES, excluded_directories)
    if listing.unreadable:
        raise CosError(f"Cannot read {listing.unreadable[0]}, so the scores would be incomplete.")
    depth = len(directory.parts)
    return {Path(*path.parts[depth:]): path for path in listing.images}


def _group_by_subdirectory(files: FilesByName) -> dict[str, FilesByName]:
    groups: dict[str, FilesByName] = {}
    for name, path in files.items():
        if len(name.parts) > 1:
            groups.setdefault(name.parts[0], {})[Path(*name.parts[1:])] = path
    return groups
