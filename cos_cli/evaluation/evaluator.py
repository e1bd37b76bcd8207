"""`evaluate`: plans an evaluation, scores the image pairs in parallel and writes the reports."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2

from cos_cli.errors import CosError
from cos_cli.evaluation.aggregation import (
    ALLOW_MISSING_HINT,
    ImageEvaluation,
    ResultAggregator,
    add_comparisons,
    validate_exclusions,
)
from cos_cli.evaluation.breakdowns import Grouping, plan_groupings
from cos_cli.evaluation.loading import load_prediction
from cos_cli.evaluation.options import parse_metrics, resolve_figure_images, validate_unused_options
from cos_cli.evaluation.planning import Dataset, EvaluationPlan, ImageSources, build_plan
from cos_cli.evaluation.published import load_published_results
from cos_cli.evaluation.reports.writer import validate_report_paths, write_reports
from cos_cli.evaluation.results import DEFAULT_FIGURE_ROWS, Evaluation, ReportOptions
from cos_cli.evaluation.translation import score_translations
from cos_cli.evaluation.triage import get_results_csv_path, score_triage
from cos_cli.files.overwrite import validate_not_inputs
from cos_cli.images.decoding import ImageError
from cos_cli.images.labels import LabelRequiredError, MaskClass, find_class_conflict
from cos_cli.images.masks import decode_mask
from cos_cli.metrics import GroundTruth, score_image
from cos_cli.parallel import limit_library_threads
from cos_cli.text import format_truncated_list

type ProgressCallback = Callable[[int, int], None]


def evaluate(
    predictions: ImageSources | Mapping[str, ImageSources],
    truth: ImageSources | None = None,
    *,
    json: str | Path | None = None,
    csv: str | Path | None = None,
    per_image: str | Path | None = None,
    xlsx: str | Path | None = None,
    latex: str | Path | None = None,
    markdown: str | Path | None = None,
    plots: str | Path | None = None,
    report: str | Path | None = None,
    figure: str | Path | None = None,
    figure_images: str | Sequence[str] = (),
    figure_rows: int = DEFAULT_FIGURE_ROWS,
    images: str | Path | None = None,
    metrics: str | Sequence[str] | None = None,
    published: bool = False,
    by: str | Path | Sequence[str | Path] = (),
    translation: bool = False,
    labels: str | Path | None = None,
    label: int | str | None = None,
    allow_missing: bool = False,
    include_empty: bool = False,
    one_dataset: bool = False,
    seed: int = 0,
    workers: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> Evaluation:
    """Score predictions against ground truth and write the requested reports, like `cos evaluate`.

    Args:
        predictions: If `truth` is a directory, a directory or a list with one directory per method.
            Otherwise an image (path, PIL image or array) or a list of images, paired with `truth` by index.
            A mapping supplies the method names.
        truth: A dataset directory, a directory of datasets, a mask or a list of masks.
        json, csv, per_image, xlsx, latex, markdown, report: The output file of each report format.
        plots: The output directory for the curve plots.
        figure: The output file of the qualitative figure, a PDF or PNG.
        figure_images: The names of the images in `figure`, optionally prefixed with `DATASET/`.
        figure_rows: Without `figure_images`, the number of images, selected by disagreement between methods.
        images: The directory of the input images for `figure` and `report`, if it is not next to the masks.
        metrics: The metric keys of the table columns, as a list or separated by commas.
        published: Add the scores of published methods to the main table.
        by: The breakdowns: "size", "subdirectory", "class", "superclass" or a CSV file of attributes.
        translation: Score estimated maps against the measured maps in `truth` with PSNR, SSIM and RMSE.
        labels: Image-level labels, as a CSV file or a directory, in place of `truth`. `predictions` is then
            a results directory of `cos segment`, and the result is in `Evaluation.triage`.
        label: The foreground class of multi-class masks, as an id, a name or a `#rrggbb` color. Commas
            separate several classes, and "all" merges all classes.
        allow_missing: Exclude missing and invalid images instead of raising an error.
        include_empty: Include the masks without foreground in the means.
        one_dataset: Treat the subdirectories of `truth` as sequences of a single dataset.
        seed: The random seed of the confidence intervals and the paired test.
        workers: The number of threads. The default is the number of CPU cores.
        force: Overwrite output files that are not unmodified reports.
        progress: Called with the number of scored masks and the total number of masks.

    Raises:
        CosError: An input or an output path is invalid. No report is written.
    """
    if seed < 0:
        raise CosError(f"seed must be at least 0, not {seed}.")
    if workers is not None and workers < 1:
        raise CosError(f"workers must be at least 1, not {workers}.")
    if figure_rows < 1:
        raise CosError(f"figure_rows must be at least 1, not {figure_rows}.")
    if images is not None and not Path(images).is_dir():
        raise CosError(f"--images {images} is not a directory.")
    if figure is None:
        validate_unused_options("without --figure", figure_images=figure_images)
    if translation:
        validate_unused_options(
            "with --translation",
            plots=plots,
            report=report,
            figure=figure,
            images=images,
            published=published,
            by=by,
            label=label,
            include_empty=include_empty,
        )
    report_options = {"json": json, "csv": csv, "per-image": per_image, "xlsx": xlsx, "latex": latex}
    report_options |= {"markdown": markdown, "plots": plots, "report": report, "figure": figure}
    report_paths = {option: Path(path) for option, path in report_options.items() if path is not None}

    if labels is not None:
        validate_unused_options(
            "with --labels",
            per_image=per_image,
            xlsx=xlsx,
            report=report,
            figure=figure,
            images=images,
            metrics=metrics,
            published=published,
            by=by,
            translation=translation,
            label=label,
            include_empty=include_empty,
            one_dataset=one_dataset,
        )
        if truth is not None or not isinstance(predictions, str | Path):
            raise CosError("--labels requires exactly one results directory and no ground-truth directory.")
        return _evaluate_triage(Path(predictions), Path(labels), report_paths, allow_missing, force)
    if truth is None:
        raise CosError(
            "Pass the ground truth after the predictions, or pass image-level labels with --labels."
        )
    plan = build_plan(predictions, truth, one_dataset)
    if not allow_missing:
        _validate_no_missing_predictions(plan)
    validate_report_paths(report_paths, [dataset.name for dataset in plan.datasets], plan.directories, force)
    breakdown_requests = [by] if isinstance(by, str | Path) else by
    groupings = plan_groupings(breakdown_requests, plan.datasets)
    attribute_files = [Path(request) for request in breakdown_requests if Path(request).suffix]
    validate_not_inputs(report_paths.values(), attribute_files)
    evaluation = Evaluation([], include_empty, allow_missing, seed, plan.notes, label, translation)
    evaluation.report_options = ReportOptions(
        parse_metrics(metrics, evaluation.metric_definitions),
        None if images is None else Path(images),
        resolve_figure_images(figure_images, plan.datasets),
        figure_rows,
    )
    if published:
        evaluation.published = load_published_results([dataset.name for dataset in plan.datasets])
    worker_count = workers or cv2.getNumberOfCPUs()
    if translation:
        score_translations(plan, evaluation, worker_count, progress)
    else:
        _score_datasets(plan, groupings, evaluation, worker_count, progress)
    if not evaluation.results:
        hint = "" if include_empty or translation else "\nUse --include-empty to score empty masks."
        if label is not None:
            hint = f"\nCheck that the masks contain --label {label}.{hint}"
        raise CosError(f"No image could be scored.{format_truncated_list(evaluation.notes)}{hint}")
    write_reports(evaluation, report_paths, force)
    return evaluation


def _evaluate_triage(
    results: Path, labels: Path, report_paths: Mapping[str, Path], allow_missing: bool, force: bool
) -> Evaluation:
    results_path = get_results_csv_path(results)
    validate_not_inputs(report_paths.values(), [results_path, labels])
    validate_report_paths(report_paths, [], [path for path in (results, labels) if path.is_dir()], force)
    triage, notes = score_triage(results_path, labels, allow_missing)
    evaluation = Evaluation([], False, allow_missing, 0, notes, triage=triage)
    write_reports(evaluation, report_paths, force)
    return evaluation


def _validate_no_missing_predictions(plan: EvaluationPlan) -> None:
    problems = []
    for dataset in plan.datasets:
        for predictions in dataset.methods:
            if masks := [dataset.masks[name] for name in predictions.missing_names]:
                problems.append(
                    f"{predictions.method} has no prediction for {len(masks)} of the {len(dataset.masks)} "
                    f"masks of {dataset.name}:{format_truncated_list(masks)}"
                )
                if not predictions.sources:
                    problems.append("No file name matches. Files are paired by relative path and stem.")
    if problems:
        raise CosError("\n".join([*problems, ALLOW_MISSING_HINT]))


@limit_library_threads()
def _score_datasets(
    plan: EvaluationPlan,
    groupings: Mapping[str, Sequence[Grouping]],
    evaluation: Evaluation,
    worker_count: int,
    progress: ProgressCallback | None,
) -> None:
    """Score every dataset of `plan` with the settings of `evaluation`, and append the results to it."""
    scored_count, total_count = 0, sum(len(dataset.masks) for dataset in plan.datasets)
    # Decoding and NumPy release the GIL, so threads run in parallel and have no process startup cost.
    pool = ThreadPoolExecutor(worker_count)
    try:
        for dataset in plan.datasets:
            aggregators = {
                predictions.method: ResultAggregator(dataset, predictions, evaluation.include_empty)
                for predictions in dataset.methods
            }
            mask_results = pool.map(partial(_score_mask, dataset, evaluation.label), dataset.masks)
            classes_by_name: dict[str, tuple[MaskClass, ...]] = {}
            for name, (classes, results_by_method) in zip(dataset.masks, mask_results, strict=True):
                if evaluation.label is None and classes not in classes_by_name.values():
                    classes_by_name[name] = classes
                    if conflict := find_class_conflict(classes_by_name):
                        raise CosError(f"{dataset.name}: {conflict[1]}.")
                for method, result in results_by_method.items():
                    if isinstance(result, ImageEvaluation):
                        aggregators[method].add_image(name, result)
                    else:
                        aggregators[method].excluded[name] = result
                scored_count += 1
                if progress:
                    progress(scored_count, total_count)
            _finalize_results(list(aggregators.values()), groupings[dataset.name], evaluation)
    finally:
        pool.shutdown(cancel_futures=True)


def _score_mask(
    dataset: Dataset, label: int | str | None, name: str
) -> tuple[tuple[MaskClass, ...], dict[str, ImageEvaluation | str]]:
    """Decode the mask `name` once. Return its classes, and each method's scores or error message."""
    sources = {
        predictions.method: predictions.sources[name]
        for predictions in dataset.methods
        if name in predictions.sources
    }
    if not sources:
        return (), {}
    try:
        mask = decode_mask(dataset.masks[name], label)
    except LabelRequiredError:
        raise  # Excluding these masks under `allow_missing` would score a biased subset.
    except ImageError as error:
        return (), dict.fromkeys(sources, str(error))
    ground_truth = GroundTruth(mask.foreground)
    area = ground_truth.area / ground_truth.pixels.size
    results: dict[str, ImageEvaluation | str] = {}
    for method, source in sources.items():
        try:
            prediction, is_resized = load_prediction(source, ground_truth.shape)
            results[method] = ImageEvaluation(score_image(prediction, ground_truth), is_resized, area)
        except ImageError as error:
            results[method] = str(error)
    return mask.classes, results


def _finalize_results(
    aggregators: list[ResultAggregator], groupings: Sequence[Grouping], evaluation: Evaluation
) -> None:
    """Append the results of a dataset's `aggregators` to `evaluation`."""
    reasons = (reason for aggregator in aggregators for reason in aggregator.excluded.values())
    validate_exclusions(reasons, evaluation.allow_missing)
    for aggregator in aggregators:
        if not aggregator.accumulator.image_count:
            method, dataset = aggregator.predictions.method, aggregator.dataset.name
            evaluation.notes.append(
                " ".join([f"{method} has no score on {dataset}.", *aggregator.build_notes()])
            )
    if scored_aggregators := [aggregator for aggregator in aggregators if aggregator.accumulator.image_count]:
        results = [aggregator.build_result(evaluation.seed, groupings) for aggregator in scored_aggregators]
        add_comparisons(results, [aggregator.table for aggregator in scored_aggregators], evaluation.seed)
        evaluation.results += results
