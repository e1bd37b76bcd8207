"""The batch commands with the real architectures, at tiny sizes and with random weights."""

import subprocess
import sys

import numpy as np
import pytest

from cos_cli import InfraredEstimator, Segmenter
from cos_cli.images.encoding import read_metadata
from tests.inference.image_variants import assert_masks_match_references, write_variants
from tests.inference.utilities import (
    make_image,
    read_files,
    read_pixels,
    read_results_csv,
    save_image,
    write_images,
)
from tests.tiny import write_tiny_weights


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_tiny_weights(tmp_path_factory.mktemp("weights"))


def test_lossless_variants_match_reference_and_python_api(cos, weights, tmp_path):
    variants = write_variants(tmp_path / "images")
    result = cos("segment", "images", "--weights", weights, "--precision", "fp32", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert weights.name in result.stderr
    # Random weights amplify compression noise, so only the lossless variants can be compared.
    lossless_variants = {name: variant for name, variant in variants.items() if variant.is_lossless}
    assert_masks_match_references(lossless_variants, tmp_path / "preds", lossy_tolerance=0)
    expected = Segmenter(weights=weights, precision="fp32")(tmp_path / "images/orientation6.jpg")
    assert np.abs(expected.mask.astype(int) - read_pixels(tmp_path / "preds/orientation6.png")).max() <= 1


def test_infrared_command_matches_estimator(cos, weights, tmp_path):
    image_path = save_image(make_image(), tmp_path / "a.jpg")
    result = cos("infrared", image_path, "--weights", weights, "--precision", "fp32", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    expected = InfraredEstimator(weights, precision="fp32")(image_path)
    assert np.abs(expected * 255 - read_pixels(tmp_path / "infrared/a.png")).max() < 1
    assert read_metadata(tmp_path / "infrared/a.png")["Model"] == "multicos"


def test_torchrun_output_matches_single_process(cos, weights, tmp_path):
    write_images(tmp_path / "images", 7)
    command = ["segment", "images", "--weights", str(weights), "--device", "cpu", "--batch-size", "3"]
    assert cos(*command, "-o", "single", cwd=tmp_path).returncode == 0
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    result = subprocess.run(
        [*torchrun, *loopback, "-m", "cos_cli", *command, "-o", "sharded"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "Process 2 of 2" in result.stderr and len(read_results_csv(tmp_path / "sharded")) == 7
    assert read_files(tmp_path / "sharded") == read_files(tmp_path / "single")
