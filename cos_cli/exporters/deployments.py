"""Reading and validation of the `--deployments` table."""

import csv
import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path, PurePosixPath

from cos_cli.errors import CosError
from cos_cli.text import escape_csv_cell

_REQUIRED_COLUMNS = ("deploymentID", "latitude", "longitude", "deploymentStart", "deploymentEnd")
_MISSING_VALUES = ("", "NA", "NaN", "nan")  # as Camtrap DP defines them
_FEATURE_TYPES = (
    *("roadPaved", "roadDirt", "trailHiking", "trailGame", "roadUnderpass", "roadOverpass", "roadBridge"),
    *("culvert", "burrow", "nestSite", "carcass", "waterSource", "fruitingTree"),
)


@dataclass(frozen=True)
class Deployment:
    directory: PurePosixPath  # contains the images; relative to the source
    start: datetime  # its UTC offset is that of the camera's clock
    end: datetime
    row: dict[str, str]  # the cells of the package's deployments.csv

    def localize_time(self, capture_time: str) -> datetime:
        """Parse `capture_time`. If it has no UTC offset, it takes the offset of `start`."""
        time = datetime.fromisoformat(capture_time).replace(microsecond=0)
        return time if time.tzinfo else time.replace(tzinfo=self.start.tzinfo)

    def contains_time(self, capture_time: str) -> bool:
        return self.start <= self.localize_time(capture_time) <= self.end


def _parse_number(number_type: type[int] | type[float], minimum: float, maximum: float, text: str) -> str:
    try:
        value = number_type(text)
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and minimum <= value <= maximum):
        raise ValueError(f"{'an integer' if number_type is int else 'a number'} from {minimum} to {maximum}")
    return str(value)


def _parse_time(text: str) -> str:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = None
    if time is None or time.tzinfo is None:
        raise ValueError("a time with a UTC offset, such as 2025-05-17T09:00:00+02:00")
    return time.isoformat(timespec="seconds")


def _parse_choice(choices: tuple[str, ...], text: str) -> str:
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    raise ValueError(f"one of {', '.join(choices)}")


# The columns of Camtrap DP's deployments table, in order. A parser's ValueError names the expected value.
DEPLOYMENT_PARSERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("deploymentID", "locationID", "locationName"), escape_csv_cell),
    "latitude": partial(_parse_number, float, -90, 90),
    "longitude": partial(_parse_number, float, -180, 180),
    "coordinateUncertainty": partial(_parse_number, int, 1, math.inf),
    **dict.fromkeys(("deploymentStart", "deploymentEnd"), _parse_time),
    **dict.fromkeys(("setupBy", "cameraID", "cameraModel"), escape_csv_cell),
    "cameraDelay": partial(_parse_number, int, 0, math.inf),
    **dict.fromkeys(("cameraHeight", "cameraDepth"), partial(_parse_number, float, 0, math.inf)),
    "cameraTilt": partial(_parse_number, int, -90, 90),
    "cameraHeading": partial(_parse_number, int, 0, 360),
    "detectionDistance": partial(_parse_number, float, 0, math.inf),
    **dict.fromkeys(("timestampIssues", "baitUse"), partial(_parse_choice, ("true", "false"))),
    "featureType": partial(_parse_choice, _FEATURE_TYPES),
    **dict.fromkeys(("habitat", "deploymentGroups", "deploymentTags", "deploymentComments"), escape_csv_cell),
}


def read_deployments(path: Path) -> list[Deployment]:
    """Return the rows of the CSV file `path`. Raise CosError for an invalid column or cell."""
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file, restval="", skipinitialspace=True)
            columns, rows = reader.fieldnames or (), [(reader.line_num, row) for row in reader]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise CosError(f"Cannot read --deployments {path} as a UTF-8 CSV file: {error}") from error
    if missing_columns := [column for column in _REQUIRED_COLUMNS if column not in columns]:
        raise CosError(f"{path} lacks the comma-separated columns {', '.join(missing_columns)}.")
    if unknown_columns := [name for name in columns if name not in (*DEPLOYMENT_PARSERS, "directory", "")]:
        raise CosError(f"{path} has columns that Camtrap DP does not define: {', '.join(unknown_columns)}.")
    deployments: dict[str, Deployment] = {}
    for line_number, row in rows:
        if not any(row.values()):
            continue
        location = f"{path}, line {line_number}"
        if None in row:
            raise CosError(f"{location} has more cells than the header.")
        deployment = _parse_deployment({column: text.strip() for column, text in row.items()}, location)
        if deployments.setdefault(deployment.row["deploymentID"], deployment) is not deployment:
            raise CosError(f"{location}: deploymentID {row['deploymentID']!r} is not unique.")
    return list(deployments.values())


def _parse_deployment(row: dict[str, str], location: str) -> Deployment:
    cells = {}
    for column, parse_cell in DEPLOYMENT_PARSERS.items():
        if (text := row.get(column, "")) not in _MISSING_VALUES:
            try:
                cells[column] = parse_cell(text)
            except ValueError as error:
                raise CosError(f"{location}: {column} is {text!r}; expected {error}.") from error
        elif column in _REQUIRED_COLUMNS:
            raise CosError(f"{location}: {column} has no value.")
    start, end = (datetime.fromisoformat(cells[column]) for column in ("deploymentStart", "deploymentEnd"))
    if end < start:
        raise CosError(f"{location}: deploymentEnd {end} is before deploymentStart {start}.")
    directory = (row.get("directory") or row["deploymentID"]).replace("\\", "/")
    return Deployment(PurePosixPath(directory), start, end, cells)
