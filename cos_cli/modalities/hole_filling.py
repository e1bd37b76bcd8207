"""Nearest-neighbor filling of the pixels for which a depth sensor has no measurement."""

import cv2
import numpy as np


def fill_holes(values: np.ndarray, invalid: np.ndarray) -> np.ndarray:
    """Replace invalid pixels and sensor dropouts with the nearest valid value.

    Args:
        values: Depth map, shape (H, W), float32.
        invalid: Pixels known to be invalid, shape (H, W), bool. At least one pixel must be valid.
    """
    holes = invalid | _find_dropouts(np.where(invalid, np.float32(0), values))
    if not holes.any():
        return values
    _, nearest_labels = cv2.distanceTransformWithLabels(
        holes.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    value_by_label = np.zeros(nearest_labels.max() + 1, np.float32)
    value_by_label[nearest_labels[~holes]] = values[~holes]
    return value_by_label[nearest_labels]


def _find_dropouts(values: np.ndarray) -> np.ndarray:
    """Return an (H, W) bool mask of the zeros in `values` that encode a missing measurement.

    A min-max normalized map also contains valid zeros, such as the sky. Values decrease gradually toward
    a valid zero region, whereas the boundary of a dropout is a depth discontinuity.
    """
    is_zero = values == 0
    if (
        not is_zero.any()
        or is_zero.mean() > 0.5
        or values.min() < 0
        or values[~is_zero].min() == values.max()
    ):
        return np.zeros_like(is_zero)
    label_count, labels = cv2.connectedComponents(is_zero.view(np.uint8))
    dilated_labels = cv2.dilate(labels.astype(np.float32), np.ones((3, 3), np.uint8))
    boundary = (dilated_labels > 0) & ~is_zero
    boundary_labels = dilated_labels[boundary].astype(np.intp)
    near_zero_counts = np.bincount(boundary_labels, values[boundary] < 0.02 * values.max(), label_count)
    is_dropout = near_zero_counts <= 0.1 * np.bincount(boundary_labels, minlength=label_count)
    return is_zero & is_dropout[labels]
