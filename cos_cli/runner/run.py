"""The lifecycle of a run of `segment`, `depth`, `infrared` or `polarization`."""

import filecmp
import hashlib
import logging
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from cos_cli.errors import CosError
from cos_cli.files.atomic import PARTIAL_PREFIX
from cos_cli.files.digests import compute_sha256
from cos_cli.files.overwrite import STATE_DIRECTORY
from cos_cli.messages import MessageCallback, forward_messages, is_progress_enabled
from cos_cli.runner import validation
from cos_cli.runner.file_state import FileStateCache
from cos_cli.runner.job import Job, ResultEntry, ResultRecord, Reuse, RunSummary, Table
from cos_cli.runner.journal import Journal, JournalRecord
from cos_cli.runner.ownership import OutputStore
from cos_cli.runner.pipeline import Pipeline
from cos_cli.runner.planner import Planner, RecordPartition, Task, get_reuse
from cos_cli.runner.results_csv import CSV_NAME, validate_results_csv, write_table
from cos_cli.runner.sharding import ProcessRegistry, Shard, create_state_lock
from cos_cli.runner.stages import DISK_ERRORS, TaskStages

logger = logging.getLogger(__name__)

_CSV_INTERVAL_SECONDS = 60
_MAX_LOGGED_FAILURES = 20


def run_job[Loaded, Result, Record: ResultRecord](
    job: Job[Loaded, Result, Record],
    force: bool = False,
    batch_size: int | None = None,
    say: MessageCallback | None = None,
) -> RunSummary[Record]:
    """Update the outputs of `job` to match its inputs.

    Args:
        force: Recompute every result, and overwrite edited files and files that have no record.
        batch_size: Overrides `job.batch_size`.
        say: Receives each log message. It also enables a progress bar on standard error.

    Raises:
        CosError: The request is invalid. Nothing has been written.
    """
    if batch_size is not None and batch_size < 1:
        raise CosError(f"batch_size must be at least 1, not {batch_size}.")
    with forward_messages(say):
        run = _Run(job, Shard.from_environment(), force)
        run.validate_paths()
        job.initialize()
        return run.execute_job(batch_size or job.batch_size)


class _Run[Loaded, Result, Record: ResultRecord]:
    def __init__(self, job: Job[Loaded, Result, Record], shard: Shard, force: bool) -> None:
        self.job, self.shard, self.force = job, shard, force
        self.directory = job.outputs[0].directory
        self.state_directory = self.directory / STATE_DIRECTORY
        self.state_lock = create_state_lock(self.state_directory)
        self.journal = Journal(self.state_directory)
        self.input_states = FileStateCache()
        self.store: OutputStore  # Created under the state lock, because it caches the ownership logs.
        self.is_legacy = False
        self.processed_count = self.failure_count = self.up_to_date_count = 0

    def validate_paths(self) -> None:
        job = self.job
        validation.validate_output_layout(job.inputs, job.outputs, job.documents, job.table_names)
        # Acquiring the lock creates its directory, and a rejected request must write nothing.
        with self.state_lock if self.state_directory.is_dir() else nullcontext():
            self.store = OutputStore(job.outputs, self.input_states)
            planner = self._create_planner()
            self.is_legacy = any(record.legacy_sizes for record in planner.records.values())
            validate_results_csv(self.directory, job.columns, self.force)
            validation.validate_documents(job.documents, self.is_legacy, self.force)
            if not self.force:
                job.inputs = replace(job.inputs, items=planner.pin_edited_stems())
            validation.validate_existing_files(planner, self.force)

    def execute_job(self, batch_size: int) -> RunSummary[Record]:
        job = self.job
        identity = repr([job.command, job.fingerprint, batch_size, [item.name for item in job.inputs.items]])
        job_id = hashlib.sha256(identity.encode()).hexdigest()[:12]
        registry = ProcessRegistry(self.state_directory, job_id, self.shard)
        self.state_directory.mkdir(parents=True, exist_ok=True)
        with self.state_lock:
            is_only_process = registry.register_process()
            try:
                tasks = self._plan_tasks(batch_size, is_only_process)
            except BaseException:
                registry.unregister_process()
                raise
        try:
            self._process_tasks(tasks, batch_size)
        except BaseException as error:
            summary = self._finalize_run(registry, is_interrupted=True)
            if not (isinstance(error, OSError) and error.errno in DISK_ERRORS):
                raise
            summary.stopped_by = error
            return summary
        return self._finalize_run(registry, is_interrupted=False)

    def _create_planner(self) -> Planner[Loaded, Result, Record]:
        return Planner(self.job, self.journal.read_records(), self.input_states, self.store)

    def _plan_tasks(self, batch_size: int, is_only_process: bool) -> list[Task]:
        job = self.job
        self.store = OutputStore(job.outputs, self.input_states)
        planner = self._create_planner()
        if not self.force:
            validation.validate_input_collisions(planner)
        for path in job.find_obsolete_files(self.force):
            archive_path = self.store.get_archive_path(job.outputs[0], path)
            archive_path.parent.mkdir(parents=True, exist_ok=True)
            logger.warning("Moved %s to %s.", path, path.replace(archive_path))
        self.store.open_logs()
        if is_only_process and self.journal.has_unmerged_files():  # The previous run was killed.
            for output in job.outputs:
                for temporary_path in list(output.directory.rglob(PARTIAL_PREFIX + "*")):
                    temporary_path.unlink(missing_ok=True)
        self.journal.register_process()
        items, tasks = self.shard.select_items(job.inputs.items, batch_size), []
        for item in items:
            match planner.plan_item(item, self.force):
                case Task() as task:
                    tasks.append(task)
                case JournalRecord() as record:
                    self.journal.append_record(record)
        self.up_to_date_count = len(items) - len(tasks)
        return tasks

    def _process_tasks(self, tasks: Sequence[Task], batch_size: int) -> None:
        rank, world_size = self.shard.rank, self.shard.world_size
        progress_bar = tqdm(
            total=len(tasks),
            desc=f"Process {rank + 1} of {world_size}" if world_size > 1 else None,
            unit=" images",
            disable=not (tasks and is_progress_enabled()),
            mininterval=0.2 if sys.stderr.isatty() and world_size == 1 else 30,
            maxinterval=60,
            smoothing=0.05,
        )
        next_csv_time = time.monotonic() + _CSV_INTERVAL_SECONDS

        def handle_outcome(record: JournalRecord) -> None:
            nonlocal next_csv_time
            self.processed_count += 1
            progress_bar.update()
            if record.error:
                self.failure_count += 1
                if self.failure_count <= _MAX_LOGGED_FAILURES:
                    logger.warning("Failed: %s: %s", record.name, record.error)
            if rank == 0 and time.monotonic() > next_csv_time:
                # On Windows, a spreadsheet that has the file open causes a PermissionError.
                with self.state_lock, suppress(PermissionError):
                    self._write_tables(self._build_tables(self._create_planner().partition_records()))
                next_csv_time = time.monotonic() + _CSV_INTERVAL_SECONDS

        with progress_bar:
            stages = TaskStages(self.job, self.journal, self.store, self.input_states, self.force)
            Pipeline(stages, batch_size, self.job.worker_count).run_tasks(tasks, handle_outcome)

    def _finalize_run(self, registry: ProcessRegistry, is_interrupted: bool) -> RunSummary[Record]:
        job = self.job
        with self.state_lock:
            is_last_process = registry.unregister_process()
            partition = self._create_planner().partition_records()
            tables = self._build_tables(partition)
            summary = RunSummary(
                csv_path=self.directory / CSV_NAME,
                outputs={output.output_type: output for output in job.outputs},
                inputs=job.inputs,
                entries=list(map(self._build_entry, partition.current)),
                previous_entries=list(map(self._build_entry, partition.previous)),
                config_mismatch_count=sum(
                    record.has_result and get_reuse(job, record) is not Reuse.EVERYTHING
                    for record in partition.previous
                ),
                processed_count=self.processed_count,
                up_to_date_count=self.up_to_date_count,
                pending_count=len(job.inputs.items) - len(partition.current),
                is_last_process=is_last_process,
            )
            # If these writes fail, the unmerged journal still holds every result.
            try:
                self._write_tables(tables)
                if is_last_process:
                    self.store.merge_logs()
                    self.journal.merge_files(chain(*partition))
            except OSError as error:
                if isinstance(error, PermissionError):
                    error.strerror = f"{error.strerror} (is it open in another program?)"
                summary.stopped_by = error
            if summary.is_complete and not is_interrupted:
                self._write_documents(summary)
        return summary

    def _build_entry(self, record: JournalRecord) -> ResultEntry[Record]:
        return ResultEntry(
            name=record.name,
            stem=record.stem,
            source=Path(record.source),
            input_digest=record.inputs[0].digest or repr(record.inputs[0][:2]),
            row={column: record.row.get(column, "") for column in self.job.columns},
            record=self.job.record_type.from_row(record.row) if record.has_result else None,
            error=record.error,
            is_edited=record.is_edited,
        )

    def _build_tables(self, partition: RecordPartition) -> list[Table]:
        records = [record for record in chain(*partition) if record.command == self.job.command]
        records.sort(key=lambda record: record.name)
        other_tables = self.job.build_tables(records)
        return [Table(CSV_NAME, self.job.columns, [record.row for record in records]), *other_tables]

    def _write_tables(self, tables: Sequence[Table]) -> None:
        for table in tables:
            write_table(self.directory / table.name, table.columns, table.rows)

    def _write_documents(self, summary: RunSummary[Record]) -> None:
        backup_paths = {
            path: path.replace(path.with_stem(f"{path.stem}-previous-{compute_sha256(path)[:8]}"))
            for document in self.job.documents
            if not self.force and validation.needs_backup(document, self.is_legacy)
            for path in [document.path]
        }
        self.job.write_documents(summary, self.force)
        for path, backup_path in backup_paths.items():
            if filecmp.cmp(path, backup_path, shallow=False):
                backup_path.unlink()
            else:
                logger.warning(
                    "The previous %s has no recorded digest, and was renamed to %s.", path, backup_path
                )
