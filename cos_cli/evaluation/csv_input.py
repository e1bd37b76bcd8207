"""Reads CSV files that have one row per image."""

import csv
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from cos_cli.errors import CosError
from cos_cli.files.discovery import MAP_SUFFIXES
from cos_cli.files.pairing import MASK_STEM_SUFFIX, normalize_name

BOOLEAN_VALUES = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_csv_rows(path: Path, required_columns: Sequence[str]) -> list[dict[str, str]]:
    """Return the non-blank rows of `path`, with stripped cells. Raise CosError if the file is malformed."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = [[cell.strip() for cell in line] for line in csv.reader(file, strict=True)]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise CosError(f"Cannot read {path} as a UTF-8 CSV file: {error}") from error
    header, *rows = [line for line in lines if any(line)] or [[]]
    if missing_columns := [column for column in required_columns if column not in header]:
        raise CosError(f"{path} has no column {missing_columns[0]!r}. Its columns are {header}.")
    if len(set(header)) < len(header):
        raise CosError(f"{path} has duplicate column names: {header}.")
    for row in rows:
        if len(row) != len(header):
            raise CosError(f"{path} has {len(header)} columns, but this row has {len(row)}: {row}.")
    return [dict(zip(header, row, strict=True)) for row in rows]


def get_image_key(name: str) -> str:
    """Return the relative path `name`, normalized and without its image extension and mask suffix."""
    path = PurePosixPath(name.replace("\\", "/"))
    while path.suffix.lower() in MAP_SUFFIXES:
        path = path.with_suffix("")
    return MASK_STEM_SUFFIX.sub("", normalize_name(path))
