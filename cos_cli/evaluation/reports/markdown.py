"""The Markdown renderer."""

from cos_cli.evaluation.reports.summary import SummaryCell, SummaryTable, build_summary_tables
from cos_cli.evaluation.reports.tables import (
    NOT_SIGNIFICANT_DESCRIPTION,
    NOT_SIGNIFICANT_MARK,
    ScoreTable,
    build_tables,
    format_heading,
)
from cos_cli.evaluation.results import Evaluation
from cos_cli.text import escape_control_characters, escape_markdown

_MARKDOWN_HEADER = "<!-- cos evaluate -->"
_RANK_TEMPLATES = {None: "{}", 1: "**{}**", 2: "<ins>{}</ins>", 3: "*{}*"}


def render_markdown(evaluation: Evaluation) -> str:
    sections = list(map(_render_summary_table, build_summary_tables(evaluation)))
    sections += [
        section for table in build_tables(evaluation) for section in _render_markdown_sections(table)
    ]
    notes = [escape_markdown(escape_control_characters(note)) for note in evaluation.notes]
    return "\n\n".join([_MARKDOWN_HEADER, *sections, *notes]) + "\n"


def _render_summary_table(table: SummaryTable) -> str:
    headings = list(map(escape_markdown, table.label_headings))
    for group in table.column_groups:
        prefix = f"{escape_markdown(group)}<br>" if group else ""
        headings += [prefix + format_heading(metric) for metric in table.metrics]
    label_count = len(table.label_headings)
    lines = [headings, [":--"] * label_count + ["--:"] * (len(headings) - label_count)]
    lines += [
        [*map(escape_markdown, row.labels), *map(_render_summary_cell, row.cells)] for row in table.rows
    ]
    body = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    return f"### {escape_markdown(table.title)}\n\n{body}\n\n{escape_markdown(table.format_caption())}"


def _render_summary_cell(cell: SummaryCell) -> str:
    interval = f" ({cell.interval_text})" if cell.interval else ""
    return _RANK_TEMPLATES[cell.rank].format(cell.text) + cell.mark + interval


def _render_markdown_sections(table: ScoreTable) -> list[str]:
    def render_table(texts: list[list[str]]) -> str:
        lines = [
            ["Method", "n", *map(format_heading, table.metrics)],
            [":--", *["--:"] * (len(table.metrics) + 1)],
        ]
        lines += [
            [escape_markdown(row.method), str(row.result.image_count), *row_texts]
            for row, row_texts in zip(table.rows, texts, strict=True)
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    scores = [
        [
            f"**{cell.text}**" if cell.is_best else cell.text + NOT_SIGNIFICANT_MARK * cell.is_not_significant
            for cell in row.cells
        ]
        for row in table.rows
    ]
    sections = [f"### {escape_markdown(table.dataset)}", render_table(scores)]
    if table.is_comparison:
        sections.append(f"The best score is in bold; {NOT_SIGNIFICANT_MARK}: {NOT_SIGNIFICANT_DESCRIPTION}.")
    sections += map(escape_markdown, table.notes)
    if any(row.result.intervals for row in table.rows):
        sections += [
            "95% intervals:",
            render_table([[cell.interval_text for cell in row.cells] for row in table.rows]),
        ]
    return sections
