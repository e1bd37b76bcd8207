"""Interrupted and multi-process runs produce the same weights as an uninterrupted single-process run."""

import os
import subprocess
import sys
import time

import pytest
import torch

from cos_cli.weights.file import read_card, read_tensors
from tests.training.synthetic_data import write_dataset, write_preset

SINGLE_THREAD_ENV = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory, cos):
    directory = tmp_path_factory.mktemp("training")
    dataset = write_dataset(directory / "dataset", 18, modality="infrared", visible_in_rgb=True)
    preset = write_preset(directory, "multicos", epochs=3)
    arguments = ["train", str(dataset), "--pairs", str(dataset), "--preset", str(preset), "--device", "cpu"]
    result = cos(*arguments, "-o", directory / "run", env=SINGLE_THREAD_ENV)
    assert result.returncode == 0, result.stderr
    assert result.stdout.strip() == str(directory / "run" / "best.safetensors")
    return arguments, directory / "run"


def test_killed_run_resumes_to_identical_weights(reference_run, cos, tmp_path):
    arguments, reference_directory = reference_run
    command = [sys.executable, "-m", "cos_cli", *arguments, "-o", tmp_path]
    with subprocess.Popen(command, env=os.environ | SINGLE_THREAD_ENV, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (tmp_path / "checkpoint.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    assert len((tmp_path / "log.csv").read_text().splitlines()) < 4

    resumed = cos(*arguments, "-o", tmp_path, "--resume", env=SINGLE_THREAD_ENV)
    assert resumed.returncode == 0 and "Resuming at step" in resumed.stderr
    assert (tmp_path / "log.csv").read_text() == (reference_directory / "log.csv").read_text()
    for name in ("best.safetensors", "last.safetensors"):
        assert (
            read_tensors(tmp_path / name)[1] == read_tensors(reference_directory / name)[1]
        )  # checksum and card


def test_two_processes_match_a_single_process(reference_run, tmp_path):
    arguments, reference_directory = reference_run
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launcher, "--nproc-per-node", "2", "-m", "cos_cli", *arguments, "-o", tmp_path]
    result = subprocess.run(
        command, env=os.environ | SINGLE_THREAD_ENV, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0 and "2 x cpu" in result.stderr, result.stderr
    actual, expected = (read_tensors(run / "last.safetensors")[0] for run in (tmp_path, reference_directory))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    assert (
        read_card(tmp_path / "last.safetensors").calibration
        == read_card(reference_directory / "last.safetensors").calibration
    )


@pytest.mark.parametrize(
    ("extra_arguments", "expected_message"),
    [([], "--resume"), (["--resume", "--seed", "5"], "other settings")],
)
def test_a_run_is_not_overwritten(reference_run, cos, extra_arguments, expected_message):
    arguments, run = reference_run
    before = (run / "checkpoint.safetensors").read_bytes()
    result = cos(*arguments, "-o", run, *extra_arguments, env=SINGLE_THREAD_ENV)
    assert result.returncode == 2 and expected_message in result.stderr and "Traceback" not in result.stderr
    assert (run / "checkpoint.safetensors").read_bytes() == before
