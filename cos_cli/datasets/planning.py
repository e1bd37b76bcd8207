"""Planning of the files and splits of a prepared dataset. This module writes nothing."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cos_cli.datasets.annotations.rasterization import rasterize_empty_mask
from cos_cli.datasets.annotations.types import DIRECTORY_LAYOUT, Source, SourceSample
from cos_cli.datasets.manifest import (
    ESTIMATED_ROLES,
    GENERATED_PREFIX,
    GeneratorInfo,
    Manifest,
    ManifestEntry,
    ManifestFile,
    SplitConfig,
)
from cos_cli.datasets.splitting import choose_validation, group_near_duplicates
from cos_cli.errors import CosError
from cos_cli.files.digests import compute_sha256
from cos_cli.files.pairing import get_output_stems
from cos_cli.text import format_truncated_list

logger = logging.getLogger(__name__)

_UNREADABLE_DIGEST = "unreadable"


@dataclass(frozen=True)
class Options:
    """The options of `cos dataset prepare`. `labels` holds the values of `--label`."""

    depth: bool = False
    infrared: bool = False
    edges: bool = False
    val: float | None = None
    seed: int = 0
    ignore_look_alikes: bool = False
    images: str | Path | None = None
    labels: Sequence[str] = ()
    unlabelled_as_empty: bool = False
    unturned_masks: bool = False
    non_camouflaged: bool = False
    depth_model: str | None = None
    infrared_weights: str | None = None
    device: str = "auto"
    force: bool = False


@dataclass
class SamplePlan:
    sample: SourceSample
    entry: ManifestEntry  # its `files` describe the current state of the output directory
    files: dict[str, ManifestFile]  # the target state; paths are relative to the split until `assign_paths`
    previous: ManifestEntry | None = None  # the entry of the same image in the previous manifest
    is_retained: bool = False  # the source cannot replace the prepared copy, so `sample` refers to the copy

    @property
    def is_mask_converted(self) -> bool:
        """Whether the previous run recorded a mask with the same inputs."""
        file = self.previous.files.get("masks") if self.previous else None
        return (
            file is not None and file.sha256 is not None and file.made_from == self.files["masks"].made_from
        )


def select_usable_samples(source: Source, source_path: Path, options: Options) -> list[SourceSample]:
    """Return the samples to convert. Unlabeled images are added to `source.failures` if masks are needed."""
    samples = [replace(sample, ignores_exif=options.unturned_masks) for sample in source.samples]
    if options.unlabelled_as_empty:
        samples = [
            sample if sample.is_labeled else replace(sample, rasterize=rasterize_empty_mask)
            for sample in samples
        ]
    elif any(sample.is_labeled for sample in samples):
        reason = "the image has no annotation; --unlabelled-as-empty gives it an empty mask"
        source.failures |= {str(sample.origin): reason for sample in samples if not sample.is_labeled}
        samples = [sample for sample in samples if sample.is_labeled]
    elif samples and not source.failures and (options.edges or not any(sample.maps for sample in samples)):
        raise CosError(
            f"No masks or annotations were found in {source_path}. Expected directories such as images/ and "
            "masks/, COCO JSON or LabelMe files. For images without an object, add --unlabelled-as-empty."
        )
    elif source.layout != DIRECTORY_LAYOUT:
        samples = []
    else:
        logger.warning(
            "No mask directory was recognized, so the dataset is usable only for `cos train --pairs`."
        )
    if not samples:
        reasons = [f"{path}: {reason}" for path, reason in source.failures.items()]
        raise CosError(f"{source_path} has no usable image.{format_truncated_list(reasons, 3)}")
    return samples


def plan_sample(sample: SourceSample) -> SamplePlan:
    """Hash the source files of `sample` and plan the output file of each."""
    name, image_digest = sample.name, _hash_file(sample.image)
    file_name = name if Path(name).name == sample.image.name else name + sample.image.suffix
    files = {"images": ManifestFile(f"images/{file_name}", image_digest)}
    for role, path in sample.maps.items():
        suffix = ".png" if role == "masks" else path.suffix.lower()
        files[role] = ManifestFile(f"{role}/{name}{suffix}", _hash_text(image_digest + _hash_file(path)))
    if sample.rasterize is not None:
        files["masks"] = ManifestFile(
            f"masks/{name}.png", _hash_text(image_digest + sample.annotation_digest)
        )
    if sample.ignores_exif and (mask := files.get("masks")):
        files["masks"] = ManifestFile(mask.path, _hash_text(f"{mask.made_from} unturned"))
    if sample.label and (mask := files.get("masks")):
        files["masks"] = ManifestFile(mask.path, _hash_text(f"{mask.made_from} {sample.label}"))
    return SamplePlan(sample, ManifestEntry(name, str(sample.origin), sample.part, sample.part, {}), files)


def select_generators(options: Options, previous: Manifest | None) -> dict[str, GeneratorInfo]:
    """Return the generator of each role. Those of the `previous` run stay enabled, with the same model."""
    generators = dict(previous.generated) if previous else {}
    if options.edges:
        generators["edges"] = GeneratorInfo(made_by="3x3 dilation minus 3x3 erosion")
    for role, is_requested, model in (
        ("depth", options.depth, options.depth_model),
        ("infrared", options.infrared, options.infrared_weights),
    ):
        if model:
            generators[role] = GeneratorInfo(str(Path(model).resolve()) if Path(model).exists() else model)
        elif is_requested:
            generators.setdefault(role, GeneratorInfo())
    return generators


def plan_generated_files(plans: Sequence[SamplePlan], generators: dict[str, GeneratorInfo]) -> None:
    """Add the generated maps to `plans`. Within a part, source maps and generated maps are never mixed.

    A complete set of source maps takes precedence over estimates, unless a model was specified.
    """
    has_all_masks = all("masks" in plan.files for plan in plans)
    for part in sorted({plan.entry.part for plan in plans}):
        part_plans = [plan for plan in plans if plan.entry.part == part]
        for role, generator in generators.items():
            has_source_map = [role in plan.files for plan in part_plans]
            subject = f"The source's {role} maps" + (f" for {part}" if part else "")
            if role in ESTIMATED_ROLES and all(has_source_map) and generator.model is None:
                logger.info("%s are complete, so they are kept.", subject)
            elif role != "edges" or has_all_masks:
                if any(has_source_map):
                    logger.info("%s are replaced by generated maps.", subject)
                for plan in part_plans:
                    input_digest = plan.files["masks" if role == "edges" else "images"].made_from
                    plan.files[role] = ManifestFile(
                        f"{role}/{plan.entry.name}.png", GENERATED_PREFIX + input_digest
                    )


def assign_splits(plans: Sequence[SamplePlan], config: SplitConfig, reuse_previous: bool) -> None:
    """Divide the training part of `plans` into `train` and `val`.

    Args:
        reuse_previous: Whether the previous run used the same `config`, so that its splits are kept.
    """
    parts = sorted({plan.entry.part for plan in plans})
    if "val" in parts or not {"", "train"} & set(parts):
        raise CosError(
            "--val requires a single dataset, or a train split without a val split. "
            f"The source has: {format_truncated_list(parts, inline=True)}."
        )
    pool = [plan for plan in plans if plan.entry.part in ("", "train")]
    previous = {plan.entry.name: plan.previous for plan in pool if plan.previous and reuse_previous}
    previous = {name: entry for name, entry in previous.items() if entry.split in ("train", "val")}
    if all(plan.entry.name in previous for plan in pool):
        for plan in pool:
            plan.entry.split, plan.entry.group = (
                previous[plan.entry.name].split,
                previous[plan.entry.name].group,
            )
        return
    if config.groups_near_duplicates:
        groups = group_near_duplicates([plan.sample for plan in pool])
    else:
        groups = [[plan.entry.name] for plan in pool]
    previous_splits = {name: entry.split for name, entry in previous.items()}
    validation_names = choose_validation(groups, config.fraction, config.seed, previous_splits)
    group_names = {name: min(group) for group in groups if len(group) > 1 for name in group}
    for plan in pool:
        plan.entry.split = "val" if plan.entry.name in validation_names else "train"
        plan.entry.group = group_names.get(plan.entry.name)


def assign_paths(plans: Sequence[SamplePlan]) -> None:
    """Make the paths in `plans` relative to the output directory."""
    for split in {plan.entry.split for plan in plans}:
        plan_by_image = {Path(plan.files["images"].path): plan for plan in plans if plan.entry.split == split}
        # The runner names estimated maps per split, where `a.jpg` and `a.tif` may no longer collide.
        for image, stem in get_output_stems(plan_by_image).items():
            files = plan_by_image[image].files
            for role in ESTIMATED_ROLES:
                if role in files and files[role].is_generated:
                    files[role] = ManifestFile(
                        f"{role}{stem.removeprefix('images')}.png", files[role].made_from
                    )
    for plan in plans:
        plan.files = {
            role: ManifestFile(Path(plan.entry.split, file.path).as_posix(), file.made_from)
            for role, file in plan.files.items()
        }


def _hash_file(path: Path) -> str:
    try:
        return compute_sha256(path)
    except OSError:
        return _UNREADABLE_DIGEST  # The conversion reports the error.


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
