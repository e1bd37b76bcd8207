"""Signal handling, the run summary and the exit status of the batch commands."""

import gc
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from cos_cli.cli.console import print_message, print_result
from cos_cli.text import format_truncated_list

if TYPE_CHECKING:
    from cos_cli.runner.job import RunSummary

_RESUME_HINT = "Finished results are saved; run the same command to resume."


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """On SIGINT or SIGTERM, print how to resume and exit with status 130."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing torch creates a million objects, which the garbage collector would traverse repeatedly.
    gc.set_threshold(200_000)
    try:
        yield
    except KeyboardInterrupt:
        print_message(f"Stopped. {_RESUME_HINT}", style="yellow")
        raise typer.Exit(130) from None
    finally:
        gc.freeze()


def print_summary_and_exit[Record](summary: RunSummary[Record], *extra_lines: str) -> None:
    """Print `summary` and the command's `extra_lines`. Exit with status 1 if any input failed."""
    if summary.stopped_by is not None:
        print_message(f"Error: {summary.stopped_by}", style="red")
        print_message(f"Stopped with {summary.pending_count:,} inputs pending. {_RESUME_HINT}")
        raise typer.Exit(1)
    if not summary.is_complete:
        # A launcher terminates every process when one fails, so only the last process reports failures.
        print_message(
            f"This process finished its {summary.processed_count:,} inputs. "
            f"The last process completes {summary.csv_path}."
        )
        if summary.is_last_process:
            print_message(
                f"{summary.pending_count:,} inputs have no result yet. "
                "If no other process is starting, run the command again."
            )
        return
    for line in (*_format_summary(summary), *extra_lines, f"Table: {summary.csv_path}"):
        print_result(line)
    if summary.failed or summary.inputs.unreadable_directories:
        raise typer.Exit(1)


def _format_summary[Record](summary: RunSummary[Record]) -> Iterator[str]:
    inputs, failed_entries = summary.inputs, summary.failed
    retained_names = [entry.name for entry in failed_entries if entry.ok]
    counts = [f"{len(summary.entries) - len(failed_entries):,} of {len(summary.entries):,} done"]
    if summary.up_to_date_count:
        counts.append(f"{summary.up_to_date_count:,} already up to date")
    if failed_entries:
        hint = " (see the error column)" if len(retained_names) < len(failed_entries) else ""
        counts.append(f"{len(failed_entries):,} failed{hint}")
    yield ", ".join(counts) + "."
    if retained_names:
        names = format_truncated_list(retained_names, 5, inline=True)
        yield f"Failed inputs that retain their previous results: {names}."
    if edited_names := [entry.name for entry in summary.entries if entry.is_edited]:
        yield f"Preserved the edited results of {format_truncated_list(edited_names, 5, inline=True)}."
    if inputs.skipped_files:
        example_name = inputs.skipped_files[0].name
        yield f"Skipped {len(inputs.skipped_files):,} non-image file(s), such as {example_name}."
    if inputs.annotation_directories:
        directories = [directory.relative_to(inputs.root) for directory in inputs.annotation_directories]
        yield f"Skipped dataset annotations: {format_truncated_list(directories, 5, inline=True)}."
    for directory in inputs.unreadable_directories:
        yield f"Could not read the directory {directory}."
    if summary.previous_entries:
        yield f"Rows retained for other images from earlier runs: {len(summary.previous_entries):,}."
    if summary.config_mismatch_count:
        yield (
            f"{summary.config_mismatch_count:,} of those had other weights or options. "
            "Process those images again to make the rows comparable."
        )
