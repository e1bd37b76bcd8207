"""Reading RGB and single-channel images from files, Pillow images and NumPy arrays."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from cos_cli.images.bit_depth import convert_to_uint8, infer_image_range
from cos_cli.images.decoding import (
    ImageError,
    ImageSource,
    decode_pixels,
    get_display_size,
    get_exif_transpose,
    open_image,
    read_capture_time,
    validate_array,
    wrap_decode_errors,
)

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])  # ITU-R BT.601, as in Pillow and OpenCV.


@dataclass(frozen=True)
class DecodedImage:
    pixels: np.ndarray  # (h, w, 3) uint8 RGB in display orientation, possibly downscaled
    size: tuple[int, int]  # (width, height) at full resolution, in display orientation
    taken_at: str | None = None  # The capture time in ISO 8601


def read_image(source: ImageSource, min_decode_size: int | None = None) -> DecodedImage:
    """Read `source` as 8-bit RGB in display orientation, without its alpha channel.

    The image is downscaled by 2, 4 or 8 if its width and height then remain at least
    `min_decode_size`. A JPEG is downscaled by its decoder. Other formats are averaged over the
    same blocks, so a model's input does not depend on the file format.
    """
    if isinstance(source, np.ndarray):
        source = convert_to_rgb(validate_array(source))
    with _open_source(source) as image:
        size, capture_time, stored_width = get_display_size(image), read_capture_time(image), image.width
        max_factor = min(size) // min_decode_size if min_decode_size else 1
        factor = next((factor for factor in (8, 4, 2) if factor <= max_factor), 1)
        if factor > 1 and image is not source:
            # A transpose would move a JPEG's partial edge blocks to the origin and shift all other pixels.
            draft_factor = math.gcd(factor, *size) if get_exif_transpose(image) is not None else factor
            image.draft(None, (image.width // draft_factor, image.height // draft_factor))
            factor //= round(stored_width / image.width)
        rgb_image = convert_to_rgb(decode_pixels(image, is_caller_owned=image is source))
        return DecodedImage(
            np.array(rgb_image.reduce(factor) if factor > 1 else rgb_image), size, capture_time
        )


def read_grayscale(source: ImageSource) -> np.ndarray:
    """Read `source` as (H, W) in its stored dtype. A TIFF with no-data pixels is float, with NaN."""
    with decode_source(source) as (pixels, _):
        return convert_to_grayscale(pixels)


def read_image_size(path: str | Path) -> tuple[int, int]:
    """Return (width, height) of the image at `path` in display orientation, from its header."""
    if _is_npy_path(path):
        height, width = _load_npy(path).shape[:2]
        return width, height
    with open_image(path) as image:
        return get_display_size(image)


@contextmanager
def decode_source(source: ImageSource) -> Iterator[tuple[Image.Image | np.ndarray, Image.Image | None]]:
    """Yield the pixels of `source`, as `decode_pixels` returns them, and its header (None for an array).

    An exception in the block becomes an ImageError that names `source`.
    """
    if isinstance(source, np.ndarray):
        yield validate_array(source), None
    elif isinstance(source, str | Path) and _is_npy_path(source):
        with wrap_decode_errors(source):
            yield _load_npy(source), None
    else:
        with _open_source(source) as image:
            yield decode_pixels(image, is_caller_owned=image is source), image


def convert_to_rgb(pixels: Image.Image | np.ndarray) -> Image.Image:
    """Convert the result of `decode_pixels` to an 8-bit RGB image."""
    if isinstance(pixels, np.ndarray):
        array = pixels[..., :3] if pixels.ndim == 3 else pixels
        if array.dtype != np.uint8:
            array = convert_to_uint8(array, infer_image_range(array))
        image = Image.fromarray(array)
    elif pixels.mode == "CMYK" and pixels.info.get("icc_profile"):
        image = _apply_cmyk_profile(pixels)
    else:
        # Pillow warns if a palette with transparency is converted directly to RGB.
        image = pixels.convert("RGBA") if pixels.mode == "P" else pixels
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_to_grayscale(pixels: Image.Image | np.ndarray) -> np.ndarray:
    """Convert the result of `decode_pixels` to (H, W) luma of the same dtype. Bool becomes 0 or 255."""
    if isinstance(pixels, Image.Image):
        return np.array(pixels if pixels.mode == "L" else convert_to_rgb(pixels).convert("L"))
    if pixels.ndim == 3:
        rounding_offset = 0.5 if pixels.dtype.kind in "ui" else 0
        pixels = (pixels[..., :3] @ _LUMA_WEIGHTS + rounding_offset).astype(pixels.dtype)
    return pixels * np.uint8(255) if pixels.dtype == bool else pixels


def _apply_cmyk_profile(image: Image.Image) -> Image.Image:
    from PIL import ImageCms

    # Editors leave RGB profiles in CMYK files. Pillow's default conversion is used for those files.
    with suppress(ImageCms.PyCMSError, OSError):
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"]))
        return (
            ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
            or image
        )
    return image


@contextmanager
def _open_source(source: str | Path | Image.Image) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        with wrap_decode_errors(None):
            yield source
    elif isinstance(source, str | Path):
        with open_image(source) as image:
            yield image
    else:
        raise ImageError(f"expected a path, a PIL image or a NumPy array, not {type(source).__name__}")


def _is_npy_path(path: str | Path) -> bool:
    return str(path).lower().endswith(".npy")


def _load_npy(path: str | Path) -> np.ndarray:
    with wrap_decode_errors(path):
        return validate_array(np.squeeze(np.load(path, allow_pickle=False)))
