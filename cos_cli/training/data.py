"""The dataset splits of a run: discovery, validation before the first step, and sample loading."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from cos_cli.datasets.alignment import ASPECT_RATIO_TOLERANCE
from cos_cli.datasets.annotations.types import SourceSample
from cos_cli.datasets.layouts import Sample, read_dataset
from cos_cli.datasets.splitting import choose_validation, find_leaked_images, group_near_duplicates
from cos_cli.errors import CosError
from cos_cli.images.labels import LabelRequiredError
from cos_cli.images.masks import read_mask
from cos_cli.images.reading import read_grayscale, read_image
from cos_cli.modalities.map_io import read_map
from cos_cli.modalities.specs import MODALITY_SPECS
from cos_cli.models.config import Modality, ModelConfig
from cos_cli.models.presets import Preset
from cos_cli.parallel import map_files
from cos_cli.text import format_truncated_list
from cos_cli.training.augmentation import TrainingSample

logger = logging.getLogger(__name__)

VALIDATION_FRACTION = 0.1
MIN_DECODE_SIZE = 1024  # enough for a tight crop
SMALL_OBJECT_AREA = 0.02


@dataclass(frozen=True)
class DataSources:
    """The directories that the options of `cos train` name."""

    datasets: Sequence[Path]
    val: Sequence[Path] = ()
    pairs: Path | None = None
    empty: Sequence[Path] = ()
    val_empty: Sequence[Path] = ()
    present: Sequence[Path] = ()
    val_present: Sequence[Path] = ()


@dataclass(frozen=True)
class DatasetSplits:
    model: ModelConfig
    far_bright: bool
    train: list[Sample]
    val: list[Sample]
    pairs: list[Sample] = field(default_factory=list)  # images with CKLer's target maps
    empty: list[Sample] = field(default_factory=list)  # images without an object
    val_empty: list[Sample] = field(default_factory=list)
    present: list[Sample] = field(default_factory=list)  # images with an object but without a mask
    val_present: list[Sample] = field(default_factory=list)

    @property
    def all_splits(self) -> list[list[Sample]]:
        # Unused trailing splits are omitted, because stored checkpoints contain a digest without them.
        unmasked = [self.present, self.val_present] if self.present or self.val_present else []
        return [self.train, self.val, self.pairs, self.empty, self.val_empty, *unmasked]

    @cached_property
    def file_modalities(self) -> list[Modality]:
        """The modalities that training samples have files for."""
        samples = (*self.train, *self.empty, *self.present)
        return [name for name in self.model.modalities if any(name in sample.maps for sample in samples)]

    def compute_digest(self) -> str:
        """Return a hash of the sample names, which does not change when the directories move."""
        names = [[sample.name for sample in samples] for samples in self.all_splits]
        return hashlib.sha256(ascii(names).encode()).hexdigest()

    def load_sample(self, sample: Sample) -> TrainingSample:
        """Decode `sample`, with its mask and maps resized to the image. A missing mask is all zeros."""
        image = read_image(sample.image, MIN_DECODE_SIZE).pixels
        height, width = image.shape[:2]
        mask: np.ndarray = np.zeros((height, width), np.uint8)
        if mask_path := sample.maps.get("masks"):
            try:
                mask = read_mask(mask_path) * np.uint8(255)
            except LabelRequiredError as error:
                raise CosError(
                    f"{error}. That option belongs to `cos dataset prepare`; run it first."
                ) from error
            if abs(mask.shape[1] / mask.shape[0] * height / width - 1) > ASPECT_RATIO_TOLERANCE:
                raise CosError(
                    f"The aspect ratios of mask {mask_path} ({mask.shape[1]}x{mask.shape[0]}) and image "
                    f"{sample.image} differ by more than {ASPECT_RATIO_TOLERANCE:.0%}. "
                    "Run `cos dataset check`."
                )
            mask = cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA)
        maps = {
            modality: cv2.resize(self._read_aux(sample.maps[modality], modality), (width, height))
            for modality in self.model.modalities
            if modality in sample.maps
        }
        return TrainingSample(image, mask, maps)

    def _read_aux(self, path: Path, modality: Modality) -> np.ndarray:
        far_bright = self.far_bright and modality == self.model.modality
        # CKLer learns the brightness of an 8-bit map. Other maps are in sensor units and are normalized.
        if modality == self.model.ckler_modality and (values := read_grayscale(path)).dtype == np.uint8:
            return (255 - values if far_bright else values).astype(np.float32) / 255
        return read_map(path, modality, far_bright)


def measure_object_areas(splits: DatasetSplits) -> dict[Path, float]:
    """Decode every file, to detect errors before training. Return each mask's foreground fraction."""

    def measure_area(sample: Sample) -> float:
        mask = splits.load_sample(sample).mask
        return cv2.countNonZero(mask) / mask.size

    samples = list({(s.image, *s.maps): s for split in splits.all_splits for s in split}.values())
    measured = zip(samples, map_files(measure_area, samples, "Checking"), strict=True)
    areas = {sample.image: area for sample, area in measured if "masks" in sample.maps}
    for name, split in (("training", splits.train), ("validation", splits.val)):
        if splits.model.segmentor and not any(areas[sample.image] for sample in split):
            raise CosError(f"No mask of the {name} images contains an object. Run `cos dataset check`.")
    return areas


def repeat_small_objects(splits: DatasetSplits, areas: dict[Path, float], repeats: int) -> DatasetSplits:
    """Return `splits` with each small-object training sample occurring `repeats` times."""
    small = [sample for sample in splits.train if 0 < areas.get(sample.image, 0) < SMALL_OBJECT_AREA]
    return replace(splits, train=splits.train + small * (repeats - 1))


def _validate_no_leak(train: Sequence[Sample], val: Sequence[Sample]) -> None:
    leaked = find_leaked_images(
        list(dict.fromkeys(sample.image for sample in train)), [sample.image for sample in val]
    )
    if leaked.copies:
        names = format_truncated_list(leaked.copies)
        raise CosError(f"These images are in both the training and the validation set:{names}")
    # Not an error, because all frames of a fixed camera are near-duplicates.
    if leaked.near_duplicates:
        logger.warning(
            "%d of %d validation images resemble training images, which inflates the metrics: %s.",
            len(leaked.near_duplicates),
            len(val),
            format_truncated_list(leaked.near_duplicates),
        )


def _read_samples(
    directories: Sequence[Path], required_maps: tuple[str, ...], optional_maps: tuple[str, ...] = ()
) -> list[Sample]:
    """Return the samples of `directories` with only the named maps."""
    map_types = (*required_maps, *optional_maps)
    return [
        Sample(
            sample.name, sample.image, {name: sample.maps[name] for name in map_types if name in sample.maps}
        )
        for directory in directories
        for sample in read_dataset(directory, required_maps)
    ]


def _split_validation(samples: list[Sample], seed: int) -> tuple[list[Sample], list[Sample]]:
    """Return training and validation samples. Near-duplicates stay in the same split."""
    unique_samples = list({sample.image: sample for sample in samples}.values())
    # Indices as names, so that the split does not depend on the directory's location.
    sources = [
        SourceSample(str(index), sample.image, sample.image) for index, sample in enumerate(unique_samples)
    ]
    groups = group_near_duplicates(sources)
    if len(groups) < 2:
        raise CosError("Training needs at least two different scenes, or a validation set named with --val.")
    val_paths = {sources[int(name)].image for name in choose_validation(groups, VALIDATION_FRACTION, seed)}
    train = [sample for sample in samples if sample.image not in val_paths]
    return train, [sample for sample in unique_samples if sample.image in val_paths]


def _get_required_maps(model: ModelConfig, datasets: Sequence[Path]) -> tuple[str, ...]:
    if not model.segmentor:
        return (model.modality,)
    samples = (sample for directory in datasets for sample in read_dataset(directory, ()))
    reads_files = model.takes_aux and (not model.makes_aux or any(model.modality in s.maps for s in samples))
    return ("masks", model.modality) if reads_files else ("masks",)


def find_unused_modalities(model: ModelConfig, datasets: Sequence[Path]) -> list[str]:
    """Return the modalities that `datasets` have maps of and that a segmentation model will not read."""
    available = {
        name for directory in datasets for sample in read_dataset(directory, ()) for name in sample.maps
    }
    used = model.supplied_modalities
    return [name for name in MODALITY_SPECS if model.segmentor and name in available - set(used)]


def build_dataset_splits(preset: Preset, sources: DataSources, check_leaks: bool = True) -> DatasetSplits:
    """Read `sources`. With `check_leaks`, `sources.val` must contain no copy of a training image."""
    model = preset.model
    if sources.pairs and not (model.segmentor and model.ckler):
        raise CosError(
            "--pairs is for presets that train a CKLer and a segmentor together, such as multicos."
        )
    unmasked_sources = sources.empty, sources.val_empty, sources.present, sources.val_present
    if any(unmasked_sources) and not model.segmentor:
        raise CosError("--empty and --present are for presets that have a segmentor.")
    required_maps, optional_maps = _get_required_maps(model, sources.datasets), model.supplied_modalities[1:]
    train = _read_samples(sources.datasets, required_maps, optional_maps)
    if sources.val:
        val = _read_samples(sources.val, required_maps, optional_maps)
        if check_leaks:
            _validate_no_leak(train, val)
    else:
        train, val = _split_validation(train, preset.training.seed)
    pairs = _read_samples([sources.pairs] if sources.pairs else [], (model.ckler_modality or model.modality,))
    unmasked = (
        _read_samples(directories, required_maps[1:], optional_maps) for directories in unmasked_sources
    )
    return DatasetSplits(model, preset.training.far_bright, train, val, pairs, *unmasked)
