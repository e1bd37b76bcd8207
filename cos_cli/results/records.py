"""Typed results of one input, and their conversion to and from the cells of a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from cos_cli.text import escape_csv_cell

_BOX_COLUMNS = ("x0", "y0", "x1", "y1")


class MaskOrigin(StrEnum):
    MODEL = "model"
    EDITED = "edited"  # the user changed its pixels
    ZEROED = "zeroed"  # version 0.1.0 saved zeros, because the score was below the threshold


@dataclass(frozen=True, slots=True)
class SegmentationRecord:
    """The result of `cos segment` for one image. The last two fields are stored only in the journal."""

    found: bool
    score: float  # the presence score, in [0, 1]
    area: float  # the foreground fraction of the image
    box: tuple[int, int, int, int] | None  # (x0, y0, x1, y1) in pixels; x1 and y1 are exclusive
    taken_at: str | None  # the capture time, in ISO 8601
    object_count: int | None = None  # None if the mask of a version 0.1.0 result is unreadable
    mask_origin: MaskOrigin = MaskOrigin.MODEL
    mask_crc32: str = ""  # of the pixels; distinguishes an edited mask from a re-encoded mask

    def to_row(self) -> dict[str, str]:
        return {
            "found": "true" if self.found else "false",
            "score": f"{self.score:.4f}",
            "area": f"{self.area:.6f}",
            **dict(zip(_BOX_COLUMNS, map(str, self.box or ("",) * 4), strict=True)),
            "taken_at": self.taken_at or "",
            "object_count": "" if self.object_count is None else str(self.object_count),
            "mask_origin": self.mask_origin,
            "mask_crc32": self.mask_crc32,
        }

    @classmethod
    def from_row(cls, row: Mapping[str, str]) -> Self:
        found = row["found"] == "true"
        legacy_origin = MaskOrigin.MODEL if found else MaskOrigin.ZEROED
        return cls(
            found=found,
            score=float(row["score"]),
            area=float(row["area"]),
            box=(int(row["x0"]), int(row["y0"]), int(row["x1"]), int(row["y1"])) if row["x0"] else None,
            taken_at=row["taken_at"] or None,
            object_count=int(row["object_count"]) if row.get("object_count") else None,
            mask_origin=MaskOrigin(row.get("mask_origin", legacy_origin)),
            mask_crc32=row.get("mask_crc32", ""),
        )


@dataclass(frozen=True, slots=True)
class MapRecord:
    """The result of `cos depth` or `cos infrared` for one image."""

    model: str
    taken_at: str | None

    def to_row(self) -> dict[str, str]:
        return {"model": escape_csv_cell(self.model), "taken_at": self.taken_at or ""}

    @classmethod
    def from_row(cls, row: Mapping[str, str]) -> Self:
        return cls(row["model"].removeprefix("'"), row["taken_at"] or None)


@dataclass(frozen=True, slots=True)
class PolarizationRecord:
    """The result of `cos polarization` for one scene."""

    input_type: str  # "mosaic" or "angles"
    mean_dolp: float

    def to_row(self) -> dict[str, str]:
        return {"input": self.input_type, "mean_dolp": f"{self.mean_dolp:.4f}"}

    @classmethod
    def from_row(cls, row: Mapping[str, str]) -> Self:
        return cls(row["input"], float(row["mean_dolp"]))
