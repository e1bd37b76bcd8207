"""Prediction heads on the RGB encoder: relative depth and object presence."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli.models.layers import (
    PatchExpand,
    build_conv,
    build_conv_norm_relu,
    resize_bilinear,
    to_channels_last,
)


def normalize_min_max(maps: Tensor) -> Tensor:
    """Scale each map in `maps`, shape (B, 1, H, W), to [0, 1]. A constant map becomes zero."""
    minimum, maximum = maps.amin((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)
    return (maps - minimum) / (maximum - minimum).clamp_min(1e-6)


class DepthHead(nn.Module):
    """The `lite` model: predicts inverse depth, shape (B, 1, H / 8, W / 8), up to scale and offset.

    The head is mostly linear in the patch features, because few depth maps are available for training.
    """

    def __init__(self, token_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.drop = nn.Dropout2d(0.1)
        self.linear = build_conv(token_channels, 1, 1)
        self.correct = nn.Sequential(
            build_conv_norm_relu(token_channels, hidden_channels, 1),
            build_conv_norm_relu(hidden_channels, hidden_channels, 3),
            PatchExpand(hidden_channels, 1, 2),
        )

    def forward(self, patch_features: Tensor) -> Tensor:
        patch_features = self.drop(patch_features)
        correction = self.correct(patch_features).float()
        return resize_bilinear(self.linear(patch_features).float(), correction.shape[2:]) + correction


def _compute_mask_statistics(logits: Tensor) -> Tensor:
    """Return the peak and the mean foreground confidence of `logits`, (B, L), as (B, 2) in [-1, 1]."""
    probabilities = logits.sigmoid() + 1e-6
    confidence = (probabilities * probabilities).sum(1) / probabilities.sum(1)
    return torch.stack([(logits.amax(1) / 8).tanh(), 2 * confidence - 1], 1)


class MaskPresenceHead(nn.Module):
    """Predicts object presence from detached mask logits alone, for a segmentor that exposes no features."""

    def __init__(self) -> None:
        super().__init__()
        self.from_mask = nn.Linear(2, 1)
        nn.init.ones_(self.from_mask.weight)  # the score initially increases with the mask's confidence
        nn.init.zeros_(self.from_mask.bias)

    def forward(self, mask_logits: Tensor) -> Tensor:
        """Return the presence logits, shape (B,), for `mask_logits`, shape (B, 1, H, W)."""
        statistics = _compute_mask_statistics(mask_logits.detach().float().flatten(1))
        return 4 * self.from_mask(statistics.to(self.from_mask.weight.dtype)).float()[:, 0]


class PresenceHead(nn.Module):
    """Predicts object presence from global features, mask-weighted features and the peak mask logit.

    The inputs are detached, so the presence loss does not affect the mask.
    """

    def __init__(self, embed_dim: int) -> None:
        super().__init__()
        self.classify = nn.Sequential(
            nn.Dropout(0.2), nn.Linear(3 * embed_dim, 32), nn.GELU(), nn.Linear(32, 1)
        )
        self.from_mask = nn.Linear(2, 1)

    def forward(self, features: Tensor, global_features: Tensor, mask_logits: Tensor) -> Tensor:
        """Return the presence logits, shape (B,).

        Args:
            features: Shape (B, C, h, w).
            global_features: Shape (B, C).
            mask_logits: Shape (B, 1, H, W), where H is a multiple of h.
        """
        tokens, mask_logits = (
            to_channels_last(features.detach()).flatten(1, 2).float(),
            mask_logits.detach().float(),
        )
        token_logits = F.avg_pool2d(mask_logits, mask_logits.shape[2] // features.shape[2]).flatten(
            1
        )  # (B, h * w)
        probabilities = token_logits.sigmoid() + 1e-6
        masked_mean = ((probabilities / probabilities.sum(1, keepdim=True))[:, :, None] * tokens).sum(1)
        descriptors = torch.stack([global_features.detach().float(), tokens.mean(1), masked_mean], 1)
        mask_statistics = _compute_mask_statistics(token_logits)
        normalized = F.layer_norm(descriptors, descriptors.shape[2:]).flatten(1)
        dtype = self.from_mask.weight.dtype
        feature_logits = self.classify(normalized.to(dtype)).float()
        return (feature_logits + 4 * self.from_mask(mask_statistics.to(dtype)).float())[:, 0]
