"""Feature extraction and the aggregation decoder, eq. 7-14."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.config import DAFNetConfig
from cos_cli.models.layers import (
    build_conv,
    build_conv_norm,
    build_conv_norm_relu,
    concat_channels,
    global_average_pool,
    resize_bilinear,
)


class MultiScaleExtractor(nn.Module):
    """RMFE, eq. 7 and 10: four chained strip convolution branches with increasing receptive fields."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.strips = nn.ModuleList(
            nn.Sequential(
                build_conv_norm(strip_channels, channels, 1),
                build_conv_norm(channels, channels, (1, 3)),
                build_conv_norm(channels, channels, (3, 1)),
            )
            for strip_channels in (in_channels, channels, channels, channels)
        )
        self.shared = build_conv(in_channels, channels, 1)
        self.shortcut = build_conv_norm(in_channels, channels, 1)
        self.merge = build_conv(4 * channels, channels, 3)

    def forward(self, x: Tensor) -> Tensor:
        first_strip, *other_strips = self.strips
        shared, branches = self.shared(x), [first_strip(x)]
        for strip in other_strips:
            branches.append(strip(shared + branches[-1]))
        return F.relu(self.shortcut(x) + self.merge(concat_channels(*branches)))


class EfficientChannelAttention(nn.Module):
    """ECA, with the residual of eq. 9."""

    def __init__(self) -> None:
        super().__init__()
        self.across_channels = nn.Conv1d(1, 1, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        weights = self.across_channels(global_average_pool(x).flatten(1)[:, None]).sigmoid()  # (B, 1, C)
        return x * (1 + weights[:, 0, :, None, None])


class FeatureAggregation(nn.Module):
    """FAM: adds the features pooled at three scales."""

    POOL_SIZES = (2, 4, 8)

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            build_conv(in_channels, in_channels, 3, bias=False) for _ in self.POOL_SIZES
        )
        self.output = build_conv(in_channels, channels, 3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        pooled = (
            scale(F.avg_pool2d(x, pool_size))
            for scale, pool_size in zip(self.scales, self.POOL_SIZES, strict=True)
        )
        return self.output(F.relu(sum((resize_bilinear(features, x.shape[2:]) for features in pooled), x)))


class AggregationDecoder(nn.Module):
    """FAD, eq. 8-9 and 14: predicts logits at strides 8, 16 and 32 from the `fused` and `rgb` levels."""

    def __init__(self, config: DAFNetConfig, level_channels: Sequence[int]) -> None:
        super().__init__()
        channels = config.width

        def build_extractors() -> nn.ModuleList:
            return nn.ModuleList(
                MultiScaleExtractor(in_channels, channels)
                if config.rmfe
                else build_conv_norm_relu(in_channels, channels, 1)
                for in_channels in level_channels
            )

        def build_downsampler() -> nn.Module:
            return build_conv_norm_relu(channels, channels, 3, stride=2)

        self.extract_fused = build_extractors()
        self.extract_rgb = build_extractors() if config.fad and config.rgb_merge else None
        self.aggregate = nn.Sequential(
            EfficientChannelAttention() if config.fad and config.eca else nn.Identity(),
            FeatureAggregation(3 * channels, channels)
            if config.fad and config.fam
            else build_conv(3 * channels, channels, 3),
        )
        self.align = nn.ModuleList(
            [
                build_conv_norm_relu(channels, channels, 3),
                build_downsampler(),
                nn.Sequential(build_downsampler(), build_downsampler()),
            ]
        )
        self.heads = nn.ModuleList(build_conv(channels, 1, 1) for _ in level_channels)

    def forward(self, fused: list[Tensor], rgb: list[Tensor]) -> list[Tensor]:
        size = fused[0].shape[2:]
        levels = [
            resize_bilinear(extract(level), size)
            for extract, level in zip(self.extract_fused, fused, strict=True)
        ]
        aggregated = self.aggregate(concat_channels(*reversed(levels)))
        aligned = [align(aggregated) for align in self.align]
        if self.extract_rgb:
            aligned = [
                features * extract(level)
                for features, extract, level in zip(aligned, self.extract_rgb, rgb, strict=True)
            ]
        return [head(features) for head, features in zip(self.heads, aligned, strict=True)]
