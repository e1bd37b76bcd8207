"""Reconciliation of a new plan with the files of the previous run.

Without `force`, a prepared image is never replaced or deleted, because it may be the only intact copy.
Neither is any file whose content differs from its recorded digest.
"""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from cos_cli.datasets.annotations.rasterization import rasterize_empty_mask
from cos_cli.datasets.annotations.types import SourceSample
from cos_cli.datasets.manifest import ESTIMATED_ROLES, Manifest, ManifestEntry, ManifestFile
from cos_cli.datasets.planning import SamplePlan
from cos_cli.errors import CosError
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.runner.results_csv import CSV_NAME
from cos_cli.text import format_truncated_list

logger = logging.getLogger(__name__)

FORCE_HINT = "Choose another output directory, or add --force to rebuild this one and discard any edits."
_IMAGE_CHANGED = (
    "the source image is damaged or was replaced; the prepared copy is kept unless you add --force"
)
_ANNOTATION_MISSING = "the annotation is missing; the prepared mask is kept unless you add --force"


def match_previous_entries(plans: Sequence[SamplePlan], previous: Manifest) -> list[ManifestEntry]:
    """Set `SamplePlan.previous` by image digest, and return the entries of `previous` without a match.

    Among identical images, an entry with the same name takes precedence.
    """
    unmatched: dict[str, dict[tuple[str, str], ManifestEntry]] = defaultdict(dict)
    for entry in previous.samples:
        unmatched[entry.files["images"].made_from][entry.part, entry.name] = entry
    for plan in plans:
        plan.previous = unmatched[plan.files["images"].made_from].pop(
            (plan.entry.part, plan.entry.name), None
        )
    for plan in plans:
        if plan.previous is None and (entries := unmatched[plan.files["images"].made_from]):
            plan.previous = entries.pop(next(iter(entries)))
    return [entry for entries in unmatched.values() for entry in entries.values()]


def retain_prepared_copies(
    plans: Sequence[SamplePlan], unmatched: Sequence[ManifestEntry], output: Path
) -> list[SamplePlan]:
    """Return `plans`, extended to keep every prepared file whose source is missing, damaged or replaced.

    Args:
        unmatched: The previous entries that have a prepared image but no source image with the same digest.
    """
    plan_by_key = {(plan.entry.part, plan.entry.name): plan for plan in plans}
    missing_names = []
    for entry in unmatched:
        displaced = plan_by_key.get((entry.part, entry.name))
        if displaced and displaced.previous:
            raise CosError(
                f"{displaced.sample.origin} was prepared as '{displaced.previous.name}', and would now "
                f"replace the prepared image '{entry.name}'. {FORCE_HINT}"
            )
        plan_by_key[entry.part, entry.name] = plan = _plan_retained_sample(entry, output)
        if displaced:
            plan.entry.source, plan.entry.error = displaced.entry.source, _IMAGE_CHANGED
        else:
            missing_names.append(entry.name)
    for key, plan in plan_by_key.items():
        if plan.previous is None or plan.is_retained:
            continue
        copies = _list_source_copies(plan.previous, output)
        if plan.sample.rasterize is rasterize_empty_mask and "masks" in copies and not plan.previous.empty:
            plan.files["masks"], plan.entry.error = copies["masks"], _ANNOTATION_MISSING
        if copies.keys() - plan.files.keys():
            plan.files = copies | plan.files
            missing_names.append(key[1])
    if missing_names:
        logger.warning(
            "Kept the prepared files of %d images whose source files are missing or unusable: %s. "
            "--force removes them.",
            len(missing_names),
            format_truncated_list(missing_names, 5, inline=True),
        )
    return list(plan_by_key.values())


def relocate_previous_files(
    plans: Sequence[SamplePlan], previous: Manifest | None, output: Path, force: bool
) -> None:
    """Move the files of `previous` to their planned paths, delete the obsolete ones and set `entry.files`.

    An image changes its path if it is renamed in the source or moves from `val` to `train`.
    """
    moves: dict[Path, Path] = {}
    kept_paths = set()
    for plan in plans:
        plan.entry.files = dict(plan.files)
        if plan.previous is None:
            continue
        plan.entry.repairs, plan.entry.doubt = plan.previous.repairs, plan.previous.doubt
        plan.entry.empty = plan.previous.empty
        # The image moves last, so that an interrupted run still finds the sample at its previous path.
        for role in sorted(plan.files.keys() & plan.previous.files.keys(), key=lambda role: role == "images"):
            old, new = plan.previous.files[role], plan.files[role]
            if not _is_reusable(role, old, new, output, force):
                continue
            if old.path != new.path and old.exists_in(output):
                moves[output / old.path] = output / new.path
            kept_paths.add(old.path)
            plan.entry.files[role] = replace(old, path=new.path)
    obsolete = {
        output / file.path
        for entry in (previous.samples if previous else ())
        for file in entry.files.values()
        if file.path not in kept_paths
        and (force or not file.exists_in(output) or file.is_unmodified_in(output))
    }
    if occupied := [target for target in moves.values() if target.exists() and target not in obsolete]:
        raise CosError(
            f"Renamed images would overwrite {format_truncated_list(occupied, inline=True)}. {FORCE_HINT}"
        )
    for path in obsolete:
        path.unlink(missing_ok=True)
    for path, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)
    _remove_empty_directories([*obsolete, *moves], output)


def _is_reusable(role: str, old: ManifestFile, new: ManifestFile, output: Path, force: bool) -> bool:
    """Return whether the file `old` is reused for `new`. Otherwise it is deleted, unless it is modified."""
    # The runner does not update a file that it did not write, so a stale or moved estimate is regenerated.
    is_estimate = role in ESTIMATED_ROLES and new.is_generated
    if old.path == new.path:
        return not is_estimate or old.made_from == new.made_from
    if force or Path(old.path).suffix != Path(new.path).suffix:
        return False
    return not (is_estimate and old.is_unmodified_in(output))


def _plan_retained_sample(entry: ManifestEntry, output: Path) -> SamplePlan:
    sample = SourceSample(entry.name, output / entry.files["images"].path, Path(entry.source), entry.part)
    new_entry = ManifestEntry(entry.name, entry.source, entry.part, entry.part, {})
    return SamplePlan(sample, new_entry, _list_source_copies(entry, output), entry, is_retained=True)


def _list_source_copies(entry: ManifestEntry, output: Path) -> dict[str, ManifestFile]:
    """Return the existing files of `entry` that are not generated, with paths relative to its split."""
    return {
        role: replace(file, path=PurePosixPath(file.path).relative_to(entry.split).as_posix())
        for role, file in entry.files.items()
        if not entry.is_generated(role) and file.exists_in(output)
    }


def _remove_empty_directories(removed_paths: Sequence[Path], output: Path) -> None:
    """Remove the ancestors of `removed_paths` below `output` that contain only the runner's state."""
    directories = {parent for path in removed_paths for parent in path.parents if output in parent.parents}
    for directory in sorted(directories, reverse=True):
        if directory.is_dir() and all(
            path.name in (STATE_DIRECTORY, CSV_NAME) for path in directory.iterdir()
        ):
            shutil.rmtree(directory)
