"""The qualitative figure: a row per image, with its inputs, its ground truth and each method's prediction."""

import logging
from collections.abc import Sequence
from itertools import chain, zip_longest

import cv2
import numpy as np
from matplotlib.figure import Figure

from cos_cli.errors import CosError
from cos_cli.evaluation.loading import load_prediction, normalize_prediction
from cos_cli.evaluation.reports.plots import list_methods, render_figure
from cos_cli.evaluation.results import Evaluation, ScoredImage
from cos_cli.evaluation.source_images import ROLE_LABELS, SourceImageReader
from cos_cli.images.masks import read_mask
from cos_cli.text import escape_control_characters

logger = logging.getLogger(__name__)

_FIGURE_WIDTH = 7.0  # Inches; the text width of a two-column paper.
_CELL_WIDTH_RANGE = (0.7, 1.4)
_CELL_GAP = 0.03
_CELL_PIXELS = 420

type _Row = tuple[str, dict[str, ScoredImage]]
"""The dataset name, and the scores of one image by method."""


def render_qualitative_figure(evaluation: Evaluation, file_format: str) -> bytes:
    return render_figure(lambda: build_qualitative_figure(evaluation), file_format)


def select_rows(evaluation: Evaluation) -> list[_Row]:
    """Return the requested images, or else those with the largest S-measure range across methods.

    The datasets alternate. With a single method, the lowest S-measure is first.
    """
    images: dict[str, dict[str, dict[str, ScoredImage]]] = {}
    for result in evaluation.results:
        for image in result.per_image:
            images.setdefault(result.dataset, {}).setdefault(image.name, {})[result.method] = image
    options = evaluation.report_options
    if options.figure_images:
        for dataset, name in options.figure_images:
            if name not in images.get(dataset, {}):
                raise CosError(f"--figure-images names {dataset}/{name}, which no method has a score for.")
        return [(dataset, images[dataset][name]) for dataset, name in options.figure_images]

    def get_sort_key(row: _Row) -> tuple[bool, float, float]:
        scores = [image.metrics["s_measure"] for image in row[1].values()]
        return not next(iter(row[1].values())).is_included, min(scores) - max(scores), min(scores)

    rankings = [
        sorted(((dataset, by_method) for by_method in by_name.values()), key=get_sort_key)
        for dataset, by_name in images.items()
    ]
    return [row for row in chain(*zip_longest(*rankings)) if row][: options.figure_rows]


def build_qualitative_figure(evaluation: Evaluation) -> Figure:
    methods, rows = list_methods(evaluation), select_rows(evaluation)
    reader = SourceImageReader(evaluation.report_options.image_directory)
    grid = [_load_cells(row, methods, reader, evaluation.label) for row in rows]
    titles = [*ROLE_LABELS.values(), "Ground truth", *methods]
    columns = [index for index in range(len(titles)) if any(cells[index] is not None for cells in grid)]

    row_names = [f"{dataset}/{next(iter(by_method.values())).name}" for dataset, by_method in rows]
    logger.info("The rows of the figure are %s.", ", ".join(row_names))
    if any(cells[0] is None for cells in grid):
        logger.warning("The figure lacks input images. Pass their directory with --images.")

    cell_width = float(np.clip(_FIGURE_WIDTH / len(columns), *_CELL_WIDTH_RANGE))
    mask_shapes = [mask.shape for cells in grid if (mask := cells[len(ROLE_LABELS)]) is not None]
    heights = [cell_width * np.clip(height / width, 0.5, 1.0) for height, width in mask_shapes]
    figure = Figure(figsize=(cell_width * len(columns), sum(heights)))
    spacing = {"left": 0, "right": 1, "bottom": 0, "top": 1, "wspace": _CELL_GAP, "hspace": _CELL_GAP}
    axes_grid = figure.subplots(
        len(rows), len(columns), squeeze=False, height_ratios=heights, gridspec_kw=spacing
    )
    for row_axes, cells, (dataset, _) in zip(axes_grid, grid, rows, strict=True):
        for axes, column in zip(row_axes, columns, strict=True):
            axes.set(xticks=[], yticks=[], frame_on=False, anchor="N")
            if (pixels := cells[column]) is not None:
                axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, interpolation="none")
        if len(evaluation.group_by_dataset()) > 1:
            row_axes[0].set_ylabel(escape_control_characters(dataset), fontsize=7, labelpad=2)
    figure.align_ylabels()
    for axes, column in zip(axes_grid[0], columns, strict=True):
        title = escape_control_characters(titles[column])
        # A character is about 0.6 em wide, and an inch has 72 points.
        axes.set_title(title, fontsize=min(8, cell_width * 72 / (0.6 * max(len(title), 1))), pad=3)
    return figure


def _load_cells(
    row: _Row, methods: Sequence[str], reader: SourceImageReader, label: int | str | None
) -> list[np.ndarray | None]:
    """Return a uint8 thumbnail, or None, for each of `ROLE_LABELS`, the ground truth and `methods`."""
    dataset, by_method = row
    image = next(iter(by_method.values()))
    mask = read_mask(image.ground_truth, label)
    cells = [reader.read_source(dataset, image, role, _CELL_PIXELS) for role in ROLE_LABELS]
    cells.append(mask * np.uint8(255))
    cells += [
        normalize_prediction(load_prediction(by_method[method].prediction, mask.shape)[0])
        if method in by_method
        else None
        for method in methods
    ]
    return [None if pixels is None else create_thumbnail(pixels, _CELL_PIXELS) for pixels in cells]


def create_thumbnail(pixels: np.ndarray, max_size: int) -> np.ndarray:
    """Downscale `pixels`, (H, W) or (H, W, 3), to at most `max_size` in each dimension."""
    scale = min(max_size / max(pixels.shape[:2]), 1)
    size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
