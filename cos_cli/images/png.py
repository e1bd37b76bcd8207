"""PNG metadata that follows the pixel data, and the PNG types that OpenCV decodes."""

import os
import struct
from contextlib import suppress
from typing import IO

import cv2
import numpy as np
from PIL import PngImagePlugin
from PIL.PngImagePlugin import PngImageFile

HEADER_LENGTH = 33  # The signature and the IHDR chunk.
_CHUNK_HEADER = struct.Struct(">I4s")  # The payload length and the chunk type.
_CRC_LENGTH = 4
_END_CHUNK = b"\0\0\0\0IEND\xaeB`\x82"
_TAIL_LENGTH = 66_000  # Longer than the IDAT chunks of common encoders.
_METADATA_CHUNK_TYPES = (b"eXIf", b"tEXt", b"zTXt", b"iTXt")

# The XMP history of an image editor can exceed Pillow's default limit of 1 MB per chunk.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)


def read_trailing_metadata(image: PngImageFile, file: IO[bytes]) -> None:
    """Add the EXIF and text chunks that follow the pixel data to `image.info`, without decoding pixels."""
    if not image.tile or image.png is None or _ends_with_pixel_data(file):
        return
    offset = image.tile[0].offset - _CHUNK_HEADER.size
    with suppress(struct.error):  # The decoder reports a truncated file.
        while True:
            file.seek(offset)
            length, chunk_type = _CHUNK_HEADER.unpack(file.read(_CHUNK_HEADER.size))
            if chunk_type == b"IEND" or not chunk_type.isalpha():
                break
            if chunk_type in _METADATA_CHUNK_TYPES:
                image.png.call(chunk_type, offset + _CHUNK_HEADER.size, length)
            offset += _CHUNK_HEADER.size + length + _CRC_LENGTH
    image.info.update(image.png.im_info)


def _ends_with_pixel_data(file: IO[bytes]) -> bool:
    """Return whether the last chunk before IEND is an IDAT chunk within `_TAIL_LENGTH` bytes of the end."""
    file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_LENGTH))
    tail = file.read()
    type_offset = tail.rfind(b"IDAT")
    length = int.from_bytes(tail[type_offset - 4 : type_offset])
    return type_offset >= 4 and tail[type_offset + 4 + length + _CRC_LENGTH :] == _END_CHUNK


def is_16_bit_color(image: PngImageFile) -> bool:
    """Return whether `image` is 16-bit color, which Pillow truncates to 8 bits."""
    return bool(image.tile) and image.tile[0].args in ("RGB;16B", "RGBA;16B", "LA;16B")


def is_opaque_grayscale(image: PngImageFile) -> bool:
    """Return whether `image` is 8-bit grayscale, as most masks are. OpenCV decodes it without the GIL."""
    return bool(image.tile) and image.tile[0].args == "L" and not image.has_transparency_data


def decode_png(image: PngImageFile) -> np.ndarray:
    """Decode `image` with OpenCV, as (H, W), RGB (H, W, 3) or RGBA (H, W, 4), in its stored orientation."""
    assert image.fp is not None
    image.fp.seek(0)
    content = memoryview(image.fp.read())
    start = end = image.tile[0].offset - _CHUNK_HEADER.size
    while content[end + 4 : end + 8] == b"IDAT":
        end += _CHUNK_HEADER.size + int.from_bytes(content[end : end + 4]) + _CRC_LENGTH
    if end > len(content):
        raise OSError("image file is truncated")
    # Ancillary chunks are removed, because libpng prints a warning for each nonstandard color profile.
    critical_chunks = b"".join([content[:HEADER_LENGTH], content[start:end], _END_CHUNK])
    pixels = cv2.imdecode(np.frombuffer(critical_chunks, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise OSError("the PNG pixel data is corrupt")
    if pixels.ndim == 2:
        return pixels
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB if pixels.shape[2] == 3 else cv2.COLOR_BGRA2RGBA)
