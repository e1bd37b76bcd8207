"""Image-level and event-level detection rates, with intervals that account for correlated images."""

import math
from dataclasses import dataclass

import numpy as np

_Z_SCORE = 1.959963984540054  # The 97.5% quantile of the standard normal distribution.


@dataclass(frozen=True)
class Rate:
    value: float
    interval: tuple[float, float]


def compute_rate(is_detected: np.ndarray, cluster_ids: np.ndarray) -> Rate | None:
    """Return the mean of `is_detected`, (N,) bool, with a 95% Wilson interval, or None if N is 0.

    Samples with equal `cluster_ids`, (N,) int, are correlated. The interval uses the effective sample size
    from the cluster-robust variance, or the number of clusters if the rate is 0 or 1.
    """
    if not (sample_count := len(is_detected)):
        return None
    rate = float(is_detected.mean())
    if rate in (0, 1):
        effective_count = float(len(np.unique(cluster_ids)))
    else:
        residuals = np.bincount(cluster_ids, is_detected - rate)
        design_effect = float(residuals @ residuals) / (sample_count * rate * (1 - rate))
        effective_count = sample_count / max(design_effect, 1)
    weight = _Z_SCORE**2 / effective_count
    center = (rate + weight / 2) / (1 + weight)
    radius = math.sqrt(weight * rate * (1 - rate) + weight**2 / 4) / (1 + weight)
    return Rate(rate, (max(min(center - radius, rate), 0.0), min(max(center + radius, rate), 1.0)))


def compute_recall_threshold(positive_scores: np.ndarray, recall_percent: int) -> float:
    """Return the highest threshold that at least `recall_percent` of `positive_scores`, (N,), reach."""
    required_count = -(-len(positive_scores) * recall_percent // 100)
    return float(np.sort(positive_scores)[-required_count])
