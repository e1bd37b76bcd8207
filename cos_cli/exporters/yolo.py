"""Export as an Ultralytics YOLO segmentation dataset."""

import hashlib
import json
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.exporters.base import DETECTOR_NAME, Entry, Exporter, ImageInstances, SavedResults
from cos_cli.exporters.polygons import trace_polygon
from cos_cli.files.atomic import write_bytes
from cos_cli.files.overwrite import (
    STATE_DIRECTORY,
    stage_output_file,
    validate_output_file,
    write_output_file,
)
from cos_cli.images.encoding import encode_png
from cos_cli.images.reading import read_image
from cos_cli.runner.inputs import Inputs
from cos_cli.runner.outputs import DocumentSpec, OutputSpec

logger = logging.getLogger(__name__)

_OPTION, _OUTPUT_TYPE = "--yolo", "segment yolo"
_VALIDATION_FRACTION = 0.2
_DATA_YAML = b"train: train.txt\nval: val.txt\nnames:\n  0: animal\n"


class YoloExporter(Exporter):
    """The splits are lists of files, so a rerun never moves or deletes an image or a label."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.documents = [
            DocumentSpec(f"{_OPTION} ({name})", directory / name, _OUTPUT_TYPE)
            for name in ("data.yaml", "train.txt", "val.txt")
        ]
        self._cache_path = directory / STATE_DIRECTORY / "yolo.json"
        self._cache_keys: dict[
            str, str
        ] = {}  # by relative path; identifies the data that a file was made from

    def validate_inputs(self, inputs: Inputs, force: bool) -> None:
        directory = self.directory.resolve()
        # The copied images would become inputs of the next run, or replace inputs.
        if any(directory.is_relative_to(source.resolve()) for source in inputs.directories) or any(
            parent.resolve().is_relative_to(directory)
            for parent in {path.parent for path in inputs.iterate_files()}
        ):
            raise CosError(f"{_OPTION} {self.directory} overlaps a source. Use a separate directory.")
        has_dataset = any((directory / name).exists() for name in ("images", "labels"))
        if has_dataset and not force and not self._cache_path.is_file():
            raise CosError(
                f"{_OPTION} {self.directory} contains a dataset that this command did not write. "
                "Choose another directory, or add --force to overwrite its files."
            )

    def update_files(self, results: SavedResults, force: bool) -> None:
        """Call `write_files`, which has a cache key for each file."""
        self.write_files(results, force)

    def write_files(self, results: SavedResults, force: bool) -> None:
        self._cache_keys = {}
        if self._cache_path.is_file() and not force:
            self._cache_keys = json.loads(self._cache_path.read_bytes() or b"{}")
        else:
            write_bytes(self._cache_path, b"{}")
        try:
            entries = [entry for entry in results.entries if self._update_sample(entry, results, force)]
        finally:
            write_bytes(self._cache_path, json.dumps(self._cache_keys).encode())
        image_lists = [
            b"".join(os.fsencode(f"./{_get_image_name(entry)}\n") for entry in split)
            for split in _split_entries(entries)
        ]
        for document, content in zip(self.documents, [_DATA_YAML, *image_lists], strict=True):
            write_output_file(document.path, content, _OUTPUT_TYPE, force)

    def _update_sample(self, entry: Entry, results: SavedResults, force: bool) -> bool:
        """Write the outdated files of `entry`, and return whether it belongs in the dataset."""
        if (record := entry.record) is None or entry.error:
            return False
        if (record.found and record.box is None) or len(entry.stem.splitlines()) > 1:
            logger.warning(
                "%s omits %s: its mask is empty or its name has a line break.", _OPTION, entry.name
            )
            return False
        # Ultralytics replaces the last `images` component, even if it comes from the source tree.
        label_name = "/labels/".join(f"/images/{entry.stem}.txt".rsplit("/images/", 1))[1:]
        image_name = _get_image_name(entry)
        label_key = f"{DETECTOR_NAME} {entry.input_digest} {record.found} {record.score} {record.mask_crc32}"
        is_image_current = self._is_current(image_name, entry.input_digest)
        # An image and its label are replaced together, so an edited file never gets a different counterpart.
        is_replaced = not is_image_current and (self.directory / image_name).exists()
        if is_replaced and not all(self._is_writable(name, force) for name in (image_name, label_name)):
            return (self.directory / label_name).exists()
        if not self._is_current(label_name, label_key) and self._is_writable(label_name, force):
            if (image := next(results.read_instances([entry], _OPTION), None)) is None:
                return False
            self._write_file(label_name, label_key, partial(_write_label, image), force)
        if not is_image_current:
            self._write_file(image_name, entry.input_digest, partial(_copy_image, entry.source), force)
        return True

    def _is_current(self, name: str, cache_key: str) -> bool:
        return self._cache_keys.get(name) == cache_key and os.path.lexists(f"{self.directory}/{name}")

    def _is_writable(self, name: str, force: bool) -> bool:
        path = self.directory / name
        try:
            validate_output_file(path, _OUTPUT_TYPE, force)
        except CosError:
            logger.warning("%s was edited, so it is not regenerated. Delete it to regenerate it.", path)
            return False
        return True

    def _write_file(
        self, name: str, cache_key: str, write_content: Callable[[Path], None], force: bool
    ) -> None:
        with stage_output_file(self.directory / name, _OUTPUT_TYPE, force) as temporary_path:
            write_content(temporary_path)
        self._cache_keys[name] = cache_key


def validate_separate_directory(directory: Path, outputs: Sequence[OutputSpec]) -> None:
    """Raise CosError if one of `outputs` could write to the dataset `directory`, or contains it."""
    for output in outputs:
        first, second = directory.resolve(), output.directory.resolve()
        if first.is_relative_to(second) or second.is_relative_to(first):
            raise CosError(
                f"{_OPTION} {directory} overlaps the {output.output_type} directory. Use another path."
            )


def _is_jpeg(path: Path) -> bool:
    return path.suffix.lower() in (".jpg", ".jpeg")


def _get_image_name(entry: Entry) -> str:
    return f"images/{entry.stem}{'.jpg' if _is_jpeg(entry.source) else '.png'}"


def _copy_image(source: Path, path: Path) -> None:
    # A link is unsafe, because Ultralytics rewrites JPEG files that it considers corrupt.
    if _is_jpeg(source):
        shutil.copyfile(source, path)
    else:  # Ultralytics does not apply the orientation or the bit depth of every format.
        path.write_bytes(encode_png(read_image(source).pixels, {}))


def _write_label(image: ImageInstances, path: Path) -> None:
    polygons = [(trace_polygon(instance) / image.size).ravel() for instance in image.instances]
    path.write_text("".join(f"0 {' '.join(f'{value:.6f}' for value in polygon)}\n" for polygon in polygons))


def _split_entries(entries: Sequence[Entry]) -> tuple[Sequence[Entry], Sequence[Entry]]:
    """Return the training and validation entries. The images of an event are in the same split."""
    hashes = [
        int.from_bytes(hashlib.sha256(os.fsencode(entry.row["event"])).digest()[:4]) / 2**32
        for entry in entries
    ]
    if len(unique_hashes := sorted(set(hashes))) < 2:
        logger.warning("%s has fewer than 2 events, so train.txt and val.txt list the same images.", _OPTION)
        return entries, entries
    # The limit is clamped so that neither split is empty.
    limit = min(max(_VALIDATION_FRACTION, unique_hashes[0]), unique_hashes[-2])
    return (
        [entry for entry, value in zip(entries, hashes, strict=True) if value > limit],
        [entry for entry, value in zip(entries, hashes, strict=True) if value <= limit],
    )
