"""Pairs each ground-truth mask with its predictions, without decoding any image."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cos_cli.errors import CosError
from cos_cli.evaluation.layouts import (
    FilesByName,
    derive_method_names,
    find_datasets,
    find_predictions,
)
from cos_cli.files.pairing import MASK_STEM_SUFFIX, normalize_name, pair_ignoring_suffix
from cos_cli.images.decoding import ImageSource
from cos_cli.images.masks import is_cos_output
from cos_cli.text import format_truncated_list

ImageSources = ImageSource | Sequence[ImageSource]


@dataclass
class MethodPredictions:
    """The predictions of one method for one dataset."""

    method: str
    sources: dict[str, ImageSource]
    """Keyed by the name of the corresponding mask."""
    missing_names: list[str] = field(default_factory=list)
    unused_count: int = 0


@dataclass
class Dataset:
    name: str
    masks: dict[str, ImageSource]
    methods: list[MethodPredictions] = field(default_factory=list)


@dataclass
class EvaluationPlan:
    datasets: list[Dataset]
    notes: list[str] = field(default_factory=list)
    directories: list[Path] = field(default_factory=list)
    """The prediction and ground-truth directories."""


def build_plan(
    predictions: ImageSources | Mapping[str, ImageSources], ground_truth: ImageSources, one_dataset: bool
) -> EvaluationPlan:
    if not isinstance(ground_truth, str | PathLike) or Path(ground_truth).is_file():
        return _plan_images(predictions, ground_truth)
    if isinstance(predictions, Mapping):
        names, directories = list(predictions), _convert_to_directories(list(predictions.values()))
    else:
        requested = _convert_to_directories(_convert_to_list(predictions))
        # The shell pattern `results/*` also matches the files next to the method directories.
        directories = (
            list(dict.fromkeys(directory for directory in requested if not directory.is_file())) or requested
        )
    datasets, notes = find_datasets(Path(ground_truth), directories, one_dataset)
    if not isinstance(predictions, Mapping):
        names = derive_method_names(directories, datasets)
    plan = _plan_directories(list(zip(names, directories, strict=True)), datasets, Path(ground_truth))
    return EvaluationPlan(plan.datasets, notes + plan.notes, [*directories, Path(ground_truth)])


def _plan_directories(
    methods: list[tuple[str, Path]], datasets: dict[str, FilesByName], ground_truth: Path
) -> EvaluationPlan:
    methods_by_dataset: dict[str, dict[str, MethodPredictions]] = {name: {} for name in datasets}
    notes = []
    for method, directory in methods:
        predictions_by_dataset = find_predictions(directory, datasets)
        if predictions_by_dataset is None:
            notes.append(f"Skipped {directory}: it contains no predictions.")
        elif not predictions_by_dataset:
            raise CosError(
                f"{directory} has no subdirectory named after a dataset of {ground_truth}:"
                f"{format_truncated_list(list(datasets))}\n"
                "Pass one directory per method, as in `cos evaluate results/* gt`, "
                "or the masks of a single dataset."
            )
        for dataset, files in (predictions_by_dataset or {}).items():
            methods_by_dataset[dataset][method] = _pair_predictions(method, files, datasets[dataset])
    scored_methods = list(
        dict.fromkeys(method for by_method in methods_by_dataset.values() for method in by_method)
    )
    if not scored_methods:
        raise CosError(
            f"There are no predictions in:{format_truncated_list([directory for _, directory in methods])}"
        )
    plan = EvaluationPlan([], notes)
    for name, files in datasets.items():
        if absent_methods := [method for method in scored_methods if method not in methods_by_dataset[name]]:
            notes.append(f"{name} is not scored for {', '.join(absent_methods)}: no prediction directory.")
        if methods_by_dataset[name]:
            masks: dict[str, ImageSource] = {mask.as_posix(): path for mask, path in files.items()}
            plan.datasets.append(Dataset(name, masks, list(methods_by_dataset[name].values())))
    return plan


def _pair_predictions(method: str, predictions: FilesByName, masks: FilesByName) -> MethodPredictions:
    pairing = pair_ignoring_suffix(MASK_STEM_SUFFIX, masks, Path(), predictions, Path())
    if pairing.ambiguous:
        conflicts = [
            " or ".join(str(predictions[name]) for name in names) for names in pairing.ambiguous.values()
        ]
        raise CosError(
            f"Several predictions match the same mask. Keep one file:{format_truncated_list(conflicts)}"
        )
    use_counts = Counter(pairing.matched.values())
    # With `a.png` and `a_mask.png` and a single prediction, either file could be the ground truth.
    missing_stems = {_get_base_stem(name) for name in pairing.missing}
    conflicting_stems = {
        _get_base_stem(mask)
        for mask, name in pairing.matched.items()
        if use_counts[name] > 1 or (missing_stems and _get_base_stem(mask) in missing_stems)
    }
    if conflicting_stems:
        conflicting_masks = [
            path for name, path in masks.items() if _get_base_stem(name) in conflicting_stems
        ]
        raise CosError(
            f"Several masks match one prediction. Keep one file:{format_truncated_list(conflicting_masks)}"
        )
    return MethodPredictions(
        method,
        {mask.as_posix(): predictions[name] for mask, name in pairing.matched.items()},
        [mask.as_posix() for mask in pairing.missing],
        len(pairing.unused),
    )


def _get_base_stem(name: Path) -> str:
    """Return the normalized `name` without its extension and its `_mask` or `_gt` suffix."""
    return MASK_STEM_SUFFIX.sub("", normalize_name(name.with_suffix("")))


def _plan_images(
    predictions: ImageSources | Mapping[str, ImageSources], ground_truth: ImageSources
) -> EvaluationPlan:
    """Pair individual images by index."""
    sources = _convert_to_list(ground_truth)
    for source in sources:
        if isinstance(source, str | PathLike) and is_cos_output(Path(source)):
            raise CosError(f"{source} is an output of cos, not ground truth. Pass the ground truth last.")
    names = [Path(source).name if isinstance(source, str | PathLike) else "" for source in sources]
    if "" in names or len(set(names)) < len(names):
        names = [str(index) for index in range(len(sources))]
    dataset = Dataset("truth", dict(zip(names, sources, strict=True)))
    for method, requested in (
        predictions if isinstance(predictions, Mapping) else {"prediction": predictions}
    ).items():
        images = _convert_to_list(requested)
        if any(isinstance(image, str | PathLike) and Path(image).is_dir() for image in images):
            raise CosError("A prediction directory requires a ground-truth directory as the last argument.")
        if len(images) != len(sources):
            raise CosError(f"Expected {len(sources)} predictions, one per mask, but got {len(images)}.")
        dataset.methods.append(MethodPredictions(method, dict(zip(names, images, strict=True))))
    return EvaluationPlan([dataset])


def _convert_to_list(images: Any) -> list[Any]:
    if isinstance(images, np.ndarray):
        is_single_image = images.ndim < 3 or (images.ndim == 3 and images.shape[2] in (1, 3, 4))
        return [images] if is_single_image else list(images)
    return list(images) if hasattr(images, "__iter__") and not isinstance(images, str) else [images]


def _convert_to_directories(requested: list[Any]) -> list[Path]:
    if not requested or not all(isinstance(item, str | PathLike) for item in requested):
        raise CosError("A ground-truth directory requires at least one prediction directory.")
    return [Path(item) for item in requested]
