"""The edge target for training: a band two pixels wide along the mask boundary."""

import cv2
import numpy as np


def compute_edge_map(mask: np.ndarray) -> np.ndarray:
    """Return the 3x3 morphological gradient of `mask`. Both are (H, W) bool."""
    # OpenCV's default border value is neutral for dilation and erosion, so the image border is not an edge.
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0
