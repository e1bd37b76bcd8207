import io

import numpy as np
from PIL import ExifTags, Image


def make_pixels(size=(160, 120), seed=0):
    """Return a smooth random RGB image of `size` (width, height), as (H, W, 3) uint8."""
    grid = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return np.array(Image.fromarray(grid).resize(size, Image.Resampling.BICUBIC))


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def encode_image(pixels, image_format, **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def write_file(path, content):
    path.write_bytes(content)
    return path
