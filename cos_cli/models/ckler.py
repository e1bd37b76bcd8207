"""CKLer, eq. 17-21 of MultiCOS: a ResUNet that translates an RGB image into another modality."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.config import CKLerConfig
from cos_cli.models.layers import (
    PatchExpand,
    build_conv,
    build_conv_norm_relu,
    concat_channels,
    resize_bilinear,
)


class ResidualUnit(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.ReLU(inplace=True),
            build_conv_norm_relu(in_channels, out_channels, 3, stride),
            build_conv(out_channels, out_channels, 3),
        )
        self.shortcut = nn.Sequential(
            build_conv(in_channels, out_channels, 3, stride), nn.BatchNorm2d(out_channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x) + self.shortcut(x)


class CKLer(nn.Module):
    """The stem has stride `config.patch`. With `token_channels`, ViT features are added at level 3."""

    def __init__(self, config: CKLerConfig, token_channels: int | None) -> None:
        super().__init__()
        level_channels, patch_size = config.widths, config.patch
        stem_channels = level_channels[0]
        self.stem = nn.Sequential(
            nn.Conv2d(3, stem_channels, patch_size + 2, patch_size, 1),
            nn.BatchNorm2d(stem_channels),
            nn.ReLU(),
            build_conv(stem_channels, stem_channels, 3),
        )
        self.stem_shortcut = nn.Conv2d(3, stem_channels, patch_size + 2, patch_size, 1)
        self.down = nn.ModuleList(
            ResidualUnit(fine_channels, coarse_channels, 2)
            for fine_channels, coarse_channels in pairwise(level_channels)
        )
        self.read_tokens = build_conv(token_channels, level_channels[2], 1) if token_channels else None
        self.enlarge = nn.ModuleList(
            PatchExpand(coarse_channels, coarse_channels, 2) for coarse_channels in level_channels[1:]
        )
        self.up = nn.ModuleList(
            ResidualUnit(fine_channels + coarse_channels, fine_channels, 1)
            for fine_channels, coarse_channels in pairwise(level_channels)
        )
        self.head = PatchExpand(stem_channels, 1, patch_size)

    def forward(self, image: Tensor, patch_features: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the translation of `image`, shape (B, 1, H, W) in [0, 1], and the knowledge features.

        The knowledge features, z in the paper, are the output of the bottleneck.
        """
        level1 = self.stem(image) + self.stem_shortcut(image)
        level2 = self.down[0](level1)
        level3 = self.down[1](level2)
        if self.read_tokens:
            level3 = level3 + resize_bilinear(self.read_tokens(patch_features), level3.shape[2:])
        x = knowledge = self.down[2](level3)
        for index, skip in ((2, level3), (1, level2), (0, level1)):
            x = self.up[index](concat_channels(self.enlarge[index](x), skip))
        return F.sigmoid(self.head(x).float()), knowledge
