"""Reading and writing the single-channel maps of auxiliary modalities."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from cos_cli.errors import CosError
from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import encode_npy, encode_png
from cos_cli.images.reading import ImageSource, read_grayscale
from cos_cli.modalities.hole_filling import fill_holes
from cos_cli.modalities.no_data import find_invalid_pixels
from cos_cli.modalities.specs import get_modality_spec

MAP_DTYPES: dict[str, np.dtype] = {"png8": np.dtype("u1"), "png16": np.dtype("u2"), "npy": np.dtype("f4")}


def read_map(source: ImageSource, modality: str, far_bright: bool = False) -> np.ndarray:
    """Read a map and min-max normalize it over its valid pixels.

    Args:
        source: Path, PIL image or array, in any unit and bit depth.
        modality: Key of `MODALITY_SPECS`. It selects the invalid-pixel rule.
        far_bright: Whether to invert the polarity, as a map of distances requires.

    Returns:
        Shape (H, W), float32 in [0, 1]. A constant map is all zero.
    """
    spec, stored_values = get_modality_spec(modality), read_grayscale(source)
    no_data, saturated = find_invalid_pixels(stored_values, spec.zero_is_no_data)
    if no_data.all():
        raise ImageError("the map has no finite value", source if isinstance(source, str | Path) else None)
    invalid = no_data | saturated
    values = np.where(no_data, 0, stored_values).astype(np.float32, copy=False)
    if spec.fills_holes:
        valid_values = values = fill_holes(values, invalid)
    else:
        valid_values = values[~invalid]
    low, high = float(valid_values.min()), float(valid_values.max())
    if high == low:
        return np.zeros_like(values)
    normalized = np.clip((high - values if far_bright else values - low) / np.float32(high - low), 0, 1)
    if not spec.fills_holes:
        normalized[no_data] = 0
    return normalized


def get_map_suffix(map_format: str) -> str:
    """Return the file extension of `map_format`, or raise CosError if the format is unknown."""
    if map_format not in MAP_DTYPES:
        raise CosError(f"Unknown format {map_format!r}. Choose from {', '.join(MAP_DTYPES)}.")
    return ".npy" if map_format == "npy" else ".png"


def encode_map(values: np.ndarray, map_format: str, metadata: Mapping[str, str]) -> bytes:
    """Encode `values` (H, W), float32 in [0, 1] or from `quantize_map`, as a file with `metadata`."""
    if map_format == "npy":
        return encode_npy(values, metadata)
    return encode_png(quantize_map(values, map_format) if values.dtype.kind == "f" else values, metadata)


def quantize_map(values: np.ndarray, map_format: str) -> np.ndarray:
    """Convert `values` (H, W), float32 in [0, 1], to `MAP_DTYPES[map_format]`."""
    if map_format == "png8":
        return cv2.convertScaleAbs(values, alpha=255)
    return np.rint(values * 65535).astype(np.uint16) if map_format == "png16" else values


def decode_map(path: Path) -> np.ndarray:
    """Read the output of `encode_map` from `path`, as (H, W) float32 without normalization."""
    values = read_grayscale(path)
    return values if values.dtype.kind == "f" else values / np.float32(np.iinfo(values.dtype).max)
