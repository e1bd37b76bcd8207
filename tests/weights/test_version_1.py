"""Weight files of cos 0.1.0 (format version 1) load and predict the same values.

The archive contains tiny random models, their encoder, and the float32 CPU outputs of cos 0.1.0 for a single
image: as arrays in `predictions.npz`, and as a results directory for each command.
The weight tensors have only two distinct values each, so that they compress well.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from cos_cli import DepthEstimator, InfraredEstimator, Segmenter
from cos_cli.inference.map_folder import depth_folder, infrared_folder
from cos_cli.inference.segment_folder import segment_folder
from cos_cli.weights.file import read_card
from tests.weights.utilities import corrupt_file


@pytest.fixture
def predictions(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("fixtures") / "weights-0.1.0.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)  # The cards name the encoder by a relative path.
    with np.load("predictions.npz") as arrays:
        return dict(arrays)


@pytest.mark.parametrize("name", ["multicos", "bfser", "dafnet"])
def test_segmenter_reproduces_mask_and_score(predictions, name):
    path = Path(f"{name}.safetensors")
    assert read_card(path).format_version == 1
    result = Segmenter(weights=path, device="cpu", precision="fp32")(predictions["image"])
    np.testing.assert_allclose(result.mask.astype(int), predictions[f"{name}_mask"], rtol=0, atol=1)
    assert result.score == pytest.approx(float(predictions[f"{name}_score"]), abs=2e-4)


@pytest.mark.parametrize(
    ("name", "estimator_class"), [("lite", DepthEstimator), ("multicos", InfraredEstimator)]
)
def test_estimator_reproduces_map(predictions, name, estimator_class):
    estimator = estimator_class(f"{name}.safetensors", device="cpu", precision="fp32")
    np.testing.assert_allclose(estimator(predictions["image"]), predictions[f"{name}_map"], rtol=0, atol=1e-3)


@pytest.mark.usefixtures("predictions")
@pytest.mark.parametrize(
    ("process_directory", "output_directory", "options"),
    [
        (segment_folder, "segment", {"weights": "multicos.safetensors"}),
        (depth_folder, "depth", {"model": "lite.safetensors"}),
        (infrared_folder, "infrared", {"weights": "multicos.safetensors"}),
    ],
)
def test_results_are_reused_until_the_encoder_changes(process_directory, output_directory, options):
    def count_processed_images():
        summary = process_directory(["images"], output_directory, device="cpu", precision="fp32", **options)
        assert len(summary.entries) == 1 and not summary.failed
        return summary.processed_count

    assert count_processed_images() == 0
    corrupt_file(Path("encoder/model.safetensors"))  # A local encoder has no expected checksum.
    assert [count_processed_images(), count_processed_images()] == [1, 0]
