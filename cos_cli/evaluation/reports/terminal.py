"""The terminal renderer."""

from collections.abc import Mapping, Sequence
from itertools import count

from rich.cells import cell_len
from typer import style

from cos_cli.evaluation.reports.summary import SummaryTable, build_summary_tables
from cos_cli.evaluation.reports.tables import ScoreRow, ScoreTable, build_tables, format_score
from cos_cli.evaluation.results import Evaluation
from cos_cli.metrics import MetricDefinition
from cos_cli.text import escape_control_characters

_MAX_SUBDIRECTORY_ROWS = 40
_LEGEND = "* marks the best score. p is from a paired test against it; p >= 0.05 is not significant."

TableLine = tuple[list[str], bool]
"""The cells of a line (label, image count, then one per metric), and whether to dim the line."""


def render_terminal(evaluation: Evaluation, width: int) -> str:
    """Return the tables with ANSI styles. Metrics that exceed `width` columns wrap to another block."""
    sections = []
    for table in build_tables(evaluation):
        lines = [line for row in table.rows for line in _build_method_lines(row)]
        sections += _render_blocks(_build_headings([table.dataset, "n"], table.metrics), lines, width)
        if "subdirectory" not in table.rows[0].result.breakdowns:
            sections += _render_subdirectory_sections(table, width)
        if notes := [_LEGEND] * table.is_comparison + table.notes:
            sections.append("\n".join(notes))
    for summary_table in build_summary_tables(evaluation):
        sections += _render_summary_sections(summary_table, width)
    return "\n\n".join(sections)


def _render_summary_sections(table: SummaryTable, width: int) -> list[str]:
    lines: list[TableLine] = []
    for row in table.rows:
        scores = [f"({cell.rank}) " * bool(cell.rank) + cell.mark + cell.text for cell in row.cells]
        lines.append(([*row.labels, *scores], False))
        if any(cell.interval for cell in row.cells):
            lines.append(([""] * len(row.labels) + [cell.interval_text for cell in row.cells], True))
    headings = _build_headings(table.label_headings, [*table.metrics] * len(table.column_groups))
    group_titles = dict(zip(count(len(table.label_headings), len(table.metrics)), table.column_groups))
    blocks = _render_blocks(headings, lines, width, len(table.label_headings), group_titles)
    return [style(table.title, bold=True), *blocks, table.format_caption(("(1)", "(2)", "(3)"))]


def _build_headings(labels: Sequence[str], metrics: Sequence[MetricDefinition]) -> list[list[str]]:
    variants, _, names = zip(*(metric.label.rpartition(" ") for metric in metrics), strict=True)
    return [[*[""] * len(labels), *variants], [*labels, *names]]


def _build_method_lines(row: ScoreRow) -> list[TableLine]:
    scores = ["*" * cell.is_best + cell.text for cell in row.cells]
    lines = [([row.method, str(row.result.image_count), *scores], False)]
    if bounds := [cell.interval for cell in row.cells if cell.interval]:
        lines.append((["  95% from", "", *(format_score(low) for low, _ in bounds)], True))
        lines.append((["  95% to", "", *(format_score(high) for _, high in bounds)], True))
    if row.result.against_best:
        lines.append((["  p vs best", "", *(cell.p_text for cell in row.cells)], True))
    return lines


def _render_subdirectory_sections(table: ScoreTable, width: int) -> list[str]:
    lines = [
        (
            [
                f"{escape_control_characters(subdirectory.name)}: {row.method}"
                if table.is_comparison
                else escape_control_characters(subdirectory.name),
                str(subdirectory.image_count),
                *(format_score(subdirectory.metrics[metric.key]) for metric in table.metrics),
            ],
            False,
        )
        for row in table.rows
        for subdirectory in row.result.subdirectories
    ]
    if len(lines) > _MAX_SUBDIRECTORY_ROWS:
        return [f"The {len(lines)} means by subdirectory are in --json, --xlsx and --report."]
    return (
        _render_blocks(_build_headings(["Subdirectory", "n"], table.metrics), sorted(lines), width)
        if lines
        else []
    )


def _render_blocks(
    headings: Sequence[list[str]],
    lines: Sequence[TableLine],
    width: int,
    label_count: int = 2,
    group_titles: Mapping[int, str] | None = None,
) -> list[str]:
    """Split a table into blocks of at most `width` characters, each with the first `label_count` columns.

    `group_titles` maps the first column of each column group to its title. A group is split only if it
    does not fit in a block.
    """
    titles = {column: title for column, title in (group_titles or {}).items() if title}
    headings = [heading for heading in headings if any(heading)]
    lines = [*((heading, False) for heading in headings), *lines]
    widths = [max(map(cell_len, column)) for column in zip(*(texts for texts, _ in lines), strict=True)]
    group_ends = dict(zip(titles, [*titles, len(widths)][1:], strict=True))
    for start, end in group_ends.items():
        widths[start] += max(cell_len(titles[start]) + 2 - sum(widths[start:end]) - 2 * (end - start), 0)
    blocks: list[list[int]] = []
    for column in range(label_count, len(widths)):
        next_columns = range(column, group_ends.get(column, column + 1))
        if not blocks or sum(widths[index] + 2 for index in (*blocks[-1], *next_columns)) - 2 > width:
            blocks.append(list(range(label_count)))
        blocks[-1].append(column)

    def render_line(texts: list[str], columns: list[int]) -> str:
        cells = []
        for column in columns:
            padding = " " * (widths[column] - cell_len(texts[column]))
            is_left_aligned = column < max(label_count - 1, 1)
            cells.append(texts[column] + padding if is_left_aligned else padding + texts[column])
        return "  ".join(cells).rstrip()

    def render_titles(columns: list[int]) -> str:
        line, offset = "", 0
        for column in columns:
            if column in titles:
                line += " " * (offset - cell_len(line)) + titles[column]
            offset += widths[column] + 2
        return line and style(line, bold=True) + "\n"

    return [
        render_titles(columns)
        + "\n".join(
            style(render_line(texts, columns), bold=index < len(headings) or None, dim=is_dim or None)
            for index, (texts, is_dim) in enumerate(lines)
        )
        for columns in blocks
    ]
