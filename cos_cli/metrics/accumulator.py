"""Dataset-level means of per-image scores."""

import numpy as np

from cos_cli.errors import CosError
from cos_cli.metrics.definitions import CURVE_NAMES, METRICS
from cos_cli.metrics.scoring import ImageScores, score_image


class Accumulator:
    """Accumulates running sums of per-image scores. It stores no pixel data.

    Every F-measure is 0 on an empty ground-truth mask, regardless of the prediction. Such images are counted
    in `empty_count` and excluded from the means unless `include_empty` is true.
    """

    def __init__(self, include_empty: bool = False) -> None:
        self.include_empty = include_empty
        self.image_count = 0
        self.empty_count = 0
        self._sums = {metric.key: 0.0 for metric in METRICS}
        self._curve_sums = {name: np.zeros(256) for name in CURVE_NAMES}

    def add(self, prediction: np.ndarray, truth: np.ndarray) -> ImageScores:
        """Score `prediction`, (H, W) uint8 or float in [0, 1], against `truth`, (H, W) bool, and add it."""
        scores = score_image(prediction, truth)
        self.add_scores(scores)
        return scores

    def add_scores(self, scores: ImageScores) -> bool:
        """Add `scores`, a result of `score_image`. Return whether it is included in the means."""
        self.empty_count += not scores.has_object
        if not (scores.has_object or self.include_empty):
            return False
        self.image_count += 1
        for key, value in scores.metrics.items():
            self._sums[key] += value
        for name, curve in scores.curves.items():
            self._curve_sums[name] += curve
        return True

    def compute_mean_curves(self) -> dict[str, np.ndarray]:
        """Return the mean precision, recall, F and E curves, each of shape (256,)."""
        if not self.image_count:
            raise CosError("Cannot compute means: no image with a non-empty ground-truth mask was added.")
        return {name: total / self.image_count for name, total in self._curve_sums.items()}

    def means(self) -> dict[str, float]:
        """Return the mean of each metric by key. `f_max` and `e_max` are the maxima of the mean curves."""
        curves = self.compute_mean_curves()
        return {
            metric.key: float(curves[metric.max_of_curve].max())
            if metric.max_of_curve
            else self._sums[metric.key] / self.image_count
            for metric in METRICS
        }
