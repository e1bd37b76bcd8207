"""The interface of an export format, and the reading of the saved results that all formats share."""

import hashlib
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.images.decoding import ImageError
from cos_cli.images.reading import read_image_size
from cos_cli.results.records import SegmentationRecord
from cos_cli.results.saved_masks import read_saved_instances
from cos_cli.results.segmentation import Instance
from cos_cli.runner.inputs import Inputs
from cos_cli.runner.job import ResultEntry
from cos_cli.runner.outputs import DocumentSpec, OutputSpec
from cos_cli.version import __version__

logger = logging.getLogger(__name__)

DETECTOR_NAME = f"cos {__version__}"
type Entry = ResultEntry[SegmentationRecord]


class ImageInstances(NamedTuple):
    entry: Entry
    record: SegmentationRecord
    size: tuple[int, int]  # (width, height)
    instances: list[Instance]

    def get_normalized_boxes(self) -> list[list[float]]:
        """Return [x, y, width, height] of each instance, as fractions of `size`.

        A detection whose mask is all zeros has one box, the whole image.
        """
        width, height = self.size
        boxes = [instance.box for instance in self.instances] or [(0, 0, width, height)] * self.record.found
        return [
            [round(value, 6) for value in (x0 / width, y0 / height, (x1 - x0) / width, (y1 - y0) / height)]
            for x0, y0, x1, y1 in boxes
        ]


@dataclass
class SavedResults:
    """The rows and masks of a run's images."""

    entries: Sequence[Entry]
    masks: OutputSpec
    threshold: float

    @cached_property
    def digest(self) -> str:
        """Changes if any row, mask or error changes."""
        digest = hashlib.sha256(repr((DETECTOR_NAME, self.threshold)).encode())
        for entry in self.entries:
            checksum = entry.record and (entry.record.mask_crc32, entry.record.mask_origin.value)
            digest.update(repr((*entry.row.values(), entry.error, checksum)).encode())
        return digest.hexdigest()

    def read_instances(self, entries: Iterable[Entry], option: str) -> Iterator[ImageInstances]:
        """Yield each of `entries` that has a valid mask. A warning for any other mask names `option`."""
        for entry in entries:
            if (record := entry.record) is None:
                continue
            if entry.error and entry.is_edited:
                logger.warning("%s omits the mask of %s: %s", option, entry.name, entry.error)
                continue
            mask_path = self.masks.get_path(entry.stem)
            try:
                size = read_image_size(mask_path)
                instances = read_saved_instances(mask_path) if record.found else []
            except ImageError as error:
                logger.warning("%s omits the mask of %s: cannot read %s", option, entry.name, error)
                continue
            yield ImageInstances(entry, record, size, instances)


class Exporter(ABC):
    """Writes one format. The runner validates `documents` before it loads the model."""

    documents: list[DocumentSpec]

    def validate_inputs(self, inputs: Inputs, force: bool) -> None:  # noqa: B027 - optional
        """Raise CosError if `inputs` cannot be exported. Nothing has been written yet."""

    def get_settings(self) -> object:
        """Return the options that affect the content of `documents`. Their `repr` is hashed."""
        return None

    @abstractmethod
    def write_files(self, results: SavedResults, force: bool) -> None: ...

    def update_files(self, results: SavedResults, force: bool) -> None:
        """Call `write_files`, unless the results, the settings and `documents` are unchanged."""
        paths = [document.path for document in self.documents]
        path_digest = hashlib.sha256(os.fsencode(paths[0].resolve())).hexdigest()
        cache_path = results.masks.directory / STATE_DIRECTORY / "exports" / path_digest

        def compute_cache_key() -> bytes:
            file_digests = [path.is_file() and compute_sha256(path) for path in paths]
            key = (type(self).__name__, results.digest, self.get_settings(), file_digests)
            return hashlib.sha256(repr(key).encode()).digest()

        if force or not cache_path.is_file() or cache_path.read_bytes() != compute_cache_key():
            self.write_files(results, force)
            write_bytes(cache_path, compute_cache_key())
