"""The plot of recall and false-positive rate by threshold."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from cos_cli.evaluation.reports.plots import COLORS, render_figure
from cos_cli.evaluation.triage import TriageResult
from cos_cli.metrics.definitions import TRIAGE_METRICS


def render_triage_plot(results: Sequence[TriageResult], file_format: str) -> bytes:
    return render_figure(lambda: _build_figure(results), file_format)


def _build_figure(results: Sequence[TriageResult]) -> Figure:
    figure = Figure(figsize=(3.4 * len(results), 2.7), layout="constrained")
    for axes, result in zip(figure.subplots(1, len(results), squeeze=False)[0], results, strict=True):
        thresholds = [point.threshold for point in result.curve]
        for metric, color, line_style in zip(TRIAGE_METRICS, COLORS, ("-", "--"), strict=False):
            rates = [getattr(point, metric.key) for point in result.curve]
            if all(rates):
                axes.plot(
                    thresholds, [rate.value for rate in rates], line_style, color=color, label=metric.label
                )
                lows, highs = zip(*(rate.interval for rate in rates), strict=True)
                axes.fill_between(thresholds, lows, highs, color=color, alpha=0.15, linewidth=0)
        title = f"Per {result.level} ({result.present_count} present, {result.empty_count} empty)"
        axes.set(title=title, xlabel="Threshold", xlim=(0, 1), ylim=(0, 1.005))
        axes.grid(color="0.9", linewidth=0.5)
        axes.legend(frameon=False, fontsize=7)
    return figure
