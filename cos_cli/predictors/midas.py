"""The preprocessing of MiDaS v3.1.

The transformers image processors of these checkpoints differ from it: they resize the BEiT input to a
square, and apply antialiasing.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from transformers import PreTrainedConfig

SIZE_MULTIPLE = 32
# The memory of attention is quadratic in the area, so the longer edge is limited, unlike in MiDaS.
MAX_LENGTH_RATIO = 3


@dataclass(frozen=True)
class MidasTransform:
    input_size: int  # the edge length of the square training images
    keep_aspect_ratio: bool

    @classmethod
    def from_config(cls, config: PreTrainedConfig) -> MidasTransform | None:
        """Return the transform for `config`, or None if it does not describe a MiDaS v3.1 model."""
        backbone = getattr(config, "backbone_config", None)
        if config.model_type != "dpt" or backbone is None or backbone.model_type not in ("beit", "swinv2"):
            return None
        return cls(int(np.max(backbone.image_size)), keep_aspect_ratio=backbone.model_type == "beit")

    def compute_input_size(self, width: int, height: int) -> tuple[int, int]:
        """Return the input (width, height). The edge with the scale closest to 1 becomes `input_size`."""
        if not self.keep_aspect_ratio:
            return self.input_size, self.input_size
        scale = min(self.input_size / height, self.input_size / width, key=lambda factor: abs(1 - factor))
        scale = min(scale, MAX_LENGTH_RATIO * self.input_size / max(width, height))
        input_width, input_height = (
            max(1, round(scale * length / SIZE_MULTIPLE)) * SIZE_MULTIPLE for length in (width, height)
        )
        return input_width, input_height

    def preprocess_image(self, pixels: np.ndarray) -> Tensor:
        """Convert `pixels` (H, W, 3) uint8 to (3, h, w) float32, normalized with mean 0.5 and std 0.5."""
        size = self.compute_input_size(pixels.shape[1], pixels.shape[0])
        resized = cv2.resize(pixels / np.float32(255), size, interpolation=cv2.INTER_CUBIC)
        return torch.from_numpy((resized - 0.5) / 0.5).permute(2, 0, 1)

    def remove_padding(self, depth: Tensor, pixels: np.ndarray) -> Tensor:
        """Return `depth` unchanged, because MiDaS does not pad `pixels`."""
        return depth
