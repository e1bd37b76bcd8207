import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cos_cli import CosError
from cos_cli.predictors.postprocessing import RawPrediction, build_segmentation, postprocess_logits
from cos_cli.weights.card import ScoreCalibration

CALIBRATION = ScoreCalibration(scale=2.0, shift=-1.0)


@given(st.lists(st.tuples(st.floats(-20, 20), st.floats(-5, 5)), min_size=1, max_size=4))
def test_offset_raises_each_peak_to_the_bound_of_its_score(cases):
    peaks, presence_logits = torch.tensor(cases).T
    logits = peaks.view(-1, 1, 1, 1) - torch.arange(6).view(2, 3)
    actual_logits, scores = postprocess_logits(logits, presence_logits, CALIBRATION)
    expected_peaks = torch.tensor([max(peak, min(1.0, 2 * presence)) for peak, presence in cases])
    expected_logits = expected_peaks.view(-1, 1, 1, 1) - torch.arange(6).view(2, 3)
    torch.testing.assert_close(actual_logits, expected_logits, atol=1e-4, rtol=0)
    torch.testing.assert_close(scores, torch.sigmoid(2 * presence_logits - 1))


def test_low_score_detection_has_a_box_but_no_confident_pixel():
    logits = np.full((8, 8), -20, np.float32)
    logits[2:4, 3:6] = -10
    result = build_segmentation(RawPrediction(logits, -1.0), (8, 8), CALIBRATION, threshold=0.01)
    assert (result.score, result.mask.max(), result.box) == (0.0474, 30, (3, 2, 6, 4))


@pytest.mark.parametrize(("logit", "presence_logit"), [(np.nan, 0.0), (0.0, np.inf)])
def test_non_finite_output_is_an_error(logit, presence_logit):
    prediction = RawPrediction(np.full((2, 2), logit, np.float32), presence_logit)
    with pytest.raises(CosError, match="not finite"):
        build_segmentation(prediction, (2, 2), CALIBRATION, threshold=0.5)
