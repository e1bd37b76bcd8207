"""Computes all metrics for a single prediction."""

from dataclasses import dataclass

import numpy as np

from cos_cli.errors import CosError
from cos_cli.metrics.ground_truth import GroundTruth
from cos_cli.metrics.histogram import (
    build_normalization_table,
    compute_level_histograms,
    get_normalization_range,
    quantize_prediction,
)
from cos_cli.metrics.structure import compute_s_measure
from cos_cli.metrics.thresholded import compute_e_measure, compute_f_measure
from cos_cli.metrics.weighted import compute_weighted_f


@dataclass(frozen=True)
class ImageScores:
    metrics: dict[str, float]
    """Values by metric key. `e_max` and `f_max` are the maxima of this image's curves."""
    curves: dict[str, np.ndarray]
    """Arrays of shape (256,), keyed by `CURVE_NAMES`."""
    has_object: bool
    max_level: int
    """The maximum gray level of the prediction before normalization."""


def score_image(prediction: np.ndarray, ground_truth: np.ndarray | GroundTruth) -> ImageScores:
    """Score `prediction`, (H, W) uint8 or float in [0, 1], against `ground_truth`, (H, W) bool."""
    ground_truth = ground_truth if isinstance(ground_truth, GroundTruth) else GroundTruth(ground_truth)
    if np.shape(prediction) != ground_truth.shape:
        raise CosError(
            f"The prediction has shape {np.shape(prediction)} and the ground truth {ground_truth.shape}."
        )
    levels = quantize_prediction(prediction)
    counts = compute_level_histograms(levels, ground_truth)
    background, foreground = counts.sum(axis=0)
    level_counts = background + foreground
    present_levels = np.flatnonzero(level_counts)
    min_level, max_level = get_normalization_range(int(present_levels[0]), int(present_levels[-1]))
    values = build_normalization_table(min_level, max_level)
    area, pixel_count = ground_truth.area, levels.size

    # The lowest foreground level for each of the 256 thresholds, the adaptive threshold and 0.5.
    cutoff_levels = np.empty(258, np.intp)
    cutoff_levels[:256] = np.searchsorted((values * 255).astype(np.uint8), np.arange(256))
    cutoff_levels[256] = np.searchsorted(values, _compute_adaptive_threshold(levels, level_counts, values))
    cutoff_levels[257] = np.searchsorted(values, 0.5, side="right")
    true_positives, predicted_positives = (
        _count_at_or_above(foreground)[cutoff_levels],
        _count_at_or_above(level_counts)[cutoff_levels],
    )
    f_values, e_values = (
        compute_f_measure(true_positives, predicted_positives, area),
        compute_e_measure(true_positives, predicted_positives, area, pixel_count),
    )

    background_error = background @ values
    metrics = {
        "s_measure": compute_s_measure(counts, values, ground_truth),
        "weighted_f": compute_weighted_f(levels, min_level, max_level, background_error, ground_truth),
        "mae": (background_error + foreground @ (1 - values)) / pixel_count,
        "e_adaptive": e_values[256],
        "e_mean": e_values[:256].mean(),
        "e_max": e_values[:256].max(),
        "f_adaptive": f_values[256],
        "f_mean": f_values[:256].mean(),
        "f_max": f_values[:256].max(),
        "iou": true_positives[257] / max(predicted_positives[257] + area - true_positives[257], 1),
        "dice": 2 * true_positives[257] / max(predicted_positives[257] + area, 1),
    }
    curves = {
        "precision": true_positives[:256] / np.maximum(predicted_positives[:256], 1),
        "recall": true_positives[:256] / max(area, 1),
        "f": f_values[:256],
        "e": e_values[:256],
    }
    return ImageScores(
        {key: float(value) for key, value in metrics.items()}, curves, area > 0, int(present_levels[-1])
    )


def _count_at_or_above(counts: np.ndarray) -> np.ndarray:
    """Return a (257,) array whose element t is the sum of `counts[t:]`."""
    return np.append(counts[::-1].cumsum()[::-1], 0)


def _compute_adaptive_threshold(levels: np.ndarray, counts: np.ndarray, values: np.ndarray) -> float:
    threshold = 2 * (counts @ values) / levels.size
    if threshold and np.abs(values[counts > 0] - threshold).min() < 1e-12:
        # A level equals the threshold, so rounding affects the result. Sum per pixel, like the reference.
        threshold = 2 * values[levels].mean()
    return min(threshold, 1.0)
