"""A feature pyramid over a single-scale ViT. A shallow convolutional path adds detail at strides 4 and 8."""

from torch import Tensor, nn

from cos_cli.models.config import PerLevel
from cos_cli.models.layers import PatchExpand, build_conv_norm_relu, build_residual_block, concat_channels


class Pyramid(nn.Module):
    def __init__(self, token_channels: int, level_channels: PerLevel) -> None:
        super().__init__()
        channels4, channels8, channels16, channels32 = level_channels
        detail_channels, reduced_channels = 2 * channels4, 2 * channels16
        self.detail4 = nn.Sequential(
            nn.Conv2d(3, detail_channels, 6, 4, 1),
            nn.BatchNorm2d(detail_channels),
            nn.ReLU(),
            build_conv_norm_relu(detail_channels, detail_channels, 3),
        )
        self.detail8 = build_conv_norm_relu(detail_channels, channels8, 3, stride=2)
        self.reduce = build_conv_norm_relu(token_channels, reduced_channels, 1)
        self.level3 = nn.Sequential(
            build_conv_norm_relu(reduced_channels, channels16, 1), build_residual_block(channels16)
        )
        self.level4 = build_conv_norm_relu(channels16, channels32, 3, stride=2)
        self.unfold8 = PatchExpand(reduced_channels + channels16, channels8, 2)
        self.level2 = nn.Sequential(
            build_conv_norm_relu(2 * channels8, channels8, 1), build_residual_block(channels8)
        )
        self.unfold4 = PatchExpand(channels8, detail_channels, 2)
        self.level1 = nn.Sequential(
            build_conv_norm_relu(2 * detail_channels, detail_channels, 1),
            build_conv_norm_relu(detail_channels, channels4, 3),
        )

    def forward(self, image: Tensor, patch_features: Tensor) -> list[Tensor]:
        """Return four levels from `image`, (B, 3, H, W), and `patch_features`, (B, C, H / 16, W / 16)."""
        detail = self.detail4(image)
        reduced = self.reduce(patch_features)
        level3 = self.level3(reduced)
        level2 = self.level2(
            concat_channels(self.unfold8(concat_channels(reduced, level3)), self.detail8(detail))
        )
        level1 = self.level1(concat_channels(self.unfold4(level2), detail))
        return [level1, level2, level3, self.level4(level3)]
