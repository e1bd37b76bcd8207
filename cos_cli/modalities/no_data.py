"""Detection of the sentinel values that sensors and GIS software store for invalid pixels."""

import numpy as np

_SATURATION_VALUES = (1023, 4095, 16383, 32767, 65535, 2**31 - 1, 2**32 - 1)
_NO_DATA_VALUES = (-32768, -32767, -99999, -9999, -999)
_MAX_MAGNITUDE = 1e30  # the limits of float32 and float64 are common no-data values
_MAJORITY_GAP_RATIO = 10


def find_invalid_pixels(values: np.ndarray, zero_is_no_data: bool) -> tuple[np.ndarray, np.ndarray]:
    """Find the pixels that must not contribute to the value range of a map.

    Args:
        values: Stored values, shape (H, W), any numeric dtype. An 8-bit map has no sentinel values.
        zero_is_no_data: Whether 0 is a candidate sentinel value.

    Returns:
        The no-data mask and the saturation mask, each (H, W) bool.
    """
    no_data, saturated = np.zeros(values.shape, bool), np.zeros(values.shape, bool)
    if values.itemsize == 1:
        return no_data, saturated
    if values.dtype.kind == "f":
        no_data = ~(np.abs(values) < np.float64(_MAX_MAGNITUDE))
    if no_data.all():
        return no_data, saturated
    finite_values = values[~no_data]
    lowest, highest = finite_values.min().item(), finite_values.max().item()
    candidates = {value for value in (*_NO_DATA_VALUES, -1) if value == lowest}
    candidates |= {value for value in (*_SATURATION_VALUES, 9999) if value == highest}
    if zero_is_no_data and lowest <= 0:
        candidates.add(0)
    measurements = finite_values[~np.isin(finite_values, list(candidates))] if candidates else finite_values
    if not candidates or not measurements.size:
        return no_data, saturated
    low, high = measurements.min().item(), measurements.max().item()
    for candidate in candidates:
        pixels = values == candidate
        # A candidate is a sentinel only if it is an outlier. The background of a map that is already
        # normalized can be exactly 0, so a value that covers most of the map requires a wider gap.
        min_gap = (high - low) * (_MAJORITY_GAP_RATIO if pixels.mean() > 0.5 else 1)
        if candidate < 0 < low or (high > low and max(low - candidate, candidate - high) > min_gap):
            (saturated if candidate in _SATURATION_VALUES else no_data)[pixels] = True
    return no_data, saturated
