"""Conversion of integer and floating-point pixels to 8 bits."""

import numpy as np

from cos_cli.images.decoding import ImageError

type ValueRange = tuple[float, float]

_FULL_SCALE_VALUES = (1, 255, 1023, 4095, 16383, 65535)  # Scientific cameras store 10 to 14 bits in 16.
MAX_UNIT_VALUE = 2  # Resampling leaves values of the range [0, 1] slightly above 1.
_MIN_RANGE_FRACTION = 0.25  # A single channel that spans less of its full scale is normalized.
_MAX_SAMPLE_COUNT = 1 << 18
_ROWS_PER_BLOCK = 256  # Bounds the size of the floating-point temporaries.


def convert_to_uint8(pixels: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Map `value_range` (low, high) linearly to [0, 255], with clipping. Non-finite values become 0."""
    low, high = value_range
    converted = np.empty(pixels.shape, np.uint8)
    for start in range(0, len(pixels), _ROWS_PER_BLOCK):
        block = pixels[start : start + _ROWS_PER_BLOCK].astype(np.promote_types(pixels.dtype, np.float32))
        block -= low
        block /= high - low
        block *= 255
        if pixels.dtype.kind == "f":
            np.nan_to_num(block, copy=False, posinf=0, neginf=0)
        converted[start : start + _ROWS_PER_BLOCK] = np.rint(block, out=block).clip(0, 255, out=block)
    return converted


def infer_image_range(pixels: np.ndarray) -> ValueRange:
    """Return the values of `pixels`, (H, W) or (H, W, 3), that represent black and white.

    The range is 0 to the smallest common full-scale value that fits. Signed data, and a single
    channel that spans a small part of that scale, as a radiometric thermal image does, use the
    range of their values instead.
    """
    values = pixels[np.isfinite(pixels)] if pixels.dtype.kind == "f" else pixels
    if values.size == 0:
        raise ImageError("the image has no finite pixel value")
    minimum, maximum = float(values.min()), float(values.max())
    full_scale = next((value for value in _FULL_SCALE_VALUES if maximum <= value * 1.001), maximum)
    if pixels.dtype.kind == "f" and maximum < MAX_UNIT_VALUE:
        full_scale = 1
    is_signed = minimum < -0.2 * abs(maximum)
    is_display_range = full_scale == 1 or (full_scale == 255 and pixels.dtype.kind != "f")
    if is_signed or (not is_display_range and _is_single_channel(pixels)):
        low, high = _compute_inlier_range(values)
        if low < high and (is_signed or high - low < _MIN_RANGE_FRACTION * full_scale):
            return low, high
    return 0, full_scale


def infer_prediction_range(pixels: np.ndarray) -> ValueRange:
    """Return the values of `pixels`, (H, W), that represent the probabilities 0 and 1."""
    minimum, maximum = pixels.min(), pixels.max()
    is_float = pixels.dtype.kind == "f"
    if not (minimum >= 0 and maximum <= (255 if is_float else 65535)):
        raise ImageError(
            f"values from {minimum:g} to {maximum:g} are not probabilities; apply a sigmoid to logits first"
        )
    return 0, 1 if is_float and maximum < MAX_UNIT_VALUE else 255 if maximum <= 255 else 65535


def _is_single_channel(pixels: np.ndarray) -> bool:
    return pixels.ndim == 2 or bool((pixels[::8, ::8] == pixels[::8, ::8, :1]).all())


def _compute_inlier_range(values: np.ndarray) -> ValueRange:
    """Return the minimum and maximum of `values`, excluding defective pixels and untagged no-data."""
    values = values[(values != 0) & (values != 65535)]
    if values.size == 0:
        return 0, 0
    sample = values[:: 1 + values.size // _MAX_SAMPLE_COUNT].astype(np.float64)
    low, high = np.percentile(sample, [0.1, 99.9])
    # The margin retains a small, warm animal that lies beyond the percentiles.
    margin = 3 * (high - low) or np.inf
    inliers = values[(values >= low - margin) & (values <= high + margin)]
    return float(inliers.min()), float(inliers.max())
