import numpy as np
import pytest
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.metrics import METRICS, Accumulator, score_image

GROUND_TRUTH = np.zeros((20, 30), bool)
GROUND_TRUTH[5:12, 8:20] = True


def test_perfect_prediction_has_optimal_scores():
    metrics = score_image(GROUND_TRUTH, GROUND_TRUTH).metrics
    assert list(metrics) == [metric.key for metric in METRICS]
    assert metrics["mae"] == 0
    for key in "s_measure", "weighted_f", "f_adaptive", "f_max", "iou", "dice":
        assert metrics[key] == pytest.approx(1)


def test_overlap_metrics_match_analytic_values():
    metrics = score_image(np.roll(GROUND_TRUTH, 6, axis=1), GROUND_TRUTH).metrics
    assert (metrics["iou"], metrics["dice"], metrics["mae"]) == pytest.approx((1 / 3, 1 / 2, 84 / 600))


def test_probabilities_score_like_quantized_levels():
    probabilities = np.random.default_rng(0).random(GROUND_TRUTH.shape, np.float32)
    quantized = np.rint(probabilities * 255).astype(np.uint8)
    assert score_image(probabilities, GROUND_TRUTH).metrics == score_image(quantized, GROUND_TRUTH).metrics


def test_scores_are_independent_of_memory_layout():
    prediction = np.random.default_rng(0).integers(0, 256, GROUND_TRUTH.shape, np.uint8)
    expected = score_image(prediction, GROUND_TRUTH).metrics
    assert score_image(np.asfortranarray(prediction), np.asfortranarray(GROUND_TRUTH)).metrics == expected
    assert score_image(prediction, np.asarray(Image.fromarray(GROUND_TRUTH))).metrics == expected


def test_centroid_on_last_row_has_finite_score():
    ground_truth = np.zeros((9, 9), bool)
    ground_truth[-1, 2:6] = True
    assert score_image(ground_truth, ground_truth).metrics["s_measure"] == pytest.approx(1)


def test_counts_stay_exact_beyond_single_precision():
    ground_truth = np.zeros((4099, 4099), bool)
    assert score_image(ground_truth, ground_truth).metrics["e_max"] == ground_truth.size / (
        ground_truth.size - 1
    )


def test_f_max_is_maximum_of_mean_curve():
    accumulator = Accumulator()
    for background, foreground in (10, 60), (150, 220):
        prediction = np.where(GROUND_TRUTH, foreground, background).astype(np.uint8)
        prediction[0, 0], prediction[6, 10] = 0, 255
        assert accumulator.add(prediction, GROUND_TRUTH).metrics["f_max"] == 1
    assert accumulator.means()["f_max"] == accumulator.compute_mean_curves()["f"].max() < 0.6


@pytest.mark.parametrize("include_empty, image_count, expected", [(False, 1, 1), (True, 2, 0.5)])
def test_include_empty_controls_empty_ground_truth(include_empty, image_count, expected):
    accumulator = Accumulator(include_empty)
    accumulator.add(GROUND_TRUTH, GROUND_TRUTH)
    accumulator.add(GROUND_TRUTH, np.zeros_like(GROUND_TRUTH))
    assert (accumulator.image_count, accumulator.empty_count) == (image_count, 1)
    assert accumulator.means()["weighted_f"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "prediction, ground_truth, message",
    [
        (GROUND_TRUTH.T, GROUND_TRUTH, "shape"),
        (GROUND_TRUTH * 4.0, GROUND_TRUTH, r"\[0, 1\]"),
        (GROUND_TRUTH * np.nan, GROUND_TRUTH, r"\[0, 1\]"),
        (GROUND_TRUTH.astype(np.int64), GROUND_TRUTH, "int64"),
        (GROUND_TRUTH, GROUND_TRUTH.astype(np.uint8), "boolean"),
    ],
)
def test_invalid_arrays_are_rejected(prediction, ground_truth, message):
    with pytest.raises(CosError, match=message):
        Accumulator().add(prediction, ground_truth)


def test_empty_accumulator_raises():
    with pytest.raises(CosError, match="no image"):
        Accumulator().means()
