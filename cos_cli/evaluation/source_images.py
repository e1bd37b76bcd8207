"""Finds the image and the auxiliary maps that belong to a ground-truth mask."""

import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from cos_cli.evaluation.csv_input import get_image_key
from cos_cli.evaluation.results import ScoredImage
from cos_cli.files.directory_names import get_directory_role
from cos_cli.files.discovery import MAP_SUFFIXES
from cos_cli.files.layouts import list_subdirectories
from cos_cli.images.decoding import ImageError
from cos_cli.images.reading import read_image
from cos_cli.modalities.map_io import read_map

logger = logging.getLogger(__name__)

ROLE_LABELS = {"images": "Image", "depth": "Depth", "infrared": "Infrared", "dolp": "DoLP"}


class SourceImageReader:
    """Reads from the siblings of the mask directory. `image_directory` takes precedence over them."""

    def __init__(self, image_directory: Path | None) -> None:
        self.image_directory = image_directory
        self.listings: dict[Path, dict[str, Path]] = {}

    def read_source(self, dataset: str, image: ScoredImage, role: str, size: int) -> np.ndarray | None:
        """Return the `role` file of `image` as (H, W, 3) or (H, W) uint8, or None if it is unavailable.

        `role` is a key of `ROLE_LABELS`. A large image is downscaled, but not below `size` pixels.
        """
        try:
            for path in self._list_candidates(dataset, image)[role]:
                if file := self._list_files(path.parent).get(get_image_key(path.name)):
                    if role == "images":
                        return read_image(file, size).pixels
                    return np.rint(read_map(file, role) * 255).astype(np.uint8)
        except (ImageError, OSError) as error:
            logger.warning("An input of %s is not displayed: %s", image.name, error)
        return None

    def _list_candidates(self, dataset: str, image: ScoredImage) -> dict[str, list[Path]]:
        """Return the possible paths by role. Their extensions are those of the mask."""
        candidates: dict[str, list[Path]] = defaultdict(list)

        def add_role_directories(directory: Path, name: Path | str) -> None:
            for subdirectory in list_subdirectories(directory) if directory.is_dir() else ():
                if role := get_directory_role(subdirectory.name):
                    candidates[role].append(subdirectory / name)

        if self.image_directory:
            for directory in (self.image_directory / dataset, self.image_directory):
                add_role_directories(directory, image.name)
                candidates["images"].append(directory / image.name)
        if isinstance(image.ground_truth, str | Path):
            mask_path = Path(image.ground_truth).absolute()
            for parent in mask_path.parents:
                if get_directory_role(parent.name) == "masks":
                    add_role_directories(parent.parent, mask_path.relative_to(parent))
                    break
        return candidates

    def _list_files(self, directory: Path) -> dict[str, Path]:
        if directory not in self.listings:
            paths = sorted(directory.iterdir()) if directory.is_dir() else []
            self.listings[directory] = {
                get_image_key(path.name): path for path in paths if path.suffix.lower() in MAP_SUFFIXES
            }
        return self.listings[directory]
