"""Loss functions. Logits and targets are (B, 1, H, W), and a loss is (B,) unless its docstring differs."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.models.layers import resize_bilinear
from cos_cli.models.network import NetworkOutput

PIXEL_DIMS = (1, 2, 3)


def compute_boundary_weights(masks: Tensor, kernel_size: int = 31) -> Tensor:
    """Return F3Net's pixel weights: 1 far from a boundary, and almost 6 on a thin structure."""
    row_means = F.avg_pool2d(masks, (1, kernel_size), 1, (0, kernel_size // 2))
    return 1 + 5 * (F.avg_pool2d(row_means, (kernel_size, 1), 1, (kernel_size // 2, 0)) - masks).abs()


def compute_edge_targets(masks: Tensor) -> Tensor:
    """Return the 3x3 morphological gradient of the binarized `masks`."""
    foreground = (masks > 0.5).float()
    return F.max_pool2d(foreground, 3, 1, 1) + F.max_pool2d(-foreground, 3, 1, 1)


def compute_structure_loss(
    logits: Tensor, masks: Tensor, weights: Tensor, weighted_bce: bool = True, weighted_iou: bool = True
) -> Tensor:
    """Return cross-entropy plus IoU loss. The flags select the terms that use the pixel `weights`."""
    entropy = F.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    if weighted_bce:
        entropy = (weights * entropy).sum(PIXEL_DIMS) / weights.sum(PIXEL_DIMS)
    else:
        entropy = entropy.mean(PIXEL_DIMS)
    if not weighted_iou:
        weights = torch.ones_like(weights)
    predicted = weights * logits.sigmoid()
    intersection = (predicted * masks).sum(PIXEL_DIMS)
    union = predicted.sum(PIXEL_DIMS) + (weights * masks).sum(PIXEL_DIMS) - intersection
    return entropy + 1 - (intersection + 1) / (union + 1)


def compute_dice_loss(logits: Tensor, targets: Tensor) -> Tensor:
    predicted = logits.sigmoid()
    total = predicted.square().sum(PIXEL_DIMS) + targets.square().sum(PIXEL_DIMS)
    return 1 - (2 * (predicted * targets).sum(PIXEL_DIMS) + 1) / (total + 1)


def compute_mask_loss(
    output: NetworkOutput, masks: Tensor, stride: int, weighted_bce: bool, weighted_iou: bool
) -> Tensor:
    """Return MultiCOS's eq. 16 and DAF-Net's eq. 15. Each coarser level has half the weight."""
    edges, masks = F.max_pool2d(compute_edge_targets(masks), stride), F.avg_pool2d(masks, stride)
    weights, size = compute_boundary_weights(masks, 31 // stride), masks.shape[2:]
    loss = masks.new_zeros(len(masks))
    for level, logits in enumerate(output.masks):
        loss = (
            loss
            + compute_structure_loss(
                resize_bilinear(logits.float(), size), masks, weights, weighted_bce, weighted_iou
            )
            / 2**level
        )
    for level, logits in enumerate(output.edges):
        loss = loss + compute_dice_loss(resize_bilinear(logits.float(), size), edges) / 2**level
    return loss


def compute_false_positive_loss(logits: Tensor) -> Tensor:
    """Return the loss on the most confident region of masks that should be empty.

    The IoU loss has almost no gradient on an empty mask, and the cross-entropy of a small false positive
    vanishes in the mean over all pixels.
    """
    return F.softplus(F.avg_pool2d(logits.float(), 2).amax(PIXEL_DIMS))


def compute_translation_loss(estimates: Tensor, targets: Tensor) -> Tensor:
    """Return MultiCOS's eq. 20, a scalar."""
    return F.l1_loss(estimates.float(), targets)


def compute_depth_loss(estimates: Tensor, targets: Tensor) -> Tensor:
    """Return the scalar L1 distance between standardized maps and their gradients, as in MiDaS."""

    def standardize_maps(maps: Tensor) -> Tensor:
        deviation, mean = torch.std_mean(maps, PIXEL_DIMS, keepdim=True)
        return (maps - mean) / (deviation + 1e-4)

    targets = F.interpolate(targets, estimates.shape[2:], mode="area")
    error = standardize_maps(estimates.float()) - standardize_maps(targets)
    return error.abs().mean() + error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
