"""`cos dataset prepare`: plan every file, record the plan, then write the missing and outdated files."""

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from cos_cli.datasets.annotations.reader import read_source
from cos_cli.datasets.classes import Labels, normalize_labels, validate_single_class
from cos_cli.datasets.conversion import convert_sample
from cos_cli.datasets.generation import MapGenerator
from cos_cli.datasets.manifest import (
    ESTIMATED_ROLES,
    MANIFEST_NAME,
    Manifest,
    SplitConfig,
    read_manifest,
    write_manifest,
)
from cos_cli.datasets.planning import (
    Options,
    SamplePlan,
    assign_paths,
    assign_splits,
    plan_generated_files,
    plan_sample,
    select_generators,
    select_usable_samples,
)
from cos_cli.datasets.reconciliation import (
    FORCE_HINT,
    match_previous_entries,
    relocate_previous_files,
    retain_prepared_copies,
)
from cos_cli.errors import CosError
from cos_cli.files.atomic import PARTIAL_PREFIX
from cos_cli.messages import MessageCallback, forward_messages
from cos_cli.parallel import map_files
from cos_cli.text import format_truncated_list

logger = logging.getLogger(__name__)


def prepare_dataset(
    source: str | Path,
    output: str | Path,
    options: Options | None = None,
    say: MessageCallback | None = None,
    *,
    label: Labels | None = None,
    **option_values: Any,
) -> Manifest:
    """Create or update the dataset at `output` from `source`, which is never modified.

    Args:
        source: A dataset directory, a COCO or LabelMe file, or a directory of such files.
        options: The command's options.
        say: Receives each message.
        label: The foreground classes, as names or ids. Overrides `options.labels`.
        option_values: Any field of `Options`, such as `val=0.2`. Overrides `options`.

    Returns:
        The manifest. Its `failed` attribute has an error message for each unusable source file.
    """
    options = replace(options or Options(), **option_values)
    options = replace(options, labels=normalize_labels(options.labels if label is None else label))
    if options.val is not None and not 0 < options.val < 1:
        raise CosError(f"--val must be a fraction between 0 and 1, such as 0.1; got {options.val:g}.")
    with forward_messages(say), tempfile.TemporaryDirectory() as temporary_directory:
        return _prepare_dataset(Path(source), Path(output), options, Path(temporary_directory))


def _prepare_dataset(source: Path, output: Path, options: Options, temporary_directory: Path) -> Manifest:
    for directory in filter(None, (source, options.images)):
        if output.resolve().is_relative_to(Path(directory).resolve()):
            raise CosError(
                f"{output} is inside the source {directory}, which is read-only. Choose another path."
            )
    _validate_outside_output([source], output)
    previous = _read_previous_manifest(output)
    manifest, plans = _plan_dataset(source, output, options, previous, temporary_directory)
    generators = [
        MapGenerator(role, manifest.generated[role].model, options.device)
        for role in ESTIMATED_ROLES
        if any(role in plan.files and plan.files[role].is_generated for plan in plans)
    ]
    for path in output.rglob(PARTIAL_PREFIX + "*") if previous else ():
        path.unlink()
    relocate_previous_files(plans, previous, output, options.force)
    write_manifest(output, manifest)
    try:
        _convert_samples(plans, output, options.force)
        for generator in generators:
            generator.generate_maps(manifest, output, options.force)
        manifest.failed |= {entry.source: entry.error for entry in manifest.samples if entry.error}
        splits = [entry.split for entry in manifest.samples if entry.files["images"].exists_in(output)]
        manifest.counts, manifest.complete = dict(sorted(Counter(splits).items())), True
    finally:
        write_manifest(output, manifest)  # After an interruption too, to record the written files.
    return manifest


def _plan_dataset(
    source_path: Path, output: Path, options: Options, previous: Manifest | None, temporary_directory: Path
) -> tuple[Manifest, list[SamplePlan]]:
    """Return the new manifest and the plan of each of its entries."""
    source = read_source(
        source_path,
        output,
        temporary_directory,
        Path(options.images) if options.images else None,
        options.labels,
        options.non_camouflaged,
    )
    samples = select_usable_samples(source, source_path, options)
    _validate_outside_output(
        (path for sample in samples for path in (sample.image, *sample.maps.values())), output
    )
    manifest = Manifest(
        source=str(source_path.resolve()),
        layout=source.layout,
        labels=sorted(options.labels),
        split=SplitConfig(options.val, options.seed, not options.ignore_look_alikes) if options.val else None,
        generated=select_generators(options, previous),
        failed=source.failures,
    )
    plans = map_files(plan_sample, samples, "Hashing")
    if previous:
        unmatched = match_previous_entries(plans, previous)
        if not options.force:
            unmatched = [entry for entry in unmatched if entry.files["images"].exists_in(output)]
            _validate_rerun(output, previous, manifest, [entry.name for entry in unmatched])
            plans = retain_prepared_copies(plans, unmatched, output)
    # Decoding every mask is unnecessary if the previous run has converted them all.
    mask_plans = [plan for plan in plans if "masks" in plan.sample.maps]
    if not options.labels and not all(plan.is_mask_converted for plan in mask_plans):
        validate_single_class([plan.sample.maps["masks"] for plan in mask_plans])
    plan_generated_files(plans, manifest.generated)
    if manifest.split:
        assign_splits(plans, manifest.split, previous is not None and previous.split == manifest.split)
    assign_paths(plans)
    manifest.samples = [plan.entry for plan in plans]
    return manifest, plans


def _validate_outside_output(source_paths: Iterable[Path], output: Path) -> None:
    resolved_output = output.resolve()
    for path in source_paths:
        if path.resolve().is_relative_to(resolved_output):
            raise CosError(f"{output} contains part of the source, {path}. Choose another output directory.")


def _read_previous_manifest(output: Path) -> Manifest | None:
    """Return the manifest in `output`, or None if `output` is missing or empty."""
    if os.path.lexists(output) and not output.is_dir():
        raise CosError(f"{output} is not a directory.")
    previous = read_manifest(output)
    if (
        previous is None
        and output.exists()
        and any(not path.name.startswith(".") for path in output.iterdir())
    ):
        raise CosError(f"{output} is not empty and has no {MANIFEST_NAME}. Choose another output directory.")
    return previous


def _validate_rerun(
    output: Path, previous: Manifest, manifest: Manifest, unmatched_names: Sequence[str]
) -> None:
    """Raise CosError if `manifest` has other split settings than `previous`, or an unrelated source."""
    if previous.split != manifest.split:
        split = previous.split
        settings = f"--val {split.fraction:g} --seed {split.seed}" if split else "no --val"
        settings += " --ignore-look-alikes" if split and not split.groups_near_duplicates else ""
        raise CosError(f"{output} was prepared with {settings}. {FORCE_HINT}")
    if unmatched_names and previous.source != manifest.source:
        raise CosError(
            f"{output} was prepared from {previous.source}, and has images that this run would remove or "
            f"replace: {format_truncated_list(unmatched_names, 5, inline=True)}. {FORCE_HINT}"
        )


def _convert_samples(plans: Sequence[SamplePlan], output: Path, force: bool) -> None:
    """Convert each of `plans`. A failure is recorded in its entry, and deletes files only with `force`."""

    def convert_or_record_error(plan: SamplePlan) -> list[Path]:
        try:
            return convert_sample(plan, output, force)
        except CosError as error:
            plan.entry.error = str(error).removeprefix(f"{plan.sample.image}: ")
            for file in plan.entry.files.values() if force else ():
                (output / file.path).unlink(missing_ok=True)
            return []

    if modified := [path for paths in map_files(convert_or_record_error, plans, "Writing") for path in paths]:
        logger.warning(
            "Kept %d prepared files that differ from the source: %s. --force replaces them.",
            len(modified),
            format_truncated_list(modified, 3, inline=True),
        )
