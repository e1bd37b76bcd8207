import csv

import numpy as np
import pytest

from cos_cli import CosError, evaluate
from cos_cli.metrics.translation import score_translation
from tests.evaluation.samples import make_mask, make_prediction, write_cos_outputs, write_images


def test_metrics_match_scikit_image():
    reference_metrics = pytest.importorskip("skimage.metrics")
    rng = np.random.default_rng(0)
    for shape in [(11, 11), *rng.integers(11, 90, size=(10, 2))]:
        reference = rng.uniform(0, rng.uniform(5, 255), shape)
        estimate = np.clip(reference + rng.normal(10, rng.uniform(1, 80), shape), 0, 255)
        assert score_translation(estimate, reference) == pytest.approx(
            {
                "psnr": reference_metrics.peak_signal_noise_ratio(reference, estimate, data_range=255),
                "ssim": reference_metrics.structural_similarity(
                    reference, estimate, data_range=255, gaussian_weights=True, use_sample_covariance=False
                ),
                "rmse": reference_metrics.mean_squared_error(reference, estimate) ** 0.5,
            },
            abs=1e-9,
        )


def test_bit_depth_and_size_do_not_change_scores():
    reference, estimate = np.full((20, 30), 100, np.uint8), np.full((20, 30), 151, np.uint8)
    for encoded in (
        estimate,
        estimate * np.uint16(257),
        estimate / 255,
        estimate[::2, ::2].repeat(4, 0).repeat(4, 1),
    ):
        metrics = evaluate(encoded, reference, translation=True).metrics
        assert (metrics["rmse"], metrics["psnr"]) == pytest.approx((51, 20 * np.log10(5)))
    assert evaluate(reference, reference, translation=True).metrics == pytest.approx(
        {"psnr": 100, "ssim": 1, "rmse": 0}
    )
    for invalid, message in [(estimate * 1.0, r"in \[0, 1\]"), (estimate[:8, :12], "at least 11")]:
        with pytest.raises(CosError, match=message):
            evaluate(invalid, reference, translation=True)


def test_directories_are_compared_and_reported(tmp_path):
    references = write_images(tmp_path / "test" / "infrared", make_prediction, shift=0)
    methods = [write_cos_outputs(tmp_path / f"m{shift}", make_prediction, shift=shift) for shift in (5, 1)]
    paths = {
        option: tmp_path / option for option in ("json", "csv", "per_image", "xlsx", "latex", "markdown")
    }
    worse, better = evaluate(methods, references, translation=True, **paths).results
    expected = np.mean(
        [
            score_translation(make_prediction(index, 1), make_prediction(index, 0))["ssim"]
            for index in range(3)
        ]
    )
    assert (
        better.metrics["ssim"] == pytest.approx(expected) and worse.against_best["rmse"].best_method == "m1"
    )
    assert (
        float(list(csv.DictReader(paths["csv"].read_text().splitlines()))[1]["ssim"])
        == better.metrics["ssim"]
    )
    assert rf"\textbf{{{expected:.3f}}}" in paths["latex"].read_text()

    write_images(tmp_path / "test" / "masks", make_mask)
    with pytest.raises(CosError, match="is in a mask directory"):
        evaluate(methods, tmp_path / "test", translation=True)
