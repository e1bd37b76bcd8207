"""Score the bundled weights through the commands, with their default settings.

    python benchmarks/accuracy.py DATA OUTPUT [--only ROW ...] [--empty DIR] [--json FILE]

DATA contains test/CAMO, test/COD10K, camtrap/frames with camtrap/labels.csv, depth/test and infrared/test.
`--empty` names images without an animal. Results stay in OUTPUT, so a second run recomputes only what has
changed. The JSON files there contain the confidence intervals.
"""

import argparse
import csv
import json
from pathlib import Path

import numpy as np
from processes import time_process

from cos_cli.images.reading import read_grayscale
from cos_cli.metrics.maps import compute_psnr, compute_rank_correlation

SEGMENTER_OPTIONS = {
    "multicos standard": [],
    "multicos fast": ["--quality", "fast"],
    "multicos best": ["--quality", "best"],
    "bfser standard": ["--model", "bfser"],
    "dafnet standard": ["--model", "dafnet"],
}
ESTIMATORS = {
    "lite depth": ("depth", ["--model", "lite"], compute_rank_correlation),
    "multicos infrared": ("infrared", [], compute_psnr),
}
TEST_SETS = {"CAMO": "CAMO", "COD10K": "COD10K sample"}


def read_flags(csv_path: Path, column: str) -> dict[str, bool]:
    with csv_path.open(encoding="utf-8-sig") as file:
        return {row["image"]: row[column] == "true" for row in csv.DictReader(file)}


def segment_images(images: Path, output: Path, options: list[str]) -> dict[str, bool]:
    """Run `cos segment`, and return the `found` column by image name."""
    time_process("-m", "cos_cli", "segment", images, "-o", output, *options)
    return read_flags(output / "results.csv", "found")


def score_masks(dataset: Path, output: Path, options: list[str]) -> dict[str, float]:
    detections, json_path = segment_images(dataset / "images", output, options), output.with_suffix(".json")
    time_process("-m", "cos_cli", "evaluate", output, dataset / "masks", "--json", json_path)
    metrics = json.loads(json_path.read_text())["results"][0]["metrics"]
    return {**metrics, "found": float(np.mean(list(detections.values())))}


def score_camera_traps(directory: Path, output: Path, options: list[str]) -> dict[str, float]:
    detections = segment_images(directory / "frames", output, options)
    labels = read_flags(directory / "labels.csv", "present")
    return {
        "recall": float(np.mean([detections[name] for name in labels if labels[name]])),
        "specificity": float(np.mean([not detections[name] for name in labels if not labels[name]])),
    }


def score_maps(row: str, data: Path, output: Path) -> dict[str, float]:
    command, options, compute_metric = ESTIMATORS[row]
    time_process("-m", "cos_cli", command, data / command / "test/images", "-o", output, *options)
    values = []
    for path in (data / command / "test" / command).iterdir():
        estimate, target = read_grayscale(output / f"{path.stem}.png"), read_grayscale(path)
        values.append(compute_metric(estimate / 255, target / np.iinfo(target.dtype).max))
    return {compute_metric.__name__.removeprefix("compute_"): float(np.mean(values))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--empty", type=Path)
    parser.add_argument("--only", nargs="+", choices=[*SEGMENTER_OPTIONS, *ESTIMATORS], metavar="ROW")
    parser.add_argument("--json", type=Path, help="add the scores to this file, for recipe/pack.py")
    arguments = parser.parse_args()
    data, json_path = arguments.data, arguments.json
    results = json.loads(json_path.read_text()) if json_path and json_path.exists() else {}

    def report_scores(row: str, dataset: str, scores: dict[str, float]) -> None:
        model, setting = row.split()
        rounded = {key: round(value, 4) for key, value in scores.items()}
        results.setdefault(model, {})[f"{dataset}, {setting}"] = rounded
        print(f"{row}, {dataset}:", *(f"{key} {value}" for key, value in rounded.items()), flush=True)
        if json_path:
            json_path.write_text(json.dumps(results, indent=1))

    for row in arguments.only or [*SEGMENTER_OPTIONS, *ESTIMATORS]:
        output = arguments.output / row.replace(" ", "-")
        if row in ESTIMATORS:
            report_scores(row, "test", score_maps(row, data, output))
            continue
        options = SEGMENTER_OPTIONS[row]
        for name, title in TEST_SETS.items():
            report_scores(row, title, score_masks(data / "test" / name, output / name, options))
        report_scores(row, "camera traps", score_camera_traps(data / "camtrap", output / "camtrap", options))
        if arguments.empty:
            detections = segment_images(arguments.empty, output / "empty", options)
            report_scores(row, "empty images", {"specificity": 1 - float(np.mean(list(detections.values())))})


if __name__ == "__main__":
    main()
