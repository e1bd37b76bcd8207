"""`Segmenter` on lists and tensors."""

import numpy as np
import pytest
import torch
from PIL import Image

from cos_cli import CosError, Segmenter
from tests.predictors.utilities import make_smooth_image

IMAGES = [make_smooth_image(), make_smooth_image()[::-1].copy(), 255 - make_smooth_image()]
BATCH = torch.from_numpy(np.stack(IMAGES)).permute(0, 3, 1, 2)


@pytest.fixture(scope="module")
def segmenter(get_weights):
    segmenter = Segmenter(weights=get_weights("dafnet"), quality="fast", device="cpu", precision="fp32")
    segmenter.batch_size = 2  # the last batch is partial
    return segmenter


def assert_results_close(actual, expected):
    for actual_result, expected_result in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_result.logits, expected_result.logits, atol=1e-3)
        assert actual_result.mask.shape == expected_result.mask.shape


def test_lists_and_tensors_equal_single_arrays(segmenter):
    expected = [segmenter(image) for image in IMAGES]
    assert_results_close(segmenter([IMAGES[0], Image.fromarray(IMAGES[1]), BATCH[2]]), expected)
    assert_results_close(segmenter((BATCH / 255).requires_grad_()), expected)
    assert_results_close([segmenter(BATCH[1])], expected[1:2])
    assert segmenter([]) == []


def test_each_image_is_paired_with_its_map(segmenter):
    maps = BATCH[:, :1].roll(1, 0) + 0.5
    expected = [segmenter(image, aux[0].numpy(), True) for image, aux in zip(IMAGES, maps, strict=True)]
    assert_results_close(segmenter(BATCH, maps, far_bright=True), expected)
    assert_results_close(segmenter(IMAGES, list(maps[:, 0]), far_bright=True), expected)


@pytest.mark.parametrize(
    ("images", "aux", "expected_message"),
    [
        (BATCH.float(), None, r"must be in \[0, 1\]"),
        (BATCH / 255 - 0.9, None, "Do not normalize"),
        (BATCH * torch.nan, None, r"must be in \[0, 1\]"),
        (BATCH.long(), None, "not torch.int64"),
        (BATCH.permute(0, 2, 3, 1), None, r"\(3, H, W\)"),
        (BATCH, BATCH, r"\(1, H, W\), not \(3,"),
        (IMAGES, IMAGES[:2], "each of the 3 images"),
        (IMAGES, "map", "each of the 3 images"),
    ],
)
def test_invalid_input_error_names_the_cause(segmenter, images, aux, expected_message):
    with pytest.raises(CosError, match=expected_message):
        segmenter(images, aux)
