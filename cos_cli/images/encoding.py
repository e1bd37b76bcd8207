"""Encoding PNG, JPEG and NumPy files whose only metadata identifies the command that wrote them."""

import io
import json
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from isal import isal_zlib
from PIL import Image

from cos_cli.files.atomic import write_bytes
from cos_cli.images import png

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # By channel count.
_PNG_FILTER_UP = 2
_ZLIB_HEADER = b"\x78\x01"
_STORED_BLOCK_HEADER = b"\x00\x01\x00\xfe\xff"  # Starts an uncompressed deflate block of one byte.
_JPEG_HEADER_LENGTH = 20
_MAX_METADATA_LENGTH = 2048


def encode_png(array: np.ndarray, metadata: Mapping[str, str] | None = None) -> bytes:
    """Encode `array`: (H, W) uint8, uint16 or bool, or (H, W, 3 or 4) uint8.

    `metadata` is stored in text chunks. ISA-L is used because libpng with zlib takes longer to
    compress a large mask than the model takes to predict it.
    """
    if array.dtype == bool:
        array = array * np.uint8(255)
    if array.dtype not in (np.uint8, np.uint16):
        raise ValueError(f"array must be bool, uint8 or uint16 for a PNG, not {array.dtype}.")
    height, width = array.shape[:2]
    color_type = _PNG_COLOR_TYPES[array.size // (height * width)]
    rows = np.ascontiguousarray(array, array.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8 * array.itemsize, color_type, 0, 0, 0)),
        *(_build_text_chunk(key, value) for key, value in (metadata or {}).items()),
        (b"IDAT", _compress_rows(rows)),
        (b"IEND", b""),
    ]
    parts = [_PNG_SIGNATURE]
    for chunk_type, payload in chunks:
        checksum = isal_zlib.crc32(payload, isal_zlib.crc32(chunk_type))
        parts += [struct.pack(">I", len(payload)), chunk_type, payload, struct.pack(">I", checksum)]
    return b"".join(parts)


def write_png(path: str | Path, array: np.ndarray, metadata: Mapping[str, str] | None = None) -> None:
    """Write `array` to `path` atomically. See `encode_png`."""
    write_bytes(path, encode_png(array, metadata))


def encode_jpeg(image: Image.Image, metadata: Mapping[str, str], quality: int = 90) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality, comment=json.dumps(metadata))
    return buffer.getvalue()


def encode_npy(array: np.ndarray, metadata: Mapping[str, str]) -> bytes:
    """Encode `array` as `.npy`, followed by `metadata` as a line of JSON, which `numpy.load` ignores."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    buffer.write(b"\n" + json.dumps(metadata).encode())
    return buffer.getvalue()


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata that an encoder of this module stored in `path`, or an empty dictionary.

    Only the offsets that those encoders use are read, so metadata that an editor has moved is ignored.
    """
    try:
        with path.open("rb") as file:
            header = file.read(_MAX_METADATA_LENGTH)
            if header.startswith(_PNG_SIGNATURE):
                return _parse_text_chunks(header[png.HEADER_LENGTH :])
            if header.startswith(b"\xff\xd8") and header[_JPEG_HEADER_LENGTH:].startswith(b"\xff\xfe"):
                (length,) = struct.unpack_from(">H", header, _JPEG_HEADER_LENGTH + 2)
                return dict(json.loads(header[_JPEG_HEADER_LENGTH + 4 : _JPEG_HEADER_LENGTH + 2 + length]))
            if header.startswith(b"\x93NUMPY"):
                file.seek(max(0, path.stat().st_size - _MAX_METADATA_LENGTH))
                return dict(json.loads(file.read().rpartition(b"\n")[2]))
    except OSError, ValueError, TypeError, struct.error:
        pass
    return {}


def _compress_rows(rows: np.ndarray) -> bytes:
    """Return the zlib stream of `rows`, (H, bytes per row) uint8, after PNG's Up filter."""
    # Without a preset dictionary, ISA-L's output depends on the compressor's memory address, and one file in
    # several thousand differs. The first byte is therefore stored uncompressed and used as the dictionary.
    first_byte = bytes([_PNG_FILTER_UP])
    compressor = isal_zlib.compressobj(1, wbits=-15, zdict=first_byte)
    parts, checksum = [_ZLIB_HEADER, _STORED_BLOCK_HEADER, first_byte], isal_zlib.adler32(b"")
    filter_buffer = np.full((64, 1 + rows.shape[1]), _PNG_FILTER_UP, np.uint8)  # Fits in the CPU cache.
    for start in range(0, len(rows), len(filter_buffer)):
        block = rows[start : start + len(filter_buffer)]
        filter_buffer[0, 1:] = block[0] - rows[start - 1] if start else block[0]
        np.subtract(block[1:], block[:-1], out=filter_buffer[1 : len(block), 1:])
        filtered = filter_buffer[: len(block)].reshape(-1).data
        checksum = isal_zlib.adler32(filtered, checksum)
        parts.append(compressor.compress(filtered if start else filtered[1:]))
    return b"".join([*parts, compressor.flush(), struct.pack(">I", checksum)])


def _build_text_chunk(key: str, value: str) -> tuple[bytes, bytes]:
    if value.isascii():
        return b"tEXt", f"{key}\0{value}".encode()
    return b"iTXt", f"{key}\0\0\0\0\0{value}".encode(errors="backslashreplace")


def _parse_text_chunks(chunks: bytes) -> dict[str, str]:
    metadata = {}
    while chunks[4:8] in (b"tEXt", b"iTXt"):
        (length,) = struct.unpack_from(">I", chunks)
        key, *_, value = chunks[8 : 8 + length].decode().split("\0")
        metadata[key] = value
        chunks = chunks[12 + length :]
    return metadata
