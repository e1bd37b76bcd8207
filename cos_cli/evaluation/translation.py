"""Scores estimated maps, such as pseudo-infrared, against measured maps."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from cos_cli.errors import CosError
from cos_cli.evaluation import statistics
from cos_cli.evaluation.aggregation import add_comparisons, validate_exclusions
from cos_cli.evaluation.loading import resize_prediction
from cos_cli.evaluation.planning import Dataset, EvaluationPlan, MethodPredictions
from cos_cli.evaluation.results import Counts, Evaluation, Result, ScoredImage
from cos_cli.files.directory_names import get_directory_role
from cos_cli.images.decoding import ImageError, ImageSource, wrap_decode_errors
from cos_cli.images.reading import read_grayscale
from cos_cli.metrics.definitions import TRANSLATION_METRICS
from cos_cli.metrics.translation import MAX_VALUE, SSIM_WINDOW_SIZE, score_translation
from cos_cli.parallel import limit_library_threads


@limit_library_threads()
def score_translations(
    plan: EvaluationPlan,
    evaluation: Evaluation,
    worker_count: int,
    progress: Callable[[int, int], None] | None,
) -> None:
    """Append a result per method and dataset of `plan` to `evaluation`. Its masks are the references."""
    if plan.directories:
        _validate_reference_directory(plan, plan.directories[-1])
    scored_count = 0
    total_count = sum(len(method.sources) for dataset in plan.datasets for method in dataset.methods)
    with ThreadPoolExecutor(worker_count) as pool:
        for dataset in plan.datasets:
            results, tables = [], []
            for predictions in dataset.methods:
                images, excluded = [], dict.fromkeys(predictions.missing_names, "no prediction")
                outcomes = pool.map(partial(_score_pair, dataset, predictions), predictions.sources)
                for name, outcome in zip(predictions.sources, outcomes, strict=True):
                    if isinstance(outcome, str):
                        excluded[name] = outcome
                    else:
                        images.append(outcome)
                    scored_count += 1
                    if progress:
                        progress(scored_count, total_count)
                validate_exclusions(excluded.values(), evaluation.allow_missing)
                if not images:
                    evaluation.notes.append(f"{predictions.method} has no score on {dataset.name}.")
                    continue
                table = np.array([[image.metrics[m.key] for m in TRANSLATION_METRICS] for image in images])
                resized_count = sum(image.is_resized for image in images)
                counts = Counts(
                    len(dataset.masks), len(excluded), predictions.unused_count, resized_count, 0, 0
                )
                tables.append(table)
                results.append(
                    Result(
                        method=predictions.method,
                        dataset=dataset.name,
                        image_count=len(images),
                        metrics=statistics.compute_means(table, TRANSLATION_METRICS),
                        counts=counts,
                        intervals=statistics.compute_intervals(table, evaluation.seed, TRANSLATION_METRICS),
                        curves={},
                        subdirectories=[],
                        per_image=images,
                        excluded=excluded,
                        notes=counts.build_notes(len(images), evaluation.include_empty, "references"),
                    )
                )
            if results:
                add_comparisons(results, tables, evaluation.seed, TRANSLATION_METRICS)
            evaluation.results += results


def _validate_reference_directory(plan: EvaluationPlan, directory: Path) -> None:
    """Raise CosError if layout detection selected a mask directory below `directory` as the reference."""
    for dataset in plan.datasets:
        path = Path(str(next(iter(dataset.masks.values()))))
        if "masks" in map(get_directory_role, path.relative_to(directory).parts[:-1]):
            raise CosError(
                f"{path} is in a mask directory. With --translation, the last argument must be the "
                "directory of the measured maps, such as DATASET/infrared."
            )


def _score_pair(dataset: Dataset, predictions: MethodPredictions, name: str) -> ScoredImage | str:
    """Return the scores of the map `name`, or an error message."""
    source, reference_source = predictions.sources[name], dataset.masks[name]
    try:
        reference = _read_intensities(reference_source)
        estimate, is_resized = resize_prediction(_read_intensities(source), reference.shape, source)
    except ImageError as error:
        return str(error)
    metrics = score_translation(estimate, reference)
    return ScoredImage(name, metrics, True, True, is_resized, round(estimate.max()), source, reference_source)


def _read_intensities(source: ImageSource) -> np.ndarray:
    """Return `source` as (H, W) float64, scaled from the range of its dtype to [0, 255]."""
    values = read_grayscale(source)
    max_value = np.iinfo(values.dtype).max if values.dtype in (np.uint8, np.uint16) else 1
    with wrap_decode_errors(source):
        if not 0 <= values.min() <= values.max() <= max_value:
            raise ImageError(f"{values.dtype} values must be in [0, 1], not [{values.min()}, {values.max()}]")
        if min(values.shape) < SSIM_WINDOW_SIZE:
            raise ImageError(f"SSIM requires a width and height of at least {SSIM_WINDOW_SIZE} pixels")
    return values.astype(np.float64) * (MAX_VALUE / max_value)
