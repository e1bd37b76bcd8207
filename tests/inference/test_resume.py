"""Reruns, interruptions and concurrent processes."""

import os
import resource
import shutil
import signal
import time
from functools import partial

import pytest

from cos_cli.runner import file_state, ownership
from tests.inference.utilities import (
    make_image,
    read_files,
    read_png_mtimes,
    read_results_csv,
    save_image,
    write_images,
)

TIMEOUT_SECONDS = 300


def wait_for_records(process, directory, record_count):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while sum(path.read_text().count("\n") for path in directory.glob(".cos/journal-*")) < record_count:
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def expected_files(run_cli, tmp_path):
    """The output files of an uninterrupted run on 12 images."""
    write_images(tmp_path / "images", 12)
    run_cli("segment", "images", "-o", "reference")
    return read_files(tmp_path / "reference")


def test_rerun_recomputes_only_changed_inputs(run_cli, tmp_path):
    images, preds = write_images(tmp_path / "images", 6), tmp_path / "preds"

    def list_rewritten_masks(*options, source="images"):
        mtimes = read_png_mtimes(preds)
        run_cli("segment", source, *options)
        return sorted(name for name, mtime in read_png_mtimes(preds).items() if mtime != mtimes.get(name))

    assert len(list_rewritten_masks()) == 6
    rows = read_results_csv(preds)
    (preds / "results.csv").unlink()
    assert list_rewritten_masks("--batch-size", 3) == [] and read_results_csv(preds) == rows

    save_image(make_image(spots=[]), images / "00.jpg")
    (preds / "01.png").unlink()
    (preds / "02.png").write_bytes(b"")
    os.utime(images / "03.jpg", (0, 0))
    save_image(make_image(), images / "05.tif")
    assert list_rewritten_masks() == ["00.png", "01.png", "02.png", "05.jpg.png", "05.tif.png"]
    assert list(read_results_csv(preds)) == [*rows, "05.tif"]
    assert not (preds / "05.png").exists()

    images.rename(tmp_path / "moved")
    assert list_rewritten_masks(source="moved") == []
    for options in (["--quality", "fast"], ["--weights", "other"], ["--weights", "other", "--force"]):
        assert len(list_rewritten_masks(*options, source="moved")) == 7


def test_no_op_rerun_hashes_no_image_or_mask(run_cli, tmp_path, monkeypatch):
    write_images(tmp_path / "images", 3)
    run_cli("segment", "images", "--crops", "crops")
    hashed_paths = []
    for module in (file_state, ownership):
        monkeypatch.setattr(module, "compute_sha256", hashed_paths.append)
    assert "3 already up to date" in run_cli("segment", "images", "--crops", "crops")
    assert hashed_paths == []


def test_copied_images_and_results_are_up_to_date(run_cli, tmp_path):
    write_images(tmp_path / "first/images", 3)
    run_cli("segment", "first/images", "-o", "first/preds", "--crops", "first/crops")
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    output = run_cli("segment", "copy/images", "-o", "copy/preds", "--crops", "copy/crops")
    assert "3 already up to date" in output and "edited" not in output


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_run_resumes(start_cli, run_cli, tmp_path, expected_files, stop_signal):
    preds = tmp_path / "preds"
    # A shell's background jobs ignore SIGINT, and their children inherit that disposition.
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = start_cli("segment", "images", preexec_fn=restore_sigint, BLOCK_AFTER=4, UNBLOCK_PATH="unblock")
    wait_for_records(process, preds, 4)
    process.send_signal(stop_signal)
    (tmp_path / "unblock").touch()
    _, stderr = process.communicate()
    assert read_files(preds, "*.png").items() <= expected_files.items()
    finished_mtimes = read_png_mtimes(preds)
    if stop_signal == signal.SIGKILL:
        (preds / ".cos-partial-0123").write_text("incomplete write")
        with next(preds.glob(".cos/journal-*")).open("a") as journal:
            journal.write('{"name": "07.j')
    else:
        assert process.returncode == 130 and "run the same command" in stderr and "Traceback" not in stderr
        assert len(read_results_csv(preds)) == len(finished_mtimes) >= 4
    run_cli("segment", "images")
    assert finished_mtimes.items() <= read_png_mtimes(preds).items()
    assert read_files(preds) == expected_files


def test_full_disk_stops_run_without_corrupt_files(start_cli, run_cli, tmp_path, expected_files):
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (2500, 2500))
    process = start_cli("segment", "images", preexec_fn=limit_file_size)
    _, stderr = process.communicate()
    assert process.returncode == 1 and "run the same command" in stderr and "Traceback" not in stderr
    assert 0 < len(read_results_csv(tmp_path / "preds")) < 12
    written_files = read_files(tmp_path / "preds")
    del written_files["results.csv"], written_files["events.csv"]
    assert written_files.items() <= expected_files.items()
    assert "already up to date" in run_cli("segment", "images")
    assert read_files(tmp_path / "preds") == expected_files


def test_locked_csv_loses_no_result(start_cli, run_cli, tmp_path, expected_files):
    process = start_cli("segment", "images", CSV_IS_LOCKED=1)
    assert "open in another program" in process.communicate()[1] and process.returncode == 1
    assert "12 already up to date" in run_cli("segment", "images")
    assert read_files(tmp_path / "preds") == expected_files


def test_out_of_memory_halves_batch_size(run_cli, tmp_path, expected_files):
    assert "batches of 2" in run_cli("segment", "images", "--batch-size", 8, MAX_BATCH_SIZE=3)
    assert read_files(tmp_path / "preds") == expected_files
    run_cli("segment", "images/00.jpg", "-o", "failed", MAX_BATCH_SIZE=0, status=1)
    assert read_results_csv(tmp_path / "failed")["00.jpg"]["error"] == "out of memory"


def test_concurrent_run_is_rejected(start_cli, run_cli, tmp_path, expected_files):
    process = start_cli("segment", "images", BLOCK_AFTER=4, UNBLOCK_PATH="unblock")
    wait_for_records(process, tmp_path / "preds", 4)
    assert "Another run" in run_cli("segment", "images", status=2)
    assert "Another run" in run_cli("segment", "images", "--quality", "fast", "--force", status=2)
    (tmp_path / "unblock").touch()
    assert process.wait() == 0 and read_files(tmp_path / "preds") == expected_files


def test_rerun_completes_shard_of_killed_process(start_cli, run_cli, tmp_path, expected_files):
    preds = tmp_path / "preds"
    blocked_process = start_cli(
        "segment", "images", RANK=1, WORLD_SIZE=2, BLOCK_AFTER=2, UNBLOCK_PATH="absent"
    )
    wait_for_records(blocked_process, preds, 2)
    run_cli("segment", "images", RANK=0, WORLD_SIZE=2)
    blocked_process.kill()
    blocked_process.wait()
    assert len(read_results_csv(preds)) == 8
    finished_mtimes = read_png_mtimes(preds)
    processes = [
        start_cli("segment", "images", "--coco", "c.json", RANK=rank, WORLD_SIZE=3) for rank in range(3)
    ]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert finished_mtimes.items() <= read_png_mtimes(preds).items()
    assert read_files(preds) == expected_files
    assert (tmp_path / "c.json").read_text().count("file_name") == 12


def test_only_last_process_reports_failures(run_cli, tmp_path):
    (write_images(tmp_path / "images", 4) / "00.jpg").write_bytes(b"")
    run_cli("depth", "images", RANK=0, WORLD_SIZE=2, status=0)
    assert "3 of 4 done" in run_cli("depth", "images", RANK=1, WORLD_SIZE=2, status=1)
