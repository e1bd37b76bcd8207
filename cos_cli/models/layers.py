"""Layers shared by all networks. Feature maps have shape (B, C, H, W) unless documented otherwise."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli import kernels


def build_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int | tuple[int, int],
    stride: int = 1,
    dilation: int = 1,
    bias: bool = True,
) -> nn.Conv2d:
    """Return a convolution whose padding preserves the spatial size at `stride` 1."""
    height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
    padding = dilation * (height // 2), dilation * (width // 2)
    return nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=bias)


def build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int | tuple[int, int], stride: int = 1
) -> nn.Sequential:
    """Return a convolution without bias, followed by BatchNorm."""
    return nn.Sequential(
        build_conv(in_channels, out_channels, kernel_size, stride, bias=False), nn.BatchNorm2d(out_channels)
    )


def build_conv_norm_relu(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        build_conv(in_channels, out_channels, kernel_size, stride, dilation),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def build_conv_leaky_norm(in_channels: int, out_channels: int, kernel_size: int) -> nn.Sequential:
    """Return block "C" of MultiCOS: convolution, LeakyReLU and BatchNorm."""
    return nn.Sequential(
        build_conv(in_channels, out_channels, kernel_size),
        nn.LeakyReLU(inplace=True),
        nn.BatchNorm2d(out_channels),
    )


def resize_bilinear(feature_map: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `feature_map` bilinearly to `size`, which is (H, W)."""
    if tuple(feature_map.shape[2:]) == tuple(size):
        return feature_map
    return F.interpolate(feature_map, tuple(size), mode="bilinear", align_corners=False)


def global_average_pool(feature_map: Tensor) -> Tensor:
    """Return the spatial mean of `feature_map`, shape (B, C, 1, 1)."""
    return F.adaptive_avg_pool2d(feature_map, 1)


def global_max_pool(feature_map: Tensor) -> Tensor:
    """Return the spatial maximum of `feature_map`, shape (B, C, 1, 1)."""
    if feature_map.is_cuda:  # CUDA's pooling kernel reduces each window in a single thread
        return feature_map.amax((2, 3), keepdim=True)
    return F.max_pool2d(feature_map, tuple(feature_map.shape[2:]))


def to_channels_last(feature_map: Tensor) -> Tensor:
    """Permute (B, C, H, W) to (B, H, W, C). The result is contiguous for channels-last input."""
    return feature_map.permute(0, 2, 3, 1)


def to_channels_first(feature_map: Tensor) -> Tensor:
    """Permute (B, H, W, C) to (B, C, H, W)."""
    return feature_map.permute(0, 3, 1, 2)


def concat_channels(*feature_maps: Tensor) -> Tensor:
    """Concatenate `feature_maps` by channel. The result is channels-last even if an input has one channel."""
    return to_channels_first(torch.cat([to_channels_last(feature_map) for feature_map in feature_maps], 3))


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
    """Normalize the last axis of `x`, with the CPU kernel where it applies."""
    if kernels.supports_cpu_kernel(x) and len(weight) % kernels.LANES == 0:
        from cos_cli.kernels.layer_norm import LayerNorm

        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
        return LayerNorm.apply(x, weight, bias, eps, dtype)
    return F.layer_norm(x.to(weight.dtype), weight.shape, weight, bias, eps)


def gelu(x: Tensor) -> Tensor:
    if (
        x.requires_grad
        and kernels.supports_cpu_kernel(x)
        and x.dtype == torch.bfloat16
        and x.numel() % kernels.LANES == 0
    ):
        from cos_cli.kernels.gelu import Gelu

        return Gelu.apply(x)
    return F.gelu(x)


def compute_self_attention(qkv: Tensor) -> Tensor:
    """Return the self-attention output, (B, L, heads, D), for `qkv`, shape (B, L, 3, heads, D)."""
    if kernels.supports_cpu_kernel(qkv) and qkv.dtype == torch.bfloat16:
        from cos_cli.kernels.attention import Attention

        return Attention.apply(qkv)
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    return F.scaled_dot_product_attention(query, key, value).transpose(1, 2)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def build_residual_block(channels: int) -> nn.Sequential:
    return nn.Sequential(
        Residual(build_conv_norm_relu(channels, channels, 3), build_conv_norm(channels, channels, 3)),
        nn.ReLU(),
    )


class PatchExpand(nn.Module):
    """Upsamples by `factor`, with a separate linear projection for each of the `factor**2` subpixels."""

    def __init__(self, in_channels: int, out_channels: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.project = nn.Linear(in_channels, out_channels * factor**2)
        # Initializing as nearest-neighbor upsampling avoids checkerboard artifacts.
        with torch.no_grad():
            self.project.weight.copy_(self.project.weight[:out_channels].repeat(factor**2, 1))
            self.project.bias.zero_()

    def forward(self, feature_map: Tensor) -> Tensor:
        batch_size, _, height, width = feature_map.shape
        expanded = self.project(to_channels_last(feature_map)).view(
            batch_size, height, width, self.factor, self.factor, -1
        )
        return to_channels_first(
            expanded.transpose(2, 3).reshape(batch_size, height * self.factor, width * self.factor, -1)
        )
