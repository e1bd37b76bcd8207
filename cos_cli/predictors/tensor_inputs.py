"""Conversion of channels-first tensors to the arrays that the image and map readers accept."""

import numpy as np
import torch
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.images.reading import ImageSource


def convert_image_tensor(source: ImageSource | Tensor) -> ImageSource:
    """Convert a tensor, uint8 or float in [0, 1], to a uint8 array. Return any other `source` unchanged."""
    if not isinstance(source, Tensor):
        return source
    if source.is_floating_point():
        source = (source.detach().float() * 255).round()
        if not ((source >= 0) & (source <= 255)).all():
            raise CosError(
                f"A float image tensor must be in [0, 1], not [{source.min() / 255:.3g}, "
                f"{source.max() / 255:.3g}]. Do not normalize it: the model applies the mean and deviation."
            )
    elif source.dtype != torch.uint8:
        raise CosError(f"An image tensor must be uint8 or floating-point, not {source.dtype}.")
    return _convert_to_array(source.to(torch.uint8), (1, 3))


def convert_map_tensor(source: ImageSource | Tensor) -> ImageSource:
    """Convert a single-channel tensor to an (H, W) array. Return any other `source` unchanged."""
    if not isinstance(source, Tensor):
        return source
    return _convert_to_array(source.float() if source.is_floating_point() else source, (1,))


def _convert_to_array(tensor: Tensor, channel_counts: tuple[int, ...]) -> np.ndarray:
    if tensor.ndim == 3 and len(tensor) in channel_counts:
        tensor = tensor[0] if len(tensor) == 1 else tensor.permute(1, 2, 0)
    elif tensor.ndim != 2:
        shapes = " or ".join(f"({count}, H, W)" for count in channel_counts)
        raise CosError(f"Expected a tensor of shape (H, W) or {shapes}, not {tuple(tensor.shape)}.")
    return tensor.contiguous().numpy(force=True)
