"""Overlays, cutouts and crops. `pixels` is (H, W, 3) uint8 RGB and `mask` is uint8 probabilities."""

from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image

Box = tuple[int, int, int, int]  # x0, y0, x1, y1 in pixels; x1 and y1 are exclusive

_OVERLAY_COLOR = (255, 0, 160)  # magenta is rare in natural images
_OVERLAY_OPACITY = 0.3


def binarize_mask(mask: np.ndarray, threshold: int) -> np.ndarray:
    """Return a uint8 array that is 1 where `mask` exceeds `threshold` and 0 elsewhere."""
    return cv2.threshold(mask, threshold, 1, cv2.THRESH_BINARY)[1]


def draw_overlay(pixels: np.ndarray, mask: np.ndarray, threshold: int) -> Image.Image:
    """Tint and outline a copy of `pixels` where `mask`, resized to match, exceeds `threshold`."""
    canvas = pixels.copy()
    resized_mask = cv2.resize(mask, canvas.shape[1::-1], interpolation=cv2.INTER_LINEAR)
    foreground = binarize_mask(resized_mask, threshold)
    x, y, width, height = cv2.boundingRect(foreground)
    if width:
        window = np.s_[y : y + height, x : x + width]
        blend_matrix = np.c_[(1 - _OVERLAY_OPACITY) * np.eye(3), _OVERLAY_OPACITY * np.array(_OVERLAY_COLOR)]
        cv2.copyTo(cv2.transform(canvas[window], blend_matrix), foreground[window], canvas[window])
    contours, _ = cv2.findContours(foreground, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(canvas, contours, -1, _OVERLAY_COLOR, max(1, round(max(foreground.shape) / 400)))
    return Image.fromarray(canvas)


def make_cutout(pixels: np.ndarray, mask: np.ndarray, threshold: int) -> Image.Image:
    """Return `pixels` with `mask` as alpha. All channels are 0 where `mask` is at most `threshold`."""
    alpha = cv2.threshold(mask, threshold, 255, cv2.THRESH_TOZERO)[1]
    rgba = cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA)
    rgba[..., 3] = alpha
    return Image.fromarray(cv2.copyTo(rgba, alpha))


def crop_boxes(pixels: np.ndarray, boxes: Iterable[Box], margin: float) -> list[Image.Image]:
    """Crop each of `boxes` from `pixels`, padded by `margin` times the longer edge of the box."""
    crops = []
    for x0, y0, x1, y1 in boxes:
        padding = round(margin * max(x1 - x0, y1 - y0))
        rows, columns = slice(max(0, y0 - padding), y1 + padding), slice(max(0, x0 - padding), x1 + padding)
        crops.append(Image.fromarray(pixels[rows, columns]))
    return crops
