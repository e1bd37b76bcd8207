"""JSON, CSV and XLSX renderers. Scores are written at full precision."""

import csv
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any

from cos_cli.evaluation.reports.summary import SummaryTable, build_main_table, has_main_table
from cos_cli.evaluation.reports.tables import build_tables, format_heading
from cos_cli.evaluation.results import Evaluation
from cos_cli.metrics.definitions import TRIAGE_METRICS
from cos_cli.text import escape_control_characters, escape_csv_cell

_AUTHOR = "cos evaluate"
_COUNT_KEYS = ["missing", "resized", "empty", "false_alarms"]


def render_json(evaluation: Evaluation) -> str:
    return json.dumps(evaluation.to_dict(), indent=1, allow_nan=False) + "\n"


def render_csv(evaluation: Evaluation) -> str:
    """Return a CSV document with a row per method and dataset, or per triage level and threshold."""
    return _serialize_csv((_iterate_triage_rows if evaluation.triage else _iterate_score_rows)(evaluation))


def render_per_image_csv(evaluation: Evaluation) -> str:
    return _serialize_csv(_iterate_image_rows(evaluation))


def render_xlsx(evaluation: Evaluation) -> bytes:
    import xlsxwriter

    protocol = [["setting", "value"], *map(list, evaluation.protocol.items())]
    notes = [
        f"{table.dataset}, {note}"
        for table in build_tables(evaluation, all_metrics=True)
        for note in table.notes
    ]
    sheets: dict[str, Iterable[list[Any]]] = {"Scores": _iterate_score_rows(evaluation)}
    if any(result.subdirectories for result in evaluation.results):
        sheets["Subfolders"] = _iterate_subdirectory_rows(evaluation)
    if any(result.breakdowns for result in evaluation.results):
        sheets["Breakdowns"] = _iterate_breakdown_rows(evaluation)
    sheets["Images"] = _iterate_image_rows(evaluation)
    sheets["Protocol"] = protocol + [["note", note] for note in notes + evaluation.notes]

    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer) as workbook:
        workbook.set_properties({"author": _AUTHOR})
        header_format, score_format = (
            workbook.add_format({"bold": True}),
            workbook.add_format({"num_format": "0.000"}),
        )
        for title, rows in sheets.items():
            sheet = workbook.add_worksheet(title)
            for row, values in enumerate(rows):
                for column, value in enumerate(values):
                    if isinstance(value, str):
                        sheet.write_string(
                            row, column, escape_control_characters(value), None if row else header_format
                        )
                    else:
                        sheet.write(row, column, value, score_format if isinstance(value, float) else None)
            sheet.freeze_panes(1, 1)
            sheet.autofit()
        best_format = workbook.add_format({"num_format": "0.000", "bold": True})
        for row, score_row in enumerate(
            (row for table in build_tables(evaluation, all_metrics=True) for row in table.rows), start=1
        ):
            for column, cell in enumerate(score_row.cells, start=3):
                if cell.is_best:
                    workbook.get_worksheet_by_name("Scores").write_number(
                        row, column, cell.value, best_format
                    )
        if has_main_table(evaluation):
            _add_main_sheet(workbook, build_main_table(evaluation))
    return buffer.getvalue()


def _add_main_sheet(workbook: Any, table: SummaryTable) -> None:
    """Append `table` to an XlsxWriter `workbook`. Marks are in the number format, so cells stay numeric."""
    sheet, header_format = workbook.add_worksheet("Main"), workbook.add_format({"bold": True})
    headings = [*table.label_headings, *map(format_heading, [*table.metrics] * len(table.column_groups))]
    for column, heading in enumerate(headings):
        sheet.write_string(1, column, heading, header_format)
    rank_styles: dict[int | None, dict[str, Any]] = {
        None: {},
        1: {"bold": True},
        2: {"underline": 1},
        3: {"italic": True},
    }
    for row_index, row in enumerate(table.rows, start=2):
        sheet.write_string(row_index, 0, row.labels[0])
        for column, cell in enumerate(row.cells, start=1):
            number_format = f'"{cell.mark}"0.000' if cell.mark else "0.000"
            cell_format = workbook.add_format({"num_format": number_format, **rank_styles[cell.rank]})
            sheet.write(row_index, column, cell.value, cell_format)
    sheet.autofit()
    for index, group in enumerate(table.column_groups):
        sheet.write_string(0, 1 + index * len(table.metrics), group, header_format)
    sheet.write_string(len(table.rows) + 3, 0, table.format_caption())
    sheet.freeze_panes(2, 1)


def _get_metric_keys(evaluation: Evaluation) -> list[str]:
    return [metric.key for metric in evaluation.metric_definitions]


def _iterate_breakdown_rows(evaluation: Evaluation) -> Iterator[list[Any]]:
    keys = _get_metric_keys(evaluation)
    bound_columns = [f"{key}_{bound}" for key in keys for bound in ("low", "high")]
    yield ["method", "dataset", "breakdown", "group", "images", *keys, *bound_columns]
    for result in evaluation.results:
        for name, groups in result.breakdowns.items():
            for group in groups:
                yield [
                    *(result.method, result.dataset, name, group.name, group.image_count),
                    *(group.metrics[key] for key in keys),
                    *(bound for key in keys for bound in group.intervals.get(key, ())),
                ]


def _iterate_score_rows(evaluation: Evaluation) -> Iterator[list[Any]]:
    statistic_columns = [
        f"{key}_{part}" for key in _get_metric_keys(evaluation) for part in ("low", "high", "p")
    ]
    yield ["method", "dataset", "images", *_get_metric_keys(evaluation), *_COUNT_KEYS, *statistic_columns]
    for table in build_tables(evaluation, all_metrics=True):
        for row in table.rows:
            counts = row.result.counts.to_dict()
            yield [
                *(row.method, table.dataset, row.result.image_count),
                *(cell.value for cell in row.cells),
                *(counts[name] for name in _COUNT_KEYS),
                *(value for cell in row.cells for value in (*(cell.interval or (None, None)), cell.p_value)),
            ]


def _iterate_triage_rows(evaluation: Evaluation) -> Iterator[list[Any]]:
    yield [
        "level",
        "threshold",
        *(metric.key + part for metric in TRIAGE_METRICS for part in ("", "_low", "_high")),
    ]
    for result in evaluation.triage:
        for point in result.curve:
            row: list[Any] = [result.level, point.threshold]
            for rate in (point.recall, point.false_positive_rate):
                row += [rate.value, *rate.interval] if rate else [None] * 3
            yield row


def _iterate_subdirectory_rows(evaluation: Evaluation) -> Iterator[list[Any]]:
    yield ["method", "dataset", "subfolder", "images", *_get_metric_keys(evaluation)]
    for result in evaluation.results:
        for subdirectory in result.subdirectories:
            scores = (subdirectory.metrics[key] for key in _get_metric_keys(evaluation))
            yield [result.method, result.dataset, subdirectory.name, subdirectory.image_count, *scores]


def _iterate_image_rows(evaluation: Evaluation) -> Iterator[list[Any]]:
    yield [
        "method",
        "dataset",
        "image",
        *_get_metric_keys(evaluation),
        "has_object",
        "counted",
        "resized",
        "area",
    ]
    for result in evaluation.results:
        for image in result.per_image:
            scores = (image.metrics[key] for key in _get_metric_keys(evaluation))
            yield [
                result.method,
                result.dataset,
                image.name,
                *scores,
                image.has_object,
                image.is_included,
                image.is_resized,
                image.area,
            ]


def _serialize_csv(rows: Iterable[list[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(_format_csv_value, row) for row in rows)
    return buffer.getvalue()


def _format_csv_value(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return escape_csv_cell(escape_control_characters(value))
    return value
