"""The geometric relation between a mask or map and its image, as displayed with EXIF orientation applied."""

from enum import Enum, auto
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cos_cli.datasets.edges import compute_edge_map
from cos_cli.images.decoding import get_exif_transpose, open_image
from cos_cli.images.reading import DecodedImage

# Masks of published datasets such as NC4K differ from their images by a few percent in aspect ratio.
ASPECT_RATIO_TOLERANCE = 0.05
_CONTRAST_MARGIN = 1.2  # the ratio by which a boundary contrast must be higher to count as evidence
_AXIS_SWAPPING_TRANSPOSES = {
    Image.Transpose.ROTATE_90,
    Image.Transpose.ROTATE_270,
    Image.Transpose.TRANSPOSE,
    Image.Transpose.TRANSVERSE,
}


class Alignment(Enum):
    EXACT = auto()
    SCALED = auto()  # the image's aspect ratio at another resolution
    EXIF_IGNORED = auto()  # drawn on the stored pixels, by a tool that ignored the EXIF orientation
    EXIF_LIKELY_IGNORED = auto()  # the size fits both orientations; the boundary favors the stored pixels
    EXIF_UNVERIFIED = auto()  # the size fits both orientations; the boundary favors neither
    ROTATED_90 = auto()  # width and height are swapped, and no EXIF orientation gives the direction
    ASPECT_MISMATCH = auto()


def classify_alignment(
    array: np.ndarray, image: DecodedImage, image_path: Path, ignores_exif: bool = False
) -> Alignment:
    """Return how `array`, shape (H, W), aligns with `image`, which was read from `image_path`.

    Args:
        array: A map, or a bool mask. The boundary of a mask is also compared with the image gradient.
        ignores_exif: Whether `array` is known to be drawn on the stored pixels.
    """
    height, width = array.shape
    errors = [_compute_aspect_ratio_error(size, image.size) for size in ((width, height), (height, width))]
    rounding_tolerance = max(0.01, 1 / min(width, height, *image.size))
    # For a nearly square image, a match within rounding outranks a match within the full tolerance.
    tolerance = rounding_tolerance if min(errors) <= rounding_tolerance else ASPECT_RATIO_TOLERANCE
    fits_directly, fits_swapped = (error <= tolerance for error in errors)
    transpose = _read_exif_transpose(image_path)
    if transpose is not None and (fits_swapped if transpose in _AXIS_SWAPPING_TRANSPOSES else fits_directly):
        if ignores_exif or not fits_directly:
            return Alignment.EXIF_IGNORED
        if array.dtype == bool and not np.array_equal(
            array, transposed := transpose_to_display(array, image_path)
        ):
            contrast, transposed_contrast = (
                _compute_boundary_contrast(mask, image) for mask in (array, transposed)
            )
            if transposed_contrast > _CONTRAST_MARGIN * contrast:
                return Alignment.EXIF_LIKELY_IGNORED
            if contrast <= _CONTRAST_MARGIN * transposed_contrast:
                return Alignment.EXIF_UNVERIFIED
    if fits_directly:
        return Alignment.EXACT if (width, height) == image.size else Alignment.SCALED
    return Alignment.ROTATED_90 if fits_swapped else Alignment.ASPECT_MISMATCH


def transpose_to_display(array: np.ndarray, image_path: Path) -> np.ndarray:
    """Apply the EXIF orientation of the image at `image_path` to `array`, shape (H, W)."""
    transpose = _read_exif_transpose(image_path)
    return array if transpose is None else np.array(Image.fromarray(array).transpose(transpose))


def resize_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `mask`, (H, W) bool, to `size`, (width, height)."""
    return np.array(Image.fromarray(mask * np.uint8(255)).resize(size, Image.Resampling.BILINEAR)) > 127


def format_sizes(array: np.ndarray, image: DecodedImage) -> str:
    return f"{array.shape[1]}x{array.shape[0]} and the image is {image.size[0]}x{image.size[1]}"


def _read_exif_transpose(path: Path) -> Image.Transpose | None:
    with open_image(path) as image:
        return get_exif_transpose(image)


def _compute_aspect_ratio_error(first: tuple[int, int], second: tuple[int, int]) -> float:
    """Return the relative difference between the aspect ratios of two (width, height) sizes."""
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1)


def _compute_boundary_contrast(mask: np.ndarray, image: DecodedImage) -> float:
    """Return the mean gradient of `image` along the boundary of `mask`."""
    height, width = image.pixels.shape[:2]
    boundary = compute_edge_map(resize_mask(mask, (width, height)))
    gradient = cv2.morphologyEx(image.pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return float(gradient[boundary].mean()) if boundary.any() else 0.0
