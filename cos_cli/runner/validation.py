"""Validation of a job's output paths. Nothing here writes a file or imports torch."""

import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.files.discovery import find_images
from cos_cli.files.overwrite import (
    STATE_DIRECTORY,
    is_unmodified_output,
    validate_distinct_outputs,
    validate_not_inputs,
    validate_output_file,
    validate_writable_directory,
)
from cos_cli.runner.file_state import read_file_metadata
from cos_cli.runner.inputs import Inputs, remove_generated_images
from cos_cli.runner.job import ResultRecord
from cos_cli.runner.outputs import DocumentSpec, OutputSpec, has_header_prefix
from cos_cli.runner.planner import Planner, compare_capture_times
from cos_cli.runner.results_csv import CSV_NAME, REPLACED_CSV_NAME


def validate_output_layout(
    inputs: Inputs,
    outputs: Sequence[OutputSpec],
    documents: Sequence[DocumentSpec],
    table_names: Sequence[str],
) -> None:
    """Raise CosError if a directory is not writable, two outputs share a path, or an output hides inputs."""
    source_directories = {directory.resolve() for directory in inputs.directories}
    for output in outputs:
        if output.directory.resolve() in source_directories:
            raise CosError(
                f"{output.directory} is also an input directory. "
                f"Use a separate directory for the {output.output_type} files."
            )
        validate_writable_directory(output.directory)
    file_paths = {name: outputs[0].directory / name for name in (CSV_NAME, REPLACED_CSV_NAME, *table_names)}
    file_paths |= {document.option: document.path for document in documents}
    directories = {f"the {output.output_type} directory": output.directory for output in outputs}
    validate_distinct_outputs(file_paths | directories)
    validate_not_inputs(file_paths.values(), inputs.iterate_files())
    for (name, path), (other_name, other_path) in permutations((file_paths | directories).items(), 2):
        if name in file_paths and path.resolve() in other_path.resolve().parents:
            raise CosError(f"{name} is the file {path}, which cannot contain {other_name}, {other_path}.")
    for document in documents:
        if STATE_DIRECTORY in document.path.parts:
            raise CosError(
                f"{document.option} {document.path} is inside the reserved {STATE_DIRECTORY} directory."
            )

    stems = {item.stem for item in inputs.items}
    for output in outputs:
        directory = output.directory.resolve()
        # Only documents and the files of nested directories can collide with this output's files.
        other_paths = [(document.option, document.path.resolve()) for document in documents]
        for other in outputs:
            if other.suffix == output.suffix and directory in (nested := other.directory.resolve()).parents:
                name = f"the {other.output_type} output"
                other_paths += [
                    (name, nested / other.get_path(stem).relative_to(other.directory)) for stem in stems
                ]
        for name, path in other_paths:
            if _parse_stem(output, directory, path) in stems:
                raise CosError(
                    f"{name} and the {output.output_type} output both refer to {path}. "
                    "Use a separate path for each."
                )
        if not source_directories.isdisjoint(directory.parents) and directory.is_dir():
            _validate_no_hidden_inputs(output, outputs, stems)


def validate_existing_files[Loaded, Result, Record: ResultRecord](
    planner: Planner[Loaded, Result, Record], force: bool
) -> None:
    """Raise CosError if an output would replace an input or, without `force`, a file that has no record."""
    job, candidates = planner.job, []
    for output in filter(lambda output: output.directory.is_dir(), job.outputs):
        for item in job.inputs.items:
            record = planner.records.get(item.name)
            states = record.files.get(output.output_type, []) if record and record.stem == item.stem else []
            for index, path in enumerate(output.find_existing_paths(item.stem)):
                state = read_file_metadata(path)
                if index >= len(states) or not states[index].has_same_metadata(state):
                    candidates.append((output, path, item, state.size))
    validate_not_inputs((path for _, path, _, _ in candidates), job.inputs.iterate_files())
    if force:
        return
    # The log is read after the listing, so it covers every listed file that another process has written.
    foreign_paths = [
        path
        for output, path, item, size in candidates
        if size != 0 and not planner.store.is_recorded(output, path, planner.find_record(item), item.paths[0])
    ]
    if foreign_paths:
        others = f" or {len(foreign_paths) - 1:,} other existing files" if len(foreign_paths) > 1 else ""
        raise CosError(
            f"There is no record that this command wrote {foreign_paths[0]}{others} for these images. "
            "Choose another path, or add --force to overwrite."
        )


def validate_input_collisions[Loaded, Result, Record: ResultRecord](
    planner: Planner[Loaded, Result, Record],
) -> None:
    """Raise CosError if an image would replace the result of an image from another camera or card."""
    job = planner.job
    sources = {str(item.paths[0]) for item in job.inputs.items}
    for item in job.inputs.items:
        record, image_path = planner.records_by_stem.get(item.stem), item.paths[0]
        if record is None or planner.is_same_image(record, image_path) or not image_path.is_file():
            continue
        output_path = job.outputs[0].get_path(item.stem)
        if record.source not in sources:
            raise CosError(
                f"{output_path} is the result for {record.source}; {image_path} would replace it. "
                "Choose another output directory, pass both sources in one run, or add --force."
            )
        # Retouching preserves the capture time, and correcting the capture time preserves the file size.
        if (
            record.source == str(image_path)
            and record.inputs[0].size != image_path.stat().st_size
            and compare_capture_times(record, image_path) is False
        ):
            raise CosError(
                f"{output_path} is the result for a different {image_path}, "
                f"taken at {record.row['taken_at']}. "
                "Use a separate output directory for each card, or add --force."
            )


def validate_documents(documents: Sequence[DocumentSpec], is_legacy: bool, force: bool) -> None:
    """Raise CosError if one of `documents` would replace a user's file. See also `needs_backup`."""
    for document in documents:
        validate_output_file(document.path, document.output_type, force or needs_backup(document, is_legacy))


def needs_backup(document: DocumentSpec, is_legacy: bool) -> bool:
    """Return whether `document` must be renamed before it is written.

    `is_legacy` is true for a results directory of version 0.1.0. That version recorded no digests, so
    whether its documents were edited is unknown.
    """
    return (
        is_legacy
        and document.header_prefix is not None
        and has_header_prefix(document.path, document.header_prefix)
        and not is_unmodified_output(document.path, document.output_type)
    )


def _validate_no_hidden_inputs(output: OutputSpec, outputs: Sequence[OutputSpec], stems: set[str]) -> None:
    """Raise CosError if the directory of `output`, which the input search skips, contains user images."""
    directory = output.directory
    paths = find_images(directory, exclude=[other.directory for other in outputs]).images
    if (directory / STATE_DIRECTORY).is_dir():
        paths = [path for path in paths if _parse_stem(output, directory, path) not in stems]
    if user_images := remove_generated_images(paths, directory.parent):
        raise CosError(
            f"{directory} is inside a source directory and contains {user_images[0]}, which would not be "
            f"processed. Move that image, or use another directory for the {output.output_type} files."
        )


def _parse_stem(output: OutputSpec, directory: Path, path: Path) -> str | None:
    """Return the input stem for which `output`, located at `directory`, writes `path`, or None."""
    if path.suffix != output.suffix or path.parts[: len(directory.parts)] != directory.parts:
        return None
    stem = "/".join(path.parts[len(directory.parts) :]).removesuffix(output.suffix)
    return re.sub(r"_\d+$", "", stem) if output.is_numbered else stem
