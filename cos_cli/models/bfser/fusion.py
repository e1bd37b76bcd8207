"""Fusion modules between the RGB and auxiliary encoders, at the encoders' channel counts."""

from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.layers import build_conv, build_conv_leaky_norm, concat_channels

# FFM multiplies its inputs, so an outlier grows polynomially across stages. Batch statistics limit this in
# training, but running statistics do not: without the clamp, about 2% of images lose their entire mask.
FEEDBACK_LIMIT = 8.0  # in standard deviations of the BatchNorm output


class LatentFusion(nn.Module):
    """LSFM, eq. 4: scales and shifts the `rgb` features by functions of the `aux` features."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.latent = build_conv_leaky_norm(channels, channels, 1)
        self.scale = build_conv(channels, channels, 1)
        self.shift = build_conv(channels, channels, 1)

    def forward(self, rgb: Tensor, aux: Tensor) -> Tensor:
        latent = self.latent(aux)
        return rgb * self.scale(latent).sigmoid() + self.shift(latent)


class FeatureFeedback(nn.Module):
    """FFM, eq. 5: modulates the `aux` features by `guide`, the fused features or CKLer's knowledge."""

    def __init__(self, channels: int, guide_channels: int) -> None:
        super().__init__()
        self.latent = build_conv_leaky_norm(guide_channels, channels, 1)
        self.gate = build_conv(2 * channels, channels, 1)
        self.value = build_conv(channels, channels, 1)
        self.output = build_conv_leaky_norm(channels, channels, 3)

    def forward(self, aux: Tensor, guide: Tensor) -> Tensor:
        latent = self.latent(guide)
        modulated = aux * self.gate(concat_channels(aux, latent)).sigmoid() * self.value(latent) + aux
        return self.output(modulated).clamp(-FEEDBACK_LIMIT, FEEDBACK_LIMIT)


class KnowledgeInjection(FeatureFeedback):
    """Eq. 19: an FFM whose guide is CKLer's bottleneck, average-pooled to the size of `aux`."""

    def forward(self, aux: Tensor, guide: Tensor) -> Tensor:
        return super().forward(aux, F.avg_pool2d(guide, guide.shape[2] // aux.shape[2]))


class Sum(nn.Module):
    """Replaces a fusion module in an ablation."""

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return first + second


class SelectFirst(nn.Module):
    """Replaces a two-input module in an ablation, and returns its first input."""

    def forward(self, first: Tensor, _: Tensor) -> Tensor:
        return first
