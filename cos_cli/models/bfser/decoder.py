"""The coarse head and the mask and edge decoder, eq. 15. The paper specifies neither; they follow FEDER."""

from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.layers import (
    build_conv,
    build_conv_norm_relu,
    concat_channels,
    global_average_pool,
    global_max_pool,
    resize_bilinear,
)


class PositionAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key = build_conv(channels, channels // 4, 1), build_conv(channels, channels // 4, 1)
        self.value = build_conv(channels, channels, 1)
        self.gain = nn.Parameter(self.value.weight.new_zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = (
            projection(x).flatten(2).mT for projection in (self.query, self.key, self.value)
        )  # (B, L, C)
        attended = F.softmax(query @ key.mT, -1).to(value.dtype) @ value
        return x + self.gain.to(x.dtype) * attended.mT.reshape(x.shape)


class CoarseHead(nn.Module):
    """Atrous spatial pyramid pooling (ASPP): predicts logits, (B, 1, H, W), from the deepest fused level."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        dilated = (
            build_conv_norm_relu(in_channels, channels, 3, dilation=dilation) for dilation in (6, 12, 18)
        )
        self.branches = nn.ModuleList([build_conv_norm_relu(in_channels, channels, 1), *dilated])
        self.pooled = build_conv_norm_relu(in_channels, channels, 1)
        self.head = nn.Sequential(
            build_conv_norm_relu(5 * channels, 4 * channels, 3),
            PositionAttention(4 * channels),
            build_conv(4 * channels, channels // 2, 3),
            nn.BatchNorm2d(channels // 2),
            nn.PReLU(),
            nn.Dropout2d(0.1),
            build_conv(channels // 2, 1, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        pooled = self.pooled(global_average_pool(x)).expand(-1, -1, *x.shape[2:])
        return self.head(concat_channels(*(branch(x) for branch in self.branches), pooled))


class PlainDecoderLevel(nn.Module):
    """Adds a convolutional residual to the coarser level's logits."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mask_head = nn.Sequential(
            build_conv_norm_relu(channels, channels, 3), build_conv(channels, 1, 1)
        )

    def forward(self, features: Tensor, coarse_logits: Tensor) -> tuple[Tensor, None]:
        """Return the mask logits, shape (B, 1, H, W), and no edge features."""
        return resize_bilinear(coarse_logits.float(), features.shape[2:]) + self.mask_head(features), None


class DecoderLevel(nn.Module):
    """Adds a residual to the coarser level's logits, with reverse attention on the predicted background."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        mask_channels, edge_channels = max(channels // 2, 16), max(channels // 4, 4)
        self.merge = build_conv(channels + 1, channels, 1)
        self.step1, self.step2 = (
            nn.Sequential(
                build_conv(channels, channels, 3), nn.ReLU(inplace=True), build_conv(channels, channels, 3)
            )
            for _ in range(2)
        )
        self.weigh = nn.Sequential(
            build_conv(2 * channels, channels, 1, bias=False),
            nn.ReLU(),
            build_conv(channels, 1, 1, bias=False),
        )
        self.mask_head = nn.Sequential(
            build_conv_norm_relu(2 * channels, channels, 3),
            build_conv_norm_relu(channels, mask_channels, 3),
            build_conv(mask_channels, 1, 3),
        )
        self.edge_head = nn.Sequential(
            nn.ConvTranspose2d(channels, 2 * edge_channels, 3, 2, 1, output_padding=1),
            nn.BatchNorm2d(2 * edge_channels),
            nn.ReLU(inplace=True),
            build_conv_norm_relu(2 * edge_channels, edge_channels, 3),
            build_conv(edge_channels, 1, 3),
        )

    def forward(self, features: Tensor, coarse_logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mask logits, shape (B, 1, H, W), and the input features of `edge_head`."""
        prior = resize_bilinear(coarse_logits.float(), features.shape[2:])
        merged = self.merge(concat_channels(features, prior.to(features.dtype)))
        residual1 = self.step1(merged)
        residual2 = self.step2(merged + residual1)
        residuals = concat_channels(residual1, residual2)
        blend_weight = (
            self.weigh(global_average_pool(residuals)) + self.weigh(global_max_pool(residuals))
        ).sigmoid()
        edge_features = merged + blend_weight * residual1 + (1 - blend_weight) * residual2
        background_features = (-prior).sigmoid().to(features.dtype) * features
        return prior + self.mask_head(concat_channels(background_features, edge_features)), edge_features
