"""Metrics that compare an estimated map with a measured map. Both have shape (H, W) and values in [0, 1]."""

import numpy as np


def compute_psnr(estimate: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return the peak signal-to-noise ratio of `estimate` in decibels, capped at 100."""
    return float(-10 * np.log10(max(np.mean(np.square(estimate - ground_truth, dtype=np.float64)), 1e-10)))


def compute_rank_correlation(estimate: np.ndarray, ground_truth: np.ndarray) -> float:
    """Return Spearman's rank correlation, with average ranks for ties, or 0 if either map is constant."""
    ranks = []
    for values in (estimate, ground_truth):
        _, unique_indices, counts = np.unique(values.ravel(), return_inverse=True, return_counts=True)
        if len(counts) == 1:
            return 0.0
        ranks.append((counts.cumsum() - counts / 2)[unique_indices])
    return float(np.corrcoef(ranks[0], ranks[1])[0, 1])
