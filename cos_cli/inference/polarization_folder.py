"""The batch job of `cos polarization`, for raw mosaics and sets of polarizer views."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from cos_cli.errors import CosError
from cos_cli.files.discovery import MAP_SUFFIXES, Sources, list_source_paths
from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import encode_jpeg
from cos_cli.inference.polarization_views import ViewSet, group_views
from cos_cli.messages import MessageCallback
from cos_cli.modalities.map_io import MAP_DTYPES, encode_map, get_map_suffix, quantize_map
from cos_cli.modalities.polarization import (
    ANGLES,
    PREVIEW_SIZE,
    SONY_LAYOUT,
    Polarization,
    PolarizationSolver,
    build_mosaic_solver,
    build_view_solver,
    compute_stokes_matrix,
    validate_layout,
)
from cos_cli.modalities.polarization_inputs import (
    estimate_decode_cost,
    has_smooth_structure,
    measure_mosaic_contrast,
    read_mosaic,
    read_view,
)
from cos_cli.parallel import reserve_memory
from cos_cli.results.records import PolarizationRecord
from cos_cli.runner.inputs import InputItem, Inputs, build_items, collect_inputs, make_absolute
from cos_cli.runner.job import EncodedFiles, Job, RunSummary
from cos_cli.runner.outputs import OutputSpec
from cos_cli.runner.run import run_job

logger = logging.getLogger(__name__)

MAX_SCENE_BYTES = 1_700_000_000
_INPUT_TYPES = ("auto", "angles", "mosaic")
_MAX_VIEW_CONTRAST = 0.01  # above the fixed-pattern noise of an ordinary sensor
_INPUT_HINT = "pass --input angles or --angles for views, or --input mosaic for raw frames"


def polarization_folder(
    sources: Sources,
    output: str | Path = "dolp",
    *,
    aolp: str | Path | None = None,
    previews: str | Path | None = None,
    kind: str = "auto",
    angles: Sequence[float] | None = None,
    layout: Sequence[int] = SONY_LAYOUT,
    colour: bool = False,
    black_level: float = 0,
    srgb: bool | None = None,
    map_format: str = "png8",
    force: bool = False,
    say: MessageCallback | None = None,
) -> RunSummary[PolarizationRecord]:
    """Write DoLP maps to `output`, and AoLP maps to `aolp`, which defaults to `output/aolp`.

    The keywords are the options of `cos polarization`: `kind` is `--input`, `map_format` is `--format`,
    and `srgb=False` is `--linear`. `say` receives the log messages.
    """
    validate_layout(layout)
    if kind not in _INPUT_TYPES:
        raise CosError(f"Unknown input type {kind!r}. Choose from {', '.join(_INPUT_TYPES)}.")
    if angles is not None:
        if kind == "mosaic":
            raise CosError("--angles applies to views. For --input mosaic, use --layout.")
        compute_stokes_matrix(angles)  # validates the angles before anything is written
        kind, angles = "angles", tuple(map(float, angles))
    suffix = get_map_suffix(map_format)
    outputs = [
        OutputSpec("dolp", Path(output), suffix),
        OutputSpec("aolp", Path(aolp or Path(output, "aolp")), suffix),
    ]
    if previews is not None:
        outputs.append(OutputSpec("polarization preview", Path(previews), ".jpg"))
    inputs = collect_inputs(sources, [spec.directory for spec in outputs], MAP_SUFFIXES)
    job = _PolarizationJob(
        inputs, outputs, map_format, kind, angles, tuple(layout), colour, float(black_level), srgb
    )
    if kind != "mosaic":
        job.group_inputs(sources)
    return run_job(job, force, say=say)


@dataclass
class _PolarizationJob(Job[int, int, PolarizationRecord]):
    """Loading only estimates a scene's memory. `render_outputs` does all the work within that reservation."""

    command = "polarization"
    columns = ("image", "map", "status", "input", "mean_dolp", "error")
    record_type = PolarizationRecord

    inputs: Inputs
    outputs: list[OutputSpec]
    map_format: str
    input_type: str
    angles: Sequence[float] | None
    layout: tuple[int, ...]
    is_color: bool
    black_level: float
    srgb: bool | None
    view_sets: dict[str, ViewSet] = field(default_factory=dict)  # by item name
    ambiguous_names: set[str] = field(default_factory=set)

    def group_inputs(self, sources: Sources) -> None:
        """Replace the items that are views of the same scene with a single item."""
        paths = {item.name: item.paths[0] for item in self.inputs.items}
        root, are_views = self.inputs.root, self.input_type == "angles"
        view_sets, self.ambiguous_names = group_views(list(paths), root, are_views, self.angles)
        angles = tuple(self.angles or ANGLES)
        if are_views and not self.inputs.directories and len(paths) == len(angles):
            name_by_path = {path: name for name, path in paths.items()}
            names = [name_by_path.get(make_absolute(path)) for path in list_source_paths(sources)]
            ordered_names = tuple(dict.fromkeys(filter(None, names)))
            # The argument order assigns the angles, unless the names contain them.
            if not any(view_set.has_named_angles for view_set in view_sets):
                view_sets = [ViewSet(Path(ordered_names[0]), ordered_names, angles, False, False)]
        self.view_sets = {view_set.name.as_posix(): view_set for view_set in view_sets}
        scene_paths = {view_set.name: tuple(map(paths.pop, view_set.view_names)) for view_set in view_sets}
        items = build_items(scene_paths | {Path(name): (path,) for name, path in paths.items()})
        if are_views:
            problem = "its name does not assign it to a set of views; name it by its angle or pass --angles"
            items = [
                item if item.name in self.view_sets else replace(item, problem=problem) for item in items
            ]
        self.inputs = replace(self.inputs, items=items)

    def initialize(self) -> None:
        options = self.map_format, self.layout, self.is_color, self.black_level, self.srgb, self.angles
        self.fingerprint = repr(options)
        mosaic_count = sum(len(item.paths) == 1 and not item.problem for item in self.inputs.items)
        layout = f" with the layout {','.join(map(str, self.layout))}" if mosaic_count else ""
        logger.info("Sets of views: %d. Raw mosaics%s: %d.", len(self.view_sets), layout, mosaic_count)

    def load_input(self, item: InputItem) -> int:
        """Return the peak memory in bytes that `item` requires."""
        try:
            costs = [estimate_decode_cost(path) for path in item.paths]
        except ImageError as error:
            raise _attribute_error(error, item) from error
        pixel_count = max(cost.pixel_count for cost in costs)
        output_bytes = 4 * pixel_count * MAP_DTYPES[self.map_format].itemsize  # two maps and their files
        temporary_bytes = max(output_bytes, *(cost.temporary_bytes for cost in costs))
        byte_count = sum(cost.result_bytes for cost in costs) + temporary_bytes
        if byte_count > MAX_SCENE_BYTES:
            raise CosError(
                f"{pixel_count / 1e6:.0f} megapixels as {self.map_format} require {byte_count / 1e9:.1f} GB "
                f"of memory, and the limit is {MAX_SCENE_BYTES / 1e9:.1f} GB; crop the input"
            )
        return byte_count

    def compute_results(self, batch: list[int]) -> list[int]:
        return batch

    def load_saved_result(self, path: Path, loaded: int, record: PolarizationRecord, is_edited: bool) -> int:
        return loaded  # the other outputs cannot be derived from the DoLP map at `path`

    def render_outputs(
        self, item: InputItem, loaded: int, result: int, outputs: Sequence[OutputSpec]
    ) -> tuple[PolarizationRecord, EncodedFiles]:
        with reserve_memory(loaded):
            maps, reduced, mean_dolp = _compute_output_maps(self._build_solver(item), self.map_format)
            files = {
                spec: [
                    encode_map(maps[spec.output_type], self.map_format, spec.build_metadata())
                    if spec.output_type in maps
                    else encode_jpeg(reduced.preview(), spec.build_metadata())
                ]
                for spec in outputs
            }
        return PolarizationRecord("angles" if item.name in self.view_sets else "mosaic", mean_dolp), files

    def _build_solver(self, item: InputItem) -> PolarizationSolver:
        if view_set := self.view_sets.get(item.name):
            try:
                if (
                    view_set.is_inferred
                    and measure_mosaic_contrast(read_view(item.paths[0])) > _MAX_VIEW_CONTRAST
                ):
                    raise CosError(f"the files are named like views but are mosaics; {_INPUT_HINT}")
                return build_view_solver(item.paths, self.black_level, self.srgb, view_set.angles)
            except ImageError as error:
                raise _attribute_error(error, item) from error
        is_ambiguous = item.name in self.ambiguous_names
        mosaic = read_mosaic(item.paths[0])
        is_suspect = self.input_type == "auto" and (is_ambiguous or has_smooth_structure(mosaic))
        if is_suspect and not measure_mosaic_contrast(mosaic):
            raise CosError(
                f"not a raw mosaic (it has no 2 x 2 pattern), and not in a set of three or more views at "
                f"known angles; {_INPUT_HINT}"
            )
        # Raw sensor data is linear, even if the program that saved it declared sRGB.
        return build_mosaic_solver(mosaic, self.layout, self.is_color, self.black_level, bool(self.srgb))


def _attribute_error(error: ImageError, item: InputItem) -> CosError:
    """Return `error` with the path of the file in its message, if `item` has several files."""
    return CosError(f"the view {error}" if len(item.paths) > 1 else error.reason)


def _compute_output_maps(
    solver: PolarizationSolver, map_format: str
) -> tuple[dict[str, np.ndarray], Polarization, float]:
    """Return the maps quantized to `map_format` by output type, a subsampled result, and the mean DoLP."""
    dolp, aolp = (np.empty(solver.shape, MAP_DTYPES[map_format]) for _ in range(2))
    step, reduced_bands, dolp_sum = -(-max(solver.shape) // PREVIEW_SIZE), [], 0.0
    for rows, band in solver.iterate_bands():
        dolp[rows] = quantize_map(band.dolp, map_format)
        aolp[rows] = band.aolp if map_format == "npy" else quantize_map(band.aolp / 180, map_format)
        dolp_sum += float(band.dolp.sum())
        samples = np.s_[-rows.start % step :: step, ::step]
        reduced_bands.append(np.stack([band.intensity[samples], band.dolp[samples], band.aolp[samples]]))
    reduced = Polarization(*np.concatenate(reduced_bands, axis=1))
    return {"dolp": dolp, "aolp": aolp}, reduced, dolp_sum / dolp.size
