"""The weighted F-measure (Margolin et al., CVPR 2014), with beta squared 1.

The error of a foreground pixel is capped at the Gaussian-weighted mean error of its neighborhood, in which
each background pixel takes the error of its nearest foreground pixel. A false positive has weight 2 minus a
discount that halves with every 5 pixels of distance from the foreground.
"""

import cv2
import numpy as np

from cos_cli.metrics.distance import MAX_DISTANCE, compute_squared_distances
from cos_cli.metrics.ground_truth import GroundTruth, compute_bounding_window, expand_window

_RADIUS = 3
_GAUSSIAN_KERNEL = cv2.getGaussianKernel(2 * _RADIUS + 1, 5)
_DILATION_KERNEL = np.ones((2 * _RADIUS + 1, 2 * _RADIUS + 1), np.uint8)
# Indexed by squared distance. A zero discount beyond `MAX_DISTANCE` changes a score by less than 2e-7.
_DISCOUNTS = np.append(np.exp2(np.sqrt(np.arange(MAX_DISTANCE**2 + 1)) / -5), 0)
# The squared distance from the center of the Gaussian kernel to a corner.
_MAX_SQUARED_OFFSET = 2 * _RADIUS**2
_MARGIN = 2 * _RADIUS + 1
_STRIP_PIXEL_COUNT = 2**22


def _build_offset_table() -> np.ndarray:
    """Return a (19, 8, 2) table of the (row, column) offsets of each squared length, repeated to 8 entries.

    Offsets are ordered by column and then by row, which matches SciPy's tie-breaking for the nearest pixel.
    """
    offsets = [(row, column) for column in range(-4, 5) for row in range(-4, 5)]
    table = np.zeros((_MAX_SQUARED_OFFSET + 1, 8, 2), np.intp)
    for squared_distance in range(1, _MAX_SQUARED_OFFSET + 1):
        if matching_offsets := [
            offset for offset in offsets if offset[0] ** 2 + offset[1] ** 2 == squared_distance
        ]:
            table[squared_distance] = np.resize(matching_offsets, (8, 2))
    return table


_OFFSETS = _build_offset_table()


def compute_weighted_f(
    levels: np.ndarray, min_level: int, max_level: int, background_error: float, ground_truth: GroundTruth
) -> float:
    """Return the weighted F-measure of a prediction.

    Args:
        levels: The prediction, shape (H, W), uint8.
        min_level: The gray level that is normalized to 0.
        max_level: The gray level that is normalized to 1.
        background_error: The sum of the normalized prediction over the background.
        ground_truth: The mask, shape (H, W).
    """
    if ground_truth.area == 0:
        return 0.0
    rows, columns = expand_window(ground_truth.box, MAX_DISTANCE, ground_truth.shape)
    false_negatives = discount = 0.0
    # Processing horizontal strips bounds memory use on very large masks.
    strip_height = max(_STRIP_PIXEL_COUNT // (columns.stop - columns.start), 4 * MAX_DISTANCE)
    for top in range(rows.start, rows.stop, strip_height):
        start, bottom = max(top - MAX_DISTANCE, rows.start), min(top + strip_height, rows.stop)
        window = slice(start, min(bottom + MAX_DISTANCE, rows.stop)), columns
        strip_sums = _score_strip(
            levels[window], ground_truth.pixels[window], min_level, max_level, top - start, bottom - start
        )
        false_negatives += strip_sums[0] / (max_level - min_level)
        discount += strip_sums[1] / (max_level - min_level)
    true_positives = ground_truth.area - false_negatives
    return 2 * true_positives / (ground_truth.area + true_positives + 2 * background_error - discount)


def _score_strip(
    levels: np.ndarray, foreground_mask: np.ndarray, min_level: int, max_level: int, top: int, bottom: int
) -> tuple[float, float]:
    """Return the weighted false negatives and false-positive discount of rows `top:bottom`, in levels."""
    if not foreground_mask.any():
        return 0.0, 0.0
    active_mask = (levels > min_level).view(np.uint8)
    active_mask |= foreground_mask
    crop = expand_window(compute_bounding_window(active_mask), _RADIUS, foreground_mask.shape)
    foreground_mask, levels = _pad_image(foreground_mask[crop], 0), _pad_image(levels[crop], min_level)
    top, bottom = (max(row - crop[0].start + _MARGIN, 0) for row in (top, bottom))
    width = foreground_mask.shape[1]

    # The margin is outside the image or the kernel support, so its error stays zero.
    kernel_support = _pad_image(
        cv2.dilate(foreground_mask, _DILATION_KERNEL)[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN], 0
    )
    query_indices = np.flatnonzero((kernel_support | (levels > min_level)) > foreground_mask)
    squared_distance = compute_squared_distances(foreground_mask, query_indices)

    strip_range = slice(*np.searchsorted(query_indices, (top * width, bottom * width)))
    discount = (
        _DISCOUNTS.take(squared_distance[strip_range], mode="clip")
        * (levels.take(query_indices[strip_range]) - min_level)
    ).sum()

    is_in_support = kernel_support.take(query_indices).view(bool)
    support_indices = query_indices[is_in_support]
    candidates = (_OFFSETS @ (width, 1)).take(squared_distance[is_in_support], axis=0)  # (pixels, 8)
    candidates += support_indices[:, None]
    nearest_indices = candidates[
        np.arange(len(support_indices)), foreground_mask.take(candidates).argmax(axis=1)
    ]
    error = (max_level - levels) * foreground_mask
    propagated_error = error.copy()
    propagated_error.put(support_indices, error.take(nearest_indices))
    smoothed_error = cv2.sepFilter2D(propagated_error, cv2.CV_32F, _GAUSSIAN_KERNEL, _GAUSSIAN_KERNEL)[
        top:bottom
    ]
    false_negatives = np.minimum(smoothed_error, error[top:bottom], out=smoothed_error).sum(dtype=np.float64)
    return float(false_negatives), float(discount)


def _pad_image(pixels: np.ndarray, value: int) -> np.ndarray:
    return cv2.copyMakeBorder(pixels, _MARGIN, _MARGIN, _MARGIN, _MARGIN, cv2.BORDER_CONSTANT, value=value)
