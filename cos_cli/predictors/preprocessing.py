"""Conversion of arrays to network input tensors, shared by training and inference."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from cos_cli.models.layers import to_channels_first


class View(NamedTuple):
    """An image, or a transformed copy of it, with the matching auxiliary map."""

    pixels: np.ndarray  # (H, W, 3) uint8
    aux: np.ndarray | None  # (h, w) float32 in [0, 1]

    def apply_transform(self, transform: Callable[[np.ndarray], np.ndarray]) -> View:
        """Return the view with `transform` applied to both `pixels` and `aux`."""
        return View(transform(self.pixels), None if self.aux is None else transform(self.aux))


class InputBatch(NamedTuple):
    """Network inputs on the device, float32 in [0, 1]."""

    images: Tensor  # (B, 3, S, S)
    aux: Tensor | None  # (B, 1, S, S)


def resize_square(array: np.ndarray, input_size: int) -> np.ndarray:
    """Resize `array` from (H, W[, C]) to (input_size, input_size[, C]).

    An axis that shrinks uses area averaging, and an axis that grows uses bilinear interpolation.
    """
    height, width = array.shape[:2]
    if max(height, width) > input_size:
        reduced_size = min(width, input_size), min(height, input_size)
        array = cv2.resize(array, reduced_size, interpolation=cv2.INTER_AREA)
    return cv2.resize(array, (input_size, input_size), interpolation=cv2.INTER_LINEAR)


def collate_images(arrays: Sequence[np.ndarray], device: torch.device | None = None) -> Tensor:
    """Stack images (S, S, 3) uint8, or maps (S, S) in [0, 1], as (B, C, S, S) float32 on `device`."""
    batch = torch.from_numpy(np.stack(arrays))
    is_cuda = device is not None and device.type == "cuda"
    batch = (batch.pin_memory() if is_cuda else batch).to(device, non_blocking=is_cuda)
    return to_channels_first(batch.float().div_(255)) if batch.ndim == 4 else batch.float()[:, None]


def preprocess_views(views: Sequence[View], input_size: int, device: torch.device) -> InputBatch:
    """Resize `views` to `input_size` and stack them on `device`. Either all or none of them have a map."""
    images = collate_images([resize_square(view.pixels, input_size) for view in views], device)
    maps = [resize_square(view.aux, input_size) for view in views if view.aux is not None]
    return InputBatch(images, collate_images(maps, device) if maps else None)
