"""User-defined modules for presets. See docs/custom-models.md."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli import register_module


def build_block(in_channels: int, out_channels: int, stride: int) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, stride + 2, stride, 1)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())


@register_module
class ExampleEncoder(nn.Module):
    """Maps (B, in_channels, H, W) to four feature maps at strides 4, 8, 16 and 32."""

    def __init__(self, width: int = 32, in_channels: int = 3) -> None:
        super().__init__()
        channels = [width, 2 * width, 3 * width, 4 * width]
        stages = (build_block(fine, coarse, 2) for fine, coarse in pairwise(channels))
        self.stages = nn.ModuleList([build_block(in_channels, width, 4), *stages])

    def forward(self, images: Tensor) -> list[Tensor]:
        levels = [images]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]


@register_module
class ExampleSegmentor(nn.Module):
    """Maps images and `aux_channels` auxiliary maps to mask logits, (B, 1, H / 4, W / 4)."""

    def __init__(self, width: int = 32, aux_channels: int = 0) -> None:
        super().__init__()
        self.encoder = ExampleEncoder(width, 3 + aux_channels)
        self.head = nn.Sequential(build_block(10 * width, width, 1), nn.Conv2d(width, 1, 1))

    def forward(self, images: Tensor, aux: Tensor | None = None) -> Tensor:
        levels = self.encoder(images if aux is None else torch.cat([images, aux], 1))
        size = levels[0].shape[2:]
        return self.head(torch.cat([F.interpolate(level, size, mode="bilinear") for level in levels], 1))
