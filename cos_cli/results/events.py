"""Grouping of images into cameras and events."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from operator import itemgetter
from pathlib import PurePath, PurePosixPath

from cos_cli.text import escape_csv_cell

DEFAULT_EVENT_GAP_SECONDS = 60.0
EVENTS_CSV_NAME = "events.csv"
EVENT_COLUMNS = (
    "event",
    "camera",
    "start",
    "end",
    "image_count",
    "found",
    "score",
    "best_image",
    "max_object_count",
    "review",
    "label",
)
# A camera starts another numbered directory, such as DCIM/101RECNX, when the current directory is full.
_CARD_DIRECTORIES = re.compile(
    r"(^|/)(DCIM(/\d{3}\w{5})?|\d{3}(RECNX|EK\d{3}|MEDIA|_BTCF))$", flags=re.IGNORECASE
)


@dataclass(frozen=True, slots=True)
class Event:
    """Consecutive images of one camera. An image without a capture time is a separate event."""

    event_id: str
    rows: Sequence[dict[str, str]]  # rows of results.csv, in chronological order

    def to_row(self) -> dict[str, str]:
        """Return the row of events.csv."""
        # An edited mask overrides the score, so `found` takes precedence.
        best_row = max(self.rows, key=lambda row: (row["found"] == "true", float(row["score"])))
        return {
            "event": self.event_id,
            "camera": best_row["camera"],
            "start": self.rows[0]["taken_at"],
            "end": self.rows[-1]["taken_at"],
            "image_count": str(len(self.rows)),
            "found": best_row["found"],
            "score": best_row["score"],
            "best_image": best_row["image"],
            "max_object_count": str(max(int(row.get("object_count") or 0) for row in self.rows)),
        }


@lru_cache(maxsize=1024)
def get_camera_name(relative_directory: str, absolute_directory: str) -> str:
    """Return the `camera` cell for the images of a directory, without the card's DCIM directories.

    It is `relative_directory`, the path below the source, or the source's name if that path is empty.
    """
    absolute_path = PurePath(absolute_directory)
    camera_path = PurePath(_CARD_DIRECTORIES.sub("", absolute_path.as_posix()))
    parts = PurePosixPath(relative_directory).parts
    part_count = max(0, len(parts) - len(absolute_path.parts) + len(camera_path.parts))
    name = "/".join(parts[:part_count]) or camera_path.name
    return escape_csv_cell(name or ".", is_path=True)


def group_events(rows: Iterable[dict[str, str]], gap_seconds: float) -> list[Event]:
    """Group `rows` by `camera`, and start an event after each interval longer than `gap_seconds`.

    An event's ID is its camera and start time, so adding other events does not change it.
    """
    rows_by_camera = defaultdict(list)
    for row in rows:
        rows_by_camera[row["camera"]].append(row)
    events = []
    for camera, camera_rows in sorted(rows_by_camera.items()):
        dated_rows = [row for row in camera_rows if row["taken_at"]]
        event_rows: list[dict[str, str]] = []
        previous_time = None
        for time, row in sorted(zip(_parse_times(dated_rows), dated_rows, strict=True), key=itemgetter(0)):
            if previous_time is None or (time - previous_time).total_seconds() > gap_seconds:
                event_rows = []
                events.append(Event(f"{camera}/{row['taken_at']}", event_rows))
            event_rows.append(row)
            previous_time = time
        events += [Event(row["image"], [row]) for row in camera_rows if not row["taken_at"]]
    return events


def _parse_times(rows: Sequence[Mapping[str, str]]) -> list[datetime]:
    """Return comparable capture times. UTC offsets are ignored unless every row has one."""
    times = [datetime.fromisoformat(row["taken_at"]) for row in rows]
    return times if all(time.tzinfo for time in times) else [time.replace(tzinfo=None) for time in times]
