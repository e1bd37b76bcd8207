"""Metrics of a thresholded prediction, computed from pixel counts.

`true_positives` and `predicted_positives` have one element per threshold. `area` is the number of foreground
pixels in the ground truth, and `pixel_count` is the number of pixels in the image.
"""

import numpy as np

from cos_cli.metrics.definitions import EPSILON

BETA_SQUARED = 0.3


def compute_f_measure(true_positives: np.ndarray, predicted_positives: np.ndarray, area: int) -> np.ndarray:
    """Return the F-measure (Achanta et al., CVPR 2009). It is 0 where `true_positives` is 0."""
    return (
        (1 + BETA_SQUARED) * true_positives / np.maximum(BETA_SQUARED * area + predicted_positives, EPSILON)
    )


def compute_e_measure(
    true_positives: np.ndarray, predicted_positives: np.ndarray, area: int, pixel_count: int
) -> np.ndarray:
    """Return the E-measure (Fan et al., IJCAI 2018). The published formula divides by `pixel_count` - 1."""
    if area == 0:
        alignment_sum = pixel_count - predicted_positives
    elif area == pixel_count:
        alignment_sum = predicted_positives
    else:
        # Alignment is constant within each confusion matrix cell (TP, FP, FN, TN). Shape: (4, thresholds).
        confusion_counts = np.stack(
            [
                true_positives,
                predicted_positives - true_positives,
                area - true_positives,
                pixel_count - predicted_positives - area + true_positives,
            ]
        )
        prediction = np.array([[1], [1], [0], [0]]) - predicted_positives / pixel_count
        ground_truth = np.array([[1], [0], [1], [0]]) - area / pixel_count
        alignment = 2 * prediction * ground_truth / (prediction**2 + ground_truth**2 + EPSILON)
        alignment_sum = (confusion_counts * (alignment + 1) ** 2).sum(axis=0) / 4
    return alignment_sum / (pixel_count - 1 + EPSILON)
