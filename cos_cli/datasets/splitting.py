"""Validation splits that keep each group of near-duplicates in a single split."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from cos_cli.datasets.annotations.types import SourceSample
from cos_cli.datasets.duplicates.features import MIN_DECODE_SIZE, ImageFeatures, extract_features
from cos_cli.datasets.duplicates.search import UnionFind, find_duplicates
from cos_cli.errors import CosError
from cos_cli.images.reading import ImageError, read_image
from cos_cli.parallel import map_files

MAX_COPY_DIFFERENCE = 10  # in gray levels; resizing and re-encoding change a blurred thumbnail by less


class LeakedImages(NamedTuple):
    copies: list[Path]  # equal to a training image, apart from size, encoding and mirroring
    near_duplicates: list[Path]  # edited copies, and other frames of a training scene


def _is_copy(first: ImageFeatures, second: ImageFeatures, mirrored: bool) -> bool:
    other = cv2.resize(second.thumbnail[:, :: -1 if mirrored else 1], first.thumbnail.shape[::-1])
    difference = cv2.blur(first.thumbnail.astype(np.float32) - other, (3, 3))
    return bool(np.abs(difference).max() <= MAX_COPY_DIFFERENCE)


def find_leaked_images(train_paths: Sequence[Path], validation_paths: Sequence[Path]) -> LeakedImages:
    """Return the `validation_paths` that repeat an image in `train_paths`. Unreadable images are skipped."""
    paths = [*validation_paths, *train_paths]
    features_by_index = _read_features(paths)
    indices, features = list(features_by_index), list(features_by_index.values())
    dataset_ids = [int(index >= len(validation_paths)) for index in indices]
    leaked, copies = set(), set()
    for match in find_duplicates(features, dataset_ids, 1):
        if dataset_ids[match.first] != dataset_ids[match.second]:
            leaked.add(paths[indices[match.first]])
            if _is_copy(features[match.first], features[match.second], match.similarity.mirrored):
                copies.add(paths[indices[match.first]])
    return LeakedImages(sorted(copies), sorted(leaked - copies))


def group_near_duplicates(samples: Sequence[SourceSample]) -> list[list[str]]:
    """Return the names of `samples`, grouped by scene. Unreadable images are omitted."""
    features = _read_features([sample.image for sample in samples])
    names = [samples[index].name for index in features]
    groups = UnionFind(len(names), find_duplicates(list(features.values())))
    return [[names[index] for index in group] for group in groups.list_sets()]


def _read_features(paths: Sequence[Path]) -> dict[int, ImageFeatures]:
    """Return the features of each readable image, keyed by its index in `paths`."""

    def read_features(path: Path) -> ImageFeatures | None:
        try:
            return extract_features(read_image(path, MIN_DECODE_SIZE))
        except ImageError:
            return None

    results = map_files(read_features, paths, "Finding near-duplicates")
    return {index: features for index, features in enumerate(results) if features is not None}


def choose_validation(
    groups: Sequence[Sequence[str]],
    fraction: float,
    seed: int,
    previous_splits: Mapping[str, str] | None = None,
) -> set[str]:
    """Return the names of the validation split: whole `groups`, about `fraction` of all names.

    Args:
        seed: Determines the order in which the groups are considered.
        previous_splits: The split of each name in an earlier run. A name keeps that split, unless its
            group contains a `train` name: an image that was trained on never moves to `val`.
    """
    if len(groups) < 2:
        raise CosError(
            "--val requires at least two different scenes, but all images are near-duplicates. "
            "--ignore-look-alikes splits by image instead, which inflates the validation scores."
        )
    total_count = sum(map(len, groups))
    selected: set[str] = set()
    unassigned = []
    for group in sorted(
        groups, key=lambda group: hashlib.sha256(ascii((seed, min(group))).encode()).digest()
    ):
        splits = {(previous_splits or {}).get(name) for name in group}
        if splits == {None}:
            unassigned.append(group)
        elif "train" not in splits:
            selected.update(group)
    for group in unassigned:
        # The second condition leaves at least one image in `train`.
        if (
            len(selected) + len(group) / 2 < fraction * total_count
            and len(selected) + len(group) < total_count
        ):
            selected.update(group)
    if unassigned and not selected:
        smallest_group = min(unassigned, key=len)
        selected.update(smallest_group)
    return selected
