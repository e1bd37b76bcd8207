"""Groups the images of a dataset by object size, subdirectory, COD10K class or user-supplied attributes."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.evaluation.csv_input import BOOLEAN_VALUES, get_image_key, read_csv_rows
from cos_cli.evaluation.planning import Dataset
from cos_cli.evaluation.results import ScoredImage

_SIZE_BOUNDS = (0.02, 0.1, 0.25)
_SIZE_GROUPS = ("under 2%", "2-10%", "10-25%", "25% or more", "empty")
_COD10K_NAME = re.compile(r"(?:^|/)COD10K-\w+-\d+-(?P<superclass>\w+)-\d+-(?P<class>[^/]+)-\d+[^/]*$", re.I)
_UNKNOWN_GROUP = "(unknown)"


@dataclass(frozen=True)
class Grouping:
    name: str
    get_groups: Callable[[ScoredImage], list[str]]
    """Returns the groups that contain an image. Boolean attributes can overlap."""
    group_order: Sequence[str] = ()
    """Groups that are not listed follow in alphabetical order."""


def plan_groupings(requests: Sequence[str | Path], datasets: Sequence[Dataset]) -> dict[str, list[Grouping]]:
    """Return the groupings by dataset name, for `requests`, the values of `--by`.

    Raises:
        CosError: A request is invalid or applies to none of `datasets`.
    """
    groupings: dict[str, list[Grouping]] = {dataset.name: [] for dataset in datasets}
    for request in dict.fromkeys(map(str, requests)):
        planned = {dataset.name: _build_groupings(request, dataset) for dataset in datasets}
        if not any(planned.values()):
            cause = "the file lists no attribute of any mask. Names are paths relative to the mask directory"
            if request == "subdirectory":
                cause = "no mask is in a subdirectory of its dataset"
            elif request in _COD10K_NAME.groupindex:
                cause = "no mask has a name such as COD10K-CAM-1-Aquatic-1-BatFish-2.png"
            raise CosError(f"Cannot group --by {request}: {cause}.")
        for name, dataset_groupings in planned.items():
            groupings[name] += dataset_groupings
    for dataset_groupings in groupings.values():
        names = [grouping.name for grouping in dataset_groupings]
        if len(set(names)) < len(names):
            raise CosError(f"--by gives duplicate breakdown names: {names}. Rename the CSV column.")
    return groupings


def _build_groupings(request: str, dataset: Dataset) -> list[Grouping]:
    if request == "size":
        return [Grouping(request, _get_size_groups, _SIZE_GROUPS)]
    if request == "subdirectory":
        is_applicable = any("/" in name for name in dataset.masks)
        return [Grouping(request, lambda image: [image.subdirectory or "."])] * is_applicable
    if request in _COD10K_NAME.groupindex:
        is_applicable = any(map(_COD10K_NAME.search, dataset.masks))
        return [Grouping(request, partial(_get_cod10k_groups, request))] * is_applicable
    if not request.lower().endswith(".csv"):
        raise CosError(f"--by must be size, subdirectory, class, superclass or a .csv file, not {request!r}.")
    return _read_attribute_groupings(Path(request), dataset)


def _get_size_groups(image: ScoredImage) -> list[str]:
    return [_SIZE_GROUPS[bisect_right(_SIZE_BOUNDS, image.area) if image.has_object else -1]]


def _get_cod10k_groups(field: str, image: ScoredImage) -> list[str]:
    match = _COD10K_NAME.search(image.name)
    return [match[field] if match else _UNKNOWN_GROUP]


def _read_attribute_groupings(path: Path, dataset: Dataset) -> list[Grouping]:
    """Return a grouping per categorical column of `path`, and a single grouping for all boolean columns."""
    rows = read_csv_rows(path, ["image"])
    mask_keys, rows_by_key = set(map(get_image_key, dataset.masks)), {}
    for row in rows:
        key = get_image_key(row["image"])
        if key in mask_keys and row.get("dataset", "").casefold() in ("", dataset.name.casefold()):
            if key in rows_by_key:
                raise CosError(f"{path} lists {row['image']} twice. Remove a row or add a `dataset` column.")
            rows_by_key[key] = row
    if not rows_by_key:
        return []
    columns = [column for column in rows[0] if column not in ("image", "dataset", "")]
    boolean_columns = [
        column
        for column in columns
        if all(row[column].lower() in BOOLEAN_VALUES for row in rows if row[column])
    ]

    def get_categories(column: str, image: ScoredImage) -> list[str]:
        return [rows_by_key.get(get_image_key(image.name), {}).get(column) or _UNKNOWN_GROUP]

    def get_attributes(image: ScoredImage) -> list[str]:
        if (row := rows_by_key.get(get_image_key(image.name))) is None:
            return [_UNKNOWN_GROUP]
        return [column for column in boolean_columns if BOOLEAN_VALUES.get(row[column].lower())] or ["(none)"]

    return [Grouping(path.stem, get_attributes, boolean_columns)] * bool(boolean_columns) + [
        Grouping(column, partial(get_categories, column))
        for column in columns
        if column not in boolean_columns
    ]
