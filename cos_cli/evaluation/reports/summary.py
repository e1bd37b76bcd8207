"""The format-independent model of the main table, the breakdowns and the triage tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase

from cos_cli.evaluation.reports.tables import (
    NOT_SIGNIFICANT_DESCRIPTION,
    NOT_SIGNIFICANT_MARK,
    format_interval,
    format_score,
)
from cos_cli.evaluation.results import Evaluation, GroupResult, Result
from cos_cli.evaluation.statistics import SIGNIFICANCE_LEVEL
from cos_cli.evaluation.triage import OperatingPoint, TriageResult
from cos_cli.metrics import MetricDefinition
from cos_cli.metrics.definitions import TRIAGE_METRICS
from cos_cli.text import escape_control_characters

NOT_COMPARABLE_MARK = "‡"


@dataclass(frozen=True)
class SummaryCell:
    value: float | None = None
    interval: tuple[float, float] | None = None
    mark: str = ""
    rank: int | None = None
    """1 for the best value. None if the cell is not highlighted."""

    @property
    def text(self) -> str:
        return "-" if self.value is None else format_score(self.value)

    @property
    def interval_text(self) -> str:
        return format_interval(self.interval)


@dataclass(frozen=True)
class SummaryRow:
    labels: list[str]
    cells: list[SummaryCell]
    """A cell per column group and metric."""


@dataclass(frozen=True)
class SummaryTable:
    """A table whose `metrics` repeat under each column group. Control characters are escaped."""

    title: str
    label_headings: list[str]
    column_groups: list[str]
    metrics: Sequence[MetricDefinition]
    sections: list[list[SummaryRow]]
    notes: list[str]
    footnotes: Sequence[str] = ()

    @property
    def rows(self) -> list[SummaryRow]:
        return [row for section in self.sections for row in section]

    def format_caption(
        self, rank_styles: Sequence[str] = ("bold", "underlined", "italic"), include_footnotes: bool = True
    ) -> str:
        """Return the legend of the ranks, which a renderer displays in `rank_styles`, and the notes."""
        ranks = sorted({cell.rank for row in self.rows for cell in row.cells if cell.rank})
        legend = "; ".join(
            f"{rank_styles[rank - 1]}: {('best', 'second', 'third')[rank - 1]}" for rank in ranks
        )
        footnotes = self.footnotes if include_footnotes else ()
        return " ".join([*[f"{legend.capitalize()}."] * bool(legend), *self.notes, *footnotes])


def has_main_table(evaluation: Evaluation) -> bool:
    return evaluation.is_main_table_requested or len(evaluation.group_by_dataset()) > 1


def build_summary_tables(evaluation: Evaluation) -> list[SummaryTable]:
    """Return the main table, if there is one, then the breakdowns and the triage tables."""
    tables = [build_main_table(evaluation)] if has_main_table(evaluation) else []
    for results in evaluation.group_by_dataset().values():
        tables += [_build_breakdown_table(name, results, evaluation) for name in results[0].breakdowns]
    return tables + list(map(_build_triage_table, evaluation.triage))


def _build_triage_table(result: TriageResult) -> SummaryTable:
    def build_row(label: str, point: OperatingPoint) -> SummaryRow:
        rates = point.recall, point.false_positive_rate
        return SummaryRow(
            [label], [SummaryCell(rate.value, rate.interval) if rate else SummaryCell() for rate in rates]
        )

    selected_rows = [build_row("As run (found)", result.as_run)] + [
        build_row(f"{point.threshold:.4f} for {percent}% recall", point)
        for percent, point in result.recall_targets.items()
    ]
    grid_rows = [build_row(f"{point.threshold:.1f}", point) for point in result.curve[10:100:10]]
    note = f"{result.present_count} present and {result.empty_count} empty. Ranges are 95% Wilson intervals."
    return SummaryTable(
        f"Triage per {result.level}", ["Threshold"], [""], TRIAGE_METRICS, [selected_rows, grid_rows], [note]
    )


def build_main_table(evaluation: Evaluation) -> SummaryTable:
    metrics = evaluation.summary_metrics
    methods = list(dict.fromkeys(result.method for result in evaluation.results))
    citations = {result.method: result.citation for result in evaluation.published}
    # Letters cannot be confused with the numbered references of the paper that includes the table.
    citation_keys = {
        citation: ascii_lowercase[index] for index, citation in enumerate(dict.fromkeys(citations.values()))
    }
    full_test_sets = []
    columns, column_groups, notes = [], [], []
    for dataset, results in evaluation.group_by_dataset().items():
        image_counts = sorted({result.image_count for result in results})
        column_groups.append(f"{dataset} (n = {', '.join(map(str, image_counts))})")
        notes += [
            f"{result.method} excludes {result.counts.missing_count} of {result.counts.mask_count} "
            f"images of {dataset}."
            for result in results
            if result.counts.missing_count
        ]
        published = {result.method: result for result in evaluation.published if result.dataset == dataset}
        mark = ""
        if published and not evaluation.is_comparable(first := next(iter(published.values()))):
            mark = NOT_COMPARABLE_MARK
            full_test_sets.append(f"{first.image_count} images of {dataset}")
        results_by_method = {result.method: result for result in results}
        for metric in metrics:
            values = [
                published[name].metrics.get(metric.key) if name in published else None for name in citations
            ]
            cells = [SummaryCell(value, mark="" if value is None else mark) for value in values]
            cells += [_build_main_cell(results_by_method.get(method), metric) for method in methods]
            columns.append(_rank_cells(cells, metric, max_rank=3))
    if any(cell.mark == NOT_SIGNIFICANT_MARK for column in columns for cell in column):
        description = NOT_SIGNIFICANT_DESCRIPTION.replace("the best", "the best evaluated method")
        notes.insert(0, f"{NOT_SIGNIFICANT_MARK}: {description}.")
    if full_test_sets:
        notes.append(
            f"{NOT_COMPARABLE_MARK}: not comparable and not ranked, because it was measured on "
            f"{', '.join(full_test_sets)}."
        )
    names = [f"{name} [{citation_keys[citation]}]" for name, citation in citations.items()] + methods
    rows = _build_rows([[name] for name in names], columns)
    return SummaryTable(
        "Main results",
        ["Method"],
        list(map(escape_control_characters, column_groups)),
        metrics,
        [section for section in (rows[: len(citations)], rows[len(citations) :]) if section],
        list(map(escape_control_characters, notes)),
        [f"[{key}] {citation}." for citation, key in citation_keys.items()],
    )


def _build_main_cell(result: Result | None, metric: MetricDefinition) -> SummaryCell:
    if result is None:
        return SummaryCell()
    comparison = result.against_best.get(metric.key)
    is_not_significant = comparison is not None and comparison.p_value >= SIGNIFICANCE_LEVEL
    return SummaryCell(result.metrics[metric.key], mark=NOT_SIGNIFICANT_MARK * is_not_significant)


def _build_breakdown_table(name: str, results: Sequence[Result], evaluation: Evaluation) -> SummaryTable:
    groups: dict[str, dict[str, GroupResult]] = {}
    for result in results:
        for group in result.breakdowns[name]:
            groups.setdefault(group.name, {})[result.method] = group
    sections = []
    for by_method in groups.values():
        columns = []
        for metric in evaluation.summary_metrics:
            key = metric.key
            cells = [
                SummaryCell(group.metrics[key], group.intervals.get(key)) for group in by_method.values()
            ]
            columns.append(_rank_cells(cells, metric, max_rank=1))
        labels = [[group.name, method, str(group.image_count)] for method, group in by_method.items()]
        sections.append(_build_rows(labels, columns))
    name, dataset = escape_control_characters(name), escape_control_characters(results[0].dataset)
    notes = ["Size is the foreground fraction of the mask."] * (name == "size")
    return SummaryTable(
        f"{dataset} by {name}",
        [name[:1].upper() + name[1:], "Method", "n"],
        [""],
        evaluation.summary_metrics,
        sections,
        [*notes, "Ranges are 95% bootstrap intervals."],
    )


def _build_rows(labels: list[list[str]], columns: list[list[SummaryCell]]) -> list[SummaryRow]:
    return [
        SummaryRow(list(map(escape_control_characters, row_labels)), cells)
        for row_labels, *cells in zip(labels, *columns, strict=True)
    ]


def _rank_cells(cells: list[SummaryCell], metric: MetricDefinition, max_rank: int) -> list[SummaryCell]:
    """Rank the comparable `cells` of a column, up to `max_rank`. Equal rounded values have equal ranks."""
    values = {
        index: float(cell.text) * (1 if metric.higher_is_better else -1)
        for index, cell in enumerate(cells)
        if cell.value is not None and cell.mark != NOT_COMPARABLE_MARK
    }
    ranked_cells = list(cells)
    for index, value in values.items():
        rank = 1 + len({other for other in values.values() if other > value})
        if len(values) > 1 and rank <= max_rank:
            ranked_cells[index] = replace(cells[index], rank=rank, mark=cells[index].mark * (rank > 1))
    return ranked_cells
