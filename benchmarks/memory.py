"""Measure the peak memory of `cos segment` on 200 and 2,000 images, and on 50-megapixel images.

    python benchmarks/memory.py [--counts 200 2000] [--large 8] [-- OPTIONS FOR COS SEGMENT]

The exit status is 1 if a limit is exceeded: 2.5 GB and 10% growth across `--counts`, or 4 GB on the large
images, with or without the optional outputs. Requires Linux or macOS.
"""

import argparse
import multiprocessing
import sys
import tempfile
from pathlib import Path

from processes import time_process

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
LARGE_SIZE = (8688, 5792)
MAX_GROWTH_RATIO = 1.1
OUTPUT_OPTIONS = [
    "--overlays",
    "o",
    "--cutouts",
    "c",
    "--crops",
    "r",
    "--coco",
    "coco.json",
    "--report",
    "g.html",
]


def write_large_images(directory: Path) -> None:
    from PIL import Image

    image = Image.open(EXAMPLES / "lizard.jpg").resize(LARGE_SIZE, Image.Resampling.BILINEAR)
    rotated_exif = Image.Exif()
    rotated_exif[0x0112] = 6
    image.save(directory / "a.jpg", quality=92)
    image.save(directory / "b.jpg", quality=92, progressive=True, exif=rotated_exif)
    image.save(directory / "c.tif")
    image.save(directory / "d.png", compress_level=1, exif=rotated_exif)


def measure_peak_gigabytes(image_paths: list[Path], image_count: int, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "imgs").mkdir()
        for index in range(image_count):
            image_path = image_paths[index % len(image_paths)]
            Path(directory, "imgs", f"{index:05}{image_path.suffix}").symlink_to(image_path)
        return time_process("-m", "cos_cli", "segment", "imgs", *options, cwd=directory).peak_megabytes / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--counts", type=int, nargs="*", default=[200, 2000])
    parser.add_argument("--large", type=int, default=8, help="the number of 50-megapixel images")
    parser.add_argument("options", nargs="*", help="options for cos segment, with absolute paths")
    arguments = parser.parse_args()
    rows, peaks = [], []
    for image_count in arguments.counts:
        peaks.append(measure_peak_gigabytes(sorted(EXAMPLES.glob("*.jpg")), image_count, arguments.options))
        rows.append(
            (
                f"{image_count:,} images",
                peaks[-1],
                min(2.5, MAX_GROWTH_RATIO * peaks[0]) if peaks[1:] else 2.5,
            )
        )
    if arguments.large:
        with tempfile.TemporaryDirectory() as directory:
            # A subprocess inherits this process's peak memory, so create the images in another process.
            writer_process = multiprocessing.Process(target=write_large_images, args=[Path(directory)])
            writer_process.start()
            writer_process.join()
            for label, output_options in (("masks only", []), ("every output", OUTPUT_OPTIONS)):
                peak = measure_peak_gigabytes(
                    sorted(Path(directory).iterdir()), arguments.large, arguments.options + output_options
                )
                rows.append((f"{arguments.large} images of 50 megapixels, {label}", peak, 4.0))
    print("| Input | Peak memory, GB | Limit, GB |\n|---|---|---|")
    for label, peak, limit in rows:
        print(f"| {label} | {peak:.2f} | under {limit:.2f} |")
    sys.exit(any(peak >= limit for _, peak, limit in rows))


if __name__ == "__main__":
    main()
