"""Detection of truncated and zero-filled JPEG data.

When the compressed data ends at a marker, libjpeg fills the remaining blocks with gray and issues
a warning, which Pillow discards. When the data ends without a marker, Pillow raises an error. A
single-scan file is therefore decoded without its end-of-image marker, so that the decoder itself
verifies that the data covers every block, and no second pass is needed.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

_SEQUENTIAL_FRAMES = (0xC0, 0xC1)  # The start-of-frame markers of Huffman-coded DCT images.
_PROGRESSIVE_FRAME = 0xC2
_FIRST_RESTART, _LAST_RESTART = 0xD0, 0xD7
_END_OF_IMAGE, _START_OF_SCAN = 0xD9, 0xDA
_COEFFICIENT_COUNT = 64
_READ_AHEAD_PADDING = bytes(16)  # libjpeg reads up to 8 bytes beyond the last block.
_ZERO_RUN_LENGTH = 256
_SURPLUS_LENGTH = 64


@dataclass(frozen=True)
class _Segment:
    marker: int
    payload: bytes
    end_offset: int  # The offset of the first byte after `payload`.


def load_jpeg(image: JpegImageFile) -> None:
    """Decode the pixels of `image`, and raise OSError if its compressed data is incomplete."""
    assert image.fp is not None
    image.fp.seek(0)
    content = image.fp.read()
    marker_offsets, restart_offsets = _find_markers(content)
    frame_marker, scans = None, []
    for segment in _iterate_segments(content, marker_offsets):
        if segment.marker in (*_SEQUENTIAL_FRAMES, _PROGRESSIVE_FRAME):
            frame_marker = segment.marker
        elif segment.marker == _START_OF_SCAN:
            scans.append(segment)
            start = segment.end_offset
            end = _get_next_offset(marker_offsets, start, default=len(content))
            if frame_marker == _PROGRESSIVE_FRAME:
                # An initial AC scan run-length encodes uniform regions, so its valid data has no zero runs.
                first_coefficient, _, bit_positions = segment.payload[-3:]
                if first_coefficient > 0 and bit_positions >> 4 == 0 and _has_zero_run(content, start, end):
                    raise OSError(f"the JPEG data is zero-filled in scan {len(scans)}")
            elif frame_marker in _SEQUENTIAL_FRAMES and segment.payload[0] == image.layers:
                _validate_restarts(
                    content, restart_offsets[slice(*restart_offsets.searchsorted([start, end]))]
                )
                end = _trim_zero_fill(content, start, end)
                _decode_content(image, _replace_end_marker(content, end))
                return
    if frame_marker is not None:
        _validate_scans(scans, image.layers, is_progressive=frame_marker == _PROGRESSIVE_FRAME)
    _decode_content(image, content)


def _decode_content(image: JpegImageFile, content: bytes) -> None:
    image.fp, image.decodermaxblock = io.BytesIO(content), len(content)
    image.load()


def _replace_end_marker(content: bytes, end: int) -> bytes:
    return b"".join([memoryview(content)[:end], _READ_AHEAD_PADDING])


def _find_markers(content: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted offsets of the segment markers and of the restart markers in `content`."""
    values = np.frombuffer(content, np.uint8)
    offsets = np.flatnonzero(values[:-1] == 0xFF)
    codes = values[offsets + 1]
    is_restart = (codes >= _FIRST_RESTART) & (codes <= _LAST_RESTART)
    return offsets[(codes != 0) & (codes != 0xFF) & ~is_restart], offsets[is_restart]


def _get_next_offset(offsets: np.ndarray, start: int, default: int) -> int:
    index = offsets.searchsorted(start)
    return int(offsets[index]) if index < len(offsets) else default


def _iterate_segments(content: bytes, marker_offsets: np.ndarray) -> Iterator[_Segment]:
    """Yield the segments of the first image in `content`. Thumbnails inside a segment are skipped."""
    end = 2  # The length of the start-of-image marker.
    while (offset := _get_next_offset(marker_offsets, end, default=-1)) >= 0:
        if content[offset + 1] == _END_OF_IMAGE:
            return
        end = offset + 2 + int.from_bytes(content[offset + 2 : offset + 4])
        yield _Segment(content[offset + 1], content[offset + 4 : end], end)


def _validate_restarts(content: bytes, restart_offsets: np.ndarray) -> None:
    indices = np.frombuffer(content, np.uint8)[restart_offsets + 1] - _FIRST_RESTART
    if (indices != np.arange(len(indices)) % 8).any():
        raise OSError("JPEG restart markers are out of sequence, so part of the data is missing")


def _validate_scans(scans: list[_Segment], component_count: int, is_progressive: bool) -> None:
    """Raise OSError unless `scans` supply the last bit of every coefficient of every component."""
    coefficients: set[tuple[int, int]] = set()
    for scan in scans:
        first, last, bit_positions = scan.payload[-3:] if is_progressive else (0, _COEFFICIENT_COUNT - 1, 0)
        if bit_positions & 0x0F == 0:
            component_ids = scan.payload[1:-3:2]
            coefficients.update(
                (component_id, index) for component_id in component_ids for index in range(first, last + 1)
            )
    if len(coefficients) < component_count * _COEFFICIENT_COUNT:
        raise OSError(f"the JPEG data is truncated in scan {len(scans)}")


def _trim_zero_fill(content: bytes, start: int, end: int) -> int:
    """Return the end offset of the scan data `content[start:end]`, excluding any zero padding.

    A long run of zeros is padding after the last block, the valid code of a uniform region, or lost
    data. Lost data decodes to the wrong number of blocks: a surplus raises OSError here, and a
    deficit raises it in the decoder.
    """
    if not _has_zero_run(content, start, end):
        return end
    trimmed_end = len(content[:end].rstrip(b"\0"))
    if trimmed_end < end and _covers_all_blocks(content, trimmed_end):
        end = trimmed_end
    if _has_zero_run(content, start, end) and _covers_all_blocks(content, end - _SURPLUS_LENGTH):
        raise OSError(
            f"the JPEG data is zero-filled from byte {content.find(bytes(_ZERO_RUN_LENGTH), start)}"
        )
    return end


def _has_zero_run(content: bytes, start: int, end: int) -> bool:
    if end - start < _ZERO_RUN_LENGTH:
        return False
    # Every run contains one of the sampled words, so most files need no full search.
    sampled_words = np.frombuffer(content, np.uint64, (end - start) // 8, start)[:: _ZERO_RUN_LENGTH // 16]
    return not sampled_words.all() and content.find(bytes(_ZERO_RUN_LENGTH), start, end) >= 0


def _covers_all_blocks(content: bytes, end: int) -> bool:
    try:
        with Image.open(io.BytesIO(_replace_end_marker(content, end)), formats=["JPEG"]) as image:
            image.draft(None, (1, 1))
            image.load()
    except OSError:
        return False
    return True
