"""Batched augmentation of auxiliary maps on the device, without host synchronization.

Images are (B, 3, H, W); masks and maps are (B, 1, H, W). All values are in [0, 1].
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from cos_cli.models.heads import normalize_min_max
from cos_cli.models.layers import resize_bilinear


def sample_uniform(batch: Tensor, low: float, high: float) -> Tensor:
    """Return one float32 value for each sample of `batch`, (B, 1, 1, 1)."""
    return low + (high - low) * torch.rand(len(batch), 1, 1, 1, device=batch.device)


def sample_bernoulli(batch: Tensor, probability: float) -> Tensor:
    """Return one boolean for each sample of `batch`, (B, 1, 1, 1)."""
    return sample_uniform(batch, 0, 1) < probability


def _sample_smooth_noise(batch: Tensor, cell_count: int) -> Tensor:
    cells = torch.rand(len(batch), 1, cell_count, cell_count, device=batch.device)
    return F.interpolate(cells, batch.shape[2:], mode="bicubic")


def _misalign_maps(maps: Tensor, max_offset: float) -> Tensor:
    """Scale and shift each map by up to `max_offset` of its size."""
    count, _, height, width = maps.shape
    axes = [(2 * torch.arange(size, device=maps.device) + 1) / size - 1 for size in (width, height)]
    grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), 2)  # (H, W, 2)
    shift = max_offset * (2 * torch.rand(count, 1, 1, 2, device=maps.device) - 1)
    grid = grid * sample_uniform(maps, 1 - max_offset, 1) + shift
    return F.grid_sample(maps, grid, padding_mode="border", align_corners=False)


def crop_top_left(maps: Tensor, fraction: float) -> Tensor:
    """Enlarge the top-left `fraction` of each dimension to the full size, which misaligns the maps."""
    height, width = maps.shape[2:]
    return resize_bilinear(maps[..., : round(fraction * height), : round(fraction * width)], (height, width))


def corrupt_aux(maps: Tensor, images: Tensor, masks: Tensor, probability: float) -> Tensor:
    """With `probability`, apply to a map the gamma, sharp edges, noise or misalignment of another source.

    A model trained only on its smooth estimates loses accuracy on a sharper supplied map.
    """
    corrupted = maps.float().clamp(0, 1) ** sample_uniform(maps, -0.7, 0.7).exp()
    # Outlines of the object and of an unrelated shape, so that a sharp outline does not imply an object.
    for outlines in (masks, masks.roll(1, 0).flip(2)):
        corrupted = corrupted + sample_bernoulli(maps, 0.3) * sample_uniform(maps, -0.05, 0.25) * outlines
    gray = images.mean(1, keepdim=True)
    texture = gray - resize_bilinear(F.avg_pool2d(gray, 16), gray.shape[2:])
    corrupted = corrupted + sample_bernoulli(maps, 0.4) * sample_uniform(maps, 0, 0.4) * texture
    corrupted = corrupted + sample_bernoulli(maps, 0.2) * sample_uniform(maps, 0, 0.05) * torch.randn_like(
        gray
    )
    corrupted = torch.where(sample_bernoulli(maps, 0.4), _misalign_maps(corrupted, 0.1), corrupted)
    corrupted = torch.where(sample_bernoulli(maps, 0.1), corrupted.roll(1, 0), corrupted)
    return torch.where(sample_bernoulli(maps, probability), normalize_min_max(corrupted), maps)


def simulate_infrared(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return images and simulated thermal maps for them.

    The object is warm in 70% of the maps, and 45% of those images are darkened so that only the map shows
    it. The other maps show the background or sensor noise alone, as they would for an ectothermic animal.
    """
    gray = images.mean(1, keepdim=True)
    background = sample_uniform(masks, -0.3, 0.4) * gray
    background = background + sample_uniform(masks, 0, 0.3) * _sample_smooth_noise(masks, 5)
    # Warm rocks and vehicles: heat alone must not imply an object.
    distractors = (8 * (_sample_smooth_noise(masks, 12) - 0.9)).clamp(0, 1)
    background = background + sample_bernoulli(masks, 0.4) * sample_uniform(masks, 0, 0.4) * distractors
    is_warm = sample_bernoulli(masks, 0.7)
    heat = is_warm * sample_uniform(masks, 0.2, 0.8) * (0.6 + 0.4 * _sample_smooth_noise(masks, 16))
    thermal = sample_bernoulli(masks, 0.85) * background + heat * masks
    # Thermal sensors have a lower resolution than RGB sensors, and imperfect registration.
    thermal = torch.where(sample_bernoulli(masks, 0.5), _misalign_maps(thermal, 0.025), thermal)
    thermal = resize_bilinear(F.avg_pool2d(thermal, 2), masks.shape[2:])
    thermal = normalize_min_max(thermal + sample_uniform(masks, 0, 0.015) * torch.randn_like(thermal))
    dark_images = images * sample_uniform(masks, -4.5, -1.5).exp()
    dark_images = (dark_images + sample_uniform(masks, 0.002, 0.02) * torch.randn_like(images)).clamp(0, 1)
    return torch.where(is_warm & sample_bernoulli(masks, 0.45), dark_images, images), thermal
