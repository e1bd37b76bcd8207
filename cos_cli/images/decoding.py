"""Opening image files, reading their headers and EXIF data, and selecting a decoder from the header."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import PREFIXES as TIFF_SIGNATURES
from PIL.TiffImagePlugin import TiffImageFile

from cos_cli.errors import CosError
from cos_cli.images import jpeg, png

ImageSource = str | Path | Image.Image | np.ndarray

MAX_PIXELS = 256_000_000
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 1_000_000} megapixels"
_HIGH_BIT_DEPTH_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
# Each transpose as (swap the axes, then row step, column step), in the order of EXIF orientations 2 to 8.
_TRANSPOSE_STEPS = {
    Image.Transpose.FLIP_LEFT_RIGHT: (False, 1, -1),
    Image.Transpose.ROTATE_180: (False, -1, -1),
    Image.Transpose.FLIP_TOP_BOTTOM: (False, -1, 1),
    Image.Transpose.TRANSPOSE: (True, 1, 1),
    Image.Transpose.ROTATE_270: (True, 1, -1),
    Image.Transpose.TRANSVERSE: (True, -1, -1),
    Image.Transpose.ROTATE_90: (True, -1, 1),
}
_TRANSPOSE_BY_ORIENTATION = dict(enumerate(_TRANSPOSE_STEPS, start=2))

# Pillow's default limit is below the resolution of medium-format cameras. `open_image` enforces MAX_PIXELS.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
# malloc releases blocks of this size when they are freed. With smaller blocks, each thread retains an image.
Image.core.set_block_size(64 << 20)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Many cameras write malformed EXIF data, which does not affect the pixels.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class ImageError(CosError):
    """An image is unreadable or invalid. `reason` is the message without the path."""

    def __init__(self, reason: str, path: str | Path | None = None) -> None:
        super().__init__(reason if path is None else f"{path}: {reason}")
        self.reason = reason


@contextmanager
def wrap_decode_errors(source: ImageSource | None) -> Iterator[None]:
    """Convert any exception in the block to an ImageError, which names `source` if that is a path."""
    path = source if isinstance(source, str | Path) else None
    try:
        yield
    except ImageError as error:
        raise type(error)(error.reason, path) from error.__cause__
    except Image.DecompressionBombError as error:
        raise ImageError(_TOO_LARGE, path) from error
    except UnidentifiedImageError as error:
        raise ImageError("not a readable JPEG, PNG, TIFF, WebP, BMP, HEIC or AVIF image", path) from error
    except NotImplementedError as error:
        raise ImageError(f"unsupported format: {error}", path) from error
    except MemoryError as error:
        raise ImageError("not enough memory to decode the image", path) from error
    except Exception as error:  # Decoders raise nearly every built-in exception type on corrupt data.
        reason = getattr(error, "strerror", None) or f"damaged image: {str(error).strip()}"
        raise ImageError(reason, path) from error


@contextmanager
def open_image(path: str | Path) -> Iterator[Image.Image]:
    """Yield the header of the image at `path`, identified by content. `decode_pixels` decodes it."""
    with wrap_decode_errors(path), Path(path).open("rb") as file:
        image, frame_count = _open_file(file)
        if image.width * image.height > MAX_PIXELS:
            raise ImageError(f"{image.width} x {image.height} pixels is {_TOO_LARGE}")
        if frame_count > 1:
            unit = "page" if image.format == "TIFF" else "frame"
            raise ImageError(f"the file has {frame_count} {unit}s; save each {unit} as a separate file")
        yield image


def _open_file(file: IO[bytes]) -> tuple[Image.Image, int]:
    """Return the main image of `file` and the number of independent pages or frames."""
    signature = file.read(12)
    if not signature:
        raise ImageError("the file is empty")
    if signature.startswith(tuple(TIFF_SIGNATURES)):
        from cos_cli.images.tiff import open_tiff

        return open_tiff(file)
    formats = ["JPEG", "PNG", "BMP", "PPM", "GIF", "WEBP"]
    if signature[4:8] == b"ftyp":
        import pillow_heif

        pillow_heif.register_heif_opener(thumbnails=False)
        formats = ["AVIF", "HEIF"]
    image = Image.open(file, formats=formats)
    if isinstance(image, PngImageFile):
        png.read_trailing_metadata(image, file)
    # MPO and HEIF files designate a primary image. The others are previews, gain maps or stereo views.
    return image, 1 if image.format in ("MPO", "HEIF") else getattr(image, "n_frames", 1)


def decode_pixels(image: Image.Image, is_caller_owned: bool = False) -> Image.Image | np.ndarray:
    """Decode `image` with the decoder that its header requires, and apply its EXIF orientation.

    Args:
        image: A header from `open_image`, or a Pillow image.
        is_caller_owned: Whether `image` was opened outside this package. Only Pillow decodes such an image.

    Returns:
        An array, (H, W), (H, W, 3) or (H, W, 4), for high bit depths, grayscale PNG and `TifffileImage`.
        Otherwise a Pillow image with at most 8 bits per sample.
    """
    transpose = get_exif_transpose(image)
    if not is_caller_owned:
        if hasattr(image, "decode_array"):
            return _transpose_array(validate_array(image.decode_array()), transpose)
        if isinstance(image, PngImageFile) and (png.is_16_bit_color(image) or png.is_opaque_grayscale(image)):
            return _transpose_array(png.decode_png(image), transpose)
        if isinstance(image, JpegImageFile):
            jpeg.load_jpeg(image)
    image.load()
    if image.mode in _HIGH_BIT_DEPTH_MODES:
        pixels = np.asarray(image)
        return _transpose_array(pixels.astype(pixels.dtype.newbyteorder("=")), transpose)
    return image if transpose is None else image.transpose(transpose)


def _transpose_array(pixels: np.ndarray, transpose: Image.Transpose | None) -> np.ndarray:
    if transpose is None:
        return pixels
    swaps_axes, row_step, column_step = _TRANSPOSE_STEPS[transpose]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if swaps_axes else pixels)[::row_step, ::column_step])


def validate_array(array: np.ndarray) -> np.ndarray:
    """Return `array` as (H, W), (H, W, 3) or (H, W, 4). Raise ImageError for any other shape or dtype."""
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.kind not in "buif":
        raise ImageError(f"expected an array of numbers, not of {array.dtype}")
    if array.size == 0 or not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))):
        raise ImageError(f"expected an array of shape (H, W), (H, W, 3) or (H, W, 4), not {array.shape}")
    return array


def _read_exif(image: Image.Image) -> Image.Exif:
    try:
        # The PNG plugin's override decodes every pixel. `open_image` has already read all of the metadata.
        return Image.Image.getexif(image) if isinstance(image, PngImageFile) else image.getexif()
    except SyntaxError, ValueError, OSError:
        return Image.Exif()


def get_exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the transpose from the decoded orientation of `image` to its display orientation, if any."""
    if isinstance(image, TiffImageFile):  # Pillow's TIFF decoder applies the orientation.
        return None
    return _TRANSPOSE_BY_ORIENTATION.get(_read_exif(image).get(ExifTags.Base.Orientation, 1))


def get_display_size(image: Image.Image) -> tuple[int, int]:
    """Return (width, height) of `image` after its EXIF orientation is applied."""
    transpose = get_exif_transpose(image)
    swaps_axes = transpose is not None and _TRANSPOSE_STEPS[transpose][0]
    return (image.height, image.width) if swaps_axes else image.size


def read_capture_time(image: Image.Image) -> str | None:
    """Return the EXIF capture time of `image` in ISO 8601, with the UTC offset if one is recorded."""
    exif = _read_exif(image)
    try:
        tags = {**exif, **exif.get_ifd(ExifTags.IFD.Exif)}
    except SyntaxError, ValueError, OSError:
        return None
    utc_offset = str(tags.get(ExifTags.Base.OffsetTimeOriginal, "")).strip("\0 :")
    for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.DateTimeDigitized, ExifTags.Base.DateTime):
        timestamp = str(tags.get(tag, "")).strip("\0 ").replace(":", "-", 2)
        for candidate in (timestamp + utc_offset, timestamp):
            try:
                return datetime.fromisoformat(candidate).isoformat()
            except ValueError:
                continue
    return None
