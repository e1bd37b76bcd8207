"""Exact Euclidean distances to the foreground, computed only for the requested pixels.

A full distance transform would cost more than all other metrics combined. Most requested pixels are near the
foreground, so a few whole-image passes resolve them. The remaining pixels use a per-pixel row search.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MAX_DISTANCE = 100
"""Distances up to this value are exact. Larger distances are reported as an arbitrary value above it."""

_OUT_OF_RANGE = MAX_DISTANCE + 1
_INITIAL_PASS_COUNT = 12
_SQUARED_OFFSETS = (np.arange(-MAX_DISTANCE, MAX_DISTANCE + 1) ** 2).astype(np.int16)
# A per-pixel search costs about as much as running the remaining passes on this number of pixels.
_LOOKUP_COST = 5
_BLOCK_PIXEL_COUNT = 2**17


def compute_squared_distances(foreground_mask: np.ndarray, query_indices: np.ndarray) -> np.ndarray:
    """Return the squared distance from each queried pixel to the nearest foreground pixel.

    Args:
        foreground_mask: Shape (H, W), uint8, 1 for foreground and 0 for background.
        query_indices: Flat pixel indices, shape (N,).

    Returns:
        Squared distances, shape (N,), int16.
    """
    height, width = foreground_mask.shape
    vertical_distances = _compute_vertical_distances(foreground_mask)
    # Rows are concatenated with out-of-range padding between them, so each pass is a contiguous operation.
    stride = width + MAX_DISTANCE
    padded = np.full(height * stride + MAX_DISTANCE, _OUT_OF_RANGE, np.int16)
    padded[MAX_DISTANCE:].reshape(height, stride)[:, :width] = vertical_distances
    padded *= padded
    padded_indices = query_indices + query_indices // width * MAX_DISTANCE + MAX_DISTANCE

    propagated = padded.copy()
    _propagate_horizontally(propagated, stride, range(_INITIAL_PASS_COUNT))
    squared_distances = propagated[padded_indices]
    unresolved = np.flatnonzero(squared_distances > (_INITIAL_PASS_COUNT + 1) ** 2)
    if len(unresolved) * _LOOKUP_COST > propagated.size:
        _propagate_horizontally(propagated, stride, range(_INITIAL_PASS_COUNT, MAX_DISTANCE))
        return propagated[padded_indices]
    row_windows = sliding_window_view(padded, len(_SQUARED_OFFSETS))
    for start in range(0, len(unresolved), 2048):
        chunk = unresolved[start : start + 2048]
        candidates = row_windows[padded_indices[chunk] - MAX_DISTANCE]  # (pixels, 2 * MAX_DISTANCE + 1)
        candidates += _SQUARED_OFFSETS
        squared_distances[chunk] = candidates.min(axis=1)
    return squared_distances


def _compute_vertical_distances(foreground_mask: np.ndarray) -> np.ndarray:
    """Return the (H, W) uint8 distance to the foreground within each column, using power-of-two steps."""
    distance = (foreground_mask ^ 1) * np.uint8(_OUT_OF_RANGE)
    incremented = np.empty_like(distance)
    for step in (2**power for power in range(MAX_DISTANCE.bit_length())):
        np.add(distance, step, out=incremented)
        np.minimum(distance[step:], incremented[:-step], out=distance[step:])
        np.minimum(distance[:-step], incremented[step:], out=distance[:-step])
    return distance


def _propagate_horizontally(squared_distances: np.ndarray, stride: int, steps: range) -> None:
    """Extend the search radius of the flat array `squared_distances` by one column per step, in place.

    Step k adds 2k + 1, so the sum over n steps is n squared. `stride` is the padded row length.
    """
    block_size = max(_BLOCK_PIXEL_COUNT // stride, 1) * stride
    for start in range(0, len(squared_distances), block_size):
        rows = squared_distances[start : start + block_size]
        incremented = np.empty_like(rows)
        for step in steps:
            np.add(rows, 2 * step + 1, out=incremented)
            np.minimum(rows[1:], incremented[:-1], out=rows[1:])
            np.minimum(rows[:-1], incremented[1:], out=rows[:-1])
