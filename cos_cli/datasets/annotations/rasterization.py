"""Conversion of vector annotations to masks."""

import numpy as np

from cos_cli.errors import CosError
from cos_cli.images.decoding import MAX_PIXELS


def create_canvas(declared_size: tuple[int, int], image_size: tuple[int, int]) -> np.ndarray:
    """Return an empty (H, W) bool mask of `declared_size`, or of `image_size` if that contains a zero.

    Both sizes are (width, height).
    """
    width, height = declared_size if all(declared_size) else image_size
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise CosError(f"the annotation declares the invalid size {width}x{height}")
    return np.zeros((height, width), bool)


def rasterize_empty_mask(image_size: tuple[int, int], ignores_exif: bool) -> np.ndarray:
    """The `Rasterizer` of an image without annotations."""
    return np.zeros(image_size[::-1], bool)


def parse_polygon(coordinates: list[float]) -> np.ndarray:
    """Convert `coordinates`, [x0, y0, x1, y1, ...], to an (N, 2) array of vertices."""
    if len(coordinates) % 2 or not np.isfinite(coordinates).all():
        raise CosError("a polygon's coordinates are not pairs of finite numbers")
    return np.array(coordinates, float).reshape(-1, 2)


def fill_polygon(mask: np.ndarray, vertices: np.ndarray) -> None:
    """Set the pixels of `mask`, (H, W) bool, whose centers are inside the polygon `vertices`, (N, 2).

    Pillow and OpenCV also set the outline, which makes the mask larger than COCO's.
    """
    if len(vertices) < 3:
        return
    vertices = vertices - 0.5
    height, width = mask.shape
    rows = np.ceil(vertices[:, 1]).clip(0, height).astype(int)
    top = rows.min()
    crossings = np.zeros((rows.max() - top, width + 1), bool)
    for index, (x1, y1) in enumerate(vertices):
        x0, y0 = vertices[index - 1]
        crossed_rows = np.arange(*sorted((rows[index - 1], rows[index])))
        if len(crossed_rows):
            columns = np.ceil(x0 + (crossed_rows - y0) * (x1 - x0) / (y1 - y0)).clip(0, width).astype(int)
            crossings[crossed_rows - top, columns] ^= True
    mask[top : rows.max()] |= np.logical_xor.accumulate(crossings, axis=1)[:, :-1]
