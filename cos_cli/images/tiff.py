"""TIFF page selection, and decoding of the sample formats that Pillow truncates or does not support."""

import logging
from contextlib import suppress
from typing import IO

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, PHOTOMETRIC, SAMPLEFORMAT, TiffFile, TiffPage

_GDAL_NODATA_TAG = 42113
_NODATA_SENTINELS = (-9999, -32767, -32768)  # Conventional no-data values of files without that tag.
_MAX_VALID_MAGNITUDE = 1e30  # GIS software also marks no-data with the limits of float32.
_MAX_THUMBNAIL_SIZE = 256
_TIFFFILE_CODECS = (COMPRESSION.WEBP, COMPRESSION.JPEG2000, COMPRESSION.JPEGXL, COMPRESSION.LERC)
_DIRECT_COLOR_SPACES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.CFA)

# tifffile logs each nonstandard tag. Errors that affect the pixels are raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class TifffileImage(Image.Image):
    """The header of a TIFF page that tifffile decodes.

    It has the size, format and EXIF interface of a Pillow image. `decode_array` returns its pixels.
    """

    format = "TIFF"

    def __init__(self, page: TiffPage, file: IO[bytes]) -> None:
        super().__init__()
        self._page = page
        self._size, self._mode = (page.imagewidth, page.imagelength), "F"
        self._exif = Image.Exif()
        self._exif.bigtiff, self._exif.endian = page.parent.is_bigtiff, page.parent.byteorder
        self._exif.load_from_fp(file, page.offset)

    def getexif(self) -> Image.Exif:
        assert self._exif is not None
        return self._exif

    def decode_array(self) -> np.ndarray:
        """Return (H, W) or (H, W, C) in the stored orientation. No-data pixels make it float, with NaN."""
        page = self._page
        pixels = page.asarray(maxworkers=1)
        if "S" in page.axes:
            pixels = np.moveaxis(pixels, page.axes.index("S"), -1)
        if page.photometric == PHOTOMETRIC.PALETTE and page.colormap is not None:
            return page.colormap.T[pixels]
        is_nodata = self._find_nodata(pixels)
        if page.photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = (2**page.bitspersample - 1) - pixels
        elif page.photometric == PHOTOMETRIC.SEPARATED and pixels.dtype.kind == "u":
            reflectance = 1 - pixels / np.float32(2**page.bitspersample - 1)
            pixels = reflectance[..., :3] * reflectance[..., 3:4]
        elif page.photometric not in _DIRECT_COLOR_SPACES:
            raise NotImplementedError(f"{page.bitspersample}-bit {PHOTOMETRIC(page.photometric).name} TIFF")
        if is_nodata.any():
            pixels = np.where(is_nodata, np.float32(np.nan), pixels)
        return pixels[..., [0, 0, 0, 1]] if pixels.shape[2:] == (2,) else pixels

    def _find_nodata(self, pixels: np.ndarray) -> np.ndarray:
        with suppress(TypeError, ValueError), np.errstate(over="ignore"):
            nodata_value = float(self._page.tags.valueof(_GDAL_NODATA_TAG))
            if abs(nodata_value) < _MAX_VALID_MAGNITUDE:
                return pixels == nodata_value
        if pixels.dtype.kind == "u" or pixels.dtype == np.float16:
            return np.zeros((), bool)
        is_nodata = np.abs(pixels) > _MAX_VALID_MAGNITUDE
        if (minimum := np.fmin.reduce(pixels, axis=None)) in _NODATA_SENTINELS:
            is_nodata |= pixels == minimum
        return is_nodata


def open_tiff(file: IO[bytes]) -> tuple[Image.Image, int]:
    """Open the largest page of `file`. Return it with the number of pages, excluding previews."""
    file.seek(0)
    pages = [page.aspage() for page in TiffFile(file).pages]
    if not pages:
        raise OSError("the TIFF file has no readable page")
    page = max(pages, key=lambda page: (not page.is_mask, page.imagewidth * page.imagelength))
    page_count = 1 + sum(other is not page and not _is_preview(other, page) for other in pages)
    if _requires_tifffile(page):
        return TifffileImage(page, file), page_count
    image = Image.open(file, formats=["TIFF"])
    image.seek(pages.index(page))
    return image, page_count


def _requires_tifffile(page: TiffPage) -> bool:
    """Return whether Pillow would truncate the samples of `page`, or does not support its layout or codec."""
    is_uint8 = np.max(page.bitspersample) <= 8 and page.sampleformat == SAMPLEFORMAT.UINT
    is_multiband = page.photometric == PHOTOMETRIC.MINISBLACK and page.samplesperpixel > 2
    return not is_uint8 or is_multiband or page.compression in _TIFFFILE_CODECS


def _is_preview(page: TiffPage, main_page: TiffPage) -> bool:
    """Return whether `page` is a thumbnail, a pyramid level or a transparency mask of `main_page`."""
    if page.is_reduced or page.is_mask:
        return True
    # Many writers do not set the reduced-resolution flag.
    scale = page.imagewidth / main_page.imagewidth
    has_same_aspect_ratio = abs(page.imagelength - scale * main_page.imagelength) <= 2
    is_thumbnail = max(page.imagewidth, page.imagelength) <= _MAX_THUMBNAIL_SIZE
    return scale <= 0.51 and (has_same_aspect_ratio or is_thumbnail)
