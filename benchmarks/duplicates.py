"""Measure how the run time of `cos dataset check` scales with the number of images.

    python benchmarks/duplicates.py                   # 1,000 and 10,000 images
    python benchmarks/duplicates.py --sizes 50 200    # a short run

The images are generated from seeds, and every twentieth is an edited copy of another. The exit status is 1 if
the time ratio exceeds 1.2 times the image count ratio, or if fewer than 95% of the copies are detected.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageEnhance, ImageOps

DUPLICATE_INTERVAL = 20


def generate_image(seed: int, size: tuple[int, int] = (640, 480)) -> Image.Image:
    """Return a synthetic image of overlapping ellipses under non-uniform illumination. `size` is (W, H)."""
    rng, (width, height) = np.random.default_rng(seed), size
    pixels = np.full((height, width, 3), 90, np.uint8)
    for radius in np.sort(width * 0.012 * rng.uniform(0.006, 1, 700) ** -0.5)[::-1]:
        color = (rng.uniform(30, 220) * rng.uniform(0.7, 1.1, 3)).tolist()
        center, axes = rng.uniform(0, 1, 2) * size, (2 * radius, 2 * radius * rng.uniform(0.1, 1))
        cv2.ellipse(pixels, (center, axes, rng.uniform(0, 180)), color, -1, cv2.LINE_AA)
    illumination = cv2.resize(rng.uniform(0.7, 1.1, (12, 16)).astype(np.float32), size)
    return Image.fromarray((pixels * illumination[..., None]).clip(0, 255).astype(np.uint8))


def _crop_image(image: Image.Image, fraction: float, left: float = 0.3, top: float = 0.7) -> Image.Image:
    x, y = left * (1 - fraction) * image.width, top * (1 - fraction) * image.height
    return image.crop((x, y, x + fraction * image.width, y + fraction * image.height))


def _recompress_jpeg(image: Image.Image, quality: int) -> Image.Image:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return Image.open(buffer)


def _simulate_next_frame(image: Image.Image) -> Image.Image:
    """Return `image` with a simulated camera pan and tilt, a brightness change and a moved central region."""
    frame = image.copy()
    frame.paste(ImageOps.mirror(_crop_image(image, 0.3, 0.5, 0.5)), (image.width * 2 // 5, image.height // 3))
    frame = _crop_image(frame.rotate(3, Image.Resampling.BILINEAR), 0.88, 0.8, 0.3)
    return ImageEnhance.Brightness(frame).enhance(1.15)


EDITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "resized": lambda image: ImageOps.scale(image, 0.35),
    "stretched": lambda image: image.resize((352, 352)),
    "recompressed": lambda image: _recompress_jpeg(image, 15),
    "cropped": lambda image: _crop_image(image, 0.6),
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "quarter turn": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "next frame": _simulate_next_frame,
    "all at once": lambda image: _recompress_jpeg(
        ImageOps.scale(ImageOps.mirror(_crop_image(image, 0.75)), 0.7), 50
    ),
}


def write_samples(directory: Path, start: int, stop: int) -> None:
    for subdirectory in ("images", "masks"):
        (directory / subdirectory).mkdir(exist_ok=True)
    edits = list(EDITS.values())
    for index in range(start, stop):
        if index % DUPLICATE_INTERVAL == 1:
            image = edits[index // DUPLICATE_INTERVAL % len(edits)](generate_image(index - 1))
        else:
            image = generate_image(index)
        image.save(directory / "images" / f"{index}.jpg", quality=85)
        mask = Image.new("L", image.size)
        mask.paste(255, (40, 40, 120, 120))
        mask.save(directory / "masks" / f"{index}.png", compress_level=1)


def measure_check(directory: Path, image_count: int) -> dict[str, float]:
    command = [
        sys.executable,
        "-m",
        "cos_cli",
        "dataset",
        "check",
        directory,
        "--json",
        directory / "report.json",
    ]
    start_time, initial_cpu_seconds = time.perf_counter(), sum(os.times()[2:4])
    result = subprocess.run(command, capture_output=True, text=True)
    seconds, cpu_seconds = time.perf_counter() - start_time, sum(os.times()[2:4]) - initial_cpu_seconds
    if result.returncode not in (0, 1) or "Traceback" in result.stderr:
        sys.exit(result.stderr)
    detected_pairs = {
        frozenset(int(Path(file).stem) for file in pair["files"])
        for problem in json.loads((directory / "report.json").read_text())["problems"]
        for pair in problem.get("pairs", [])
    }
    expected_pairs = {frozenset((index - 1, index)) for index in range(1, image_count, DUPLICATE_INTERVAL)}
    return {
        "images": image_count,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(cpu_seconds, 2),
        "copies": len(expected_pairs),
        "detected": len(detected_pairs & expected_pairs),
        "false_pairs": len(detected_pairs - expected_pairs),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs=2, default=(1000, 10000), metavar=("SMALL", "LARGE"))
    small_count, large_count = sorted(parser.parse_args().sizes)
    runs = []
    with tempfile.TemporaryDirectory() as directory:
        for start, stop in ((0, small_count), (small_count, large_count)):
            write_samples(Path(directory), start, stop)
            runs.append(measure_check(Path(directory), stop))
            print(json.dumps(runs[-1]), flush=True)
    ratio, limit = runs[1]["seconds"] / runs[0]["seconds"], 1.2 * large_count / small_count
    print(
        f"{large_count:,} images took {ratio:.1f} times as long as {small_count:,}; the limit is {limit:.1f}."
    )
    sys.exit(int(ratio > limit or runs[1]["detected"] < 0.95 * runs[1]["copies"]))


if __name__ == "__main__":
    main()
