"""Resolution of the image paths in annotation files, which often come from another computer.

Cameras and exporters reuse file names, so a file name alone does not identify an image. Each declared
directory is first resolved to local directories, and the file name is then looked up only in those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PureWindowsPath
from urllib.parse import unquote

from cos_cli.datasets.annotations.types import parse_split_name
from cos_cli.files.directory_names import get_directory_role
from cos_cli.files.discovery import normalize_path
from cos_cli.files.pairing import get_output_stems, normalize_name
from cos_cli.text import format_truncated_list

_LABEL_STUDIO_PREFIX = "/data/local-files/?d="

type PathParts = tuple[str, ...]


@dataclass
class Resolution:
    """Both mappings are keyed by the declared path."""

    images: dict[str, Path] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)


class ImageResolver:
    """Resolves declared paths to the `images` below `root`, for any of the `annotation_files`."""

    def __init__(self, root: Path, images: Sequence[Path], annotation_files: Iterable[Path]) -> None:
        self._root = normalize_path(root)
        self._images_by_name: dict[str, list[tuple[Path, Path]]] = defaultdict(list)  # (directory, image)
        self._directories: set[Path] = set()
        for image in images:
            directory = normalize_path(image.parent)
            self._images_by_name[normalize_name(image.name)].append((directory, image))
            self._directories.add(directory)
        self._directories_by_name: dict[PathParts, set[Path]] = defaultdict(set)
        for directory in self._directories:
            self._directories_by_name[self._get_local_parts(directory)[-1:]].add(directory)
        self._annotation_directory_names = {
            name for parent in {file.parent for file in annotation_files} for name in _get_parts(parent)
        }

    def resolve_paths(
        self, declared_paths: Iterable[str], base: Path, split: str | None = None
    ) -> Resolution:
        """Resolve the `declared_paths` of the annotation files in the directory `base`.

        Args:
            split: The split in the annotation file's name, if any.
        """
        groups: dict[PureWindowsPath, dict[str, str]] = defaultdict(dict)
        for text in declared_paths:
            path = parse_declared_path(text)
            groups[path.parent][text] = normalize_name(path.name)
        resolution, base = Resolution(), normalize_path(base)
        claims: dict[Path, dict[PureWindowsPath, str]] = defaultdict(dict)
        for declared_directory, names in groups.items():
            directories = self._select_directories(declared_directory, set(names.values()), base, split)
            for text, name in names.items():
                matches = [image for parent, image in self._images_by_name[name] if parent in directories]
                matches = [
                    image for image in matches if image.name == parse_declared_path(text).name
                ] or matches
                if len(matches) == 1:
                    resolution.images[text] = matches[0]
                    claims[matches[0]][declared_directory] = text
                elif matches:
                    listing = format_truncated_list(matches, inline=True)
                    resolution.failures[text] = f"the path matches several images: {listing}"
                else:
                    resolution.failures[text] = "the image was not found"
        for text, image in list(resolution.images.items()):
            if len(claims[image]) > 1:
                listing = format_truncated_list(list(claims[image].values()), inline=True)
                resolution.failures[text] = f"{image} matches several declared paths: {listing}"
                del resolution.images[text]
        return resolution

    def _select_directories(
        self, declared: PureWindowsPath, names: Collection[str], base: Path, split: str | None
    ) -> set[Path]:
        """Return the best-ranked local directories for `declared`, a directory with the files `names`."""
        contents = [{directory for directory, _ in self._images_by_name[name]} for name in names]
        containing: set[Path] = set().union(*contents)
        for parent in (base, self._root):
            # The top-level directory may hold unrelated images, so its existence alone is no evidence.
            exact = normalize_path(parent / declared.as_posix())
            if exact in containing or (exact != self._root and exact in self._directories):
                return {exact}
        declared_parts, base_parts = _get_parts(declared), self._get_local_parts(base)
        split = _find_split(declared_parts[-2:]) or split or _find_split(base_parts)
        # A directory named like that of other annotation files belongs to those files.
        foreign_names = self._annotation_directory_names - {*_get_parts(base), *declared_parts}
        # Directories without any of `names` are ranked too: if one ranks first, the images are missing.
        candidates = (
            containing | self._directories_by_name[declared_parts[-1:]] if declared_parts else containing
        )
        ranks = {}
        for directory in candidates:
            parts = self._get_local_parts(directory)
            local_split = _find_split(parts)
            if foreign_names.isdisjoint(parts) and (None in (split, local_split) or split == local_split):
                ranks[directory] = (
                    _count_common_suffix(parts, declared_parts),
                    split is not None and split == local_split,
                    directory.is_relative_to(base),
                )
        best_rank = max(ranks.values(), default=None)
        best = {directory for directory, rank in ranks.items() if rank == best_rank}
        # The prefix of an absolute path is meaningless here. Accept a renamed directory that has every file.
        if declared.anchor and len(best) == 1 and all(best <= directories for directories in contents):
            is_only_candidate = len(self._directories) == 1 or ranks[min(best)][0] > 0
            if is_only_candidate:
                return best
        return {directory for directory in best if self._is_compatible(directory, declared_parts, base)}

    def _is_compatible(self, directory: Path, declared_parts: PathParts, base: Path) -> bool:
        """Return whether the relative path of `directory` and `declared_parts` differ only by a prefix."""
        parts = _get_parts(directory.relative_to(base if directory.is_relative_to(base) else self._root))
        return _count_common_suffix(parts, declared_parts) == min(len(parts), len(declared_parts))

    def _get_local_parts(self, directory: Path) -> PathParts:
        return _get_parts(directory.relative_to(self._root)) if directory.is_relative_to(self._root) else ()


def parse_declared_path(text: str) -> PureWindowsPath:
    """Parse a POSIX path, a Windows path, a URL or a Label Studio local-files reference."""
    if _LABEL_STUDIO_PREFIX in text:
        return PureWindowsPath("/", unquote(text.partition(_LABEL_STUDIO_PREFIX)[2]))
    if "://" in text:
        location = text.partition("://")[2].partition("?")[0].partition("#")[0]
        return PureWindowsPath("/", unquote(location))
    return PureWindowsPath(text)


def build_sample_names(images: Sequence[Path]) -> dict[Path, str]:
    """Return a unique name for each of `images`, relative to their deepest common directory."""
    common_depth = 0
    for directory_names in zip(*(image.parent.parts for image in images), strict=False):
        if len(set(directory_names)) > 1:
            break
        common_depth += 1
    relative_paths = {image: Path(*image.parts[common_depth:]) for image in images}
    stems = get_output_stems(relative_paths.values())
    return {image: stems[path] for image, path in relative_paths.items()}


def _get_parts(directory: PurePath) -> PathParts:
    """Return the normalized components of `directory`, without generic ones such as `..` and `images`."""
    return tuple(
        normalize_name(part)
        for part in directory.parts
        if part not in ("..", directory.anchor) and get_directory_role(part) != "images"
    )


def _find_split(parts: PathParts) -> str | None:
    return next(filter(None, map(parse_split_name, reversed(parts))), None)


def _count_common_suffix(first: PathParts, second: PathParts) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((index for index, (left, right) in enumerate(pairs) if left != right), len(pairs))
