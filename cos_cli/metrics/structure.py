"""The S-measure (Fan et al., ICCV 2017), with equal weight on its object and region terms."""

from math import sqrt

import numpy as np

from cos_cli.metrics.definitions import EPSILON
from cos_cli.metrics.ground_truth import GroundTruth, Window


def compute_s_measure(counts: np.ndarray, values: np.ndarray, ground_truth: GroundTruth) -> float:
    """Return the S-measure of a prediction.

    Args:
        counts: Pixel counts by quadrant, class and gray level, shape (4, 2, 256).
        values: The normalized value of each gray level, shape (256,).
        ground_truth: The mask from which `counts` was computed.
    """
    background, foreground = counts.sum(axis=0)
    pixel_count = ground_truth.pixels.size
    if ground_truth.area == 0:
        return 1 - background @ values / pixel_count
    if ground_truth.area == pixel_count:
        return foreground @ values / pixel_count
    object_term = _compute_object_term(foreground, values) + _compute_object_term(background, 1 - values)
    region_term = sum(
        _compute_region_term(quadrant_counts, values, ground_truth.shape, quadrant)
        for quadrant_counts, quadrant in zip(counts, ground_truth.quadrants, strict=True)
    )
    return max(0.0, (object_term + region_term) / (2 * pixel_count))


def _compute_object_term(counts: np.ndarray, values: np.ndarray) -> float:
    """Return the object similarity of the class with histogram `counts`, (256,), multiplied by its area."""
    area = counts.sum()
    mean = counts @ values / area
    deviation = sqrt(counts @ (values - mean) ** 2 / max(area - 1, 1))
    return area * 2 * mean / (mean**2 + 1 + deviation + EPSILON)


def _compute_region_term(
    counts: np.ndarray, values: np.ndarray, shape: tuple[int, int], quadrant: Window
) -> float:
    """Return the structural similarity of `quadrant` from its (2, 256) `counts`, multiplied by its area."""
    background, foreground = counts
    level_counts = background + foreground
    area, object_area = level_counts.sum(), foreground.sum()
    if area == 0:
        return 0.0
    if object_area in (0, area):
        # For constant ground truth, the similarity is 1 if the prediction has zero variance and 0 otherwise.
        present_values = values[level_counts > 0]
        return area * (len(present_values) == 1 and _is_mean_exact(present_values[0], shape, quadrant))
    mean, ground_truth_mean = level_counts @ values / area, object_area / area
    centered = values - mean
    variances = (level_counts @ centered**2 + object_area * (1 - ground_truth_mean)) / (area - 1)
    covariance = foreground @ centered / (area - 1)
    return (
        area
        * 4
        * mean
        * ground_truth_mean
        * covariance
        / ((mean**2 + ground_truth_mean**2) * variances + EPSILON)
    )


def _is_mean_exact(value: float, shape: tuple[int, int], quadrant: Window) -> bool:
    """Return whether `quadrant`, filled with `value`, has exactly zero variance in floating point.

    The reference sums pixels, so rounding can give a constant gray quadrant a non-zero variance and a
    similarity of 0 instead of 1. Reproducing that requires the same sum over an array of the same `shape`.
    """
    if value in (0, 1):
        return True
    constant_region = np.empty(shape)[quadrant]
    constant_region.fill(value)
    return bool(constant_region.mean() == value)
