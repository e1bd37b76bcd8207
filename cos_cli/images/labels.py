"""Mask classes: their selection by the `label` parameter, and their comparison across masks."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from cos_cli.images.binarization import COLOR_TOLERANCE
from cos_cli.images.decoding import ImageError
from cos_cli.text import format_truncated_list

type Color = tuple[int, ...]  # (red, green, blue), each from 0 to 255
type MaskClass = int | Color

ALL_CLASSES = "all"
_CLASS_NAMES_FILE = "class_names.txt"  # LabelMe: one name per line, and the line index is the id.
_LABEL_MAP_FILE = "labelmap.txt"  # CVAT: one `name:red,green,blue::` per line.


class LabelRequiredError(ImageError):
    """A mask contains several classes, and no label selects among them."""


def format_color(color: Color) -> str:
    return "#" + bytes(color).hex()


def resolve_label(label: int | str, mask_path: Path | None) -> list[int | Color]:
    """Return the id or color of each comma-separated entry of `label`.

    An entry is an integer id, a color as `#rrggbb`, or a class name that is defined in the nearest
    `class_names.txt` or `labelmap.txt` in a parent directory of `mask_path`.
    """
    return [_resolve_entry(entry.strip(), mask_path) for entry in str(label).split(",")]


def _resolve_entry(entry: str, mask_path: Path | None) -> int | Color:
    if entry.isdecimal():
        return int(entry)
    if re.fullmatch(r"#[0-9a-fA-F]{6}", entry):
        return tuple(bytes.fromhex(entry[1:]))
    for directory in mask_path.absolute().parents if mask_path else ():
        for path in (directory / _CLASS_NAMES_FILE, directory / _LABEL_MAP_FILE):
            if path.is_file():
                classes = _read_class_names(path)
                if entry.casefold() not in classes:
                    names = format_truncated_list(list(classes), 30, inline=True) or "no classes"
                    raise ImageError(f"label {entry!r} is not in {path}, which defines {names}")
                return classes[entry.casefold()]
    raise ImageError(
        f"label {entry!r} is not a class id or a #rrggbb color, "
        f"and no {_CLASS_NAMES_FILE} or {_LABEL_MAP_FILE} defines class names"
    )


def _read_class_names(path: Path) -> dict[str, int | Color]:
    lines = path.read_text("utf-8-sig").casefold().splitlines()
    if path.name == _CLASS_NAMES_FILE:
        return {line.strip(): index for index, line in enumerate(lines) if line.strip()}
    matches = (re.match(r"([^#:][^:]*):(\d+),(\d+),(\d+)", line) for line in lines)
    return {match[1].strip(): tuple(map(int, match.groups()[1:])) for match in matches if match}


def find_class_conflict[Key](
    classes_by_mask: Mapping[Key, Sequence[MaskClass]],
) -> tuple[list[Key], str] | None:
    """If `classes_by_mask` has several classes, return the key of a mask per class and an error message."""
    examples: dict[MaskClass, Key] = {}
    for key, classes in classes_by_mask.items():
        for mask_class in classes:
            if not any(_is_same_class(mask_class, known_class) for known_class in examples):
                examples[mask_class] = key
    ids = sorted(value for value in examples if isinstance(value, int))
    colors = [format_color(value) for value in examples if isinstance(value, tuple)]
    # An id and a color may encode the same class, so each encoding is counted separately.
    if len(ids) < 2 and len(colors) < 2:
        return None
    return list(dict.fromkeys(examples.values())), (
        f"the masks contain {len(examples)} classes ({format_truncated_list([*ids, *colors], inline=True)}); "
        f"select the foreground with --label, or merge the classes with --label {ALL_CLASSES}"
    )


def _is_same_class(first: MaskClass, second: MaskClass) -> bool:
    if isinstance(first, tuple) and isinstance(second, tuple):
        return all(abs(left - right) <= COLOR_TOLERANCE for left, right in zip(first, second, strict=True))
    return first == second
