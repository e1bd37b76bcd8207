"""Reading ground-truth masks and predicted probability maps."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from cos_cli.images import binarization
from cos_cli.images.binarization import COLOR_TOLERANCE, THRESHOLD, VOID_ID
from cos_cli.images.bit_depth import (
    MAX_UNIT_VALUE,
    convert_to_uint8,
    infer_image_range,
    infer_prediction_range,
)
from cos_cli.images.decoding import ImageError, ImageSource
from cos_cli.images.encoding import read_metadata
from cos_cli.images.labels import (
    ALL_CLASSES,
    Color,
    LabelRequiredError,
    MaskClass,
    format_color,
    resolve_label,
)
from cos_cli.images.reading import convert_to_grayscale, decode_source
from cos_cli.text import format_truncated_list

# A mask with this PNG metadata is white on black, however much of the border its object covers.
MASK_METADATA = {"Software": "cos ground truth"}
_VOID_COLOR = [224, 224, 192]  # The color of VOID_ID in Pascal VOC's palette.
_TIFF_MIN_IS_WHITE = 0


@dataclass(frozen=True)
class DecodedMask:
    foreground: np.ndarray  # (H, W) bool
    class_ids: tuple[int, ...] = ()  # The ids that were found without a label. A 0/255 mask has none.
    is_inverted: bool = False  # Whether the file has a white background.
    class_colors: tuple[Color, ...] = ()  # The foreground colors that were found without a label.

    @property
    def classes(self) -> tuple[MaskClass, ...]:
        """The classes to compare across masks: `class_ids`, or else the non-gray `class_colors`."""
        return self.class_ids or tuple(
            color for color in self.class_colors if max(color) - min(color) > COLOR_TOLERANCE
        )


def read_mask(source: ImageSource, label: int | str | None = None) -> np.ndarray:
    """Return the foreground of `source`, (H, W) bool. See `decode_mask`."""
    return decode_mask(source, label).foreground


def decode_mask(source: ImageSource, label: int | str | None = None) -> DecodedMask:
    """Read a binary, grayscale, palette, color, alpha or class-id mask of any bit depth.

    Args:
        source: The mask. A white background is detected in files and Pillow images, not in arrays.
        label: The classes that are foreground, as `labels.resolve_label` accepts them, or "all".

    Raises:
        LabelRequiredError: `label` is None and the mask contains several classes.
    """
    with decode_source(source) as (decoded, header):
        if header is not None and _is_min_is_white_tiff(header):
            levels = np.asarray(decoded)
            if levels.dtype.kind == "u" and 0 < ~levels.min() < binarization.DARK_LEVEL:
                decoded = ~levels  # Class ids, which the decoder has inverted to nearly white levels.
        pixels, palette_indices = _extract_channels(decoded)
        if label is not None and label != ALL_CLASSES:
            classes = resolve_label(label, Path(source) if isinstance(source, str | Path) else None)
            selections = [_select_class(pixels, palette_indices, selector) for selector in classes]
            return DecodedMask(np.logical_or.reduce(selections))
        mask = _detect_foreground(pixels, palette_indices, header)
        class_labels = mask.class_ids or [format_color(color) for color in mask.class_colors]
        if label is None and len(class_labels) > 1:
            label_list = format_truncated_list(class_labels, inline=True)
            raise LabelRequiredError(
                f"the mask contains {len(class_labels)} classes ({label_list}); "
                f"select the foreground with --label, or merge the classes with --label {ALL_CLASSES}"
            )
        return mask


def read_prediction(source: ImageSource) -> np.ndarray:
    """Read a probability map as (H, W) uint8. Transparent pixels are 0, and a cutout is its alpha channel."""
    with decode_source(source) as (pixels, _):
        if isinstance(pixels, Image.Image) and pixels.has_transparency_data:
            pixels = np.asarray(pixels.convert("RGBA"))
        if isinstance(pixels, np.ndarray) and pixels.shape[2:] == (4,):
            pixels = _apply_prediction_alpha(pixels)
        levels = convert_to_grayscale(pixels)
        return (
            levels if levels.dtype == np.uint8 else convert_to_uint8(levels, infer_prediction_range(levels))
        )


def _apply_prediction_alpha(pixels: np.ndarray) -> np.ndarray:
    """Return the (H, W) prediction that `pixels`, (H, W, 4), store in their color or alpha channels."""
    brightness, alpha = binarization.compute_max_channel(pixels), pixels[..., 3]
    if np.mean(alpha == alpha.max()) > 0.95:  # Plotting libraries leave a transparent margin.
        return convert_to_grayscale(pixels) * (alpha > 0) if alpha.any() else alpha
    visible = brightness[alpha > 0] / alpha.max()
    is_probability_map = visible.max() > 0.9 and np.mean((visible < 0.1) | (visible > 0.9)) > 0.8
    return np.minimum(brightness, alpha) if is_probability_map else alpha


def _extract_channels(decoded: Image.Image | np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels without redundant channels, and the (H, W) indices of a color palette, if any.

    The pixels are uint8, (H, W), (H, W, 3) or (H, W, 4), or else (H, W) class ids of a wider integer type.
    """
    palette_indices = None
    if isinstance(decoded, Image.Image):
        palette_indices = np.asarray(decoded) if decoded.mode == "P" else None
        decoded = np.asarray(decoded if decoded.mode in ("1", "L", "RGB") else decoded.convert("RGBA"))
    pixels = np.nan_to_num(decoded, posinf=0, neginf=0) if decoded.dtype.kind == "f" else decoded
    if pixels.shape[2:] == (4,) and pixels[..., 3].min() == pixels[..., 3].max():
        pixels = pixels[..., :3]
    if pixels.shape[2:] == (3,) and binarization.has_equal_channels(pixels):
        pixels = pixels[..., 0]
    if pixels.ndim == 3:
        if pixels.dtype != np.uint8:
            pixels = convert_to_uint8(pixels, infer_image_range(pixels))
        return pixels, palette_indices
    if palette_indices is not None and not pixels.any():
        # Class ids that were saved without a palette decode as black.
        return palette_indices * (palette_indices > palette_indices.min()), None
    return np.ascontiguousarray(_convert_levels(pixels)), None


def _convert_levels(levels: np.ndarray) -> np.ndarray:
    """Convert `levels`, (H, W), to uint8, unless they are class ids above 255."""
    if levels.dtype == np.uint8:
        return levels
    maximum = levels.max()
    if levels.dtype.kind in "bf" and maximum < MAX_UNIT_VALUE:
        return (levels > 0.5) * np.uint8(255)
    if maximum <= 255:
        return np.ceil(levels).clip(0).astype(np.uint8)
    if 2**15 <= maximum < 2**16:
        return convert_to_uint8(levels, (0, 2**16 - 1))
    return levels.astype(np.int64)


def _detect_foreground(
    pixels: np.ndarray, palette_indices: np.ndarray | None, header: Image.Image | None
) -> DecodedMask:
    """Return the mask with all classes merged. See `_extract_channels`."""
    if pixels.ndim == 2 and (class_ids := binarization.find_class_ids(pixels)):
        return DecodedMask(np.isin(pixels, class_ids), class_ids)
    if pixels.dtype != np.uint8:
        return DecodedMask(pixels > 0)
    has_alpha = pixels.shape[2:] == (4,)
    is_inverted = (
        header is not None
        and not has_alpha
        and not str(header.info.get("Software", "")).startswith("cos ")
        and binarization.has_white_background(pixels, _is_zero_white(header))
    )
    normalized = ~pixels if is_inverted else pixels
    if pixels.ndim == 2:
        return DecodedMask(binarization.binarize_levels(normalized), (), is_inverted)
    if palette_indices is not None and header and (header.getpalette() or [])[3 * VOID_ID :] == _VOID_COLOR:
        foreground = ~np.isin(palette_indices, (0, VOID_ID))
        if foreground.any():
            return DecodedMask(foreground, tuple(np.unique(palette_indices[foreground]).tolist()))
    foreground = (
        binarization.binarize_alpha(pixels) if has_alpha else binarization.binarize_colors(normalized)
    )
    class_colors = binarization.find_class_colors(pixels[..., :3], foreground)
    class_ids = ()
    if palette_indices is not None:
        # Each class color occurs in the image, so it has a palette index.
        class_ids = tuple(
            sorted(int(palette_indices[_match_color(pixels, color, 0)][0]) for color in class_colors)
        )
    return DecodedMask(foreground, class_ids, is_inverted, tuple(class_colors))


def _is_zero_white(header: Image.Image) -> bool:
    if header.mode == "P":
        return (header.getpalette() or [])[:3] == [255, 255, 255]
    return _is_min_is_white_tiff(header)


def _is_min_is_white_tiff(header: Image.Image) -> bool:
    tags = header.getexif() if header.format == "TIFF" else {}
    return tags.get(ExifTags.Base.PhotometricInterpretation) == _TIFF_MIN_IS_WHITE


def _select_class(
    pixels: np.ndarray, palette_indices: np.ndarray | None, selector: int | Color
) -> np.ndarray:
    """Return (H, W) bool: the pixels that have the id or color `selector`."""
    if isinstance(selector, tuple):
        return _match_color(pixels if pixels.ndim == 3 else pixels[..., None], selector, COLOR_TOLERANCE)
    if palette_indices is not None:
        return palette_indices == selector
    if pixels.ndim == 3:
        raise ImageError(f"the mask stores colors, not ids; replace label {selector} with a #rrggbb color")
    if selector in (0, 255) and pixels.dtype == np.uint8 and binarization.is_black_and_white(pixels):
        return (pixels > THRESHOLD) == (selector == 255)
    return pixels == selector


def _match_color(pixels: np.ndarray, color: Color, tolerance: int) -> np.ndarray:
    is_match = np.abs(pixels[..., :3] - np.array(color, np.int16)).max(axis=2) <= tolerance
    return is_match & (pixels[..., 3] > 0) if pixels.shape[2] == 4 else is_match


def is_cos_output(path: Path) -> bool:
    """Return whether the `Software` tag of `path` marks it as a result of cos, not as ground truth."""
    software = read_metadata(path).get("Software", "")
    return software.startswith("cos ") and software != MASK_METADATA["Software"]
