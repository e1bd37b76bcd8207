"""Export of detected instances in COCO's instance segmentation format."""

import json
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.exporters.base import Exporter, SavedResults
from cos_cli.exporters.polygons import trace_polygon
from cos_cli.files.overwrite import stage_output_file
from cos_cli.images.rle import encode_rle
from cos_cli.results.segmentation import Instance
from cos_cli.runner.outputs import DocumentSpec

_HEADER_PREFIX = '{"info": {"description": "Objects found by cos"'
_OUTPUT_TYPE = "segment coco"
_CATEGORIES = [{"id": 1, "name": "camouflaged object", "supercategory": "object"}]


class CocoExporter(Exporter):
    def __init__(self, path: Path, mask_format: str) -> None:
        if mask_format not in ("polygon", "rle"):
            raise CosError(f"--coco-format must be polygon or rle, not {mask_format!r}.")
        self.path, self.mask_format = path, mask_format
        self.documents = [DocumentSpec("--coco", path, _OUTPUT_TYPE, _HEADER_PREFIX)]

    def get_settings(self) -> str:
        return self.mask_format

    def write_files(self, results: SavedResults, force: bool) -> None:
        """Stream the annotations to the file, with one mask in memory at a time."""
        images: list[dict[str, object]] = []
        annotation_count = 0
        with (
            stage_output_file(self.path, _OUTPUT_TYPE, force) as temporary_path,
            temporary_path.open("w", encoding="ascii") as file,
        ):
            file.write(_HEADER_PREFIX + ', "version": "1"},\n"annotations": [')
            for entry, record, (width, height), instances in results.read_instances(
                results.entries, "--coco"
            ):
                image_id = len(images) + 1
                images.append({"id": image_id, "file_name": entry.name, "width": width, "height": height})
                if record.taken_at:
                    images[-1]["date_captured"] = record.taken_at
                for instance in instances:
                    annotation_count += 1
                    x0, y0, x1, y1 = instance.box
                    annotation = {
                        "id": annotation_count,
                        "image_id": image_id,
                        "category_id": 1,
                        "iscrowd": 0,
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "area": int(instance.region.sum()),
                        "score": round(instance.score, 4),
                        "segmentation": self._encode_instance(instance, height, width),
                    }
                    file.write(("\n" if annotation_count == 1 else ",\n") + json.dumps(annotation))
            file.write(
                f'],\n"images": {json.dumps(images)},\n'
                f'"licenses": [], "categories": {json.dumps(_CATEGORIES)}}}\n'
            )

    def _encode_instance(self, instance: Instance, height: int, width: int) -> object:
        if self.mask_format == "polygon":
            return [trace_polygon(instance).ravel().tolist()]
        return {
            "size": [height, width],
            "counts": encode_rle(instance.region, (height, width), instance.box[:2]),
        }
