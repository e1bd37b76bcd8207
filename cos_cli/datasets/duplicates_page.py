"""A self-contained HTML page that shows suspected duplicates side by side."""

import base64
import io
from pathlib import Path

import jinja2
from PIL import Image

from cos_cli.datasets.problems import CheckReport
from cos_cli.images.decoding import ImageError
from cos_cli.images.reading import read_image
from cos_cli.parallel import map_files
from cos_cli.results.thumbnails import make_thumbnail

_MAX_PAIRS = 500
_PREVIEW_SIZE = 480


def render_duplicates_page(report: CheckReport) -> str:
    """Return the HTML for the first `_MAX_PAIRS` pairs of `report`, with leaks first."""
    pairs = [(problem.leak, pair) for problem in report.problems for pair in problem.pairs]
    displayed = pairs[:_MAX_PAIRS]
    paths = list(dict.fromkeys(path for _, pair in displayed for path in (pair.first, pair.second)))
    environment = jinja2.Environment(loader=jinja2.PackageLoader("cos_cli.datasets"), autoescape=True)
    return environment.get_template("duplicates.html").render(
        report=report,
        total_count=len(pairs),
        displayed_count=len(displayed),
        leaked_pairs=[pair for is_leak, pair in displayed if is_leak],
        internal_pairs=[pair for is_leak, pair in displayed if not is_leak],
        previews=dict(zip(paths, map_files(_encode_preview, paths, "Rendering previews"), strict=True)),
    )


def _encode_preview(path: Path) -> dict[str, str]:
    """Return the base64 JPEG (`data`) and the `caption` for the image at `path`."""
    try:
        image = read_image(path, _PREVIEW_SIZE // 2)
    except ImageError as error:
        return {"data": "", "caption": error.reason}
    buffer = io.BytesIO()
    preview = make_thumbnail(image.pixels, _PREVIEW_SIZE, Image.Resampling.BICUBIC)
    preview.save(buffer, "JPEG", quality=75)
    return {"data": base64.b64encode(buffer.getvalue()).decode(), "caption": "{}x{}".format(*image.size)}
