"""The format-independent description of a source that `prepare_dataset` consumes."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cos_cli.errors import CosError
from cos_cli.text import format_truncated_list

# Takes the image's displayed (width, height) and `SourceSample.ignores_exif`. Returns an (H, W) bool mask,
# which has the size that the annotation declares, if it declares a size.
type Rasterizer = Callable[[tuple[int, int], bool], np.ndarray]

DIRECTORY_LAYOUT = "folders"  # the manifest's `layout` value for a source with mask files
_SPLIT_ALIASES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


@dataclass(frozen=True)
class SourceSample:
    name: str  # relative path without an extension, unique within `part`
    image: Path
    origin: Path  # the image, or the annotation file that embeds it
    part: str = ""  # the source's subdivision, such as "train"
    maps: dict[str, Path] = field(default_factory=dict)  # keyed by directory role
    rasterize: Rasterizer | None = None  # takes precedence over maps["masks"]
    annotation_digest: str = ""  # identifies the input of `rasterize`
    ignores_exif: bool = False  # the mask is known to be drawn on the stored pixels
    label: str | None = None  # the foreground classes of maps["masks"], in the format of `read_mask`

    @property
    def is_labeled(self) -> bool:
        return self.rasterize is not None or "masks" in self.maps


@dataclass
class Source:
    layout: str
    samples: list[SourceSample] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)  # an error message per unusable file


def parse_split_name(text: str) -> str | None:
    """Return `train`, `val` or `test` for a `text` such as `instances_val2017` or `TrainDataset`."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)]
    splits = {_SPLIT_ALIASES.get(word, word) for word in words} & {"train", "val", "test"}
    return splits.pop() if len(splits) == 1 else None


def build_part_names(names: list[str]) -> list[str]:
    """Return an output directory for each of `names`: its split if that is unique, or else the name."""
    if len(names) == 1:
        return [""]
    splits = [parse_split_name(name) for name in names]
    return [
        split if split and splits.count(split) == 1 else name
        for name, split in zip(names, splits, strict=True)
    ]


def validate_labels(labels: Collection[str], known_labels: Collection[str]) -> None:
    """Raise CosError if any of `labels` is not in `known_labels`."""
    if unknown := sorted(set(labels) - set(known_labels)):
        raise CosError(
            f"Unknown --label: {', '.join(unknown)}. "
            f"The source has: {format_truncated_list(sorted(known_labels), 30, inline=True)}."
        )
