"""The format-independent model of a score table."""

from collections.abc import Sequence
from dataclasses import dataclass

from cos_cli.evaluation.results import Evaluation, Result
from cos_cli.evaluation.statistics import SIGNIFICANCE_LEVEL
from cos_cli.metrics import MetricDefinition
from cos_cli.text import escape_control_characters

NOT_SIGNIFICANT_MARK = "†"
NOT_SIGNIFICANT_DESCRIPTION = (
    f"not significantly worse than the best (paired test, p >= {SIGNIFICANCE_LEVEL})"
)


@dataclass(frozen=True)
class ScoreCell:
    value: float
    interval: tuple[float, float] | None
    p_value: float | None
    is_best: bool

    @property
    def is_not_significant(self) -> bool:
        """Whether the score is worse than the best, but the difference is not statistically significant."""
        return not self.is_best and self.p_value is not None and self.p_value >= SIGNIFICANCE_LEVEL

    @property
    def text(self) -> str:
        return format_score(self.value)

    @property
    def interval_text(self) -> str:
        return format_interval(self.interval)

    @property
    def p_text(self) -> str:
        return "" if self.p_value is None else "<.001" if self.p_value < 0.001 else format_score(self.p_value)


@dataclass(frozen=True)
class ScoreRow:
    method: str
    result: Result
    cells: list[ScoreCell]


@dataclass(frozen=True)
class ScoreTable:
    """The scores on one dataset, with a row per method. Control characters in its strings are escaped."""

    dataset: str
    rows: list[ScoreRow]
    notes: list[str]
    metrics: Sequence[MetricDefinition]

    @property
    def is_comparison(self) -> bool:
        return len(self.rows) > 1


def build_tables(evaluation: Evaluation, all_metrics: bool = False) -> list[ScoreTable]:
    """Return a table per dataset. With `all_metrics`, the `--metrics` selection is ignored."""
    metrics = evaluation.metric_definitions if all_metrics else evaluation.table_metrics
    return [
        ScoreTable(
            escape_control_characters(dataset),
            [
                ScoreRow(
                    escape_control_characters(result.method),
                    result,
                    [_build_cell(result, metric, results) for metric in metrics],
                )
                for result in results
            ],
            [
                escape_control_characters(f"{result.method}: {note}")
                for result in results
                for note in result.notes
            ],
            metrics,
        )
        for dataset, results in evaluation.group_by_dataset().items()
    ]


def format_score(value: float) -> str:
    return f"{value:.3f}"


def format_interval(interval: tuple[float, float] | None) -> str:
    return "-".join(format_score(bound).removeprefix("0") for bound in interval or ())


def format_heading(metric: MetricDefinition) -> str:
    return f"{metric.label} {'↑' if metric.higher_is_better else '↓'}"


def _build_cell(result: Result, metric: MetricDefinition, dataset_results: Sequence[Result]) -> ScoreCell:
    value, comparison = result.metrics[metric.key], result.against_best.get(metric.key)
    best = metric.select_best(other.metrics[metric.key] for other in dataset_results)
    return ScoreCell(
        value,
        result.intervals.get(metric.key),
        comparison.p_value if comparison else None,
        # Scores that are equal after rounding are all marked as best.
        is_best=len(dataset_results) > 1 and format_score(value) == format_score(best),
    )
