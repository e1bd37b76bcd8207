"""Builders for small datasets and annotation files."""

import functools
import json

import numpy as np
from PIL import ExifTags, Image

from benchmarks.duplicates import generate_image

IMAGE_SIZE = (160, 120)
BOX_POLYGON = [16, 12, 48, 12, 48, 60, 16, 60]  # `make_box_mask()` as a COCO polygon
BOX_CORNERS = [[16, 12], [47, 59]]  # `make_box_mask()` as a LabelMe rectangle
BOX_SHAPE = ("fish", "rectangle", BOX_CORNERS)


@functools.cache
def make_image(seed, size=IMAGE_SIZE):
    return generate_image(seed, size)


def make_box_mask(size=IMAGE_SIZE):
    """Return an (H, W) uint8 mask with an off-center box, which every rotation and flip changes."""
    width, height = size
    mask = np.zeros((height, width), np.uint8)
    mask[height // 10 : height // 2, width // 10 : width * 3 // 10] = 255
    return mask


def make_coco(segmentations, file_names=None):
    """Return a COCO document. `segmentations` has a list per image, whose index selects the category."""
    file_names = file_names or [f"{index}.jpg" for index in range(len(segmentations))]
    return {
        "images": [
            {"id": index, "file_name": name, "width": 160, "height": 120}
            for index, name in enumerate(file_names)
        ],
        "annotations": [
            {"image_id": image_id, "category_id": 1 + index, "segmentation": segmentation}
            for image_id, image_segmentations in enumerate(segmentations)
            for index, segmentation in enumerate(image_segmentations)
        ],
        "categories": [{"id": 1, "name": "fish"}, {"id": 2, "name": "rock"}],
    }


def make_labelme(image_path, *shapes, **fields):
    """Return a LabelMe document. Each of `shapes` is (label, shape_type, points)."""
    shapes = [dict(zip(("label", "shape_type", "points"), shape, strict=True)) for shape in shapes]
    return {"shapes": shapes, "imagePath": image_path, "imageWidth": 160, "imageHeight": 120, **fields}


def write_image(path, image, orientation=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    exif = Image.Exif()
    if orientation:
        exif[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    return path


def write_json(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content), encoding)
    return path


def write_dataset(directory, seeds=range(3), images="images", masks="masks", name="{}"):
    for seed in seeds:
        write_image(directory / images / f"{name.format(seed)}.jpg", make_image(seed))
        write_image(directory / masks / f"{name.format(seed)}.png", make_box_mask())
    return directory


def take_snapshot(directory):
    """Map each relative path below `directory` to (content, modification time), or False for a directory."""
    return {
        path.relative_to(directory).as_posix(): path.is_file()
        and (path.read_bytes(), path.stat().st_mtime_ns)
        for path in directory.rglob("*")
    }


def read_contents(directory):
    return {name: state[0] for name, state in take_snapshot(directory).items() if state}


def read_pixels(path):
    return np.array(Image.open(path))
