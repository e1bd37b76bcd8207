import cv2
import numpy as np


def make_smooth_image(width=150, height=110):
    """Return a seeded low-frequency RGB array of shape (height, width, 3)."""
    coarse_pixels = np.random.default_rng(width).integers(0, 256, (5, 5, 3), np.uint8)
    return cv2.resize(coarse_pixels, (width, height), interpolation=cv2.INTER_CUBIC)
