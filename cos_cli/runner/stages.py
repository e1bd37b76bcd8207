"""The stages of one task: load, compute, write and journal. An error fails only that task."""

import errno
import logging
import threading
from dataclasses import replace
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.images.decoding import ImageError
from cos_cli.runner.file_state import FileState, FileStateCache
from cos_cli.runner.inputs import InputItem
from cos_cli.runner.job import Job, ResultRecord
from cos_cli.runner.journal import Journal, JournalRecord, Row
from cos_cli.runner.outputs import OutputSpec
from cos_cli.runner.ownership import OutputStore, Ownership
from cos_cli.runner.planner import Task, get_primary_path, identify_attempt
from cos_cli.runner.results_csv import REPLACED_CSV_NAME, append_replaced_row
from cos_cli.text import escape_csv_cell

logger = logging.getLogger(__name__)

# These errors would fail every task, so they stop the run.
DISK_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO}


class TaskStages[Loaded, Result, Record: ResultRecord]:
    """Implements `pipeline.Stages` for a job. A result of None means that the saved result is reused."""

    def __init__(
        self,
        job: Job[Loaded, Result, Record],
        journal: Journal,
        store: OutputStore,
        input_states: FileStateCache,
        force: bool,
    ) -> None:
        self._job, self._journal, self._store = job, journal, store
        self._input_states, self._force = input_states, force
        self._replaced_csv_lock = threading.Lock()

    def load_input(self, task: Task) -> Loaded:
        item = task.item
        if item.problem:
            raise CosError(item.problem)
        if item.paths[0].exists() and not item.paths[0].is_file():
            raise CosError("not a regular file")
        for path in item.paths:
            self._input_states.get_hashed_state(path)
        return self._job.load_input(item)

    def compute_results(self, batch: list[tuple[Task, Loaded]]) -> list[Result | None]:
        uncached_inputs = [loaded for task, loaded in batch if task.cached_record is None]
        results = iter(self._job.compute_results(uncached_inputs) if uncached_inputs else ())
        return [next(results) if task.cached_record is None else None for task, _ in batch]

    def write_outputs(self, task: Task, loaded: Loaded, result: Result | None) -> JournalRecord:
        job, item, outputs = self._job, task.item, task.outputs
        primary = job.outputs[0]
        primary_path = primary.get_path(item.stem)
        if not self._force:
            self._archive_replaced_files(task)
        files: dict[str, list[FileState]] = {}
        is_edited = False
        if task.cached_record is not None:
            files, is_edited = dict(task.cached_record.files), task.cached_record.is_edited
            saved_record = job.record_type.from_row(task.cached_record.row)
            result = job.load_saved_result(primary_path, loaded, saved_record, is_edited)
        assert result is not None
        if task.cached_record is None and self._is_protected(task, primary, primary_path):
            # The user edited the file after planning, or after a crash left it without a record.
            files, is_edited = {primary.output_type: [FileStateCache().get_hashed_state(primary_path)]}, True
            computed_record, _ = job.render_outputs(item, loaded, result, [])
            result, outputs = job.load_saved_result(primary_path, loaded, computed_record, True), outputs[1:]
        record, encoded_files = job.render_outputs(item, loaded, result, outputs)
        # The primary output is written last, so that it still matches its row if another write fails.
        for output in reversed(outputs):
            files[output.output_type] = self._write_files(task, output, encoded_files[output])
        primary_cell = escape_csv_cell(item.stem + primary.suffix, is_path=True)
        row = {job.columns[1]: primary_cell, "status": "ok", **record.to_row()}
        journal_record = replace(self._build_record(task, row, files), is_edited=is_edited)
        self._journal.append_record(journal_record)
        self._delete_renamed_files(task)
        return journal_record

    def handle_error(self, task: Task, error: Exception) -> JournalRecord:
        """Journal the failure of `task`. An earlier result of the input is retained."""
        reason, previous = _format_error(error), task.previous_record
        if previous is not None and previous.has_result and get_primary_path(self._job, previous).is_file():
            name_cell = escape_csv_cell(task.item.name, is_path=True)
            record = replace(
                previous, name=task.item.name, row=previous.row | {self._job.columns[0]: name_cell}
            )
            record.is_edited = (task.cached_record or previous).is_edited
        else:
            record = self._build_record(task, {"status": "failed", "error": escape_csv_cell(reason)}, {})
        states = [self._input_states.get_metadata(path) for path in task.item.paths]
        record.error, record.failed_attempt = reason, identify_attempt(self._job.fingerprint, states)
        self._journal.append_record(record)
        return record

    def _build_record(self, task: Task, cells: Row, files: dict[str, list[FileState]]) -> JournalRecord:
        job, item, previous = self._job, task.item, task.previous_record
        name_cell = escape_csv_cell(item.name, is_path=True)
        return JournalRecord(
            name=item.name,
            stem=item.stem,
            source=str(item.paths[0]),
            command=job.command,
            fingerprint=job.fingerprint,
            inputs=[self._input_states.get_metadata(path) for path in item.paths],
            row=dict.fromkeys(job.columns, "") | {job.columns[0]: name_cell} | cells,
            files=files,
            legacy_sizes=previous.legacy_sizes if previous and previous.stem == item.stem else {},
        )

    def _is_protected(self, task: Task, output: OutputSpec, path: Path) -> bool:
        """Return whether `path` is an edited output. Raise CosError if it is a foreign file."""
        if self._force:
            return False
        ownership = self._store.classify_file(output, path, task.previous_record, task.item.paths[0])
        if ownership is Ownership.FOREIGN:
            # Validation cannot know in advance how many numbered files an input produces.
            raise CosError(f"cannot overwrite {path}: there is no record that this command wrote it")
        return ownership is Ownership.EDITED

    def _write_files(self, task: Task, output: OutputSpec, contents: list[bytes]) -> list[FileState]:
        """Write the files of `output`, delete surplus numbered files, and return the states on disk."""
        item, written_states = task.item, {}
        for index, content in enumerate(contents):
            path = output.get_path(item.stem, index)
            if self._is_protected(task, output, path):
                logger.warning("%s was edited, so it is not regenerated. Delete it to regenerate it.", path)
            else:
                written_states[path] = self._store.write_file(output, path, content, item.paths[0])
        surplus_paths = output.find_existing_paths(item.stem, len(contents))
        self._store.delete_unmodified_files(output, surplus_paths, task.previous_record, item.paths[0])
        return [
            written_states.get(path) or FileStateCache().get_hashed_state(path)
            for path in output.find_existing_paths(item.stem)
        ]

    def _list_previous_files(self, task: Task, output: OutputSpec) -> list[Path]:
        """Return the existing files of `output` under the recorded stem and the current stem of the input."""
        previous, paths = task.previous_record, list(output.find_existing_paths(task.item.stem))
        if previous is not None and previous.has_result:
            paths += output.find_existing_paths(previous.stem)
            if output is self._job.outputs[0]:
                paths.append(get_primary_path(self._job, previous))
        return [path for path in dict.fromkeys(paths) if path.is_file()]

    def _archive_replaced_files(self, task: Task) -> None:
        """Move the files that were generated from a different image of the same name to the archive.

        That image may no longer exist, as after a memory card is reused, so its result is irreplaceable.
        """
        job, item, previous = self._job, task.item, task.previous_record
        image_digest = self._input_states.get_hashed_state(item.paths[0]).digest
        for output in task.outputs:
            for path in self._list_previous_files(task, output):
                source_digest = self._store.get_source_digest(output, path)
                is_replaced = source_digest != image_digest if source_digest else task.replaces_image
                if not (is_replaced and self._store.is_recorded(output, path, previous, None)):
                    continue
                archive_path = self._store.get_archive_path(output, path)
                if output is job.outputs[0] and previous is not None and task.replaces_image:
                    self._record_replacement(item, previous, archive_path)
                archive_path.parent.mkdir(parents=True, exist_ok=True)
                path.replace(archive_path)

    def _record_replacement(self, item: InputItem, previous: JournalRecord, archive_path: Path) -> None:
        columns, directory = self._job.columns, self._job.outputs[0].directory
        row = previous.row | {columns[1]: archive_path.relative_to(directory).as_posix()}
        with self._replaced_csv_lock:
            append_replaced_row(directory, columns, row)
        logger.warning(
            "%s has changed. Its previous result is now in %s.", item.name, directory / REPLACED_CSV_NAME
        )

    def _delete_renamed_files(self, task: Task) -> None:
        """Delete outputs under a previous name, such as `a.png` after it becomes `a.npy` or `a.jpg.png`."""
        if task.previous_record is None:
            return
        for output in task.outputs:
            current_paths = set(output.find_existing_paths(task.item.stem))
            paths = [path for path in self._list_previous_files(task, output) if path not in current_paths]
            self._store.delete_unmodified_files(output, paths, task.previous_record, task.item.paths[0])


def _format_error(error: Exception) -> str:
    """Return the text for the `error` column. Re-raise an error that is not specific to one input."""
    if isinstance(error, ImageError):
        return error.reason
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, CosError):
        return str(error)
    if isinstance(error, OSError) and error.errno not in DISK_ERRORS:
        return f"cannot write {error.filename}: {error.strerror}"
    raise error
