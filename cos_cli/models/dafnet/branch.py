"""The encoder's third branch: a hybrid of convolutions and a transformer over the fused features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.errors import CosError
from cos_cli.models.config import DAFNetConfig, TimmConfig
from cos_cli.models.encoders.features import build_timm_model
from cos_cli.models.encoders.staged import build_small_stage
from cos_cli.models.layers import (
    LayerNorm,
    Residual,
    build_conv_norm,
    build_conv_norm_relu,
    compute_self_attention,
    to_channels_first,
)


class SelfAttention(nn.Module):
    def __init__(self, embed_dim: int) -> None:
        super().__init__()
        self.head_count = 2 if embed_dim % 2 == 0 else 1
        self.qkv, self.project = nn.Linear(embed_dim, 3 * embed_dim), nn.Linear(embed_dim, embed_dim)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.project(
            compute_self_attention(self.qkv(tokens).unflatten(2, (3, self.head_count, -1))).flatten(2)
        )


class SmallTransformer(nn.Module):
    """A single transformer block. The preceding convolutions replace a position embedding."""

    def __init__(self, embed_dim: int) -> None:
        super().__init__()
        self.embed_dim = embed_dim
        self.block = nn.Sequential(
            Residual(LayerNorm(embed_dim), SelfAttention(embed_dim)),
            Residual(
                LayerNorm(embed_dim),
                nn.Linear(embed_dim, 4 * embed_dim),
                nn.GELU(),
                nn.Linear(4 * embed_dim, embed_dim),
            ),
            LayerNorm(embed_dim),
        )

    def forward(self, feature_map: Tensor) -> Tensor:
        return to_channels_first(self.block(feature_map.flatten(2).mT).unflatten(1, feature_map.shape[2:]))


class PretrainedTransformer(nn.Module):
    """The transformer of the timm hybrid ViT `hybrid`, with its position embedding resized to the input."""

    def __init__(self, hybrid: Any) -> None:
        super().__init__()
        self.embed_dim = hybrid.embed_dim
        self.grid_size = hybrid.patch_embed.grid_size
        self.embed, self.blocks, self.norm = hybrid.patch_embed.proj, hybrid.blocks, hybrid.norm
        self.class_token, self.positions = hybrid.cls_token, hybrid.pos_embed

    def forward(self, feature_map: Tensor) -> Tensor:
        position_grid = to_channels_first(self.positions[:, 1:].unflatten(1, self.grid_size))
        patches = self.embed(feature_map) + F.interpolate(
            position_grid, feature_map.shape[2:], mode="bicubic"
        )
        class_token = (self.class_token + self.positions[:, :1]).expand(len(feature_map), -1, -1)
        tokens = self.norm(self.blocks(torch.cat([class_token, patches.flatten(2).mT], 1)))
        return to_channels_first(tokens[:, 1:].unflatten(1, feature_map.shape[2:]))


def build_fusion_stages(
    config: DAFNetConfig, level_channels: Sequence[int], pretrained: bool
) -> nn.ModuleList:
    """Return three modules. Module i maps level i to the size and channel count of level i + 1."""
    if not config.vit:
        return nn.ModuleList(
            build_conv_norm_relu(level_channels[index], level_channels[index + 1], 3, stride=2)
            for index in range(3)
        )
    transformer: SmallTransformer | PretrainedTransformer
    if isinstance(config.fusion, TimmConfig):
        if not config.fusion.name.startswith("vit_base_r50_s16") or tuple(level_channels[:3]) != (
            256,
            512,
            1024,
        ):
            raise CosError(
                "A timm fusion branch requires vit_base_r50_s16 and ResNet-50 or Res2Net-50 encoders, but "
                f"fusion.name is {config.fusion.name!r} and the encoder has {tuple(level_channels)} channels."
            )
        hybrid = build_timm_model(config.fusion, pretrained)
        stages, transformer = list(hybrid.patch_embed.backbone.stages)[1:], PretrainedTransformer(hybrid)
    else:
        stages, transformer = (
            [build_small_stage(level_channels[index], level_channels[index + 1]) for index in range(2)],
            SmallTransformer(level_channels[2]),
        )
    final_stage = nn.Sequential(
        transformer, nn.AvgPool2d(2), build_conv_norm(transformer.embed_dim, level_channels[3], 1)
    )
    return nn.ModuleList([*stages, final_stage])
