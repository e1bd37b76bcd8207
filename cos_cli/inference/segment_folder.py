"""The job of `cos segment`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack

import cv2
import numpy as np
from isal import isal_zlib
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.exporters import gallery
from cos_cli.exporters.base import Exporter, SavedResults
from cos_cli.exporters.camtrap_dp import CamtrapDpExporter
from cos_cli.exporters.coco import CocoExporter
from cos_cli.exporters.megadetector import MegaDetectorExporter
from cos_cli.exporters.yolo import YoloExporter, validate_separate_directory
from cos_cli.files.discovery import Sources
from cos_cli.files.overwrite import validate_not_inputs
from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import encode_jpeg, encode_png
from cos_cli.images.reading import DecodedImage, read_image, read_image_size
from cos_cli.inference.segment_tables import RESULT_COLUMNS, build_event_table
from cos_cli.messages import MessageCallback
from cos_cli.modalities.map_io import read_map
from cos_cli.parallel import reserve_memory
from cos_cli.results.events import DEFAULT_EVENT_GAP_SECONDS, EVENTS_CSV_NAME
from cos_cli.results.records import MaskOrigin, SegmentationRecord
from cos_cli.results.saved_masks import read_saved_mask
from cos_cli.results.segmentation import Segmentation
from cos_cli.results.thumbnails import make_thumbnail
from cos_cli.runner.inputs import InputItem, Inputs, attach_aux_maps, collect_inputs
from cos_cli.runner.job import (
    EncodedFiles,
    Job,
    Reuse,
    RunSummary,
    Table,
    read_reduced_image,
    select_model_loader,
)
from cos_cli.runner.journal import JournalRecord
from cos_cli.runner.outputs import OutputSpec
from cos_cli.runner.run import run_job

if TYPE_CHECKING:
    from cos_cli.predictors.segmenter import Segmenter

logger = logging.getLogger(__name__)

_THUMBNAIL_SIZE = 640


class SegmenterOptions(TypedDict, total=False):
    """The parameters of `Segmenter`."""

    model: str
    weights: str | Path | None
    quality: str
    device: str
    threshold: float | None
    precision: str
    aux_modality: str | None


class _LoadedInput(NamedTuple):
    image: DecodedImage  # possibly downscaled
    aux_map: np.ndarray | None  # (h, w) float32


class _Result(NamedTuple):
    segmentation: Segmentation
    mask_origin: MaskOrigin = MaskOrigin.MODEL


def segment_folder(
    sources: Sources,
    output: str | Path = "preds",
    *,
    segmenter: Segmenter | None = None,
    aux: str | Path | None = None,
    far_bright: bool = False,
    overlays: str | Path | None = None,
    cutouts: str | Path | None = None,
    crops: str | Path | None = None,
    coco: str | Path | None = None,
    coco_format: str | None = None,
    megadetector: str | Path | None = None,
    camtrap_dp: str | Path | None = None,
    deployments: str | Path | None = None,
    camtrap_metadata: str | Path | None = None,
    yolo: str | Path | None = None,
    event_gap: float = DEFAULT_EVENT_GAP_SECONDS,
    report: str | Path | None = None,
    force: bool = False,
    batch_size: int | None = None,
    say: MessageCallback | None = None,
    **model_options: Unpack[SegmenterOptions],
) -> RunSummary[SegmentationRecord]:
    """Write a mask for each image in `sources`, `results.csv` and `events.csv` to the directory `output`.

    Each option of `cos segment` is a keyword with the same name.

    Args:
        segmenter: A loaded model. If None, one is created from `model_options` after path validation.
        say: Receives each log message.

    Raises:
        CosError: The request is invalid. Nothing has been written.
    """
    for option, value in (
        ("--far-bright", far_bright),
        ("--aux-modality", model_options.get("aux_modality")),
    ):
        if value and aux is None:
            raise CosError(f"{option} describes the maps in --aux, and there is no --aux.")
    for option, argument, required_option, required_argument in (
        ("--coco-format", coco_format, "--coco", coco),
        ("--camtrap-dp", camtrap_dp, "--deployments", deployments),
        ("--deployments", deployments, "--camtrap-dp", camtrap_dp),
        ("--camtrap-metadata", camtrap_metadata, "--camtrap-dp", camtrap_dp),
    ):
        if argument is not None and required_argument is None:
            raise CosError(f"{option} requires {required_option}.")
    if not event_gap >= 0:
        raise CosError(f"--event-gap must be at least 0 seconds, not {event_gap}.")
    exporters: list[Exporter] = []
    if coco is not None:
        exporters.append(CocoExporter(Path(coco), coco_format or "polygon"))
    if megadetector is not None:
        exporters.append(MegaDetectorExporter(Path(megadetector)))
    if camtrap_dp is not None and deployments is not None:
        metadata_path = None if camtrap_metadata is None else Path(camtrap_metadata)
        exporters.append(CamtrapDpExporter(Path(camtrap_dp), Path(deployments), metadata_path))
    if yolo is not None:
        exporters.append(YoloExporter(Path(yolo)))
    outputs = [OutputSpec("mask", Path(output), ".png")]
    for output_type, directory, suffix in (
        ("overlay", overlays, ".jpg"),
        ("cutout", cutouts, ".png"),
        ("crop", crops, ".jpg"),
    ):
        if directory is not None:
            outputs.append(
                OutputSpec(output_type, Path(directory), suffix, is_numbered=output_type == "crop")
            )
    report_path, aux_path = (None if path is None else Path(path) for path in (report, aux))
    if report_path is not None:
        outputs += gallery.build_thumbnail_specs(report_path)
    inputs = collect_inputs(sources, [spec.directory for spec in outputs] + ([aux_path] if aux_path else []))
    if aux_path is not None:
        inputs = attach_aux_maps(inputs, aux_path)
    for exporter in exporters:
        exporter.validate_inputs(inputs, force)
    if yolo is not None:
        validate_separate_directory(Path(yolo), outputs)
    if deployments is not None:
        export_paths = [document.path for exporter in exporters for document in exporter.documents]
        validate_not_inputs(export_paths, [Path(path) for path in (deployments, camtrap_metadata) if path])

    def load_segmenter() -> Segmenter:
        from cos_cli.predictors.segmenter import Segmenter

        return Segmenter(**model_options)

    load_model = select_model_loader(segmenter, load_segmenter, model_options)
    job = _SegmentJob(
        inputs, outputs, load_model, aux is not None, far_bright, exporters, report_path, event_gap
    )
    return run_job(job, force, batch_size, say)


@dataclass
class _SegmentJob(Job[_LoadedInput, _Result, SegmentationRecord]):
    command = "segment"
    columns = RESULT_COLUMNS
    table_names = (EVENTS_CSV_NAME,)
    record_type = SegmentationRecord

    inputs: Inputs
    outputs: list[OutputSpec]
    load_model: Callable[[], Segmenter]
    has_aux: bool
    far_bright: bool
    exporters: Sequence[Exporter]
    report_path: Path | None
    event_gap: float

    def __post_init__(self) -> None:
        self.documents = [document for exporter in self.exporters for document in exporter.documents]
        if self.report_path is not None:
            self.documents.append(gallery.build_gallery_spec(self.report_path))

    def initialize(self) -> None:
        self.model = self.load_model()
        self.model.validate_aux(self.has_aux)
        self._fingerprint_suffix = f" aux={self.has_aux} far_bright={self.far_bright}"
        self.fingerprint = self.model.fingerprint + self._fingerprint_suffix
        self.batch_size, self.worker_count = self.model.batch_size, self.model.workers
        self._is_same_config = {self.fingerprint: True}  # by saved fingerprint
        logger.info("%s", self.model.get_description(self.has_aux))

    def get_reuse(self, fingerprint: str, record: SegmentationRecord) -> Reuse:
        if fingerprint not in self._is_same_config:
            prefix = fingerprint.removesuffix(self._fingerprint_suffix)
            self._is_same_config[fingerprint] = self.model.matches_legacy_fingerprint(prefix)
        if not self._is_same_config[fingerprint]:
            return Reuse.NOTHING
        if record.mask_origin is MaskOrigin.EDITED or record.found == (record.score >= self.model.threshold):
            return Reuse.EVERYTHING
        return Reuse.NOTHING if record.mask_origin is MaskOrigin.ZEROED else Reuse.PRIMARY_OUTPUT

    def load_input(self, item: InputItem) -> _LoadedInput:
        image = read_reduced_image(item.paths[0], self.model.min_decode_size)
        return _LoadedInput(image, self._read_aux_map(item.paths[1], image) if self.has_aux else None)

    def compute_results(self, batch: list[_LoadedInput]) -> list[_Result]:
        aux_maps = [loaded.aux_map for loaded in batch if loaded.aux_map is not None]
        return list(map(_Result, self.model.predict([loaded.image for loaded in batch], aux_maps or None)))

    def load_saved_result(
        self, path: Path, loaded: _LoadedInput, record: SegmentationRecord, is_edited: bool
    ) -> _Result:
        try:
            mask = read_saved_mask(path)
        except ImageError as error:
            raise CosError(
                f"cannot read the mask {error}; repair it, or delete it to recompute it"
            ) from error
        if mask.shape[::-1] != loaded.image.size:
            raise CosError(
                f"the mask {path} is {mask.shape[1]}x{mask.shape[0]} and the image is "
                f"{loaded.image.size[0]}x{loaded.image.size[1]}; resize it, or delete it to recompute it"
            )
        origin = record.mask_origin
        if is_edited and _compute_crc32(mask) != record.mask_crc32:
            origin = MaskOrigin.EDITED
        # An edited mask overrides the presence score.
        found = (
            bool(mask.max() > 127) if origin is MaskOrigin.EDITED else record.score >= self.model.threshold
        )
        return _Result(Segmentation.from_mask(mask, record.score, found), origin)

    def render_outputs(
        self, item: InputItem, loaded: _LoadedInput, result: _Result, outputs: Sequence[OutputSpec]
    ) -> tuple[SegmentationRecord, EncodedFiles]:
        image, segmentation = loaded.image, result.segmentation
        output_types = {output.output_type for output in outputs}
        needs_full_size = bool(
            output_types & {"overlay", "cutout"} or ("crop" in output_types and segmentation.found)
        )
        with reserve_memory(image.size[0] * image.size[1] * (16 if needs_full_size else 4)):
            is_reduced = image.pixels.shape[1::-1] != image.size
            full_image = read_image(item.paths[0]) if needs_full_size and is_reduced else image
            files = {output: _encode_output(output, segmentation, image, full_image) for output in outputs}
            record = SegmentationRecord(
                segmentation.found,
                segmentation.score,
                segmentation.area,
                segmentation.box,
                image.taken_at,
                len(segmentation.objects),
                result.mask_origin,
                _compute_crc32(segmentation.mask),
            )
        return record, files

    def build_tables(self, records: Sequence[JournalRecord]) -> list[Table]:
        return [build_event_table(records, self.outputs[0], self.event_gap)]

    def write_documents(self, summary: RunSummary[SegmentationRecord], force: bool) -> None:
        results = SavedResults(summary.entries, self.outputs[0], self.model.threshold)
        for exporter in self.exporters:
            exporter.update_files(results, force)
        if self.report_path is not None:
            gallery.write_gallery(self.report_path, summary, force)

    def _read_aux_map(self, path: Path, image: DecodedImage) -> np.ndarray:
        """Return the map at `path`, shape (h, w), float32, with at most as many pixels as `image`."""
        try:
            with reserve_memory(_read_pixel_count(path) * 24):
                values = read_map(path, self.model.aux_modality, self.far_bright)
                if values.size <= image.pixels[..., 0].size:
                    return values
                return cv2.resize(values, image.pixels.shape[1::-1], interpolation=cv2.INTER_AREA)
        except ImageError as error:
            raise CosError(f"cannot read the auxiliary map {error}") from error


def _compute_crc32(mask: np.ndarray) -> str:
    return f"{isal_zlib.crc32(np.ascontiguousarray(mask).data):08x}"


def _read_pixel_count(path: Path) -> int:
    try:
        width, height = read_image_size(path)
    except ImageError:
        return 0  # `read_map` supports more formats, and reports its errors.
    return width * height


def _encode_output(
    output: OutputSpec, segmentation: Segmentation, reduced_image: DecodedImage, full_image: DecodedImage
) -> list[bytes]:
    # Outputs are encoded from pixel arrays, so none contains the image's EXIF data or GPS position.
    metadata = output.build_metadata()
    match output.output_type:
        case "mask":
            return [encode_png(segmentation.mask, metadata)]
        case "overlay":
            return [encode_jpeg(segmentation.overlay(full_image), metadata)]
        case "cutout":
            return [encode_png(np.asarray(segmentation.cutout(full_image)), metadata)]
        case "crop":
            crops = segmentation.crops(full_image) if segmentation.found else []
            return [encode_jpeg(crop, metadata, quality=95) for crop in crops]
    thumbnail = make_thumbnail(reduced_image.pixels, _THUMBNAIL_SIZE, Image.Resampling.BILINEAR)
    if output.output_type == gallery.OVERLAY_THUMBNAIL:
        thumbnail = segmentation.overlay(thumbnail)
    return [encode_jpeg(thumbnail, metadata, quality=80)]
