"""Renders a self-contained HTML page with the tables, the curves and each method's worst cases."""

import base64
import heapq
import io
from dataclasses import dataclass
from functools import partial

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from cos_cli.evaluation.loading import load_prediction, normalize_prediction
from cos_cli.evaluation.reports import plots, tables
from cos_cli.evaluation.reports.figure import create_thumbnail
from cos_cli.evaluation.reports.summary import build_summary_tables
from cos_cli.evaluation.results import Evaluation, Result, ScoredImage
from cos_cli.evaluation.source_images import SourceImageReader
from cos_cli.images.masks import read_mask
from cos_cli.text import escape_control_characters

_WORST_CASE_COUNT = 8
_THUMBNAIL_SIZE = 320
_COLORS = {
    "true positive": (236, 236, 236),
    "false negative": (60, 150, 240),
    "false positive": (240, 120, 20),
}


@dataclass(frozen=True)
class WorstCase:
    image: ScoredImage
    error_map: str
    source_image: str | None


def render_html(evaluation: Evaluation) -> str:
    methods = plots.list_methods(evaluation)

    def render_curves(table: tables.ScoreTable) -> dict[str, str]:
        return {
            f"{y} by {x.lower()}": _encode_data_uri(
                "image/svg+xml", plots.render_plot(table, curve_type, methods, "svg")
            )
            for curve_type, (x, y) in plots.AXIS_LABELS.items()
        }

    environment = Environment(
        loader=PackageLoader("cos_cli.evaluation.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_score": tables.format_score,
        "format_heading": tables.format_heading,
        "escape_control_characters": escape_control_characters,
    }
    return environment.get_template("page.html").render(
        evaluation=evaluation,
        tables=tables.build_tables(evaluation),
        metrics=evaluation.table_metrics,
        summary_tables=build_summary_tables(evaluation),
        not_significant_mark=tables.NOT_SIGNIFICANT_MARK,
        not_significant_description=tables.NOT_SIGNIFICANT_DESCRIPTION,
        colors=_COLORS,
        render_curves=render_curves,
        build_worst_cases=partial(
            _build_worst_cases,
            label=evaluation.label,
            reader=SourceImageReader(evaluation.report_options.image_directory),
        ),
    )


def render_error_map(prediction: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return a thumbnail that colors the true positives, false negatives and false positives.

    Args:
        prediction: Shape (H, W), uint8. Its normalized value scales the brightness of each color.
        ground_truth: Shape (H, W), bool.

    Returns:
        An RGB image, shape (h, w, 3), uint8, at most `_THUMBNAIL_SIZE` pixels in each dimension.
    """
    normalized = normalize_prediction(prediction)
    layers = normalized * ground_truth, (255 - normalized) * ground_truth, normalized * ~ground_truth
    coverage = np.dstack([create_thumbnail(layer, _THUMBNAIL_SIZE) for layer in layers]) / 255
    return np.rint(coverage @ np.array(list(_COLORS.values()))).clip(0, 255).astype(np.uint8)


def _build_worst_cases(result: Result, label: int | str | None, reader: SourceImageReader) -> list[WorstCase]:
    included_images = (image for image in result.per_image if image.is_included)
    cases = []
    for image in heapq.nsmallest(
        _WORST_CASE_COUNT, included_images, key=lambda image: image.metrics["s_measure"]
    ):
        ground_truth = read_mask(image.ground_truth, label)
        prediction, _ = load_prediction(image.prediction, ground_truth.shape)
        error_map = _encode_thumbnail(render_error_map(prediction, ground_truth))
        pixels = reader.read_source(result.dataset, image, "images", _THUMBNAIL_SIZE)
        cases.append(WorstCase(image, error_map, None if pixels is None else _encode_thumbnail(pixels)))
    return cases


def _encode_thumbnail(pixels: np.ndarray) -> str:
    buffer = io.BytesIO()
    Image.fromarray(create_thumbnail(pixels, _THUMBNAIL_SIZE)).save(buffer, "WEBP", quality=85, method=2)
    return _encode_data_uri("image/webp", buffer.getvalue())


def _encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
