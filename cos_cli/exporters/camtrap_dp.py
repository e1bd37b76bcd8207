"""Export as a Camera Trap Data Package (Camtrap DP), version 1.0.2."""

import hashlib
import json
import logging
import mimetypes
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cos_cli.errors import CosError
from cos_cli.exporters.base import DETECTOR_NAME, Entry, Exporter, SavedResults
from cos_cli.exporters.camtrap_metadata import read_package_metadata
from cos_cli.exporters.deployments import DEPLOYMENT_PARSERS, Deployment, read_deployments
from cos_cli.files.overwrite import write_output_file
from cos_cli.results.records import MaskOrigin, SegmentationRecord
from cos_cli.runner.inputs import Inputs
from cos_cli.runner.journal import Row
from cos_cli.runner.outputs import DocumentSpec
from cos_cli.runner.results_csv import encode_rows
from cos_cli.text import escape_csv_cell, format_truncated_list

logger = logging.getLogger(__name__)

_OPTION, _OUTPUT_TYPE = "--camtrap-dp", "segment camtrap dp"
_SCHEMA_URL = "https://raw.githubusercontent.com/tdwg/camtrap-dp/1.0.2/"
_BOX_COLUMNS = ("bboxX", "bboxY", "bboxWidth", "bboxHeight")
# Validation requires every column of a schema, in order.
_COLUMNS = {
    "deployments": tuple(DEPLOYMENT_PARSERS),
    "media": (
        *("mediaID", "deploymentID", "captureMethod", "timestamp", "filePath", "filePublic", "fileName"),
        *("fileMediatype", "exifData", "favorite", "mediaComments"),
    ),
    "observations": (
        *(
            "observationID",
            "deploymentID",
            "mediaID",
            "eventID",
            "eventStart",
            "eventEnd",
            "observationLevel",
        ),
        *("observationType", "cameraSetupType", "scientificName", "count", "lifeStage", "sex", "behavior"),
        *("individualID", "individualPositionRadius", "individualPositionAngle", "individualSpeed"),
        *_BOX_COLUMNS,
        *("classificationMethod", "classifiedBy", "classificationTimestamp", "classificationProbability"),
        *("observationTags", "observationComments"),
    ),
}


class _Media(NamedTuple):
    entry: Entry
    record: SegmentationRecord
    media_id: str
    deployment_id: str
    event_id: str
    time: datetime
    is_in_period: bool  # whether `time` is between the deployment's start and end


class CamtrapDpExporter(Exporter):
    def __init__(self, directory: Path, deployments_path: Path, metadata_path: Path | None) -> None:
        self._deployments_path, self._deployments = deployments_path, read_deployments(deployments_path)
        self._metadata, self._placeholders = read_package_metadata(metadata_path)
        self._candidates: dict[str, list[Deployment]] = {}  # by image directory
        self.documents = [
            DocumentSpec(f"{_OPTION} ({name})", directory / name, _OUTPUT_TYPE)
            for name in (*(f"{table}.csv" for table in _COLUMNS), "datapackage.json")
        ]

    def validate_inputs(self, inputs: Inputs, force: bool) -> None:
        """Find the deployments of each image directory: those of its nearest listed ancestor."""
        deployments_by_directory = defaultdict(list)
        for deployment in self._deployments:
            deployments_by_directory[deployment.directory].append(deployment)
        for name in sorted({posixpath.dirname(item.name) for item in inputs.items}):
            directory = PurePosixPath(name)
            # The source's own name also matches, as it does in the `camera` column.
            ancestors = (directory, *directory.parents, PurePosixPath(inputs.root.name))
            self._candidates[name] = next(filter(None, map(deployments_by_directory.get, ancestors)), [])
        if unmatched := [name or "." for name, candidates in self._candidates.items() if not candidates]:
            raise CosError(
                f"{self._deployments_path} has no row for the images in "
                f"{format_truncated_list(unmatched, inline=True)}. Add a row whose deploymentID or directory "
                f"is that path, or a parent of it, relative to {inputs.root}."
            )

    def get_settings(self) -> object:
        return self._deployments, self._candidates, self._metadata

    def write_files(self, results: SavedResults, force: bool) -> None:
        media = {entry.name: item for entry in results.entries if (item := self._build_media(entry))}
        if omitted_names := [entry.name for entry in results.entries if entry.name not in media]:
            logger.warning(
                "%s omits images that failed, have no capture time or match no single deployment: %s.",
                _OPTION,
                format_truncated_list(omitted_names, 5, inline=True),
            )
        if flagged_ids := {item.deployment_id for item in media.values() if not item.is_in_period}:
            logger.warning(
                "timestampIssues is set for deployments that have images outside their period: %s.",
                format_truncated_list(sorted(flagged_ids), 5, inline=True),
            )
        if self._placeholders:
            logger.warning(
                "The Camtrap DP package has placeholders for %s. Set them with --camtrap-metadata.",
                ", ".join(self._placeholders),
            )
        deployment_rows = [
            row | {"timestampIssues": "true"} if row["deploymentID"] in flagged_ids else row
            for row in (deployment.row for deployment in self._deployments)
        ]
        tables = deployment_rows, map(_build_media_row, media.values()), _build_observations(media, results)
        contents = [
            encode_rows(columns, rows) for columns, rows in zip(_COLUMNS.values(), tables, strict=True)
        ]
        contents.append(json.dumps(self._build_descriptor(), indent=2).encode() + b"\n")
        for document, content in zip(self.documents, contents, strict=True):
            write_output_file(document.path, content, _OUTPUT_TYPE, force)

    def _build_media(self, entry: Entry) -> _Media | None:
        if entry.record is None or (capture_time := entry.record.taken_at) is None:
            return None
        candidates = self._candidates[posixpath.dirname(entry.name)]
        matches = [deployment for deployment in candidates if deployment.contains_time(capture_time)]
        if not matches and len(candidates) > 1:
            return None
        deployment = max(matches or candidates, key=lambda deployment: deployment.start)
        deployment_id = deployment.row["deploymentID"]
        return _Media(
            entry,
            entry.record,
            _compute_id(deployment_id, entry.name),
            deployment_id,
            _compute_id(deployment_id, entry.row["event"]),
            deployment.localize_time(capture_time),
            bool(matches),
        )

    def _build_descriptor(self) -> dict[str, Any]:
        west, east = _get_range([float(deployment.row["longitude"]) for deployment in self._deployments])
        south, north = _get_range([float(deployment.row["latitude"]) for deployment in self._deployments])
        corners = [[west, south], [east, south], [east, north], [west, north], [west, south]]
        return {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "spatial": {"type": "Polygon", "bbox": [west, south, east, north], "coordinates": [corners]},
            "temporal": {
                "start": min(deployment.start.date() for deployment in self._deployments).isoformat(),
                "end": max(deployment.end.date() for deployment in self._deployments).isoformat(),
            },
            "taxonomic": [],
            **self._metadata,
            "profile": _SCHEMA_URL + "camtrap-dp-profile.json",
            "resources": [
                {
                    "name": name,
                    "path": f"{name}.csv",
                    "profile": "tabular-data-resource",
                    "format": "csv",
                    "mediatype": "text/csv",
                    "encoding": "utf-8",
                    "schema": f"{_SCHEMA_URL}{name}-table-schema.json",
                }
                for name in _COLUMNS
            ],
        }


def _get_range(values: Sequence[float]) -> tuple[float, float]:
    return min(values), max(values)


def _compute_id(*parts: str) -> str:
    """Return an ID that is stable across runs. The prefix stops spreadsheets from reading it as a number."""
    return "x" + hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:16]


def _build_media_row(media: _Media) -> Row:
    name = media.entry.name
    return {
        "mediaID": media.media_id,
        "deploymentID": media.deployment_id,
        "timestamp": media.time.isoformat(),
        # The schema forbids consecutive dots and line breaks anywhere in the path.
        "filePath": "media/" + re.sub(r"\.(?=\.)|\n", lambda match: f"%{ord(match[0]):02X}", name),
        "filePublic": "false",
        "fileName": escape_csv_cell(posixpath.basename(name), is_path=True),
        "fileMediatype": mimetypes.guess_file_type(name)[0] or "image/unknown",
    }


def _build_observations(media: dict[str, _Media], results: SavedResults) -> list[Row]:
    """Return a row for each object or blank image in `media`, followed by a row for each event."""
    rows, events = [], defaultdict(list)
    for image in results.read_instances((item.entry for item in media.values()), _OPTION):
        item, boxes = media[image.entry.name], image.get_normalized_boxes()
        events[item.event_id].append((item, len(boxes)))
        row = _build_observation([item], "media", 1) | {"mediaID": item.media_id}
        for index, box in enumerate(boxes or [[]], start=1):
            box_cells = {column: f"{value:.6f}" for column, value in zip(_BOX_COLUMNS, box, strict=False)}
            rows.append(row | box_cells | {"observationID": f"{item.media_id}-{index}"})
    for event_id, members in events.items():
        items, box_counts = zip(*members, strict=True)
        rows.append(_build_observation(items, "event", max(box_counts)) | {"observationID": event_id})
    return rows


def _build_observation(items: Sequence[_Media], level: str, object_count: int) -> Row:
    # The record that decides the class: a detection if there is one. Among detections an edited mask
    # is the strongest evidence, and a blank is a human's decision only if every mask was edited.
    record = max(
        (item.record for item in items),
        key=lambda record: (
            record.found,
            record.found == (record.mask_origin is MaskOrigin.EDITED),
            record.score,
        ),
    )
    row = {
        "deploymentID": items[0].deployment_id,
        "eventID": items[0].event_id,
        "eventStart": min(item.time for item in items).isoformat(),
        "eventEnd": max(item.time for item in items).isoformat(),
        "observationLevel": level,
        "observationType": "animal" if record.found else "blank",
        "count": str(object_count) if record.found else "",
    }
    if record.mask_origin is MaskOrigin.EDITED:
        return row | {"classificationMethod": "human"}
    return row | {
        "classificationMethod": "machine",
        "classifiedBy": DETECTOR_NAME,
        "classificationProbability": f"{record.score if record.found else 1 - record.score:.4f}",
    }
