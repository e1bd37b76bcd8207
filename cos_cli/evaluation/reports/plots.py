"""Precision-recall, F and E curves, sized for a single column of a paper."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from cos_cli.evaluation.reports.tables import ScoreTable
from cos_cli.evaluation.results import Evaluation

AXIS_LABELS = {
    "pr": ("Recall", "Precision"),
    "f": ("Threshold", "F-measure (β² = 0.3)"),
    "e": ("Threshold", "E-measure"),
}

# The Okabe-Ito colorblind-safe palette. Line styles distinguish the methods in grayscale print.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINE_STYLES = ("-", "--", "-.", ":")
_MAX_INSIDE_LEGEND_ENTRIES = 5
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
}


def list_methods(evaluation: Evaluation) -> list[str]:
    """Return the method names. A method's index selects its color and line style on every dataset."""
    return list(dict.fromkeys(result.method for result in evaluation.results))


def render_plot(table: ScoreTable, curve_type: str, methods: list[str], file_format: str) -> bytes:
    return render_figure(lambda: _build_figure(table, curve_type, methods), file_format)


def render_figure(build_figure: Callable[[], Figure], file_format: str) -> bytes:
    """Call `build_figure` with the paper style applied, and encode its result as `file_format`."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        build_figure().savefig(buffer, format=file_format, dpi=300, bbox_inches="tight")
    return buffer.getvalue()


def compute_pr_limits(curves: list[dict[str, list[float]]]) -> list[tuple[float, float]]:
    """Return the recall and precision limits that contain each of `curves` at thresholds 2 to 253.

    The extreme thresholds select all or almost no pixels, so their points are far from the others.
    """
    limits = []
    for name in ("recall", "precision"):
        values = np.array([curve[name][2:-2] for curve in curves])
        margin = max(0.08 * float(np.ptp(values)), 0.01)
        limits.append((max(values.min() - margin, 0), min(values.max() + margin, 1.005)))
    return limits


def _build_figure(table: ScoreTable, curve_type: str, methods: list[str]) -> Figure:
    figure = Figure(figsize=(3.4, 2.7))
    axes = figure.add_subplot(
        title=table.dataset, xlabel=AXIS_LABELS[curve_type][0], ylabel=AXIS_LABELS[curve_type][1]
    )
    lines, y_min = [], 1.0
    for row in table.rows:
        curves, method_index = row.result.curves, methods.index(row.result.method)
        x, y = (
            (curves["recall"], curves["precision"])
            if curve_type == "pr"
            else (range(256), curves[curve_type])
        )
        color, line_style = (
            COLORS[method_index % len(COLORS)],
            _LINE_STYLES[method_index % len(_LINE_STYLES)],
        )
        lines += axes.plot(x, y, color=color, linestyle=line_style, linewidth=1.2)
        # Curves drop sharply at the extreme thresholds. Fit the axis to the rest, with space for the legend.
        y_min = min(y_min, float(np.quantile(y, 0.1)) - 0.2)
    axes.set(xlim=(0, 1.01 if curve_type == "pr" else 255), ylim=(max(np.floor(y_min * 10) / 10, 0), 1.005))
    if curve_type == "pr":
        x_limits, y_limits = compute_pr_limits([row.result.curves for row in table.rows])
        axes.set(xlim=x_limits, ylim=y_limits)
    axes.grid(color="0.9", linewidth=0.5)
    is_legend_inside = len(lines) <= _MAX_INSIDE_LEGEND_ENTRIES
    legend = axes.legend(
        lines,
        [" "] * len(lines),
        loc=("best" if curve_type == "pr" else "lower center") if is_legend_inside else "center left",
        bbox_to_anchor=None if is_legend_inside else (1.02, 0.5),
        ncols=-(-len(lines) // 14),
        frameon=False,
        fontsize=7,
    )
    # Matplotlib omits labels that start with an underscore, so set the text after creating the legend.
    for text, row in zip(legend.get_texts(), table.rows, strict=True):
        text.set_text(row.method)
    return figure
