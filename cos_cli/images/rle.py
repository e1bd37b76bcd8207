"""COCO's run-length encoding (RLE): alternating background and foreground runs in column-major order."""

import math
from collections.abc import Sequence

import numpy as np

from cos_cli.errors import CosError

# A compressed string stores each signed integer in 5-bit digits. Bit 6 of a digit is a continuation flag.
# From index 3, the integer is the difference between a run length and the run length two indices earlier.
_ASCII_OFFSET = 48


def encode_rle(
    mask: np.ndarray, shape: tuple[int, int] | None = None, origin: tuple[int, int] = (0, 0)
) -> str:
    """Return the compressed RLE string of `mask`.

    Args:
        mask: The foreground of the whole image or of a crop, shape (h, w), bool.
        shape: (H, W) of the whole image. The default is the shape of `mask`.
        origin: (x, y) of the crop's top-left pixel in the whole image.
    """
    (height, width), (x, y) = shape or mask.shape, origin
    columns = np.zeros((mask.shape[1], height), bool)
    columns[:, y : y + len(mask)] = mask.T
    boundaries = np.flatnonzero(np.diff(columns.ravel(), prepend=False, append=False)) + x * height
    run_lengths = np.diff(boundaries, prepend=0).tolist()
    if trailing_length := width * height - sum(run_lengths):
        run_lengths.append(trailing_length)
    encoded = bytearray()
    for index, run_length in enumerate(run_lengths):
        value = run_length - run_lengths[index - 2] if index > 2 else run_length
        while not -16 <= value < 16:
            encoded.append(_ASCII_OFFSET + (value & 31 | 32))
            value >>= 5
        encoded.append(_ASCII_OFFSET + (value & 31))
    return encoded.decode()


def decode_rle(counts: Sequence[int] | str, shape: tuple[int, int]) -> np.ndarray:
    """Return the bool mask of `shape` (H, W) for `counts`, a list of run lengths or a compressed string."""
    run_lengths = _decompress_counts(counts) if isinstance(counts, str) else counts
    if sum(run_lengths) != math.prod(shape):
        raise CosError(
            f"the run lengths add up to {sum(run_lengths)}, but the image has {math.prod(shape)} pixels"
        )
    if min(run_lengths, default=0) < 0:
        raise CosError(f"the run lengths include the negative value {min(run_lengths)}")
    return np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths).reshape(shape, order="F")


def _decompress_counts(counts: str) -> list[int]:
    run_lengths: list[int] = []
    value = bit_count = 0
    for character in counts:
        has_next_digit, digit = divmod(ord(character) - _ASCII_OFFSET, 32)
        value, bit_count = value | digit << bit_count, bit_count + 5
        if not has_next_digit:
            value -= (digit >= 16) << bit_count
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = bit_count = 0
    return run_lengths
