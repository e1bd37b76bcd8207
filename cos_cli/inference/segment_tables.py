"""The columns of results.csv that depend on several images, and events.csv."""

import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress

from cos_cli.images.decoding import ImageError
from cos_cli.results.events import EVENT_COLUMNS, EVENTS_CSV_NAME, get_camera_name, group_events
from cos_cli.results.saved_masks import read_saved_instances
from cos_cli.runner.job import Table
from cos_cli.runner.journal import JournalRecord
from cos_cli.runner.outputs import OutputSpec

RESULT_COLUMNS = (
    *("image", "mask", "status", "found", "score", "area", "x0", "y0", "x1", "y1", "taken_at", "error"),
    *("object_count", "camera", "event", "frame_time", "review", "label"),
)


def build_event_table(records: Sequence[JournalRecord], masks: OutputSpec, gap_seconds: float) -> Table:
    """Set `camera` and `event` in the row of each of `records`, and return events.csv."""
    for record in records:
        row = record.row
        directory = os.path.dirname(record.source)  # noqa: PTH120 - a Path per row slows every rerun
        row["camera"], row["event"] = get_camera_name(posixpath.dirname(record.name), directory), ""
        if record.has_result and not row.get("object_count"):  # Version 0.1.0 did not store it.
            with suppress(ImageError):
                mask_path = masks.get_path(record.stem)
                row["object_count"] = str(
                    len(read_saved_instances(mask_path)) if row["found"] == "true" else 0
                )
    events = group_events((record.row for record in records if record.has_result), gap_seconds)
    for event in events:
        for row in event.rows:
            row["event"] = event.event_id
    return Table(EVENTS_CSV_NAME, EVENT_COLUMNS, [event.to_row() for event in events])
