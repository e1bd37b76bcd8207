"""Synthetic input images, and readers for the outputs of a run."""

import csv

import numpy as np
from PIL import ExifTags, Image


def make_image(size=(200, 150), spots=((0.3, 0.4, 0.15),)):
    """Return an asymmetric green gradient with red discs. Each of `spots` is (x, y, radius) in [0, 1]."""
    y, x = np.mgrid[: size[1], : size[0]] / np.array(size[::-1])[:, None, None]
    pixels = np.dstack([30 + 40 * x, 110 + 70 * y, 60 + 30 * np.sin(9 * x + 5 * y)])
    for spot_x, spot_y, radius in spots:
        alpha = np.clip((radius - np.hypot(x - spot_x, y - spot_y)) * 60 + 0.5, 0, 1)[..., None]
        pixels += alpha * (np.array([220, 40, 30]) - pixels)
    return Image.fromarray(pixels.round().astype(np.uint8))


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def write_images(directory, count):
    """Write `count` distinct images, `00.jpg`, `01.jpg`, ..., and return `directory`."""
    for index in range(count):
        save_image(make_image(spots=[(0.2 + 0.6 * index / count, 0.5, 0.15)]), directory / f"{index:02}.jpg")
    return directory


def make_camera_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: "2024:05:17 04:31:09"}
    exif[ExifTags.IFD.GPSInfo] = {
        ExifTags.GPS.GPSMapDatum: "SECRET-NEST-SITE",
        ExifTags.GPS.GPSLatitudeRef: "N",
    }
    return exif.tobytes()


def save_timed_image(path, capture_time, spots=((0.3, 0.4, 0.15),), utc_offset=""):
    """Save `make_image(spots=spots)` with `capture_time`, such as "2025:05:03 04:00:00", in its EXIF data."""
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: capture_time,
        ExifTags.Base.OffsetTimeOriginal: utc_offset,
    }
    return save_image(make_image(spots=spots), path, exif=exif.tobytes())


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def read_results_csv(directory):
    """Return the rows of results.csv in `directory`, keyed by the `image` column."""
    return {row["image"]: row for row in read_csv_rows(directory / "results.csv")}


def read_pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def read_files(directory, pattern="*"):
    """Return the content of each file outside `.cos` directories, keyed by relative path."""
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob(pattern)
        if path.is_file() and ".cos" not in path.parts
    }


def read_png_mtimes(directory):
    return {
        path.name: path.stat().st_mtime_ns for path in directory.rglob("*.png") if ".cos" not in path.parts
    }
