"""A ground-truth mask and its geometry, shared by all predictions that are scored against it."""

from functools import cached_property

import cv2
import numpy as np

from cos_cli.errors import CosError

Window = tuple[slice, slice]


class GroundTruth:
    """Wraps an (H, W) boolean mask. Reuse an instance to score several methods on the same image."""

    def __init__(self, mask: np.ndarray) -> None:
        mask = np.asarray(mask)
        if mask.dtype != bool or mask.ndim != 2 or not mask.size:
            raise CosError(
                "The ground truth must be a non-empty boolean array of shape (H, W), such as `mask > 128`. "
                f"Got dtype {mask.dtype} and shape {mask.shape}."
            )
        # Pillow stores True as 255 in arrays from 1-bit images, so normalize the bytes to 0 and 1.
        self.pixels: np.ndarray = (np.ascontiguousarray(mask).view(np.uint8) != 0).view(np.uint8)
        self.shape: tuple[int, int] = mask.shape
        self.area = int(np.count_nonzero(self.pixels))
        self.box = compute_bounding_window(self.pixels)

    @cached_property
    def centroid(self) -> tuple[int, int]:
        """The (row, column) of the foreground centroid, rounded half to even."""
        rows, columns = self.box
        foreground_mask = self.pixels[self.box]
        row_sums = cv2.reduce(foreground_mask, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        column_sums = cv2.reduce(foreground_mask, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
        row_moment = int(row_sums @ np.arange(rows.start, rows.stop))
        column_moment = int(column_sums @ np.arange(columns.start, columns.stop))
        return round(row_moment / self.area), round(column_moment / self.area)

    @property
    def quadrants(self) -> list[Window]:
        """The four S-measure regions. Some are empty if the centroid is on the last row or column."""
        height, width = self.shape
        row, column = (index + 1 for index in self.centroid) if self.area else self.shape
        return [
            (rows, columns)
            for rows in (slice(0, row), slice(row, height))
            for columns in (slice(0, column), slice(column, width))
        ]


def compute_bounding_window(pixels: np.ndarray) -> Window:
    """Return the smallest window that contains all non-zero elements of `pixels`, (H, W) uint8."""
    left, top, width, height = cv2.boundingRect(pixels)
    return slice(top, top + height), slice(left, left + width)


def expand_window(window: Window, margin: int, shape: tuple[int, ...]) -> Window:
    """Return `window` expanded by `margin` pixels in each direction and clipped to `shape`."""
    rows, columns = window
    return (
        slice(max(rows.start - margin, 0), min(rows.stop + margin, shape[0])),
        slice(max(columns.start - margin, 0), min(columns.stop + margin, shape[1])),
    )
