"""Dataset layout detection, shared by evaluation, training, `dataset check` and `dataset prepare`."""

from dataclasses import dataclass
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.files.directory_names import (
    CLASS_MASK_DIRECTORIES,
    DIRECTORY_ALIASES,
    SPLIT_PATTERN,
    get_directory_role,
)
from cos_cli.files.discovery import find_images

MAX_SEARCH_DEPTH = 3


@dataclass(frozen=True)
class DatasetLayout:
    """The directories of a single dataset."""

    name: str  # path relative to the searched directory, such as "Train"; empty for that directory itself
    directory: Path  # the path that selects this dataset and no other
    directories: dict[str, Path]  # keyed by role: images, masks, depth, infrared, dolp, edges


def detect_layouts(directory: Path, require_images: bool = True) -> list[DatasetLayout]:
    """Return the dataset at `directory`, or else the datasets up to `MAX_SEARCH_DEPTH` levels below it.

    A dataset has an image directory and at least one sibling with another role. If the image directory
    contains only splits (`Images/Train`, `Images/Test`), each split is a dataset; the splits may have a
    common mask directory.

    Args:
        require_images: If false, a mask directory without an image directory is a dataset too.

    Returns:
        The layouts, sorted by path. The list is empty if no layout is recognized.

    Raises:
        CosError: A dataset has several directories with the same role.
    """
    if not directory.is_dir():
        return []
    detected = _search_layouts(directory, MAX_SEARCH_DEPTH, require_images)
    return [_build_layout(directory, path, directories) for path, directories in detected.items()]


def detect_image_only_layouts(directory: Path) -> list[DatasetLayout]:
    """Return the layouts of a `directory` that has images only: one per split, or else a single layout."""
    root = find_role_directories(directory).get("images", directory) if directory.is_dir() else directory
    if root != directory and find_images(directory, exclude=[root]).images:
        root = directory
    splits = _find_split_directories(root) if root.is_dir() else []
    layouts = [_build_layout(directory, split, {"images": split}) for split in splits]
    return layouts or [DatasetLayout("", directory, {"images": root})]


def find_role_directories(directory: Path, require_images: bool = True) -> dict[str, Path]:
    """Return the immediate subdirectories of `directory` that have a known role, keyed by that role.

    The result is empty without an image directory or, if `require_images` is false, a mask directory.
    """
    candidates: dict[str, list[Path]] = {role: [] for role in DIRECTORY_ALIASES}
    for path in list_subdirectories(directory):
        if role := get_directory_role(path.name):
            candidates[role].append(path)
    if not candidates["images"] and (require_images or not candidates["masks"]):
        return {}
    binary_masks = [path for path in candidates["masks"] if path.name.lower() not in CLASS_MASK_DIRECTORIES]
    candidates["masks"] = binary_masks or candidates["masks"]
    for role, paths in candidates.items():
        if len(paths) > 1:
            names = ", ".join(path.name for path in paths)
            raise CosError(f"{directory} has several directories of {role}: {names}. Rename all but one.")
    return {role: paths[0] for role, paths in candidates.items() if paths}


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the sorted, non-hidden subdirectories of `directory`."""
    return sorted(
        path for path in directory.iterdir() if not path.name.startswith((".", "__MACOSX")) and path.is_dir()
    )


def _build_layout(root: Path, directory: Path, directories: dict[str, Path]) -> DatasetLayout:
    parts = [part for part in directory.relative_to(root).parts if get_directory_role(part) != "images"]
    return DatasetLayout("/".join(parts), directory, directories)


def _search_layouts(directory: Path, depth: int, require_images: bool) -> dict[Path, dict[str, Path]]:
    """Map each dataset directory at most `depth` levels below `directory` to its role directories."""
    roles = find_role_directories(directory, require_images)
    if len(roles) > 1 or "masks" in roles:
        splits = _find_split_directories(roles["images"]) if "images" in roles else []
        return {split: _get_split_directories(roles, split) for split in splits} or {directory: roles}
    if depth == MAX_SEARCH_DEPTH and SPLIT_PATTERN.fullmatch(directory.name):
        parent = directory.absolute().parent
        roles = find_role_directories(parent.parent) if get_directory_role(parent.name) == "images" else {}
        if len(roles) > 1:
            return {directory: _get_split_directories(roles, directory)}
    layouts: dict[Path, dict[str, Path]] = {}
    for subdirectory in list_subdirectories(directory) if depth else ():
        try:
            layouts |= _search_layouts(subdirectory, depth - 1, require_images)
        except PermissionError:
            continue  # For example lost+found, which is not a dataset.
    return layouts


def _find_split_directories(image_directory: Path) -> list[Path]:
    """Return the subdirectories of `image_directory` if all are splits. Merging them would leak test data."""
    subdirectories = list_subdirectories(image_directory)
    if subdirectories and all(SPLIT_PATTERN.fullmatch(path.name) for path in subdirectories):
        return [] if find_images(image_directory, exclude=subdirectories).images else subdirectories
    return []


def _get_split_directories(roles: dict[str, Path], split: Path) -> dict[str, Path]:
    """For each role, select the subdirectory named like `split`, or else the common directory."""
    split_name = split.name.lower()
    directories = {
        role: next((path for path in list_subdirectories(root) if path.name.lower() == split_name), root)
        for role, root in roles.items()
    }
    return directories | {"images": split}
