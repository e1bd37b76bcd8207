"""Builds small synthetic masks and predictions."""

import cv2
import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo


def make_mask(index):
    pixels = np.zeros((40, 60), np.uint8)
    return cv2.circle(pixels, (18 + 3 * (index % 8), 20), 7 + index % 5, 255, -1)


def make_prediction(index, shift=2):
    return cv2.GaussianBlur(np.roll(make_mask(index), shift, axis=1), (0, 0), 1.5)


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def write_images(directory, make_image, image_count=3, **options):
    for index in range(image_count):
        save_image(directory / f"{index}.png", make_image(index, **options))
    return directory


def write_cos_outputs(directory, make_image, **options):
    """Write three images with the `Software` tag that `cos segment` gives its masks."""
    metadata = PngInfo()
    metadata.add_text("Software", "cos mask")
    for index in range(3):
        save_image(directory / f"{index}.png", make_image(index, **options), pnginfo=metadata)
    return directory
