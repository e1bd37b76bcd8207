"""Thumbnails for galleries and previews."""

import numpy as np
from PIL import Image


def make_thumbnail(pixels: np.ndarray, max_size: int, resampling: Image.Resampling) -> Image.Image:
    """Downscale `pixels`, shape (H, W, 3), uint8, so that each edge is from 1 to `max_size` pixels."""
    height, width = pixels.shape[:2]
    scale = min(1, max_size / max(height, width))
    # `Image.thumbnail` can round the short edge of a very thin image to 0.
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return Image.fromarray(pixels).resize(size, resampling, reducing_gap=2)
