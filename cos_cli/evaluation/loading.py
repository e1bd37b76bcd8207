"""Loads a prediction at the size of its ground-truth mask."""

import cv2
import numpy as np

from cos_cli.images.decoding import ImageError, ImageSource, wrap_decode_errors
from cos_cli.images.masks import read_prediction
from cos_cli.metrics.histogram import build_normalization_table, get_normalization_range

# Networks round their input size to a multiple of 32, which changes the aspect ratio slightly.
_MAX_ASPECT_RATIO_FACTOR = 1.1
# Masks of published datasets such as NC4K differ from their images by a few percent in aspect ratio.
# Below this factor, the size of a nearly square prediction is not evidence of a rotation.
_MIN_ROTATION_FACTOR = 1.05


def load_prediction(source: ImageSource, shape: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """Return the prediction in `source` as a uint8 array of `shape`, (H, W), and whether it was resized."""
    return resize_prediction(read_prediction(source), shape, source)


def normalize_prediction(levels: np.ndarray) -> np.ndarray:
    """Min-max normalize `levels`, (H, W) uint8, as the metrics do."""
    values = build_normalization_table(*get_normalization_range(int(levels.min()), int(levels.max())))
    return cv2.LUT(levels, np.rint(values * 255).astype(np.uint8))


def resize_prediction(
    levels: np.ndarray, shape: tuple[int, ...], source: ImageSource
) -> tuple[np.ndarray, bool]:
    """Return `levels`, read from `source`, at `shape`, and whether it was resized."""
    if levels.shape == shape:
        return levels, False
    with wrap_decode_errors(source):
        _validate_aspect_ratio(levels.shape, shape)
    return cv2.resize(levels, shape[::-1], interpolation=cv2.INTER_LINEAR), True


def _validate_aspect_ratio(shape: tuple[int, ...], mask_shape: tuple[int, ...]) -> None:
    (height, width), (mask_height, mask_width) = shape, mask_shape
    if height == width:
        return  # Most networks resize every image to a square.
    aspect_ratio, mask_aspect_ratio = width / height, mask_width / mask_height
    mismatch, rotated_mismatch = (
        max(ratio, 1 / ratio)
        for ratio in (aspect_ratio / mask_aspect_ratio, aspect_ratio * mask_aspect_ratio)
    )
    sizes = f"the prediction is {width}x{height} and the mask is {mask_width}x{mask_height}"
    is_transposed = (height, width) == (mask_width, mask_height)
    if is_transposed or (
        mismatch > _MIN_ROTATION_FACTOR and rotated_mismatch < min(mismatch, _MAX_ASPECT_RATIO_FACTOR)
    ):
        raise ImageError(f"{sizes}: one of them is rotated by 90 degrees")
    if mismatch > _MAX_ASPECT_RATIO_FACTOR:
        raise ImageError(f"{sizes}: the aspect ratios differ by more than {_MAX_ASPECT_RATIO_FACTOR - 1:.0%}")
