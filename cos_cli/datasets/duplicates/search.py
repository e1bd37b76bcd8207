"""Near-duplicate search, in time linear in the number of images."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cos_cli.datasets.duplicates.candidates import find_candidate_pairs
from cos_cli.datasets.duplicates.features import ImageFeatures
from cos_cli.datasets.duplicates.verification import Similarity, compare_keypoints, compare_thumbnails
from cos_cli.parallel import limit_library_threads

_MIN_VOTES = 4
# An image's remaining candidates in a dataset are skipped once either count is reached.
_MAX_REJECTIONS = 4
_MAX_LEAKS = 3


@dataclass(frozen=True)
class Match:
    first: int  # the lower image index
    second: int
    similarity: Similarity


class UnionFind:
    """Disjoint sets of the indices below `count`, initially merged by `matches`."""

    def __init__(self, count: int, matches: Sequence[Match] = ()) -> None:
        self._parents = list(range(count))
        for match in matches:
            self.merge_sets(match.first, match.second)

    def find_root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = self._parents[self._parents[index]]
            index = self._parents[index]
        return index

    def merge_sets(self, first: int, second: int) -> None:
        self._parents[self.find_root(second)] = self.find_root(first)

    def list_sets(self) -> list[list[int]]:
        members = defaultdict(list)
        for index in range(len(self._parents)):
            members[self.find_root(index)].append(index)
        return list(members.values())


@limit_library_threads()
def find_duplicates(
    features: Sequence[ImageFeatures],
    dataset_ids: Sequence[int] | None = None,
    first_reference_id: int | None = None,
) -> list[Match]:
    """Return the matches between the images described by `features`.

    Within a dataset, the matches form a spanning tree of each group of near-duplicates, because a burst
    of 1,000 frames has half a million pairs.

    Args:
        dataset_ids: The dataset of each image. By default, all images are in dataset 0.
        first_reference_id: Datasets with this id or a higher id are references. Two reference images
            are never compared.
    """
    if len(features) < 2:
        return []
    ids = np.zeros(len(features), np.int32) if dataset_ids is None else np.array(dataset_ids, np.int32)
    if first_reference_id is None:
        first_reference_id = int(ids.max()) + 1
    verifier = _PairVerifier(features, ids.tolist(), first_reference_id)
    verifier.verify_pairs(_find_identical_pairs(features, ids.tolist()), compare_keypoints)
    codes, angles = [image.codes for image in features], [image.angles for image in features]
    verifier.verify_pairs(find_candidate_pairs(codes, angles, ids, _MIN_VOTES).tolist(), compare_keypoints)
    global_codes = [image.global_code for image in features]
    zero_angles = [np.zeros(1, np.uint8)] * len(features)
    verifier.verify_pairs(
        find_candidate_pairs(global_codes, zero_angles, ids, 1).tolist(), compare_thumbnails
    )
    return [verifier.matches[pair] for pair in sorted(verifier.matches)]


def _find_identical_pairs(features: Sequence[ImageFeatures], dataset_ids: Sequence[int]) -> list[list[int]]:
    """Pair each image with the first image of each dataset that has the same digest."""
    first_indices: dict[bytes, dict[int, int]] = defaultdict(dict)
    for index, image in enumerate(features):
        first_indices[image.digest].setdefault(dataset_ids[index], index)
    return [
        sorted((first_index, index))
        for index, image in enumerate(features)
        for first_index in first_indices[image.digest].values()
        if first_index != index
    ]


class _PairVerifier:
    """Verifies candidate pairs, with a bounded number of comparisons per image."""

    def __init__(
        self, features: Sequence[ImageFeatures], dataset_ids: Sequence[int], first_reference_id: int
    ) -> None:
        self._features, self._dataset_ids = features, dataset_ids
        self._first_reference_id = first_reference_id
        self._groups = UnionFind(len(features))
        self._leak_counts: Counter[tuple[int, int]] = Counter()  # keyed by (image index, other dataset id)
        self.matches: dict[tuple[int, int], Match] = {}

    def verify_pairs(
        self,
        pairs: Sequence[Sequence[int]],
        compare_images: Callable[[ImageFeatures, ImageFeatures], Similarity | None],
    ) -> None:
        """Add the `pairs` that `compare_images` accepts to `self.matches`."""
        rejection_counts: Counter[tuple[int, int]] = Counter()
        for first, second in pairs:
            first_id, second_id = self._dataset_ids[first], self._dataset_ids[second]
            if (first, second) in self.matches or min(first_id, second_id) >= self._first_reference_id:
                continue
            if first_id == second_id and self._groups.find_root(first) == self._groups.find_root(second):
                continue
            keys = [(first, second_id), (second, first_id)]
            if all(
                rejection_counts[key] >= _MAX_REJECTIONS or self._leak_counts[key] >= _MAX_LEAKS
                for key in keys
            ):
                continue
            similarity = compare_images(self._features[first], self._features[second])
            if similarity is None:
                rejection_counts.update(keys)
                continue
            self.matches[first, second] = Match(first, second, similarity)
            if first_id == second_id:
                self._groups.merge_sets(first, second)
            else:
                self._leak_counts.update(keys)
