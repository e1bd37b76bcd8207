"""The segmentation result of an image: mask, presence score, bounding box and instances."""

from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.images.encoding import write_png
from cos_cli.images.reading import DecodedImage, ImageSource, read_image
from cos_cli.results.visualization import Box, binarize_mask, crop_boxes, draw_overlay, make_cutout

_STEPS_PER_LOGIT = 512
_STRIP_WIDTH = 256
_MIN_AREA_RATIO = 0.02  # relative to the area of the largest instance
_HALF_PROBABILITY = 127


@dataclass(frozen=True, eq=False)
class Instance:
    """A connected component of the binarized mask."""

    box: Box
    score: float  # mean probability of its pixels
    region: np.ndarray = field(repr=False)  # (y1 - y0, x1 - x0) bool


@dataclass(eq=False)
class Segmentation:
    """The result for an image. `mask` is computed on first access.

    `mask` does not depend on `found`. Everything derived from it (`area`, `box`, `objects`, `overlay`,
    `cutout` and `crops`) is empty unless `found` is true.
    """

    logits: np.ndarray = field(repr=False)  # (h, w) float32, at the model's resolution
    score: float  # calibrated probability that the image contains an object
    found: bool  # whether `score` reaches the threshold
    size: tuple[int, int]  # (width, height) of the image after EXIF orientation

    @classmethod
    def from_mask(cls, mask: np.ndarray, score: float, found: bool) -> Segmentation:
        """Restore a saved result from `mask`, shape (H, W), uint8. Its `logits` are empty."""
        result = cls(np.empty((0, 0), np.float32), score, found, (mask.shape[1], mask.shape[0]))
        result.mask = mask
        return result

    @cached_property
    def mask(self) -> np.ndarray:
        """Foreground probabilities scaled to [0, 255], shape (H, W), uint8."""
        width, height = self.size
        mask = np.zeros((height, width), np.uint8)
        # Fixed-point logits and a lookup table are within 1/255 of float32, and ten times faster.
        fixed_point = np.rint(self.logits * _STEPS_PER_LOGIT + 32768).clip(0, 65535).astype(np.uint16)
        full_width, sigmoid = cv2.resize(fixed_point, (width, len(fixed_point))), _build_sigmoid_table()
        # A strip fits in the CPU cache, and a strip of background pixels is skipped.
        for left in range(0, width, _STRIP_WIDTH):
            columns = slice(left, left + _STRIP_WIDTH)
            strip = full_width[:, columns]
            if sigmoid[strip.max()]:
                mask[:, columns] = cv2.LUT(cv2.resize(strip, (strip.shape[1], height)), sigmoid)
        return mask

    @property
    def area(self) -> float:
        """The foreground fraction of the image."""
        return self._area_and_box[0]

    @property
    def box(self) -> Box | None:
        """The bounding box of all foreground pixels."""
        return self._area_and_box[1]

    @cached_property
    def objects(self) -> list[Instance]:
        """The connected components by descending area, except those below 2% of the largest area."""
        if self.box is None:
            return []
        left, top, right, bottom = self.box
        window = self.mask[top:bottom, left:right]
        _, labels, stats, _ = cv2.connectedComponentsWithStats(binarize_mask(window, self._mask_threshold))
        areas = stats[1:, cv2.CC_STAT_AREA]
        instances = []
        for label in 1 + np.argsort(-areas, kind="stable")[: np.sum(areas >= _MIN_AREA_RATIO * areas.max())]:
            x, y, width, height = map(int, stats[label, :4])
            region = labels[y : y + height, x : x + width] == label
            score = cv2.mean(window[y : y + height, x : x + width], region.view(np.uint8))[0] / 255
            instances.append(Instance((left + x, top + y, left + x + width, top + y + height), score, region))
        return instances

    def overlay(self, photo: ImageSource | DecodedImage) -> Image.Image:
        """Return the image `photo`, which may have any scale, with the foreground tinted and outlined."""
        pixels = _read_pixels(photo)
        if self.box is None:
            return Image.fromarray(pixels.copy())
        return draw_overlay(pixels, self.mask, self._mask_threshold)

    def cutout(self, photo: ImageSource | DecodedImage) -> Image.Image:
        """Return the foreground of the image `photo` as RGBA. Background pixels are 0 in all channels."""
        pixels = self._read_full_size(photo)
        if self.box is None:
            return Image.new("RGBA", self.size)
        if self._mask_threshold == _HALF_PROBABILITY:
            return make_cutout(pixels, self.mask, _HALF_PROBABILITY)
        # Low probabilities would be almost transparent, so alpha is relative to the peak.
        scaled_mask = cv2.convertScaleAbs(self.mask, alpha=255 / self._row_peaks.max())
        return make_cutout(pixels, scaled_mask * binarize_mask(self.mask, self._mask_threshold), 0)

    def crops(self, photo: ImageSource | DecodedImage, margin: float = 0.15) -> list[Image.Image]:
        """Crop each of `objects` from the image `photo`, padded by `margin` times its longer edge."""
        return crop_boxes(self._read_full_size(photo), [instance.box for instance in self.objects], margin)

    def save(self, path: str | Path) -> None:
        """Write `mask` to `path` as an 8-bit grayscale PNG."""
        if Path(path).suffix.lower() != ".png":
            raise CosError(f"A mask is saved as a PNG, so {path} must end in .png.")
        write_png(path, self.mask)

    @cached_property
    def _row_peaks(self) -> np.ndarray:
        return self.mask.max(axis=1)

    @cached_property
    def _mask_threshold(self) -> int:
        """The highest background value: probability 0.5, or half the peak if no pixel exceeds 0.5."""
        peak = int(self._row_peaks.max())
        return _HALF_PROBABILITY if peak > _HALF_PROBABILITY else peak // 2

    @cached_property
    def _area_and_box(self) -> tuple[float, Box | None]:
        if not self.found or not (rows := np.flatnonzero(self._row_peaks > self._mask_threshold)).size:
            return 0.0, None
        top, bottom = int(rows[0]), int(rows[-1]) + 1
        foreground = binarize_mask(self.mask[top:bottom], self._mask_threshold)
        columns = np.flatnonzero(foreground.max(axis=0))
        box = (int(columns[0]), top, int(columns[-1]) + 1, bottom)
        return cv2.countNonZero(foreground) / self.mask.size, box

    def _read_full_size(self, image: ImageSource | DecodedImage) -> np.ndarray:
        pixels = _read_pixels(image)
        if pixels.shape[1::-1] != tuple(self.size):
            raise CosError(f"The image size {pixels.shape[1::-1]} differs from the mask size {self.size}.")
        return pixels


@cache
def _build_sigmoid_table() -> np.ndarray:
    logits = (np.arange(65536) - 32768) / _STEPS_PER_LOGIT
    return np.rint(255 / (1 + np.exp(-logits))).astype(np.uint8)


def _read_pixels(image: ImageSource | DecodedImage) -> np.ndarray:
    return (image if isinstance(image, DecodedImage) else read_image(image)).pixels
