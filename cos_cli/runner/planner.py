"""Comparison of the journal with the inputs and outputs, to find the pending tasks and the valid rows."""

import filecmp
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from cos_cli.images.decoding import ImageError, open_image, read_capture_time
from cos_cli.runner.file_state import FileState, FileStateCache
from cos_cli.runner.inputs import InputItem
from cos_cli.runner.job import Job, ResultRecord, Reuse
from cos_cli.runner.journal import JournalRecord
from cos_cli.runner.outputs import OutputSpec
from cos_cli.runner.ownership import OutputStore, Ownership


@dataclass(frozen=True, slots=True)
class Task:
    item: InputItem
    outputs: Sequence[OutputSpec]  # the outputs to write
    previous_record: JournalRecord | None
    # If set, the saved primary output replaces inference, and `files` lists the outputs that stay valid.
    cached_record: JournalRecord | None = None
    replaces_image: bool = False  # whether `previous_record` is the result of a different image


class RecordPartition(NamedTuple):
    current: list[JournalRecord]  # for this run's inputs, and up to date
    outdated: list[JournalRecord]  # for this run's inputs, and not yet recomputed
    previous: list[JournalRecord]  # for other inputs


class Planner[Loaded, Result, Record: ResultRecord]:
    """Compares the inputs and outputs of `job` with `records`, a snapshot of the journal."""

    def __init__(
        self,
        job: Job[Loaded, Result, Record],
        records: dict[str, JournalRecord],
        input_states: FileStateCache,
        store: OutputStore,
    ) -> None:
        self.job, self.records, self.input_states, self.store = job, records, input_states, store
        self.records_by_stem = {record.stem: record for record in records.values() if record.has_result}

    def find_record(self, item: InputItem) -> JournalRecord | None:
        """Return the record with the name of `item`, or else the record that occupies its output paths."""
        return self.records.get(item.name) or self.records_by_stem.get(item.stem)

    def pin_edited_stems(self) -> list[InputItem]:
        """Return the job's items, where an item with an edited primary output retains its recorded stem.

        The stem of `a.jpg` otherwise changes when `a.tif` is added or removed.
        """
        items = []
        for item in self.job.inputs.items:
            record = self.records.get(item.name)
            if record is not None and record.has_result and record.stem != item.stem:
                path = get_primary_path(self.job, record)
                if self.store.classify_file(self.job.outputs[0], path, record, None) is Ownership.EDITED:
                    item = replace(item, stem=record.stem)
            items.append(item)
        return items

    def is_same_image(self, record: JournalRecord, image_path: Path) -> bool:
        """Return whether `image_path` has the content of the image from which `record` was computed."""
        recorded = record.inputs[0]
        current = self.input_states.get_state(image_path, recorded)
        if recorded.has_same_content(current):
            return True
        if recorded.digest is not None or recorded.size != current.size:
            return False
        # A version 1 record has no digest.
        recorded_path = Path(record.source)
        if recorded_path != image_path and recorded_path.is_file():
            return filecmp.cmp(recorded_path, image_path, shallow=False)
        return compare_capture_times(record, image_path) is True

    def plan_item(self, item: InputItem, force: bool) -> Task | JournalRecord | None:
        """Return the task for `item`, or a record to append if only its metadata changed, or None."""
        job, record = self.job, self.find_record(item)
        if force or item.problem or record is None or not record.has_result or record.command != job.command:
            return Task(item, job.outputs, record)
        if not self.is_same_image(record, item.paths[0]):
            return Task(item, job.outputs, record, replaces_image=True)
        primary, *secondary_outputs = job.outputs
        if record.stem != item.stem or not record.row[job.columns[1]].endswith(primary.suffix):
            return Task(item, job.outputs, record)

        inputs = _read_states(self.input_states, item.paths, record.inputs)
        reuse = get_reuse(job, record) if _has_same_content(record.inputs, inputs) else Reuse.NOTHING
        primary_states, is_valid = self._check_output(item, primary, record)
        is_edited = record.is_edited
        if not is_valid or (is_edited and record.error):
            path = primary.get_path(item.stem)
            is_edited = self.store.classify_file(primary, path, record, item.paths[0]) is Ownership.EDITED
        if not is_edited and (not is_valid or reuse is Reuse.NOTHING):
            return Task(item, job.outputs, record)

        files = {primary.output_type: primary_states}
        if not is_valid or reuse is not Reuse.EVERYTHING:
            return Task(item, secondary_outputs, record, replace(record, files=files, is_edited=is_edited))
        files, stale_outputs = record.files | files, []
        for output in secondary_outputs:
            files[output.output_type], is_valid = self._check_output(item, output, record)
            if not is_valid:
                stale_outputs.append(output)
        if stale_outputs or record.name != item.name:
            return Task(item, stale_outputs, record, replace(record, files=files, is_edited=is_edited))
        source = str(item.paths[0])
        saved_fields = (record.source, record.inputs, record.files, record.fingerprint, record.error)
        if saved_fields == (source, inputs, files, job.fingerprint, ""):
            return None
        # A fingerprint of version 0.1.0 omits the encoder. Replacing it makes a later change detectable.
        record = replace(record, fingerprint=job.fingerprint, is_edited=is_edited)
        return replace(record, source=source, inputs=inputs, files=files, error="", failed_attempt="")

    def partition_records(self) -> RecordPartition:
        """Group the records to retain.

        The result of an image that is now missing is retained. A record of another input is dropped only
        if its primary output is missing or was replaced, or if the same image has a result under a new name.
        """
        job = self.job
        current: list[JournalRecord] = []
        outdated: list[JournalRecord] = []
        for item in job.inputs.items:
            if record := self.records.get(item.name):
                (current if self._is_current(item, record) else outdated).append(record)
        names = {item.name for item in job.inputs.items}
        candidates = [record for name, record in self.records.items() if name not in names]
        if not candidates:
            return RecordPartition(current, outdated, [])
        results = [record for record in current if record.has_result]
        stems, sources = {record.stem for record in results}, {record.source for record in current}
        identities = {identity for record in results for identity in _list_image_identities(record)}

        def is_retained(record: JournalRecord) -> bool:
            is_other_source = record.source not in sources and Path(record.source).exists()
            if not record.has_result:
                return is_other_source
            if record.stem in stems or not get_primary_path(job, record).is_file():
                return False
            return is_other_source or record.is_edited or _list_image_identities(record)[0] not in identities

        previous = [record for record in candidates if record.command == job.command and is_retained(record)]
        return RecordPartition(current, outdated, previous)

    def _is_current(self, item: InputItem, record: JournalRecord) -> bool:
        states = [self.input_states.get_metadata(path) for path in item.paths]
        if record.error:
            return record.failed_attempt == identify_attempt(self.job.fingerprint, states)
        return (
            (record.command, record.stem) == (self.job.command, item.stem)
            and _has_same_content(record.inputs, states)
            and get_reuse(self.job, record) is Reuse.EVERYTHING
        )

    def _check_output(
        self, item: InputItem, output: OutputSpec, record: JournalRecord
    ) -> tuple[list[FileState], bool]:
        """Return the states of the files of `output`, and whether they have the content in `record`."""
        if (recorded_states := record.files.get(output.output_type)) is None:
            return [], False
        paths = list(output.find_existing_paths(item.stem))
        states = _read_states(FileStateCache(), paths, recorded_states)
        return states, len(states) == len(recorded_states) and all(
            recorded.has_same_content(state)
            or (
                recorded.digest is None
                and recorded.size == state.size
                and self.store.classify_file(output, path, record, None) is Ownership.UNMODIFIED
            )
            for path, recorded, state in zip(paths, recorded_states, states, strict=True)
        )


def get_reuse[Loaded, Result, Record: ResultRecord](
    job: Job[Loaded, Result, Record], record: JournalRecord
) -> Reuse:
    """Return how much of the result in `record` is valid under the weights and options of `job`."""
    return job.get_reuse(record.fingerprint, job.record_type.from_row(record.row))


def get_primary_path[Loaded, Result, Record: ResultRecord](
    job: Job[Loaded, Result, Record], record: JournalRecord
) -> Path:
    """Return the path of the primary output that `record` names."""
    return job.outputs[0].directory / record.row.get(job.columns[1], "")


def identify_attempt(fingerprint: str, input_states: Sequence[FileState]) -> str:
    """Return the value of `JournalRecord.failed_attempt`."""
    return repr((fingerprint, [state[:2] for state in input_states]))


def compare_capture_times(record: JournalRecord, image_path: Path) -> bool | None:
    """Return whether `record` and `image_path` have equal capture times, or None if either has none."""
    with suppress(ImageError), open_image(image_path) as image:
        if (recorded_time := record.row.get("taken_at")) and (capture_time := read_capture_time(image)):
            return recorded_time == capture_time
    return None


def _read_states(
    cache: FileStateCache, paths: Sequence[Path], recorded: Sequence[FileState]
) -> list[FileState]:
    return [
        cache.get_state(path, recorded[index] if index < len(recorded) else None)
        for index, path in enumerate(paths)
    ]


def _has_same_content(recorded: Sequence[FileState], current: Sequence[FileState]) -> bool:
    return len(recorded) == len(current) and all(
        map(FileState.has_same_content, recorded, current, strict=True)
    )


def _list_image_identities(record: JournalRecord) -> list[tuple[str, object]]:
    """Return the keys that identify the image of `record` after a move, the most reliable first."""
    name, state = Path(record.source).name, record.inputs[0]
    return [(name, key) for key in (state.digest, (state.size, state.mtime_ns)) if key is not None]
