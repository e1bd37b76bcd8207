"""Dataset-level validation of multi-class masks, in which an id or a color identifies each class."""

from collections.abc import Sequence
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.images.decoding import ImageError
from cos_cli.images.labels import ALL_CLASSES, MaskClass, find_class_conflict, resolve_label
from cos_cli.images.masks import decode_mask, read_mask
from cos_cli.parallel import map_files

type Labels = int | str | Sequence[int | str]


def normalize_labels(labels: Labels) -> list[str]:
    """Return `labels`, which is a single label or a sequence of labels, as a list of strings."""
    return [str(label) for label in ([labels] if isinstance(labels, int | str) else labels)]


def join_labels(labels: Sequence[str]) -> str | None:
    """Return `labels` in the format of the `label` parameter of `read_mask`."""
    return ",".join(sorted(labels)) or None


def validate_single_class(mask_paths: Sequence[Path]) -> None:
    """Raise CosError if `mask_paths` contain several classes, within a mask or across masks."""

    def read_classes(path: Path) -> Sequence[MaskClass]:
        try:
            return decode_mask(path, ALL_CLASSES).classes
        except ImageError:
            return ()  # The conversion reports the error for this sample.

    classes = map_files(read_classes, mask_paths, "Reading masks")
    if conflict := find_class_conflict(dict(zip(mask_paths, classes, strict=True))):
        example_paths, message = conflict
        raise CosError(f"{example_paths[0].parent}: {message}.")


def validate_mask_label(mask_paths: Sequence[Path], label: str) -> None:
    """Raise CosError unless `label` is valid and selects foreground in at least one of `mask_paths`."""
    if not mask_paths:
        raise CosError(f"--label {label} requires masks or annotations, and none were found.")
    if label == ALL_CLASSES:
        return
    resolve_label(label, mask_paths[0])
    message = f"No mask contains --label {label}."
    for path in mask_paths:
        try:
            if read_mask(path, label).any():
                return
        except ImageError as error:
            message = f"No mask contains --label {label}. {error}"
    raise CosError(message)
