"""Grouping input files into sets of polarizer views, by the angles in their paths."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

_NUMBER_PATTERNS = [
    re.compile(rf"(?:(?<![^_/])-)?(?<!\d){digits}", re.ASCII) for digits in (r"\d+", r"\d+\.\d+")
]
_UNIT_SUFFIX = re.compile(r"(?i)^[_ -]?(deg(rees?)?|°)(?![a-z])")
_ANGLE_PREFIX = re.compile(r"(?i)(?<![a-z])(angle|deg(rees?)?|theta)[_ =-]?$")
_COUNTER_PREFIX = re.compile(r"(?i)(frames?|seq(uence)?|index|idx)[_ -]?$")
_MIN_ANGLE_STEP = 5


@dataclass(frozen=True)
class ViewSet:
    """The views of a scene."""

    name: Path  # relative, with the angle removed
    view_names: tuple[str, ...]  # by ascending number
    angles: tuple[float, ...]
    has_named_angles: bool  # whether the numbers in the names are the angles
    is_inferred: bool  # whether only the pattern of the numbers indicates that they are angles


@dataclass
class _Series:
    """The names that consist of `prefix`, a number and `suffix`."""

    prefix: str
    suffix: str
    names: dict[str, str] = field(default_factory=dict)  # name -> text of its number

    @property
    def numbers(self) -> list[float]:
        return sorted(map(float, self.names.values()))

    @property
    def has_unit(self) -> bool:
        return bool(_UNIT_SUFFIX.match(self.suffix) or _ANGLE_PREFIX.search(self.prefix))

    @property
    def has_counter_format(self) -> bool:
        is_padded = any(len(text) > 3 and text.isdecimal() for text in self.names.values())
        return is_padded or bool(_COUNTER_PREFIX.search(self.prefix))

    @property
    def could_be_angles(self) -> bool:
        numbers = self.numbers
        return len(numbers) > 1 and numbers[-1] <= 360 and bool(np.diff(numbers).min() >= _MIN_ANGLE_STEP)

    @property
    def is_angle_pattern(self) -> bool:
        """Whether the numbers are multiples of 45, or divide a half or a full rotation evenly."""
        numbers = self.numbers
        if len(numbers) < 3 or not self.could_be_angles:
            return False
        steps = np.diff(numbers)
        spans = {round(steps[0] * count) for count in (len(numbers), len(numbers) - 1)}
        is_even = np.allclose(steps, steps[0]) and bool(spans & {180, 360})
        return is_even or all(number % 45 == 0 for number in numbers)


def group_views(
    names: Sequence[str], root: Path, are_views: bool, angles: Sequence[float] | None
) -> tuple[list[ViewSet], set[str]]:
    """Find the sets of names that differ only in a polarizer angle.

    Args:
        names: Relative POSIX paths.
        root: The directory that `names` are relative to. It names a scene that has no other name.
        are_views: Whether the user declared that all files are views.
        angles: The angles that the user declared. A series of the same length receives them in the order
            of its numbers, unless those numbers are the angles themselves.

    Returns:
        The view sets, and the remaining names whose numbers could be either angles or frame indices.
    """
    view_sets, ungrouped_names = [], set(names)
    ambiguous_names: set[str] = set()
    scene_names: set[Path] = set()

    def rank_series(series: _Series) -> tuple[int, ...]:
        matches = angles is not None and series.numbers == sorted(angles)
        evidence = matches, series.has_unit, series.is_angle_pattern, series.could_be_angles
        return *evidence, len(series.prefix), len(series.names)

    for series in sorted(_find_series(names), key=rank_series, reverse=True):
        if not ungrouped_names.issuperset(series.names):
            continue
        set_angles = _resolve_angles(series, are_views, angles)
        if set_angles is None:
            if series.could_be_angles or series.has_unit:
                ambiguous_names.update(series.names)
            continue
        view_names = tuple(sorted(series.names, key=lambda name: float(series.names[name])))
        scene_name = _build_scene_name(series, root)
        if scene_name in scene_names or scene_name.as_posix() in ungrouped_names:
            scene_name = Path(view_names[0])
        scene_names.add(scene_name)
        ungrouped_names.difference_update(view_names)
        has_named_angles, is_inferred = list(set_angles) == series.numbers, not (are_views or series.has_unit)
        view_sets.append(ViewSet(scene_name, view_names, set_angles, has_named_angles, is_inferred))
    return view_sets, ambiguous_names & ungrouped_names


def _find_series(names: Sequence[str]) -> Iterator[_Series]:
    members: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        for pattern in _NUMBER_PATTERNS:
            for match in pattern.finditer(name):
                members[name[: match.start()], name[match.end() :]][name] = match[0]
    return (_Series(prefix, suffix, numbers) for (prefix, suffix), numbers in members.items())


def _resolve_angles(
    series: _Series, are_views: bool, declared_angles: Sequence[float] | None
) -> tuple[float, ...] | None:
    """Return the angles of `series` in the order of its numbers, or None if it is not a set of views."""
    numbers = series.numbers
    if declared_angles is not None:
        if numbers == sorted(declared_angles):
            return tuple(numbers)
        return tuple(declared_angles) if len(numbers) == len(declared_angles) else None
    if are_views:
        is_view_set = series.could_be_angles
    else:
        is_view_set = series.is_angle_pattern and not series.has_counter_format
    return tuple(numbers) if is_view_set or (series.has_unit and len(numbers) > 1) else None


def _build_scene_name(series: _Series, root: Path) -> Path:
    """Remove the angle: `pond_45_raw.tif` becomes `pond_raw.tif`, and `pond/45.tif` becomes `pond.tif`."""
    extension = Path("_" + series.suffix).suffix
    prefix, suffix = series.prefix.rstrip("_- ."), _UNIT_SUFFIX.sub("", series.suffix.removesuffix(extension))
    stem = prefix + (suffix.lstrip("_- .") if prefix.endswith("/") or not prefix else suffix)
    return Path((stem.strip("/") or root.name or "scene") + extension)
