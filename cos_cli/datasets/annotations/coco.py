"""The COCO parser. It supports polygons and both plain and compressed run-length encoding (RLE)."""

import functools
import hashlib
import logging
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np

from cos_cli.datasets.annotations.path_resolution import ImageResolver, build_sample_names
from cos_cli.datasets.annotations.rasterization import create_canvas, fill_polygon, parse_polygon
from cos_cli.datasets.annotations.types import (
    Source,
    SourceSample,
    build_part_names,
    parse_split_name,
    validate_labels,
)
from cos_cli.errors import CosError
from cos_cli.images.rle import decode_rle
from cos_cli.text import format_truncated_list

logger = logging.getLogger(__name__)

_COORDINATE_TOLERANCE = 2  # pixels by which annotation tools may exceed the image bounds


class _Rle(msgspec.Struct):
    size: tuple[int, int] = (0, 0)  # (height, width)
    counts: list[int] | str = ""


class _Annotation(msgspec.Struct):
    image_id: int | str
    category_id: int | str | None = None
    segmentation: list[list[float] | float] | _Rle | None = None
    bbox: list[float | None] | None = None
    area: float | None = None

    def list_polygons(self) -> list[list[float]]:
        if not isinstance(self.segmentation, list):
            return []
        # Some tools write a single polygon without the enclosing list.
        flat_polygon = [value for value in self.segmentation if isinstance(value, float)]
        polygons = [flat_polygon, *(value for value in self.segmentation if isinstance(value, list))]
        return [polygon for polygon in polygons if any(polygon)]

    @property
    def rle(self) -> _Rle | None:
        return self.segmentation if isinstance(self.segmentation, _Rle) and self.segmentation.counts else None

    @property
    def has_box(self) -> bool:
        return self.bbox is not None and len(self.bbox) >= 4 and all(self.bbox[2:4])


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(msgspec.Struct):
    id: int | str
    name: str
    supercategory: str | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category] = []


def read_coco(
    contents: dict[Path, dict], root: Path, resolver: ImageResolver, labels: Collection[str]
) -> Source:
    """Return a source with a part for each COCO file.

    Args:
        contents: The decoded JSON of each file, keyed by its path below `root`.
        labels: Category names, supercategory names or category ids. If empty, all categories are used.
    """
    documents = {path: _parse_document(path, content) for path, content in contents.items()}
    categories = [category for document in documents.values() for category in document.categories]
    aliases = {alias for category in categories for alias in (str(category.id), category.supercategory)}
    validate_labels(set(labels) - aliases, {category.name for category in categories})
    source = Source("COCO")
    parts = build_part_names([path.relative_to(root).with_suffix("").as_posix() for path in documents])
    for (path, document), part in zip(documents.items(), parts, strict=True):
        _add_document(source, path, part, document, resolver, labels)
    if not source.samples and source.failures:
        raise CosError(
            f"No annotated image was found: {format_truncated_list(list(source.failures), 3, inline=True)}. "
            "Pass the image directory with --images."
        )
    return source


def _parse_document(path: Path, content: dict) -> _Document:
    try:
        document = msgspec.convert(content, _Document, strict=False)
    except msgspec.ValidationError as error:
        raise CosError(f"{path} is not valid COCO: {error}.") from error
    if len({str(image.id) for image in document.images}) < len(document.images):
        raise CosError(f"{path} has several images with the same id, so its annotations are ambiguous.")
    return document


def _select_annotations(path: Path, document: _Document, labels: Collection[str]) -> list[_Annotation]:
    if not labels:
        used_ids = {str(annotation.category_id) for annotation in document.annotations}
        names = [category.name for category in document.categories if str(category.id) in used_ids]
        if len(names) > 1:
            listing = format_truncated_list(names, inline=True)
            logger.info("%s: all categories are foreground (%s). --label selects a subset.", path, listing)
        return document.annotations
    # Roboflow lists the supercategory as a category without annotations.
    selected_ids = set(labels) - {category.name for category in document.categories}
    selected_ids |= {
        str(category.id)
        for category in document.categories
        if category.name in labels or category.supercategory in labels
    }
    return [annotation for annotation in document.annotations if str(annotation.category_id) in selected_ids]


def _add_document(
    source: Source,
    path: Path,
    part: str,
    document: _Document,
    resolver: ImageResolver,
    labels: Collection[str],
) -> None:
    """Add the samples and the failures of `document`, which was read from `path`, to `source`."""
    annotations_by_id = defaultdict(list)
    for annotation in _select_annotations(path, document, labels):
        annotations_by_id[str(annotation.image_id)].append(annotation)
    for image_id in sorted(annotations_by_id.keys() - {str(image.id) for image in document.images}):
        source.failures[f"image {image_id} of {path.name}"] = "the id has annotations but is not in `images`"
    file_names = [image.file_name for image in document.images]
    resolution = resolver.resolve_paths(file_names, path.parent, parse_split_name(path.stem))
    for file_name, reason in resolution.failures.items():
        key = f"{file_name} of {path}" if file_name in source.failures else file_name
        source.failures[key] = f"listed in {path.name}, but {reason}"
    records: dict[Path, tuple[_Image, list[_Annotation]]] = {}
    for image in document.images:
        if image_path := resolution.images.get(image.file_name):
            records.setdefault(image_path, (image, []))[1].extend(annotations_by_id[str(image.id)])
    names = build_sample_names(list(records))
    for image_path, (image, annotations) in records.items():
        segmentations = [annotation.segmentation for annotation in annotations]
        digest = hashlib.sha256(msgspec.json.encode([image.width, image.height, segmentations])).hexdigest()
        rasterize = functools.partial(
            _rasterize_annotations, annotations, (image.width or 0, image.height or 0)
        )
        source.samples.append(
            SourceSample(
                names[image_path], image_path, image_path, part, rasterize=rasterize, annotation_digest=digest
            )
        )


def _rasterize_annotations(
    annotations: list[_Annotation],
    declared_size: tuple[int, int],
    image_size: tuple[int, int],
    ignores_exif: bool,
) -> np.ndarray:
    """Return the union of `annotations` as an (H, W) bool mask. Sizes are (width, height)."""
    polygons = [
        parse_polygon(polygon) for annotation in annotations for polygon in annotation.list_polygons()
    ]
    rles = [annotation.rle for annotation in annotations if annotation.rle]
    for annotation in annotations:
        if annotation.rle or annotation.list_polygons():
            continue
        if annotation.has_box:
            raise CosError("an annotation has only a bounding box, and a mask requires a segmentation")
        # Exporters emit placeholders with an empty box. Without one, this is an image-level label.
        if annotation.bbox is None and annotation.area != 0 and not (polygons or rles):
            raise CosError("an annotation has only a category, and a mask requires a segmentation")
    if not polygons and not rles:
        return create_canvas(image_size, image_size)
    if rles and rles[0].size[::-1] in (image_size, declared_size[::-1]):
        declared_size = rles[0].size[::-1]
    elif not rles and not ignores_exif:
        declared_size = _select_polygon_canvas_size(polygons, declared_size, image_size)
    mask = create_canvas(declared_size, image_size)
    for rle in rles:
        if rle.size != mask.shape:
            raise CosError(
                f"the RLE size is {rle.size[1]}x{rle.size[0]}, expected {mask.shape[1]}x{mask.shape[0]}"
            )
        mask |= decode_rle(rle.counts, rle.size)
    for polygon in polygons:
        fill_polygon(mask, polygon)
    if np.count_nonzero(mask) <= 1:
        raise CosError("the annotations cover no area; coordinates must be in pixels, not normalized")
    return mask


def _select_polygon_canvas_size(
    polygons: list[np.ndarray], declared_size: tuple[int, int], image_size: tuple[int, int]
) -> tuple[int, int]:
    """Return the (width, height) that the coordinates of `polygons` refer to.

    Some tools display the image with its EXIF orientation applied but declare the stored size. Others
    ignore EXIF entirely. Only coordinates outside `declared_size` distinguish the two.
    """
    if (declared_size[0] - declared_size[1]) * (image_size[0] - image_size[1]) >= 0 or not all(declared_size):
        return declared_size
    extent = np.concatenate(polygons).max(axis=0) - _COORDINATE_TOLERANCE
    if (extent > declared_size).any() and (extent <= declared_size[::-1]).all():
        return declared_size[::-1]
    raise CosError(
        "the annotation declares the size {}x{} and the image is displayed as {}x{}, so the orientation of "
        "the polygons is ambiguous; add --unturned-masks if the annotation tool ignores EXIF, or else "
        "correct the COCO file".format(*declared_size, *image_size)
    )
