"""The result types of an evaluation, and their JSON representation."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from cos_cli.errors import CosError
from cos_cli.evaluation.published import PublishedResult
from cos_cli.evaluation.statistics import RESAMPLE_COUNT
from cos_cli.evaluation.triage import TriageResult
from cos_cli.images.decoding import ImageSource
from cos_cli.metrics.definitions import METRICS, TRANSLATION_METRICS, MetricDefinition
from cos_cli.version import __version__

FORMAT_VERSION = 1
DEFAULT_FIGURE_ROWS = 6
_DEFAULT_SUMMARY_KEYS = ("s_measure", "weighted_f", "e_mean", "mae")


@dataclass(frozen=True, slots=True)
class ScoredImage:
    name: str
    metrics: dict[str, float]
    has_object: bool
    is_included: bool
    """Whether the image is included in the means."""
    is_resized: bool
    max_level: int
    """The maximum gray level of the prediction before normalization."""
    prediction: ImageSource = field(repr=False)
    ground_truth: ImageSource = field(repr=False)
    area: float = 1.0
    """The foreground fraction of the ground truth. Translation metrics cover the entire image."""

    @property
    def subdirectory(self) -> str:
        return self.name.rpartition("/")[0]


@dataclass(frozen=True)
class SubdirectoryResult:
    name: str
    image_count: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class GroupResult:
    """The scores of one group of a breakdown."""

    name: str
    image_count: int
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "images": self.image_count,
            "metrics": self.metrics,
            "intervals": self.intervals,
        }


@dataclass(frozen=True)
class Comparison:
    """A paired test of one metric against the best method, on the images that both methods scored."""

    best_method: str
    image_count: int
    difference: float
    p_value: float


@dataclass(frozen=True)
class Counts:
    mask_count: int
    missing_count: int
    """Masks that were excluded because the prediction is missing or either file is invalid."""
    unused_count: int
    """Predictions without a mask."""
    resized_count: int
    empty_count: int
    """Masks without foreground pixels."""
    false_positive_count: int
    """Empty masks whose prediction has foreground pixels."""

    @property
    def false_positive_rate(self) -> float | None:
        return self.false_positive_count / self.empty_count if self.empty_count else None

    def build_notes(self, scored_count: int, include_empty: bool, reference_noun: str = "masks") -> list[str]:
        notes = []
        if self.missing_count:
            notes.append(
                f"{self.missing_count} of {self.mask_count} images are missing or invalid and were excluded."
            )
        if self.empty_count:
            treatment = "included in" if include_empty else "excluded from"
            notes.append(
                f"{self.empty_count} of {self.mask_count} masks are empty and were {treatment} "
                f"the means; {self.false_positive_count} of them have a false positive "
                f"({self.false_positive_rate:.1%})."
            )
        if self.resized_count:
            notes.append(
                f"{self.resized_count} of {scored_count} predictions were resized to their {reference_noun}."
            )
        if self.unused_count:
            notes.append(f"Predictions skipped because they have no mask: {self.unused_count}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        return {
            "masks": self.mask_count,
            "missing": self.missing_count,
            "unused": self.unused_count,
            "resized": self.resized_count,
            "empty": self.empty_count,
            "false_alarms": self.false_positive_count,
            "false_alarm_rate": self.false_positive_rate,
        }


@dataclass
class Result:
    """The scores of one method on one dataset."""

    method: str
    dataset: str
    image_count: int
    """The number of images included in the means."""
    metrics: dict[str, float]
    counts: Counts
    intervals: dict[str, tuple[float, float]] = field(repr=False)
    curves: dict[str, list[float]] = field(repr=False)
    subdirectories: list[SubdirectoryResult] = field(repr=False)
    per_image: list[ScoredImage] = field(repr=False)
    excluded: dict[str, str] = field(repr=False)
    """The reason for each exclusion, by image name."""
    notes: list[str] = field(repr=False)
    """Warnings that qualify these scores, such as the number of excluded images."""
    against_best: dict[str, Comparison] = field(default_factory=dict, repr=False)
    """Comparisons by metric key, for the metrics on which another method is best."""
    breakdowns: dict[str, list[GroupResult]] = field(default_factory=dict, repr=False)
    """The groups of each requested breakdown, by its name, such as "size"."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "dataset": self.dataset,
            "images": self.image_count,
            "metrics": self.metrics,
            "intervals": self.intervals,
            "against_best": {
                key: {
                    "best": test.best_method,
                    "images": test.image_count,
                    "difference": test.difference,
                    "p_value": test.p_value,
                }
                for key, test in self.against_best.items()
            },
            "counts": self.counts.to_dict(),
            "left_out": self.excluded,
            "notes": self.notes,
            "subfolders": [
                {"name": result.name, "images": result.image_count, "metrics": result.metrics}
                for result in self.subdirectories
            ],
            "curves": self.curves,
            "per_image": [
                {
                    "image": image.name,
                    "has_object": image.has_object,
                    "counted": image.is_included,
                    "resized": image.is_resized,
                    "metrics": image.metrics,
                    "area": image.area,
                }
                for image in self.per_image
            ],
            "breakdowns": {
                name: [group.to_dict() for group in groups] for name, groups in self.breakdowns.items()
            },
        }


@dataclass(frozen=True)
class ReportOptions:
    """Settings that affect the presentation but no score."""

    metrics: tuple[MetricDefinition, ...] = ()
    """The requested table columns. Empty selects the defaults."""
    image_directory: Path | None = None
    figure_images: tuple[tuple[str, str], ...] = ()
    """The dataset and mask name of each requested row of the qualitative figure."""
    figure_rows: int = DEFAULT_FIGURE_ROWS


@dataclass
class Evaluation:
    results: list[Result]
    include_empty: bool
    allow_missing: bool
    seed: int
    notes: list[str]
    """Messages about skipped directories and files that do not belong to a single result."""
    label: int | str | None = None
    is_translation: bool = False
    published: list[PublishedResult] = field(default_factory=list, repr=False)
    triage: list[TriageResult] = field(default_factory=list, repr=False)
    """The results per image and per event if `labels` was passed. `results` is then empty."""
    report_options: ReportOptions = field(default_factory=ReportOptions, repr=False)

    @property
    def metric_definitions(self) -> tuple[MetricDefinition, ...]:
        return TRANSLATION_METRICS if self.is_translation else METRICS

    @property
    def table_metrics(self) -> tuple[MetricDefinition, ...]:
        """The columns of the per-dataset tables."""
        return self.report_options.metrics or self.metric_definitions

    @property
    def summary_metrics(self) -> tuple[MetricDefinition, ...]:
        """The columns of the main table and the breakdowns."""
        if self.report_options.metrics or self.is_translation:
            return self.table_metrics
        return tuple(metric for key in _DEFAULT_SUMMARY_KEYS for metric in METRICS if metric.key == key)

    @property
    def is_main_table_requested(self) -> bool:
        return bool(self.report_options.metrics or self.published)

    def is_comparable(self, published: PublishedResult) -> bool:
        """Return whether every method was scored on as many images of its dataset as `published`."""
        results = self.group_by_dataset().get(published.dataset, [])
        return {result.image_count for result in results} == {published.image_count}

    @property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric. Available only if one method was scored on one dataset."""
        if len(self.results) != 1:
            raise CosError(f"`.metrics` requires exactly 1 result, not {len(self.results)}. Use `.results`.")
        return self.results[0].metrics

    def group_by_dataset(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.dataset, []).append(result)
        return groups

    @property
    def protocol(self) -> dict[str, Any]:
        if self.triage:
            return {
                "software": f"cos {__version__}",
                "detection": "score >= threshold; an event has the maximum score of its images",
                "intervals": "95% Wilson, with the effective sample size for images clustered by event",
                "allow_missing": self.allow_missing,
            }
        mask_protocol = {
            "truth": "foreground above 128",
            "prediction": "8 bits, min-max normalized unless constant",
            "resizing": "the prediction to the size of its mask, bilinear",
            "curves": "256 thresholds, compared with >=; max E and max F are the maxima of the mean curves",
            "adaptive_threshold": "twice the mean of the prediction, at most 1",
            "beta_squared": "0.3 for F, 1 for weighted F",
            "s_measure": "alpha 0.5, split at the centroid rounded half to even, plus one",
            "iou_and_dice": "normalized prediction above 0.5, averaged over images",
        }
        translation_protocol = {
            "values": "grayscale, scaled from the range of the data type to [0, 255], not normalized",
            "resizing": "the estimate to the size of its reference, bilinear",
            "psnr_and_rmse": "per image, then averaged; PSNR is at most 100 dB",
            "ssim": "11 x 11 Gaussian window, sigma 1.5, K1 0.01, K2 0.03",
        }
        return {
            "software": f"cos {__version__}",
            **(translation_protocol if self.is_translation else mask_protocol),
            "intervals": f"95% percentile bootstrap over images, {RESAMPLE_COUNT} resamples",
            "test": f"paired two-sided permutation test against the best method, {RESAMPLE_COUNT} resamples, "
            "not corrected for multiple comparisons",
            "seed": self.seed,
            "include_empty": self.include_empty,
            "allow_missing": self.allow_missing,
            "label": self.label,
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `cos evaluate --json` writes."""
        return {
            "version": FORMAT_VERSION,
            "protocol": self.protocol,
            "notes": self.notes,
            "results": [result.to_dict() for result in self.results],
            "published": [
                {
                    "method": result.method,
                    "dataset": result.dataset,
                    "images": result.image_count,
                    "metrics": result.metrics,
                    "citation": result.citation,
                    "comparable": self.is_comparable(result),
                }
                for result in self.published
            ],
            "triage": list(map(asdict, self.triage)),
        }
