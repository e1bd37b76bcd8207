"""The LabelMe parser. Each JSON file annotates a single image and may embed a copy of it."""

import functools
import hashlib
import io
import json
import logging
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np
from PIL import Image, ImageDraw

from cos_cli.datasets.annotations.path_resolution import (
    ImageResolver,
    build_sample_names,
    parse_declared_path,
)
from cos_cli.datasets.annotations.rasterization import create_canvas
from cos_cli.datasets.annotations.types import Source, SourceSample, build_part_names, validate_labels
from cos_cli.errors import CosError
from cos_cli.files.directory_names import SPLIT_PATTERN
from cos_cli.files.pairing import normalize_name
from cos_cli.images.decoding import ImageError, open_image, wrap_decode_errors
from cos_cli.images.reading import read_image
from cos_cli.parallel import map_files

logger = logging.getLogger(__name__)

_BACKGROUND_LABELS = {"_background_", "__ignore__"}
_LINE_WIDTH = 10  # the line width and point diameter of LabelMe's export, in pixels
_COMPARISON_SIZE = 64
_MAX_PIXEL_DIFFERENCE = 20  # between thumbnails of `_COMPARISON_SIZE`; JPEG re-encoding stays below it


class _Shape(msgspec.Struct):
    points: list[tuple[float, float]]
    label: str = ""
    shape_type: str | None = None
    mask: bytes | None = None  # a PNG of the bounding box that `points` defines


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str = ""
    image_data: bytes | None = None
    image_width: int | None = None
    image_height: int | None = None


class LabelMeReader:
    """Collects LabelMe files without retaining their embedded images, which would exhaust memory."""

    def __init__(self, images: Sequence[Path], resolver: ImageResolver, temporary_directory: Path) -> None:
        self.failures: dict[str, str] = {}
        self._images, self._resolver, self._temporary_directory = images, resolver, temporary_directory
        self._documents: dict[Path, _Document] = {}
        self._files_with_image_data: set[Path] = set()
        self._image_names = {normalize_name(image.name) for image in images}
        self._images_by_stem = defaultdict(list)
        for image in images:
            self._images_by_stem[normalize_name(image.stem)].append(image)

    def add_file(self, path: Path, content: dict) -> None:
        """Add `content`, the decoded JSON of `path`. An invalid file is recorded in `failures`."""
        try:
            document = msgspec.convert(content, _Document, strict=False)
        except msgspec.ValidationError as error:
            self.failures[str(path)] = str(error)
            return
        if document.image_data:
            self._files_with_image_data.add(path)
        document.image_data = None
        self._documents[path] = document

    def build_source(self, labels: Collection[str], include_unlabeled: bool) -> Source:
        """Return the samples of the added files, with only the shapes of `labels` unless that is empty."""
        validate_labels(labels, {shape.label for file in self._documents.values() for shape in file.shapes})
        image_by_file = self._resolve_images()
        files = sorted(self._files_with_image_data)
        extracted_paths = map_files(
            lambda file: self._extract_image(file, image_by_file.get(file)), files, "Reading embedded images"
        )
        extracted = {file: path for file, path in zip(files, extracted_paths, strict=True) if path}
        mismatched = {image_by_file[file]: file for file in extracted if file in image_by_file}
        for file, path in extracted.items():
            self.failures.pop(str(file), None)
            image_by_file[file] = file.with_suffix(path.suffix)
        file_by_image: dict[Path, Path] = {}
        for file, image in sorted(image_by_file.items(), key=lambda item: item[1].stem != item[0].stem):
            if file_by_image.setdefault(image, file) != file:
                self.failures[str(file)] = f"{file_by_image[image]} already annotates {image.name}"
        # An image with an invalid annotation file must not become a negative.
        failed_stems = {normalize_name(Path(path).stem) for path in self.failures}
        unlabeled = [
            image
            for image in (self._images if include_unlabeled else ())
            if image not in file_by_image
            and image not in mismatched
            and normalize_name(image.stem) not in failed_stems
        ]
        for image, file in mismatched.items():
            logger.warning("%s is not the image embedded in %s. The embedded image is used.", image, file)
        names = build_sample_names([*file_by_image, *unlabeled])
        samples = [SourceSample(names[image], image, image) for image in unlabeled]
        for image, file in file_by_image.items():
            document = self._documents[file]
            if labels:
                selected_labels = {*labels, *_BACKGROUND_LABELS}
                document.shapes = [shape for shape in document.shapes if shape.label in selected_labels]
            samples.append(
                SourceSample(
                    names[image],
                    extracted.get(file, image),
                    file if file in extracted else image,
                    rasterize=functools.partial(_rasterize_document, document),
                    annotation_digest=hashlib.sha256(msgspec.json.encode(document)).hexdigest(),
                )
            )
        return Source(
            "LabelMe", _assign_parts(sorted(samples, key=lambda sample: sample.name)), self.failures
        )

    def _resolve_images(self) -> dict[Path, Path]:
        """Map each annotation file to its image. An unresolved file is recorded in `failures`."""
        declared_paths: dict[Path, dict[Path, str]] = defaultdict(dict)
        for file in self._documents:
            declared_paths[file.parent][file] = self._get_declared_path(file)
        image_by_file = {}
        for directory, declared in declared_paths.items():
            resolution = self._resolver.resolve_paths(declared.values(), directory)
            for file, text in declared.items():
                if text in resolution.images:
                    image_by_file[file] = resolution.images[text]
                else:
                    reason = resolution.failures[text]
                    self.failures[str(file)] = (
                        f"imagePath is {self._documents[file].image_path}, but {reason}"
                    )
        return image_by_file

    def _get_declared_path(self, file: Path) -> str:
        """Return `imagePath`, corrected if `file` and its image were renamed or moved together."""
        text = self._documents[file].image_path
        declared = parse_declared_path(text)
        if (file.parent / declared.as_posix()).is_file():
            return text
        same_stem = self._images_by_stem[normalize_name(file.stem)]
        siblings = [image for image in same_stem if image.parent == file.parent]
        if len(siblings) == 1:
            return siblings[0].name
        if len(same_stem) == 1 and normalize_name(declared.name) not in self._image_names:
            return str(declared.parent / same_stem[0].name)
        return text

    def _extract_image(self, file: Path, image: Path | None) -> Path | None:
        """Write the image embedded in `file` to a temporary file and return its path.

        Returns None if the embedded image is a copy of `image` or cannot be decoded.
        """
        data = msgspec.convert(json.loads(file.read_bytes())["imageData"], bytes)
        path = self._temporary_directory / hashlib.sha256(bytes(file)).hexdigest()
        path.write_bytes(data)
        thumbnail = _read_thumbnail(path)
        file_thumbnail = None if image is None else _read_thumbnail(image)
        if thumbnail is None or (
            file_thumbnail is not None
            and cv2.absdiff(thumbnail, file_thumbnail).max() <= _MAX_PIXEL_DIFFERENCE
        ):
            path.unlink()
            return None
        with open_image(path) as opened:
            suffix = ".jpg" if opened.format in ("JPEG", "MPO") else f".{opened.format}".lower()
        return path.replace(path.with_suffix(suffix))


def _read_thumbnail(path: Path) -> np.ndarray | None:
    """Return the image at `path` as a square grayscale thumbnail, or None if it cannot be decoded."""
    try:
        pixels = cv2.cvtColor(read_image(path, 4 * _COMPARISON_SIZE).pixels, cv2.COLOR_RGB2GRAY)
    except ImageError:
        return None
    return cv2.resize(pixels, (_COMPARISON_SIZE, _COMPARISON_SIZE), interpolation=cv2.INTER_AREA)


def _assign_parts(samples: list[SourceSample]) -> list[SourceSample]:
    """Make each top-level directory a part if all are splits. Merging them would leak test data."""
    partitions = [sample.name.partition("/") for sample in samples]
    if not all(name and SPLIT_PATTERN.fullmatch(directory) for directory, _, name in partitions):
        return samples
    directories = sorted({directory for directory, _, _ in partitions})
    parts = dict(zip(directories, build_part_names(directories), strict=True))
    return [
        replace(sample, name=name, part=parts[directory])
        for sample, (directory, _, name) in zip(samples, partitions, strict=True)
    ]


def _rasterize_document(document: _Document, image_size: tuple[int, int], ignores_exif: bool) -> np.ndarray:
    """Return the shapes of `document` as an (H, W) bool mask. LabelMe declares the size that it displayed."""
    mask = Image.fromarray(create_canvas((document.image_width or 0, document.image_height or 0), image_size))
    for shape in document.shapes:
        try:
            _draw_shape(ImageDraw.Draw(mask), shape)
        except (ValueError, TypeError, IndexError, OverflowError) as error:
            raise CosError(
                f"the {shape.shape_type or 'polygon'} '{shape.label}' has invalid points"
            ) from error
    return np.array(mask)


def _draw_shape(context: ImageDraw.ImageDraw, shape: _Shape) -> None:
    value, points = int(shape.label not in _BACKGROUND_LABELS), shape.points
    xs, ys = zip(*np.asarray_chkfinite(points), strict=True)
    match shape.shape_type:
        case None | "polygon" | "oriented_rectangle" | "rotation":
            context.polygon(points, fill=value, outline=value)
        case "rectangle":
            context.rectangle((min(xs), min(ys), max(xs), max(ys)), fill=value)
        case "circle":
            context.circle(points[0], math.dist(*points), fill=value)
        case "line" | "linestrip":
            context.line(points, fill=value, width=_LINE_WIDTH)
        case "point":
            context.circle(points[0], _LINE_WIDTH / 2, fill=value)
        case "mask":
            with wrap_decode_errors(f"the mask '{shape.label}'"):
                levels = np.asarray(Image.open(io.BytesIO(shape.mask or b""), formats=["PNG"]).convert("L"))
            # LabelMe treats every nonzero pixel as foreground, and rounds the origin.
            context.bitmap((round(min(xs)), round(min(ys))), Image.fromarray(levels > 0), fill=value)
        case shape_type:
            raise CosError(f"the shape type '{shape_type}' is not supported")
