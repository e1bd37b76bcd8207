"""Reading of the masks in a results directory."""

from pathlib import Path

import cv2
import numpy as np

from cos_cli.images.bit_depth import convert_to_uint8
from cos_cli.images.decoding import decode_pixels, open_image
from cos_cli.results.segmentation import Instance, Segmentation


def read_saved_instances(path: Path) -> list[Instance]:
    """Return the instances in the mask file `path` of an image that has a detection."""
    return Segmentation.from_mask(read_saved_mask(path), score=1.0, found=True).objects


def read_saved_mask(path: Path) -> np.ndarray:
    """Return the probabilities in the mask file `path`, shape (H, W), uint8.

    An image editor may save the mask in any mode. A color pixel has the value of its brightest channel,
    and a transparent pixel is background.
    """
    with open_image(path) as image:
        decoded = decode_pixels(image)
        pixels = decoded if isinstance(decoded, np.ndarray) else np.asarray(decoded.convert("RGBA"))
    if pixels.dtype != np.uint8:
        pixels = convert_to_uint8(pixels, (0, 65535))
    if pixels.ndim == 2:
        return pixels
    values = pixels[..., :3].max(axis=2)
    return values if pixels.shape[2] == 3 else cv2.multiply(values, pixels[..., 3], scale=1 / 255)
