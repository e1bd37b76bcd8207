"""Candidate generation by locality-sensitive sorting, which avoids comparing all image pairs.

All codes are sorted `_SORT_COUNT` times, each time by a random subset of their bytes. Similar codes are
then often adjacent, and each adjacency is a vote for their image pair. The work per code is constant.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cos_cli.datasets.duplicates.features import CODE_BITS

_SORT_COUNT = 12
_WINDOW_SIZE = 3  # number of following codes that each code is compared with
_MAX_HAMMING_DISTANCE = 56
_MAX_CANDIDATES = 24  # per image, counted separately within its dataset and across datasets
_POSE_BINS = 16  # votes accumulate per combination of mirroring (2) and rotation (8)


def find_candidate_pairs(
    codes: Sequence[np.ndarray], angles: Sequence[np.ndarray], dataset_ids: np.ndarray, min_votes: int
) -> np.ndarray:
    """Return the image pairs that receive at least `min_votes` votes, by descending vote count.

    Args:
        codes: Per image, (N, 4) uint64.
        angles: Per image, (N,) uint8.
        dataset_ids: The dataset of each image.

    Returns:
        Image indices, shape (M, 2), with the lower index first.
    """
    image_count = len(codes)
    image_indices = np.repeat(np.arange(image_count, dtype=np.int32), list(map(len, codes)))
    words, all_angles = np.ascontiguousarray(np.concatenate(codes).T), np.concatenate(angles)
    generator = np.random.default_rng(0)
    vote_keys, vote_counts = np.zeros(0, np.int64), np.zeros(0, np.int64)
    last_neighbor = np.full(len(image_indices), -1)
    for _ in range(_SORT_COUNT):
        order = np.argsort(_sample_sort_keys(words, generator))
        votes, first, second = _collect_votes(
            words.take(order, axis=1), all_angles[order], image_indices[order], dataset_ids
        )
        # Two codes that are similar by chance are adjacent in many sorts. Their repeat votes are dropped.
        votes = votes[last_neighbor[order[first]] != order[second]]
        last_neighbor[order[first]] = order[second]
        new_keys, new_counts = np.unique(votes, return_counts=True)
        vote_keys, inverse = np.unique(np.concatenate([vote_keys, new_keys]), return_inverse=True)
        vote_counts = np.bincount(inverse, np.concatenate([vote_counts, new_counts])).astype(np.int64)
        vote_keys, vote_counts = _prune_votes(vote_keys, vote_counts, dataset_ids)
    pair_keys = vote_keys[vote_counts >= min_votes] // _POSE_BINS
    pair_keys = pair_keys[np.sort(np.unique(pair_keys, return_index=True)[1])]
    return np.stack(np.divmod(pair_keys, image_count), axis=1)


def _sample_sort_keys(words: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Return (N,) uint64 keys: eight random bytes of the mirror-invariant half of `words`, (4, N)."""
    keys = np.empty((words.shape[1], 8), np.uint8)
    for column, byte_index in enumerate(generator.permutation(16)[:8]):
        keys[:, column] = words[byte_index // 8].view(np.uint8)[byte_index % 8 :: 8]
    return keys.view(np.uint64).ravel()


def _iterate_neighbors(dataset_ids: np.ndarray) -> Iterator[np.ndarray]:
    """Yield (N,) arrays with a neighbor index for each sorted code. `dataset_ids` has an entry per code."""
    indices, last_index = np.arange(len(dataset_ids)), len(dataset_ids) - 1
    for offset in range(1, _WINDOW_SIZE + 1):
        yield np.minimum(indices + offset, last_index)
    # Add the nearest code of another dataset in each direction, so that a burst of similar images does
    # not fill the window and conceal a leak.
    run_starts = np.flatnonzero(np.diff(dataset_ids, prepend=-1, append=-1))
    if len(run_starts) > 2:
        run_lengths = np.diff(run_starts)
        before, after = np.repeat(run_starts[:-1] - 1, run_lengths), np.repeat(run_starts[1:], run_lengths)
        yield np.where((indices - before > _WINDOW_SIZE) & (before >= 0), before, indices)
        yield np.where((after - indices > _WINDOW_SIZE) & (after <= last_index), after, indices)


def _collect_votes(
    words: np.ndarray, angles: np.ndarray, image_indices: np.ndarray, dataset_ids: np.ndarray
) -> np.ndarray:
    """Return (3, M) int64 with a column per pair of similar neighbors: the vote key and both code indices.

    A vote key encodes the image pair and its pose bin.
    """
    votes = []
    for neighbors in _iterate_neighbors(dataset_ids[image_indices]):
        word_distances = [np.bitwise_count(word ^ word[neighbors]) for word in words]
        symmetric = word_distances[0] + word_distances[1]
        antisymmetric = word_distances[2] + word_distances[3]
        mirrored = antisymmetric > CODE_BITS // 4
        distance = symmetric + np.minimum(antisymmetric, CODE_BITS // 2 - antisymmetric)
        first = np.flatnonzero(
            (distance <= _MAX_HAMMING_DISTANCE) & (image_indices != image_indices[neighbors])
        )
        second, mirrored = neighbors[first], mirrored[first]
        first, second = np.where(
            image_indices[first] < image_indices[second], (first, second), (second, first)
        )
        # uint8 overflow wraps the angles. The offset of half a bin centers zero rotation in its bin.
        rotation = np.where(mirrored, angles[first] + angles[second], angles[first] - angles[second])
        rotation += np.uint8(16)
        pair_keys = image_indices[first].astype(np.int64) * len(dataset_ids) + image_indices[second]
        votes.append(np.stack([pair_keys * _POSE_BINS + mirrored * 8 + rotation // 32, first, second]))
    return np.concatenate(votes, axis=1)


def _prune_votes(
    vote_keys: np.ndarray, vote_counts: np.ndarray, dataset_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the keys that rank in the top `_MAX_CANDIDATES` of either image, by descending count."""
    order = np.argsort(-vote_counts, kind="stable")
    vote_keys, vote_counts = vote_keys[order], vote_counts[order]
    pairs = np.stack(np.divmod(vote_keys // _POSE_BINS, len(dataset_ids)), axis=1)
    buckets = (2 * pairs + (dataset_ids[pairs[:, :1]] != dataset_ids[pairs[:, 1:]])).ravel()
    bucket_order = np.argsort(buckets, kind="stable")
    sorted_buckets = buckets[bucket_order]
    ranks = np.empty(len(buckets), np.intp)
    ranks[bucket_order] = np.arange(len(buckets)) - np.searchsorted(sorted_buckets, sorted_buckets)
    is_kept = ranks.reshape(-1, 2).min(axis=1) < _MAX_CANDIDATES
    return vote_keys[is_kept], vote_counts[is_kept]
