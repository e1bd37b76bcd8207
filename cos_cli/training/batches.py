"""Deterministic micro-batches.

Each depends only on the seed and its index, so resumed and multi-process runs see the same data.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from msgspec.structs import replace
from numpy.random import Generator
from torch import Tensor
from torch.utils.data import Dataset

from cos_cli.datasets.layouts import Sample
from cos_cli.models.recipe import AugmentationConfig, TrainingConfig
from cos_cli.training.augmentation import TrainingSample, augment_sample, build_mosaic
from cos_cli.training.data import DatasetSplits

# images (B, S, S, 3) and masks (B, S, S), uint8; has_mask (B,), bool. For each modality that is read from
# files: MODALITY (B, S, S), float32, and has_MODALITY (B,), bool. For CKLer: paired_images and paired_maps.
type Batch = dict[str, Tensor]

PAIR_AUGMENTATION = AugmentationConfig(min_crop_fraction=0.7, rotation_probability=0, color_probability=0)


@lru_cache(maxsize=8)
def _get_permutation(seed: int, sample_count: int, epoch_index: int) -> np.ndarray:
    return np.random.default_rng([seed, sample_count, epoch_index]).permutation(sample_count)


def _stack_arrays(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays))


class MicroBatches(Dataset[Batch]):
    def __init__(self, splits: DatasetSplits, config: TrainingConfig) -> None:
        self.splits, self.config = splits, config
        # A crop could remove the object from an image that has no mask to locate it.
        self.uncropped = replace(
            config.augmentation, min_crop_fraction=1, object_crop_probability=0, background_crop_probability=0
        )
        self.mosaic_tiles = [sample for sample in splits.train if set(sample.maps) == {"masks"}]

    def _get_sample(self, samples: list[Sample], position: int) -> Sample:
        epoch_index, index = divmod(position, len(samples))
        return samples[_get_permutation(self.config.seed, len(samples), epoch_index)[index]]

    def _load_augmented(self, rng: Generator, position: int, input_size: int) -> tuple[TrainingSample, bool]:
        """Return the augmented sample at `position`, and whether its mask is known."""
        splits, config = self.splits, self.config.augmentation
        sample = self._get_sample(splits.train, position)
        if splits.empty and rng.random() < config.empty_probability:
            sample = splits.empty[rng.integers(len(splits.empty))]
        elif splits.present and rng.random() < config.present_probability:
            sample = splits.present[rng.integers(len(splits.present))]
            return augment_sample(rng, splits.load_sample(sample), input_size, self.uncropped), False
        elif set(sample.maps) == {"masks"} and rng.random() < config.mosaic_probability:
            tiles = [sample, *(self.mosaic_tiles[i] for i in rng.integers(len(self.mosaic_tiles), size=3))]
            views = [augment_sample(rng, splits.load_sample(tile), input_size // 2, config) for tile in tiles]
            return build_mosaic(views), True
        return augment_sample(rng, splits.load_sample(sample), input_size, config), True

    def __getitem__(self, batch_index: int) -> Batch:
        config, splits = self.config, self.splits
        first_position = batch_index * config.micro_batch_size
        input_size = config.input_sizes[first_position // config.batch_size % len(config.input_sizes)]
        rng = np.random.default_rng([config.seed, batch_index])
        positions = range(first_position, first_position + config.micro_batch_size)
        views, has_mask = zip(*(self._load_augmented(rng, i, input_size) for i in positions), strict=True)
        batch = {
            "images": _stack_arrays([view.image for view in views]),
            "masks": _stack_arrays([view.mask for view in views]),
            "has_mask": torch.tensor(has_mask),
        }
        blank_map = np.zeros((input_size, input_size), np.float32)
        for modality in splits.file_modalities:
            batch[modality] = _stack_arrays([view.maps.get(modality, blank_map) for view in views])
            batch[f"has_{modality}"] = torch.tensor([modality in view.maps for view in views])
        if splits.pairs:
            modality = splits.model.ckler_modality or splits.model.modality
            positions = range(batch_index * config.pair_count, (batch_index + 1) * config.pair_count)
            samples = (splits.load_sample(self._get_sample(splits.pairs, i)) for i in positions)
            pairs = [augment_sample(rng, sample, input_size, PAIR_AUGMENTATION) for sample in samples]
            batch["paired_images"] = _stack_arrays([pair.image for pair in pairs])
            batch["paired_maps"] = _stack_arrays([pair.maps[modality] for pair in pairs])
        return batch
