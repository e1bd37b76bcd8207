"""Export of a run as a static HTML gallery, which needs no server or network access."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from cos_cli.errors import CosError
from cos_cli.files.overwrite import write_output_file
from cos_cli.results.records import SegmentationRecord
from cos_cli.runner.job import ResultEntry, RunSummary
from cos_cli.runner.outputs import DocumentSpec, OutputSpec

# These output types are stored in journals and in `Software` tags.
IMAGE_THUMBNAIL, OVERLAY_THUMBNAIL = "photo thumbnail", "overlay thumbnail"
_HEADER_PREFIX = "<!doctype html>\n<!-- cos gallery"
_OUTPUT_TYPE = "segment gallery"


def build_gallery_spec(path: Path) -> DocumentSpec:
    return DocumentSpec("--report", path, _OUTPUT_TYPE, _HEADER_PREFIX)


def build_thumbnail_specs(path: Path) -> list[OutputSpec]:
    """Return the thumbnail outputs that the gallery at `path` displays."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise CosError(f"--report {path} must end in .html.")
    directory = path.with_name(f"{path.stem}_files")
    return [
        OutputSpec(IMAGE_THUMBNAIL, directory / "photos", ".jpg"),
        OutputSpec(OVERLAY_THUMBNAIL, directory / "overlays", ".jpg"),
    ]


def write_gallery(path: Path, summary: RunSummary[SegmentationRecord], force: bool = False) -> None:
    """Write the gallery of `summary`, whose outputs must include `build_thumbnail_specs(path)`."""
    from jinja2 import Environment, PackageLoader

    entries = sorted(summary.entries, key=lambda entry: -entry.record.score if entry.record else 1)
    page_directory = path.parent.resolve()
    data = {
        "imageDirectory": _build_url(summary.outputs[IMAGE_THUMBNAIL].directory.resolve(), page_directory),
        "overlayDirectory": _build_url(
            summary.outputs[OVERLAY_THUMBNAIL].directory.resolve(), page_directory
        ),
        "cards": [_build_card(entry, page_directory) for entry in entries],
    }
    template = Environment(loader=PackageLoader(__package__), autoescape=True).get_template("gallery.html")
    html = template.render(data=data, csv_url=_build_url(summary.csv_path.resolve(), page_directory))
    write_output_file(path, html.encode(), _OUTPUT_TYPE, force)


def _build_card(entry: ResultEntry[SegmentationRecord], page_directory: Path) -> dict[str, object]:
    card: dict[str, object] = {"name": entry.name, "original": _build_url(entry.source, page_directory)}
    if (record := entry.record) is None:
        return card | {"state": "failed", "error": entry.error}
    return card | {
        "state": "found" if record.found else "empty",
        "thumbnail": quote(os.fsencode(entry.stem + ".jpg")),
        "score": record.score,
        "area": record.area,
        "time": record.taken_at,
    }


def _build_url(target: Path, page_directory: Path) -> str:
    """Return a relative URL, which stays valid when the page and `target` are moved together."""
    with suppress(ValueError):  # Windows has no relative path to another drive.
        return quote(os.fsencode(os.path.relpath(target, page_directory).replace(os.sep, "/")))
    return target.as_uri()
