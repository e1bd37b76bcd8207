"""Separating the foreground of a mask from its background, and finding the classes that it contains."""

import cv2
import numpy as np

from cos_cli.images.decoding import ImageError

VOID_ID = 255  # Pascal VOC's id for border pixels that belong to no class.
THRESHOLD = 128  # Published benchmarks count the levels above this value as foreground.
DARK_LEVEL = 32  # Lower levels are not visible in a viewer, so they are class ids or noise.
_BRIGHT_LEVEL = 192
_MIN_INSTANCE_LEVEL = 8
_INSTANCE_KERNEL = np.ones((5, 5), np.uint8)  # An instance has a uniform area of at least this size.
COLOR_TOLERANCE = 24  # The largest channel difference that lossy compression causes in a uniform region.


def find_class_ids(levels: np.ndarray) -> tuple[int, ...]:
    """Return the class ids in `levels`, (H, W) integer, or nothing if it stores visible gray levels."""
    if levels.dtype != np.uint8:
        return tuple(np.unique(levels[levels > 0]).tolist())
    maximum = int(levels.max())
    if maximum <= 1:
        return (1,) * maximum
    if maximum == 255 and np.count_nonzero(levels) < 1.2 * np.count_nonzero(levels > THRESHOLD):
        return ()
    present_levels, solid_levels = _find_levels(levels)
    ids = present_levels[(present_levels > 0) & (present_levels != VOID_ID)]
    solid_ids = np.intersect1d(ids, solid_levels)
    # Instance levels divide the range from 0 to 255 evenly.
    if len(ids) == 0 or (
        maximum == 255 and np.ptp(np.diff(present_levels, prepend=0)[present_levels > 0]) <= 1
    ):
        return ()
    # Noise and antialiasing add many levels that are not solid, and small classes add few.
    if ids[0] <= DARK_LEVEL and len(solid_ids) > 1 and len(ids) <= 2 * len(solid_ids):
        return tuple(ids.tolist())
    if ids[-1] >= _BRIGHT_LEVEL or (present_levels[0] == 0 and len(solid_ids) and solid_ids[0] > DARK_LEVEL):
        return ()
    is_id_mask = maximum <= THRESHOLD or (len(solid_ids) > 1 and solid_ids[0] <= DARK_LEVEL)
    if not is_id_mask and maximum == VOID_ID and len(solid_ids) == len(ids) and ids[-1] < DARK_LEVEL:
        is_id_mask = _is_enclosed(np.isin(levels, ids), levels == VOID_ID)
    return tuple(ids.tolist()) if is_id_mask else ()


def binarize_levels(levels: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool foreground of `levels`, (H, W) uint8, in which the background is dark.

    The threshold is `THRESHOLD`, unless an instance is drawn in a level that does not exceed it.
    """
    foreground = levels > THRESHOLD
    maximum = int(levels.max())
    if DARK_LEVEL < maximum < _BRIGHT_LEVEL and levels.min() == 0:
        solid_levels = _find_levels(levels)[1]
        if len(instance_levels := solid_levels[solid_levels > DARK_LEVEL]):
            return levels > instance_levels[0] // 2
    is_gray = cv2.inRange(levels, np.array(_MIN_INSTANCE_LEVEL), np.array(THRESHOLD))
    if cv2.countNonZero(is_gray) < _INSTANCE_KERNEL.size:
        return foreground
    is_interior = cv2.erode(is_gray, _INSTANCE_KERNEL) > 0
    if not is_interior.any():  # An antialiased edge is too narrow to have an interior.
        return foreground
    is_uniform = cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, _INSTANCE_KERNEL) == 0
    background_level = int(np.percentile(_get_border(levels), 25))
    for level in np.unique(levels[is_interior & is_uniform]).tolist():
        # A gray band that encloses the foreground is the unknown region of a trimap.
        if level >= background_level + _MIN_INSTANCE_LEVEL and not _is_enclosed(foreground, levels == level):
            return levels > (level + background_level) // 2
    return foreground


def binarize_colors(colors: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool foreground of `colors`, (H, W, 3) uint8, in which the background is dark."""
    brightness = compute_max_channel(colors)
    present_levels, solid_levels = _find_levels(brightness)
    is_textured = (brightness[:, 1:] != brightness[:, :-1]) & (brightness[:, 1:] > DARK_LEVEL)
    if len(present_levels) > 64 and np.count_nonzero(is_textured) > brightness.size / 4:
        raise ImageError("the image has the texture of a natural image, not of a mask")
    background_level, threshold = np.percentile(brightness[::4, ::4], 10), present_levels[-1] / 2
    # Annotation tools use class colors as dark as (64, 0, 0).
    if len(class_levels := solid_levels[solid_levels > background_level + DARK_LEVEL]):
        threshold = min(threshold, (background_level + class_levels[0]) / 2)
    foreground = brightness > threshold
    if foreground.all() and (colors != colors[0, 0]).any():
        raise ImageError(
            "the mask has several colors and no dark or white background; select one with --label"
        )
    return foreground


def binarize_alpha(pixels: np.ndarray) -> np.ndarray:
    """Return the (H, W) bool foreground of `pixels`, (H, W, 4) uint8 with a varying alpha channel."""
    alpha, brightness = pixels[..., 3], compute_max_channel(pixels)
    is_opaque = alpha > (THRESHOLD if alpha.max() > THRESHOLD else 0)
    is_bright = brightness > (THRESHOLD if brightness.max() > THRESHOLD else 0)
    visible_levels = brightness[is_opaque]
    is_binary = ((visible_levels == 0) | (visible_levels == brightness.max())).mean() > 0.9
    # A black-and-white mask can have a transparent margin, which does not outline an object.
    if is_binary and is_bright[is_opaque].any() and has_equal_channels(pixels):
        return is_bright & is_opaque
    return is_opaque


def find_class_colors(colors: np.ndarray, foreground: np.ndarray) -> list[tuple[int, ...]]:
    """Return the distinct RGB colors that fill `foreground`, (H, W) bool, in `colors`, (H, W, 3) uint8."""
    packed = np.dstack([colors, foreground.view(np.uint8)]).view(np.uint32)[..., 0]
    values, counts = np.unique(packed[foreground], return_counts=True)
    inner_values = packed[:-1, :-1][_is_uniform_corner(packed) & foreground[:-1, :-1]]
    inner_counts = np.bincount(values.searchsorted(inner_values), minlength=len(values))
    is_solid = (inner_counts > counts / 2) & (counts >= _INSTANCE_KERNEL.size)
    if counts[is_solid].sum() < 0.5 * counts.sum():  # The foreground is a cutout of a natural image.
        return []
    class_colors: list[np.ndarray] = []
    for color in (
        values[is_solid][np.argsort(-counts[is_solid])].view(np.uint8).reshape(-1, 4)[:, :3].astype(int)
    ):
        if all(np.abs(color - other).max() > COLOR_TOLERANCE for other in class_colors):
            class_colors.append(color)
    return sorted(tuple(color.tolist()) for color in class_colors)


def has_white_background(pixels: np.ndarray, is_zero_white: bool) -> bool:
    """Return whether `pixels`, (H, W) or (H, W, 3) uint8, show dark objects on a white background.

    An object in a benchmark mask covers at most about half of the image border, so white is the
    background if it covers 80%. If the file displays its value 0 as white (`is_zero_white`), 60% suffices.
    """
    border = _get_border(pixels)
    is_white = border.reshape(len(border), -1).min(axis=1) >= _BRIGHT_LEVEL
    if is_zero_white:
        return bool(is_white.mean() >= 0.6)
    return bool(is_white.mean() >= 0.8 and pixels.min() <= THRESHOLD and np.mean(pixels > THRESHOLD) > 0.2)


def is_black_and_white(levels: np.ndarray) -> bool:
    """Return whether the gray values of `levels`, (H, W) uint8, are only edge smoothing or noise."""
    solid_levels = _find_levels(levels)[1]
    return bool(levels.max() >= _BRIGHT_LEVEL and np.isin(solid_levels, (0, 255)).all())


def has_equal_channels(pixels: np.ndarray) -> bool:
    return bool((pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 1] == pixels[..., 2]).all())


def compute_max_channel(pixels: np.ndarray) -> np.ndarray:
    return np.maximum(np.maximum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])


def _find_levels(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the levels that occur, and the solid levels: those that fill regions, unlike noise or edges."""
    inner_levels = levels[:-1, :-1][_is_uniform_corner(levels)]
    counts, inner_counts = (np.bincount(values.ravel(), minlength=256) for values in (levels, inner_levels))
    return np.flatnonzero(counts), np.flatnonzero(inner_counts > counts / 2)


def _is_uniform_corner(values: np.ndarray) -> np.ndarray:
    """Return (H - 1, W - 1) bool: whether each pixel equals its right and lower neighbors."""
    return (values[:-1, :-1] == values[1:, :-1]) & (values[:-1, :-1] == values[:-1, 1:])


def _get_border(pixels: np.ndarray) -> np.ndarray:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def _is_enclosed(region: np.ndarray, band: np.ndarray) -> bool:
    """Return whether `band` surrounds `region`. A region that holds most of the border is background."""
    neighbors = np.zeros_like(region)
    neighbors[1:-1, 1:-1] = region[:-2, 1:-1] | region[2:, 1:-1] | region[1:-1, :-2] | region[1:-1, 2:]
    neighbors &= ~region
    is_surrounded = np.count_nonzero(neighbors & band) > 0.7 * np.count_nonzero(neighbors)
    return bool(is_surrounded and _get_border(region).mean() < 0.5)
