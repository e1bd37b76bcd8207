"""Pairing files across directories by relative path and stem, and deriving output names."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePath

MASK_STEM_SUFFIX = re.compile(r"(?<=.)[_-](mask|gt)$", re.IGNORECASE)


@dataclass
class Pairing:
    matched: dict[Path, Path] = field(default_factory=dict)  # Each file with its candidate
    missing: list[Path] = field(default_factory=list)  # Files without a candidate
    ambiguous: dict[Path, list[Path]] = field(default_factory=dict)  # Files with tied candidates
    unused: list[Path] = field(default_factory=list)  # Candidates that match no file


def pair_files(
    files: Iterable[Path], root: Path, candidates: Iterable[Path], candidate_root: Path
) -> Pairing:
    """Pair `files`, under `root`, with the `candidates` that have the same stem under `candidate_root`.

    Suffix and letter case only break ties. For `a.jpg`, `a.jpg.png` takes precedence over `a.png`.
    """
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for candidate in candidates:
        by_stem[normalize_name(candidate.relative_to(candidate_root).with_suffix(""))].append(candidate)
    pairing, used = Pairing(), set()
    for file in files:
        name = file.relative_to(root)
        stem = name if normalize_name(name) in by_stem else name.with_suffix("")
        matches = by_stem.get(normalize_name(stem), [])
        if len(matches) > 1:
            same_case = [match for match in matches if match.with_suffix("") == candidate_root / stem]
            matches = [match for match in same_case if match.name == name.name] or same_case or matches
        used.update(matches)
        if len(matches) == 1:
            pairing.matched[file] = matches[0]
        elif matches:
            pairing.ambiguous[file] = matches
        else:
            pairing.missing.append(file)
    pairing.unused = sorted(
        candidate for matches in by_stem.values() for candidate in matches if candidate not in used
    )
    return pairing


def pair_ignoring_suffix(
    stem_suffix: re.Pattern[str],
    files: Iterable[Path],
    root: Path,
    candidates: Iterable[Path],
    candidate_root: Path,
) -> Pairing:
    """Apply `pair_files`, then pair the remainder with `stem_suffix`, such as `_mask`, removed."""
    pairing = pair_files(files, root, candidates, candidate_root)
    # A file's full stem is tried first, so that `forest_edge.jpg` is paired with `forest_edge_mask.png`.
    for file_stem_suffix in None, MASK_STEM_SUFFIX:
        file_index, candidate_index = (
            _index_by_base_name(pairing.missing, file_stem_suffix),
            _index_by_base_name(pairing.unused, stem_suffix),
        )
        for file, candidate in pair_files(file_index, root, candidate_index, candidate_root).matched.items():
            pairing.matched[file_index[file]] = candidate_index[candidate]
        pairing.missing = [file for file in pairing.missing if file not in pairing.matched]
        pairing.unused = sorted(set(pairing.unused) - set(pairing.matched.values()))
    return pairing


def _index_by_base_name(paths: list[Path], stem_suffix: re.Pattern[str] | None) -> dict[Path, Path]:
    """Map each of `paths`, with `stem_suffix` removed from its stem, to the original path."""
    return {path.with_stem(stem_suffix.sub("", path.stem)) if stem_suffix else path: path for path in paths}


def get_output_stems(names: Iterable[Path]) -> dict[Path, str]:
    """Map each of `names`, distinct relative paths, to the path to which an output appends its suffix.

    `site/a.jpg` maps to `site/a`. Names whose stems collide, ignoring case, retain their suffixes, as
    `a.jpg` and `a.tif` do.
    """
    stems = {name: name.with_suffix("") for name in names}
    while True:
        counts = Counter(map(normalize_name, stems.values()))
        colliding = [
            name for name, stem in stems.items() if counts[normalize_name(stem)] > 1 and stem != name
        ]
        if not colliding:
            return {name: stem.as_posix() for name, stem in stems.items()}
        stems.update({name: name for name in colliding})


def normalize_name(path: PurePath | str) -> str:
    """Return `path` casefolded and in NFC for comparison, because macOS stores names in NFD."""
    return unicodedata.normalize("NFC", path if isinstance(path, str) else path.as_posix()).casefold()
