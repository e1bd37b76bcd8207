"""Gray-level histograms of a prediction. All metrics except weighted F are derived from them."""

import cv2
import numpy as np

from cos_cli.errors import CosError
from cos_cli.metrics.ground_truth import GroundTruth

# OpenCV returns counts as float32, which represents integers exactly up to this value.
_MAX_EXACT_COUNT = 2**24


def quantize_prediction(prediction: np.ndarray) -> np.ndarray:
    """Return `prediction` as (H, W) uint8. Probabilities are rounded to match the saved PNG."""
    prediction = np.asarray(prediction)
    if prediction.dtype == np.uint8:
        return np.ascontiguousarray(prediction)
    if prediction.dtype.kind not in "bf":
        raise CosError(f"A prediction must be uint8, boolean or floating point, not {prediction.dtype}.")
    low, high = prediction.min(), prediction.max()
    if not (low >= 0 and high <= 1):
        raise CosError(f"A floating-point prediction must be in [0, 1], not [{low:g}, {high:g}].")
    return np.ascontiguousarray(np.rint(prediction * np.float32(255)), dtype=np.uint8)


def compute_level_histograms(levels: np.ndarray, ground_truth: GroundTruth) -> np.ndarray:
    """Return (4, 2, 256) pixel counts of `levels`, (H, W) uint8, by quadrant, class and gray level.

    Class 0 is the background of `ground_truth` and class 1 is its foreground.
    """
    counts = np.zeros((4, 2, 256))
    for (background, foreground), quadrant in zip(counts, ground_truth.quadrants, strict=True):
        intersection = tuple(
            slice(max(quadrant_range.start, box_range.start), min(quadrant_range.stop, box_range.stop))
            for quadrant_range, box_range in zip(quadrant, ground_truth.box, strict=True)
        )
        foreground += _compute_histogram(levels[intersection], ground_truth.pixels[intersection])
        background += _compute_histogram(levels[quadrant]) - foreground
    return counts


def build_normalization_table(min_level: int, max_level: int) -> np.ndarray:
    """Return a (256,) lookup table that maps `min_level` to 0 and `max_level` to 1, clipped to [0, 1].

    The operation order matches the reference protocol: the curves truncate these values, so a rounding
    difference in the last bit would change the scores.
    """
    values = np.arange(256) / 255
    return ((values - values[min_level]) / (values[max_level] - values[min_level])).clip(0, 1)


def get_normalization_range(low: int, high: int) -> tuple[int, int]:
    """Return the levels that map to 0 and 1: (`low`, `high`), or (0, 255) for a constant prediction."""
    return (low, high) if low < high else (0, 255)


def _compute_histogram(levels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    counts = np.zeros(256)
    if levels.size:
        rows_per_chunk = max(_MAX_EXACT_COUNT // levels.shape[1], 1)
        for top in range(0, len(levels), rows_per_chunk):
            rows = slice(top, top + rows_per_chunk)
            counts += cv2.calcHist(
                [levels[rows]], [0], None if mask is None else mask[rows], [256], [0, 256]
            ).ravel()
    return counts
