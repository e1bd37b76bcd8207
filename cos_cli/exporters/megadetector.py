"""Export in MegaDetector's batch output format, which Timelapse imports."""

import json
from pathlib import Path

from cos_cli.exporters.base import DETECTOR_NAME, Exporter, ImageInstances, SavedResults
from cos_cli.files.overwrite import write_output_file
from cos_cli.results.records import MaskOrigin
from cos_cli.runner.outputs import DocumentSpec

_OPTION, _OUTPUT_TYPE = "--megadetector", "segment megadetector"
_ANIMAL_CATEGORY = "1"


class MegaDetectorExporter(Exporter):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.documents = [DocumentSpec(_OPTION, path, _OUTPUT_TYPE)]

    def write_files(self, results: SavedResults, force: bool) -> None:
        # An image without a valid mask is a failure, because an empty list would report an absence.
        images: dict[str, dict[str, object]] = {
            entry.name: {"file": entry.name, "failure": entry.error or "unreadable mask", "detections": None}
            for entry in results.entries
        }
        for image in results.read_instances(results.entries, _OPTION):
            images[image.entry.name] = {"file": image.entry.name, "detections": _build_detections(image)}
        document = {
            "info": {
                "format_version": "1.6",
                "detector": DETECTOR_NAME,
                "detector_metadata": {
                    "typical_detection_threshold": float(results.threshold),
                    "conservative_detection_threshold": float(results.threshold),
                },
            },
            "detection_categories": {_ANIMAL_CATEGORY: "animal"},
            "images": list(images.values()),
        }
        write_output_file(self.path, json.dumps(document).encode() + b"\n", _OUTPUT_TYPE, force)


def _build_detections(image: ImageInstances) -> list[dict[str, object]]:
    # Consumers threshold `conf` to separate empty images, and only the presence score is calibrated for that.
    confidence = 1.0 if image.record.mask_origin is MaskOrigin.EDITED else image.record.score
    return [
        {"category": _ANIMAL_CATEGORY, "conf": confidence, "bbox": box}
        for box in image.get_normalized_boxes()
    ]
