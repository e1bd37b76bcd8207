"""Reading and classifying the input files of polarization: transfer function, memory and mosaic pattern."""

from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from cos_cli.images.decoding import ImageError, open_image, wrap_decode_errors
from cos_cli.images.reading import ImageSource, convert_to_grayscale, decode_source

_LOSSY_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF")
_BAND_HEIGHT = 256
_TILE_SIZE = 256
_MIN_CARRIER_POWER_RATIO = 50  # measured: below 5 in ordinary images, above 1,000 in a raw mosaic


class DecodeCost(NamedTuple):
    """Upper bounds on the memory of `read_view`."""

    pixel_count: int
    result_bytes: int
    temporary_bytes: int


def read_view(source: ImageSource) -> np.ndarray:
    """Read `source` as (H, W) luma in its stored dtype. Color is converted in bands, to limit memory."""
    with decode_source(source) as (pixels, _):
        if isinstance(pixels, Image.Image) or pixels.ndim == 2:
            return convert_to_grayscale(pixels)
        tops = range(0, len(pixels), _BAND_HEIGHT)
        return np.vstack([convert_to_grayscale(pixels[top : top + _BAND_HEIGHT]) for top in tops])


def read_mosaic(path: Path) -> np.ndarray:
    """Read `path` as (H, W). Raise ImageError if it is lossy or in color, which a raw mosaic never is."""
    with decode_source(path) as (pixels, header):
        if header is not None and header.format in _LOSSY_FORMATS:
            raise ImageError("not a raw mosaic: lossy compression mixes the pixels of adjacent polarizers")
        if isinstance(pixels, Image.Image):
            pixels = np.asarray(pixels.convert("L" if pixels.mode in ("1", "L", "LA") else "RGB"))
        if pixels.ndim == 2:
            return pixels
        if any((pixels[..., channel] != pixels[..., 0]).any() for channel in (1, 2)):
            raise ImageError("not a raw mosaic, which has a single channel, and not in a set of views")
        return np.ascontiguousarray(pixels[..., 0])


def is_srgb_encoded(source: ImageSource) -> bool:
    """Return whether `source` has a lossy camera format, or declares sRGB in its profile or PNG chunks."""
    if isinstance(source, np.ndarray) or str(source).lower().endswith(".npy"):
        return False
    with nullcontext(source) if isinstance(source, Image.Image) else open_image(source) as image:
        profile = image.info.get("icc_profile") or b""
        # Version 4 profiles store their description in UTF-16.
        description = profile.replace(b"\0", b"").lower()
        if b"linear" in description or image.info.get("gamma") == 1:
            return False
        return (
            image.format in (*_LOSSY_FORMATS, "WEBP")
            or b"srgb" in description
            or "srgb" in image.info
            or abs(image.info.get("gamma", 1) - 1 / 2.2) < 0.01
        )


def estimate_decode_cost(path: Path) -> DecodeCost:
    """Estimate the memory that reading `path` requires, from its header."""
    if path.suffix.lower() == ".npy":
        with wrap_decode_errors(path):
            array = np.squeeze(np.load(path, mmap_mode="r"))
        return DecodeCost(int(np.prod(array.shape[:2])), array.nbytes, 0)
    with open_image(path) as image:
        if image.mode in ("1", "L") or image.format in _LOSSY_FORMATS:
            sample_bytes = 1
        else:
            # The mode does not distinguish 8-bit from 16-bit color, or 32-bit from 64-bit samples.
            sample_bytes = 8 if image.mode in ("I", "F") else 2
        pixel_count = image.width * image.height
        temporary_bytes = 2 * sample_bytes * len(image.getbands())
        return DecodeCost(pixel_count, pixel_count * sample_bytes, pixel_count * temporary_bytes)


def measure_mosaic_contrast(array: np.ndarray) -> float:
    """Return the amplitude of the 2 x 2 pattern in `array` (H, W) relative to the mean, or 0 if it has none.

    The polarizers of a mosaic modulate polarized light at the Nyquist frequency, where an ordinary image
    has no spectral peak. The result is the maximum over a 3 x 3 grid of tiles.
    """
    height, width = (min(length, _TILE_SIZE) // 2 * 2 for length in array.shape)
    if min(height, width) < 8:
        return 0.0
    window = np.outer(np.hanning(height + 1)[:-1], np.hanning(width + 1)[:-1])
    contrast = 0.0
    for top in np.unique(np.linspace(0, array.shape[0] - height, 3, dtype=int)):
        for left in np.unique(np.linspace(0, array.shape[1] - width, 3, dtype=int)):
            tile = np.nan_to_num(array[top : top + height, left : left + width].astype(float), posinf=0)
            power = np.abs(np.fft.fft2(tile * window)) ** 2
            for row, column in ((0, width // 2), (height // 2, 0), (height // 2, width // 2)):
                neighbor_offsets = np.array([-3, -2, 2, 3])
                # An edge spreads its power along an axis, so the neighbors lie on the axis of the peak.
                neighbors = power[
                    row + neighbor_offsets * bool(row), column + neighbor_offsets * bool(column)
                ]
                noise_floor = max(neighbors.mean(), 1e-8 * power[0, 0])
                if power[row, column] > _MIN_CARRIER_POWER_RATIO * noise_floor:
                    contrast = max(contrast, float(np.sqrt(power[row, column] / power[0, 0])))
    return contrast


def has_smooth_structure(array: np.ndarray) -> bool:
    """Return whether adjacent pixels of `array` (H, W) correlate, unlike in a constant or noise image."""
    rows = array[:: max(1, len(array) // _TILE_SIZE)].astype(np.float64)
    return bool(rows.shape[1] > 1 and rows.var() > np.diff(rows).var())
