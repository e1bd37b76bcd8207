"""Depth-weighted cross-attention fusion, eq. 1-6."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.config import DAFNetConfig
from cos_cli.models.layers import (
    build_conv,
    build_conv_norm,
    concat_channels,
    global_average_pool,
    global_max_pool,
)


class AttentionMaps(nn.Module):
    """The product of CBAM's channel and spatial attention maps for one modality."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(channels // 16, 8)
        self.channels = nn.Sequential(
            build_conv(channels, hidden_channels, 1), nn.ReLU(), build_conv(hidden_channels, channels, 1)
        )
        self.positions = build_conv_norm(2, 1, 7)

    def forward(self, x: Tensor) -> Tensor:
        channel_logits = self.channels(global_average_pool(x)) + self.channels(global_max_pool(x))
        spatial_logits = self.positions(concat_channels(x.amax(1, keepdim=True), x.mean(1, keepdim=True)))
        return spatial_logits.sigmoid().expand_as(x) * channel_logits.sigmoid()


class DepthWeighting(nn.Module):
    """DAW, eq. 2-4: predicts one weight per image for the depth features, shape (B, 1, 1, 1)."""

    def __init__(self, channels: int, over_positions: bool) -> None:
        super().__init__()
        self.over_positions = over_positions
        self.rgb, self.depth = (
            build_conv(channels, channels, 1, bias=False),
            build_conv(channels, channels, 1, bias=False),
        )
        self.trust = nn.Sequential(nn.Linear(channels, 24), nn.ReLU(), nn.Linear(24, 1), nn.Sigmoid())

    def forward(self, rgb: Tensor, depth: Tensor) -> Tensor:
        key, query = self.rgb(rgb).flatten(2).mT, self.depth(depth).flatten(2).mT  # (B, L, C)
        if self.over_positions:
            qkv = (part.contiguous()[:, None] for part in (query, key, key + query))
            attended = F.scaled_dot_product_attention(*qkv).mean((1, 2))
        else:
            # The mean over positions commutes with the matrix product, and is cheaper to compute first.
            weights = (key.mT @ (query / key.shape[1])).softmax(1).to(key.dtype)  # (B, C, C)
            attended = ((key + query).mean(1, keepdim=True) @ weights)[:, 0]
        return self.trust(attended + global_average_pool(rgb + depth).flatten(1))[:, :, None, None]


class CrossFusion(nn.Module):
    """DCF at `stage` 1 to 4: weights each modality by the other's attention map, and depth by DAW."""

    def __init__(self, channels: int, stage: int, config: DAFNetConfig) -> None:
        super().__init__()
        self.plain = None if config.dcf else build_conv(2 * channels, channels, 1)
        self.uses_cross_attention = config.dcf and config.cross_attention
        if self.uses_cross_attention:
            self.rgb_attention, self.depth_attention = AttentionMaps(channels), AttentionMaps(channels)
        uses_weighting = config.dcf and config.daw in ("each", f"stage{stage}")
        self.weighting = DepthWeighting(channels, config.daw_over == "positions") if uses_weighting else None

    def forward(
        self, rgb: Tensor, depth: Tensor, depth_weight: Tensor | float
    ) -> tuple[Tensor, Tensor | float]:
        """Return the fused features and the depth weight. A stage without DAW reuses `depth_weight`."""
        if self.plain:
            return self.plain(torch.cat([rgb, depth], 1)), depth_weight
        if self.weighting:
            depth_weight = self.weighting(rgb, depth)
        if self.uses_cross_attention:
            rgb, depth = rgb * self.depth_attention(depth), depth * self.rgb_attention(rgb)
        return rgb + depth_weight * depth, depth_weight
