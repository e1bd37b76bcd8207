"""Expansion of the source paths into a sorted list of inputs."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.files.directory_names import get_directory_role
from cos_cli.files.discovery import IMAGE_SUFFIXES, MAP_SUFFIXES, Sources, find_images, list_source_paths
from cos_cli.files.layouts import list_subdirectories
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.files.pairing import get_output_stems, pair_files
from cos_cli.images.masks import is_cos_output
from cos_cli.runner.ownership import read_ownership_log


@dataclass(frozen=True, slots=True)
class InputItem:
    """The input for one row of results.csv."""

    name: str  # relative to `Inputs.root`, with forward slashes
    stem: str  # the relative path of the outputs, without their suffix
    paths: tuple[Path, ...]  # every file that the result depends on; the image is first
    problem: str | None = None  # an error that is known before loading


@dataclass(frozen=True)
class Inputs:
    root: Path  # the common ancestor of the sources
    directories: list[Path]  # the sources that are directories
    items: list[InputItem]
    skipped_files: list[Path] = field(default_factory=list)  # files that are not images
    unreadable_directories: list[Path] = field(default_factory=list)
    annotation_directories: list[Path] = field(default_factory=list)  # skipped directories of datasets

    def iterate_files(self) -> Iterator[Path]:
        return (path for item in self.items for path in item.paths)


def collect_inputs(
    sources: Sources, exclude: Sequence[Path], suffixes: Collection[str] = IMAGE_SUFFIXES
) -> Inputs:
    """List the files in `sources` that have one of `suffixes`.

    The search skips the directories in `exclude`, the outputs of earlier runs, and the annotation
    directories of datasets.
    """
    source_paths = list_source_paths(sources)
    if not source_paths:
        raise CosError("sources is empty; pass at least one image or directory.")
    images: dict[Path, None] = {}
    directories, skipped_files, unreadable_directories = [], [], []
    annotation_directories: set[Path] = set()
    for source in source_paths:
        if not source.exists():
            raise CosError(f"{source} does not exist.")
        path = make_absolute(source)
        if not path.is_dir():
            # A shell glob also matches sidecar files.
            if len(source_paths) == 1 or path.suffix.lower() in suffixes:
                images[path] = None
            else:
                skipped_files.append(path)
            continue
        listing = find_images(path, suffixes, exclude=exclude)
        source_images = remove_generated_images(listing.images, path)
        annotations = _find_annotation_directories({image.parent for image in source_images}, path)
        images.update(
            (image, None) for image in source_images if not annotations or image.parent not in annotations
        )
        annotation_directories.update(annotations.values())
        directories.append(path)
        skipped_files += listing.skipped
        unreadable_directories += listing.unreadable
    if not images:
        message = f"No images found in {', '.join(map(str, source_paths))}."
        if skipped_files:
            message += f" Files of other types: {len(skipped_files):,}, such as {skipped_files[0].name}."
        raise CosError(message)
    try:
        root = Path(os.path.commonpath([*directories, *{path.parent for path in images}]))
    except ValueError as error:
        raise CosError(
            "The sources are on different drives. Process each drive in a separate run."
        ) from error
    items = build_items({Path(*path.parts[len(root.parts) :]): (path,) for path in images})
    skipped_annotations = sorted(annotation_directories.difference(directories))
    return Inputs(root, directories, items, skipped_files, unreadable_directories, skipped_annotations)


def build_items(paths_by_name: dict[Path, tuple[Path, ...]]) -> list[InputItem]:
    """Return the items for a mapping from relative name to files, sorted by name."""
    stems = get_output_stems(paths_by_name)
    return [InputItem(name.as_posix(), stems[name], paths_by_name[name]) for name in sorted(paths_by_name)]


def attach_aux_maps(inputs: Inputs, aux_path: Path) -> Inputs:
    """Pair each item with its map in the directory `aux_path`, which may be a file for a single image."""
    image_paths = [item.paths[0] for item in inputs.items]
    if aux_path.is_file() and len(image_paths) == 1:
        return replace(inputs, items=[replace(inputs.items[0], paths=(image_paths[0], aux_path))])
    pairing = pair_files(image_paths, inputs.root, find_images(aux_path, MAP_SUFFIXES).images, aux_path)
    if len(pairing.missing) == len(image_paths):
        first_item = inputs.items[0]
        raise CosError(
            f"--aux {aux_path} has no map for any image. "
            f"{first_item.name} needs a map such as {aux_path / first_item.stem}.png."
        )
    items = []
    for item, image_path in zip(inputs.items, image_paths, strict=True):
        if image_path in pairing.matched:
            items.append(replace(item, paths=(image_path, pairing.matched[image_path])))
        elif image_path in pairing.ambiguous:
            names = " and ".join(path.name for path in pairing.ambiguous[image_path])
            items.append(replace(item, problem=f"more than one map in {aux_path} matches: {names}"))
        else:
            items.append(replace(item, problem=f"no matching map, such as {aux_path / item.stem}.png"))
    return replace(inputs, items=items)


def make_absolute(path: Path) -> Path:
    """Return the absolute form of `path`. Symbolic links are preserved unless `path` contains `..`."""
    return path.resolve() if ".." in path.parts else path.absolute()


def remove_generated_images(image_paths: list[Path], root: Path) -> list[Path]:
    """Return `image_paths` without the files that cos wrote to output directories below `root`."""
    read_log = cache(read_ownership_log)

    @cache
    def find_output_directory(directory: Path) -> Path | None:
        if directory in (root, directory.parent):
            return None
        return (
            directory if (directory / STATE_DIRECTORY).is_dir() else find_output_directory(directory.parent)
        )

    def is_generated(path: Path) -> bool:
        directory = find_output_directory(path.parent)
        # An edited output may have lost its tag, and an output of version 0.1.0 has no log entry.
        return directory is not None and (
            path.relative_to(directory).as_posix() in read_log(directory) or is_cos_output(path)
        )

    return [path for path in image_paths if not is_generated(path)]


def _find_annotation_directories(directories: Collection[Path], root: Path) -> dict[Path, Path]:
    """Map each of `directories` that is inside an annotation directory below `root` to that directory.

    Masks and edges are annotations if they have a sibling image directory. Depth, infrared and DoLP
    directories also need a sibling mask directory, because they can otherwise contain camera images.
    """

    @cache
    def find_annotation_ancestor(directory: Path) -> Path | None:
        if directory == root:
            return None
        role = get_directory_role(directory.name)
        if role not in (None, "images"):
            sibling_roles = {get_directory_role(path.name) for path in list_subdirectories(directory.parent)}
            if "images" in sibling_roles and (role == "edges" or "masks" in sibling_roles):
                return directory
        return find_annotation_ancestor(directory.parent)

    return {
        directory: ancestor for directory in directories if (ancestor := find_annotation_ancestor(directory))
    }
