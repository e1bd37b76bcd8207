"""Per-sample augmentation on the CPU. An image, its mask and its maps share one geometric transform."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.random import Generator

from cos_cli.models.config import Modality
from cos_cli.models.recipe import AugmentationConfig
from cos_cli.predictors.preprocessing import resize_square

type Region = tuple[slice, slice]

FULL_IMAGE: Region = np.s_[:, :]
TIGHT_CROP_FRACTIONS = (0.25, 0.6)
MAX_CROP_ATTEMPTS = 20


@dataclass(frozen=True)
class TrainingSample:
    image: np.ndarray  # (H, W, 3) uint8
    mask: np.ndarray  # (H, W) uint8, 255 inside the object
    maps: dict[Modality, np.ndarray] = field(default_factory=dict)  # each (H, W) float32 in [0, 1]

    def apply_transform(self, transform: Callable[[np.ndarray], np.ndarray]) -> TrainingSample:
        maps = {modality: transform(values) for modality, values in self.maps.items()}
        return TrainingSample(transform(self.image), transform(self.mask), maps)

    def crop_and_resize(self, region: Region, input_size: int) -> TrainingSample:
        return self.apply_transform(lambda array: resize_square(array[region], input_size))


def _sample_region(rng: Generator, shape: Sequence[int], min_fraction: float, max_fraction: float) -> Region:
    fractions = rng.uniform(min_fraction, max_fraction) * np.exp(rng.uniform(-0.15, 0.15, 2))
    height, width = np.maximum(1, np.rint(np.clip(fractions, min_fraction, 1) * shape[:2])).astype(int)
    top, left = rng.integers(shape[0] - height + 1), rng.integers(shape[1] - width + 1)
    return np.s_[top : top + height, left : left + width]


def sample_object_region(
    rng: Generator, mask: np.ndarray, min_fraction: float, max_fraction: float = 1.1
) -> Region | None:
    """Return a region with at least 60% of the object and 20% background, or None if none is found."""
    object_area = cv2.countNonZero(mask)
    for _ in range(MAX_CROP_ATTEMPTS):
        region = _sample_region(rng, mask.shape, min_fraction, max_fraction)
        if 0.6 * object_area <= cv2.countNonZero(mask[region]) < 0.8 * mask[region].size:
            return region
    return None


def sample_background_region(rng: Generator, mask: np.ndarray) -> Region | None:
    """Return a tight region without any object pixel, or None if none is found."""
    regions = (_sample_region(rng, mask.shape, *TIGHT_CROP_FRACTIONS) for _ in range(MAX_CROP_ATTEMPTS))
    return next((region for region in regions if not mask[region].any()), None)


def _jitter_color(rng: Generator, image: np.ndarray) -> np.ndarray:
    saturation, contrast, brightness = rng.uniform(0.5, 1.4), rng.uniform(0.7, 1.3), rng.uniform(0.7, 1.25)
    if rng.random() < 0.1:
        saturation = 0  # camera traps record grayscale at night
    gains = brightness * rng.uniform(0.94, 1.06, (3, 1))
    channel_mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(image)[:3]))
    return cv2.transform(image, gains * np.hstack([contrast * channel_mix, offset]))


def augment_sample(
    rng: Generator, sample: TrainingSample, input_size: int, config: AugmentationConfig
) -> TrainingSample:
    """Return a randomly cropped, flipped, rotated and color-jittered square of `input_size` pixels."""
    # Object and background crops have the same size distribution, so scale does not predict presence.
    crop_selector, region = rng.random(), None
    if crop_selector < config.background_crop_probability:
        region = sample_background_region(rng, sample.mask)
    elif crop_selector < config.background_crop_probability + config.object_crop_probability:
        region = sample_object_region(rng, sample.mask, *TIGHT_CROP_FRACTIONS)
    region = region or sample_object_region(rng, sample.mask, config.min_crop_fraction) or FULL_IMAGE
    sample = sample.crop_and_resize(region, input_size)

    if rng.random() < 0.5:
        sample = sample.apply_transform(lambda array: cv2.flip(array, 1))
    if rng.random() < config.rotation_probability:
        center = (input_size - 1) / 2
        matrix = cv2.getRotationMatrix2D((center, center), rng.uniform(-15, 15), 1)
        sample = sample.apply_transform(
            lambda array: cv2.warpAffine(array, matrix, array.shape[:2], borderMode=cv2.BORDER_REFLECT)
        )
    if rng.random() < config.color_probability:
        sample = replace(sample, image=_jitter_color(rng, sample.image))
    return sample


def build_mosaic(tiles: Sequence[TrainingSample]) -> TrainingSample:
    """Join four square samples of equal size, without maps, into a 2x2 grid."""

    def join_tiles(arrays: list[np.ndarray]) -> np.ndarray:
        return np.vstack([np.hstack(arrays[:2]), np.hstack(arrays[2:])])

    return TrainingSample(
        join_tiles([tile.image for tile in tiles]), join_tiles([tile.mask for tile in tiles])
    )
