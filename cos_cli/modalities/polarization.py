"""The degree and angle of linear polarization (DoLP and AoLP), from polarizer views or a raw mosaic."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import polanalyser
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.images.reading import ImageSource, read_grayscale
from cos_cli.modalities.polarization_inputs import is_srgb_encoded, read_view

ANGLES = (0, 45, 90, 135)
SONY_LAYOUT = (90, 45, 135, 0)  # the polarizer angles of a 2 x 2 cell of an IMX250MZR or MYR, row by row
PREVIEW_SIZE = 960

_BAND_HEIGHT = 64  # rows; a band fits in the CPU cache
_DEMOSAIC_MARGIN = 8  # rows that demosaicing reads above and below a band; a multiple of the cell size
_MAX_CONDITION_NUMBER = 50  # evenly spaced angles have 1.41


@dataclass(frozen=True, eq=False)
class Polarization:
    """Three (H, W) float32 maps. `dolp` and `aolp` are 0 where `intensity` is 0."""

    intensity: np.ndarray  # Stokes S0, in the units of the input
    dolp: np.ndarray  # 0 to 1
    aolp: np.ndarray  # degrees from the 0-degree polarizer, 0 to 180

    def preview(self) -> Image.Image:
        """Return three panels: intensity, color-mapped DoLP, and AoLP as hue with DoLP as brightness."""
        step = -(-max(self.dolp.shape) // PREVIEW_SIZE)
        intensity, dolp, aolp = (values[::step, ::step] for values in (self.intensity, self.dolp, self.aolp))
        intensity_panel, dolp_panel = _scale_to_uint8(np.sqrt(intensity)), _scale_to_uint8(dolp)
        hsv_panel = np.dstack([aolp.astype(np.uint8), np.full_like(dolp_panel, 255), dolp_panel])
        panels = [
            np.dstack([intensity_panel] * 3),
            cv2.applyColorMap(dolp_panel, cv2.COLORMAP_VIRIDIS)[..., ::-1],
            cv2.cvtColor(hsv_panel, cv2.COLOR_HSV2RGB),
        ]
        return Image.fromarray(np.hstack(panels))


@dataclass(frozen=True)
class PolarizationSolver:
    """Computes polarization in bands of rows, so that no intermediate array has the full size."""

    shape: tuple[int, ...]  # (H, W)
    stokes_matrix: np.ndarray  # (3, N) float32, from `compute_stokes_matrix`
    read_band: Callable[[slice], list[np.ndarray]]  # rows -> N linear views, each (h, W) float32

    def iterate_bands(self) -> Iterator[tuple[slice, Polarization]]:
        """Yield the rows and the result of each band, from top to bottom."""
        for top in range(0, self.shape[0], _BAND_HEIGHT):
            rows = slice(top, top + _BAND_HEIGHT)
            s0, s1, s2 = np.tensordot(self.stokes_matrix, np.stack(self.read_band(rows)), 1)
            intensity = np.maximum(s0, 0)
            # Dividing by S0 first prevents overflow and underflow in the squares, for any input unit.
            inverse_s0 = np.divide(1, s0, out=np.zeros_like(s0), where=s0 >= np.finfo(np.float32).tiny)
            s1, s2 = s1 * inverse_s0, s2 * inverse_s0
            dolp = np.minimum(cv2.magnitude(s1, s2), 1)
            aolp = np.arctan2(s2, s1) * np.float32(90 / np.pi)
            aolp += np.float32(180) * (aolp < 0)
            # Rounding errors give unpolarized light an arbitrary angle, and can wrap 0 degrees to 180.
            aolp *= (dolp >= 1e-6) & (aolp <= 180 - 1e-4)
            yield rows, Polarization(intensity, dolp, aolp)

    def compute_maps(self) -> Polarization:
        """Return the result for all rows."""
        intensity, dolp, aolp = (np.empty(self.shape, np.float32) for _ in range(3))
        for rows, band in self.iterate_bands():
            intensity[rows], dolp[rows], aolp[rows] = band.intensity, band.dolp, band.aolp
        return Polarization(intensity, dolp, aolp)


def from_angles(
    views: Sequence[ImageSource],
    black_level: float = 0,
    srgb: bool | None = None,
    angles: Sequence[float] = ANGLES,
) -> Polarization:
    """Compute polarization by least squares from three or more aligned views.

    Args:
        views: Images of the same size and bit depth, taken through a linear polarizer.
        black_level: The sensor value in darkness. It is subtracted from every pixel.
        srgb: Whether to invert the sRGB transfer function. None decides from each file's header.
        angles: The polarizer angle of each view, in degrees.
    """
    return build_view_solver(views, black_level, srgb, angles).compute_maps()


def from_mosaic(
    frame: ImageSource,
    layout: Sequence[int] = SONY_LAYOUT,
    colour: bool = False,
    black_level: float = 0,
    srgb: bool = False,
) -> Polarization:
    """Compute polarization from a raw frame of a polarization sensor.

    Args:
        frame: A single-channel image of 8 or 16 bits.
        layout: The polarizer angles of the top left 2 x 2 cell, row by row.
        colour: Whether the sensor also has an RGGB Bayer filter.
        black_level: The sensor value in darkness. It is subtracted from every pixel.
        srgb: Whether to invert the sRGB transfer function.
    """
    return build_mosaic_solver(read_view(frame), layout, colour, black_level, srgb).compute_maps()


def build_view_solver(
    views: Sequence[ImageSource], black_level: float, srgb: bool | None, angles: Sequence[float]
) -> PolarizationSolver:
    """Read and validate `views`. The arguments are those of `from_angles`."""
    if len(views) != len(angles):
        raise CosError(f"the angles {format_angles(angles)} require {len(angles)} views, not {len(views)}")
    stokes_matrix = compute_stokes_matrix(angles)
    srgb_flags = [is_srgb_encoded(view) if srgb is None else srgb for view in views]
    if len(set(srgb_flags)) > 1:
        raise CosError("only some of the views are sRGB files; pass --srgb or --linear")
    arrays = [read_view(view) for view in views]
    if len({(array.shape, array.dtype) for array in arrays}) > 1:
        formats = ", ".join(f"{array.shape[1]} x {array.shape[0]} {array.dtype}" for array in arrays)
        raise CosError(f"the views differ in size or bit depth: {formats}")
    _validate_black_level(black_level, arrays)
    return PolarizationSolver(
        arrays[0].shape,
        stokes_matrix,
        lambda rows: [_linearize_values(array[rows], black_level, srgb_flags[0]) for array in arrays],
    )


def build_mosaic_solver(
    mosaic: np.ndarray, layout: Sequence[int], is_color: bool, black_level: float, srgb: bool
) -> PolarizationSolver:
    """Validate `mosaic`, shape (H, W). The other arguments are those of `from_mosaic`."""
    validate_layout(layout)
    if mosaic.dtype not in (np.uint8, np.uint16):
        raise CosError(f"a raw mosaic must have 8 or 16 bits, not {mosaic.dtype}")
    (height, width), cell_size = mosaic.shape, 4 if is_color else 2
    if min(height, width) < 8 or (is_color and (height % cell_size or width % cell_size)):
        raise CosError(f"{width} x {height} pixels is not a mosaic of {cell_size} x {cell_size} cells")
    _validate_black_level(black_level, [mosaic])
    gain = 257 if mosaic.dtype == np.uint8 else 1  # interpolation in 8 bits would add rounding noise
    conversion_code = polanalyser.COLOR_PolarRGB if is_color else polanalyser.COLOR_PolarMono
    view_indices = [ANGLES.index(SONY_LAYOUT[list(layout).index(angle)]) for angle in ANGLES]

    def read_band(rows: slice) -> list[np.ndarray]:
        top = max(rows.start - _DEMOSAIC_MARGIN, 0)
        padded_band = mosaic[top : rows.stop + _DEMOSAIC_MARGIN] * np.uint16(gain)
        demosaiced = polanalyser.demosaicing(padded_band, conversion_code)
        views = [demosaiced[index][rows.start - top : rows.stop - top] for index in view_indices]
        if is_color:
            views = [read_grayscale(view[..., ::-1]) for view in views]
        return [_linearize_values(view, black_level * gain, srgb) for view in views]

    return PolarizationSolver(mosaic.shape, compute_stokes_matrix(ANGLES) / (1 if srgb else gain), read_band)


def compute_stokes_matrix(angles: Sequence[float]) -> np.ndarray:
    """Return the (3, N) least-squares matrix from the intensities at N `angles` to (S0, S1, S2)."""
    if not np.isfinite(angles).all() or len({angle % 180 for angle in angles}) < 3:
        raise CosError(
            f"at least three angles that differ modulo 180 are required, not {format_angles(angles)}"
        )
    doubled_radians = 2 * np.deg2rad(angles)
    design_matrix = np.c_[np.ones(len(angles)), np.cos(doubled_radians), np.sin(doubled_radians)] / 2
    if np.linalg.cond(design_matrix) > _MAX_CONDITION_NUMBER:
        raise CosError(f"the angles {format_angles(angles)} are too close together for a stable solution")
    return np.linalg.pinv(design_matrix).round(12).astype(np.float32)


def format_angles(angles: Sequence[float]) -> str:
    """Return `angles` as comma-separated text."""
    return ",".join(f"{angle:g}" for angle in angles)


def validate_layout(layout: Sequence[float]) -> None:
    """Raise CosError unless `layout` is a permutation of `ANGLES`."""
    if sorted(layout) != list(ANGLES):
        raise CosError(f"The layout must list 0, 45, 90 and 135 once each, not {format_angles(layout)}.")


def _validate_black_level(black_level: float, arrays: Sequence[np.ndarray]) -> None:
    if black_level > 0 and (max_value := max(array.max() for array in arrays)) < black_level:
        raise CosError(f"the black level {black_level:g} exceeds the highest pixel value, {max_value:g}")


def _linearize_values(values: np.ndarray, black_level: float, srgb: bool) -> np.ndarray:
    """Subtract `black_level` and, if `srgb`, invert the sRGB transfer function. Returns float32."""
    intensity = values.astype(np.float32)
    if black_level or values.dtype.kind != "u":
        intensity = np.maximum(np.nan_to_num(intensity, posinf=0) - np.float32(black_level), 0)
    if not srgb:
        return intensity
    intensity /= 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    return np.where(intensity <= 0.04045, intensity / 12.92, ((intensity + 0.055) / 1.055) ** 2.4)


def _scale_to_uint8(values: np.ndarray) -> np.ndarray:
    """Map the range from 0 to the 99.5th percentile of `values` to [0, 255]."""
    return cv2.convertScaleAbs(values, alpha=255 / max(float(np.percentile(values, 99.5)), 1e-2))
