"""Metric keys and labels. Papers report different variants of F and E, so each label names the variant."""

from collections.abc import Iterable
from dataclasses import dataclass

EPSILON = 2.0**-52
"""MATLAB's `eps`, which the published definitions add to their denominators."""


@dataclass(frozen=True)
class MetricDefinition:
    key: str
    label: str
    higher_is_better: bool = True
    max_of_curve: str | None = None
    """The entry of `CURVE_NAMES` whose maximum defines this metric, if any."""

    def select_best(self, values: Iterable[float]) -> float:
        return max(values) if self.higher_is_better else min(values)


METRICS = (
    MetricDefinition("s_measure", "S"),
    MetricDefinition("weighted_f", "weighted F"),
    MetricDefinition("mae", "MAE", higher_is_better=False),
    MetricDefinition("e_adaptive", "adaptive E"),
    MetricDefinition("e_mean", "mean E"),
    MetricDefinition("e_max", "max E", max_of_curve="e"),
    MetricDefinition("f_adaptive", "adaptive F"),
    MetricDefinition("f_mean", "mean F"),
    MetricDefinition("f_max", "max F", max_of_curve="f"),
    MetricDefinition("iou", "IoU"),
    MetricDefinition("dice", "Dice"),
)

TRANSLATION_METRICS = (
    MetricDefinition("psnr", "PSNR"),
    MetricDefinition("ssim", "SSIM"),
    MetricDefinition("rmse", "RMSE", higher_is_better=False),
)

TRIAGE_METRICS = (
    MetricDefinition("recall", "Recall"),
    MetricDefinition("false_positive_rate", "False-positive rate", higher_is_better=False),
)

CURVE_NAMES = ("precision", "recall", "f", "e")
"""Each curve has 256 points. At index t, a pixel is foreground if its normalized 8-bit value is >= t."""
