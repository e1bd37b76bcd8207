"""The job of `cos depth` and `cos infrared`."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

import cv2
import numpy as np
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.files.discovery import Sources, find_images
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.images.encoding import encode_jpeg, read_metadata
from cos_cli.images.reading import DecodedImage
from cos_cli.messages import MessageCallback
from cos_cli.modalities.map_io import decode_map, encode_map, get_map_suffix
from cos_cli.parallel import reserve_memory
from cos_cli.results.records import MapRecord
from cos_cli.results.thumbnails import make_thumbnail
from cos_cli.runner.inputs import InputItem, collect_inputs
from cos_cli.runner.job import EncodedFiles, Job, Reuse, RunSummary, read_reduced_image, select_model_loader
from cos_cli.runner.outputs import OutputSpec
from cos_cli.runner.run import run_job

if TYPE_CHECKING:
    from cos_cli.predictors.depth import DepthEstimator
    from cos_cli.predictors.infrared import InfraredEstimator

logger = logging.getLogger(__name__)

_PREVIEW_SIZE = 960


class DepthOptions(TypedDict, total=False):
    """The parameters of `DepthEstimator`."""

    model: str | Path | None
    device: str
    precision: str


class InfraredOptions(TypedDict, total=False):
    """The parameters of `InfraredEstimator`."""

    weights: str | Path | None
    device: str
    precision: str


def depth_folder(
    sources: Sources,
    output: str | Path = "depth",
    *,
    estimator: DepthEstimator | None = None,
    map_format: str = "png8",
    previews: str | Path | None = None,
    force: bool = False,
    batch_size: int | None = None,
    say: MessageCallback | None = None,
    **model_options: Unpack[DepthOptions],
) -> RunSummary[MapRecord]:
    """Write a depth map for each image in `sources`, and `results.csv`, to the directory `output`.

    Each option of `cos depth` is a keyword with the same name; `--format` is `map_format`.

    Args:
        estimator: A loaded model. If None, one is created from `model_options` after path validation.
        say: Receives each log message.
    """

    def load_estimator() -> DepthEstimator:
        from cos_cli.predictors.depth import DepthEstimator

        return DepthEstimator(**model_options)

    load_model = select_model_loader(estimator, load_estimator, model_options)
    return run_job(
        _MapJob("depth", sources, output, previews, map_format, load_model), force, batch_size, say
    )


def infrared_folder(
    sources: Sources,
    output: str | Path = "infrared",
    *,
    estimator: InfraredEstimator | None = None,
    map_format: str = "png8",
    previews: str | Path | None = None,
    force: bool = False,
    batch_size: int | None = None,
    say: MessageCallback | None = None,
    **model_options: Unpack[InfraredOptions],
) -> RunSummary[MapRecord]:
    """Write a pseudo-infrared map for each image in `sources`. The parameters are as for `depth_folder`."""

    def load_estimator() -> InfraredEstimator:
        from cos_cli.predictors.infrared import InfraredEstimator

        return InfraredEstimator(**model_options)

    load_model = select_model_loader(estimator, load_estimator, model_options)
    return run_job(
        _MapJob("infrared", sources, output, previews, map_format, load_model), force, batch_size, say
    )


class _MapJob(Job[DecodedImage, np.ndarray, MapRecord]):
    columns = ("image", "map", "status", "model", "taken_at", "error")
    record_type = MapRecord

    def __init__(
        self,
        command: str,
        sources: Sources,
        output: str | Path,
        previews: str | Path | None,
        map_format: str,
        load_model: Callable[[], DepthEstimator | InfraredEstimator],
    ) -> None:
        self.command, self.map_format, self.load_model = command, map_format, load_model
        self.outputs = [OutputSpec(command, Path(output), get_map_suffix(map_format))]
        if previews is not None:
            self.outputs.append(OutputSpec(f"{command} preview", Path(previews), ".jpg"))
        self.inputs = collect_inputs(sources, [spec.directory for spec in self.outputs])

    def initialize(self) -> None:
        self.model = self.load_model()
        self.fallback_notice = getattr(self.model, "notice", None)
        self.fingerprint = f"{self.model.fingerprint} {self.map_format}"
        self._model_fingerprints = {self.model.fingerprint, self.model.legacy_fingerprint} - {None}
        self.batch_size, self.worker_count = self.model.batch_size, self.model.workers
        if self.fallback_notice:
            logger.warning("%s", self.fallback_notice)
        logger.info("%s", self.model.description)

    def get_reuse(self, fingerprint: str, record: MapRecord) -> Reuse:
        model_fingerprint, _, map_format = fingerprint.rpartition(" ")
        is_same_config = model_fingerprint in self._model_fingerprints and map_format == self.map_format
        return Reuse.EVERYTHING if is_same_config else Reuse.NOTHING

    def find_obsolete_files(self, force: bool) -> list[Path]:
        """Return the maps of other models that have no input in this run.

        The map of an input stays in place until its replacement is written, because that input can fail.
        """
        maps = self.outputs[0]
        nested_directories = [path.parent for path in maps.directory.glob(f"*/**/{STATE_DIRECTORY}")]
        model_by_path = {}
        for path in find_images(maps.directory, {".png", ".npy"}, exclude=nested_directories).images:
            metadata = read_metadata(path)
            if (
                maps.matches_metadata(metadata)
                and metadata.get("Fingerprint") not in self._model_fingerprints
            ):
                model_by_path[path] = metadata.get("Model")
        input_stems = {maps.directory / item.stem for item in self.inputs.items}
        orphaned_paths = [path for path in model_by_path if path.with_suffix("") not in input_stems]
        # A fallback model must not replace the maps of the model that it substitutes for.
        conflicts = list(model_by_path) if self.fallback_notice else orphaned_paths
        if conflicts and not force:
            raise CosError(
                f"{maps.directory} contains maps from another model or other weights "
                f"({model_by_path[conflicts[0]]} generated {conflicts[0]}), and models cannot be mixed. "
                f"Choose another directory for {self.model.name}, or add --force to replace the old maps."
            )
        return orphaned_paths

    def load_input(self, item: InputItem) -> DecodedImage:
        return read_reduced_image(item.paths[0], self.model.min_decode_size)

    def compute_results(self, batch: list[DecodedImage]) -> list[np.ndarray]:
        return self.model.predict(batch)

    def load_saved_result(
        self, path: Path, loaded: DecodedImage, record: MapRecord, is_edited: bool
    ) -> np.ndarray:
        return decode_map(path)

    def render_outputs(
        self, item: InputItem, loaded: DecodedImage, result: np.ndarray, outputs: Sequence[OutputSpec]
    ) -> tuple[MapRecord, EncodedFiles]:
        if not np.isfinite(result).all():
            raise CosError("the map is not finite")
        files = {}
        for output in outputs:
            if output is self.outputs[0]:
                metadata = output.build_metadata(Model=self.model.name, Fingerprint=self.model.fingerprint)
                with reserve_memory(loaded.size[0] * loaded.size[1] * 14):
                    files[output] = [encode_map(_resize_map(result, loaded.size), self.map_format, metadata)]
            else:
                files[output] = [encode_jpeg(_render_preview(loaded, result), output.build_metadata())]
        return MapRecord(self.model.name, loaded.taken_at), files


def _resize_map(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `values`, shape (h, w), to `size` (width, height), and clip the result to [0, 1]."""
    resized = cv2.resize(values.astype(np.float32, copy=False), size, interpolation=cv2.INTER_CUBIC)
    return resized.clip(0, 1, out=resized)


def _render_preview(image: DecodedImage, values: np.ndarray) -> Image.Image:
    """Return a thumbnail of `image` with the color-mapped `values` to its right."""
    thumbnail = make_thumbnail(image.pixels, _PREVIEW_SIZE, Image.Resampling.BICUBIC)
    levels = cv2.convertScaleAbs(_resize_map(values, thumbnail.size), alpha=255)
    colored_map = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]
    return Image.fromarray(np.hstack([np.asarray(thumbnail), colored_map]))
