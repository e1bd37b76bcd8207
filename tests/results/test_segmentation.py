import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cos_cli import CosError, Segmentation

IMAGE = np.full((20, 30, 3), 90, np.uint8)
BOX = (6, 4, 20, 12)


def make_mask(foreground_value, background_value=0):
    mask = np.full((20, 30), background_value, np.uint8)
    mask[4:12, 6:20] = foreground_value
    return mask


def test_result_below_the_threshold_keeps_only_its_mask():
    result = Segmentation(np.where(make_mask(1), 9, -9).astype(np.float32), 0.2, False, (30, 20))
    assert np.array_equal(result.mask, make_mask(255))
    assert (result.area, result.box, result.objects, result.crops(IMAGE)) == (0, None, [], [])
    assert np.array_equal(result.overlay(IMAGE), IMAGE)
    assert np.array_equal(result.cutout(IMAGE), np.zeros((20, 30, 4)))


@given(st.integers(1, 255))
def test_detection_is_binarized_at_half_probability_or_half_its_peak(peak):
    mask_threshold, expected_alpha = (127, peak) if peak > 127 else (peak // 2, 255)
    result = Segmentation.from_mask(make_mask(peak, mask_threshold), 0.2, True)
    assert result.box == BOX and result.area == 8 * 14 / 600
    assert [(instance.box, instance.score) for instance in result.objects] == [
        (BOX, pytest.approx(peak / 255))
    ]
    assert [crop.size for crop in result.crops(IMAGE, margin=0)] == [(14, 8)]
    assert np.array_equal(np.asarray(result.cutout(IMAGE))[..., 3], make_mask(expected_alpha))
    assert np.array_equal((np.asarray(result.overlay(IMAGE)) != IMAGE).any(axis=2), make_mask(1))
    assert Segmentation.from_mask(make_mask(peak, mask_threshold + 1), 0.2, True).area == 1


def test_all_zero_mask_has_no_box():
    assert Segmentation.from_mask(make_mask(0), 0.0, True).box is None


def test_cutout_rejects_an_image_of_another_size():
    with pytest.raises(CosError, match=r"\(30, 10\) differs from the mask size \(30, 20\)"):
        Segmentation.from_mask(make_mask(255), 1.0, True).cutout(IMAGE[:10])


@given(
    arrays(np.float32, (5, 7), elements=st.floats(-40, 40, width=32)),
    st.tuples(st.integers(1, 600), st.integers(1, 60)),
    st.booleans(),
)
def test_mask_is_sigmoid_of_resized_logits(logits, size, found):
    expected = 255 / (1 + np.exp(-cv2.resize(logits, size).astype(float)))
    assert np.abs(Segmentation(logits, 0.5, found, size).mask - expected).max() < 1
