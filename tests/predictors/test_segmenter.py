import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from cos_cli import CosError, Segmenter
from cos_cli.images.reading import read_image
from tests.predictors.utilities import make_smooth_image

IMAGE = make_smooth_image()
GRADIENT_MAP = np.tile(np.linspace(1, 2, 30), (22, 1))


@pytest.mark.parametrize("quality", ["fast", "standard", "best"])
def test_path_pil_image_and_array_give_the_same_mask(get_weights, quality, tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "image.png")
    segmenter = Segmenter(weights=get_weights("multicos"), quality=quality)
    expected = segmenter(IMAGE).mask
    assert expected.shape == (110, 150) and expected.std() > 0
    for source in (Image.fromarray(IMAGE), tmp_path / "image.png"):
        assert np.array_equal(segmenter(source).mask, expected)


def test_threshold_changes_only_the_detection(get_weights):
    segmenters = [Segmenter(weights=get_weights("multicos"), threshold=threshold) for threshold in (0, 1)]
    detected, undetected = (segmenter(IMAGE) for segmenter in segmenters)
    assert detected.found and detected.box and detected.mask.max() > 127
    assert not undetected.found and undetected.box is None
    assert detected.score == undetected.score and np.array_equal(detected.mask, undetected.mask)
    assert segmenters[0].fingerprint == segmenters[1].fingerprint


def test_legacy_fingerprint_matches_at_any_threshold(get_weights):
    segmenter = Segmenter(weights=get_weights("bfser"))
    template = segmenter.backend.digest + " {} {} auto Verdict(scale=0.1, shift=3.0, threshold=0.5)"
    assert segmenter.matches_legacy_fingerprint(template.format("standard", 0.5))
    assert segmenter.matches_legacy_fingerprint(template.format("standard", 1e-05))
    assert not segmenter.matches_legacy_fingerprint(template.format("fast", 0.5))
    assert not segmenter.matches_legacy_fingerprint("0" + template.format("standard", 0.5))
    infrared_segmenter = Segmenter(weights=get_weights("bfser"), aux_modality="infrared")
    assert not infrared_segmenter.matches_legacy_fingerprint(template.format("standard", 0.5))


@pytest.mark.parametrize("name", ["bfser", "dafnet"])
def test_supplied_map_replaces_the_estimated_map(get_weights, name):
    segmenter = Segmenter(weights=get_weights(name))
    logits = segmenter(IMAGE, GRADIENT_MAP).logits
    assert not np.array_equal(logits, segmenter(IMAGE).logits)
    assert np.array_equal(segmenter(IMAGE, 4 * GRADIENT_MAP).logits, logits)


@pytest.mark.parametrize("name", ["bfser", "dafnet"])
def test_optional_modality_is_used_only_with_a_map(get_weights, name):
    default, depth, infrared = (
        Segmenter(weights=get_weights(name), aux_modality=modality)
        for modality in (None, "depth", "infrared")
    )
    assert np.array_equal(infrared(IMAGE).logits, default(IMAGE).logits)
    infrared_logits = infrared(IMAGE, GRADIENT_MAP).logits
    assert not np.array_equal(infrared_logits, infrared(IMAGE).logits)
    assert not np.array_equal(infrared_logits, depth(IMAGE, GRADIENT_MAP).logits)
    assert default.fingerprint == depth.fingerprint != infrared.fingerprint
    assert infrared.get_description(has_aux=True).endswith("auxiliary input: supplied infrared maps")
    assert infrared.get_description(has_aux=False).endswith("auxiliary input: estimated depth")
    assert infrared.description.endswith("infrared maps if supplied, otherwise estimated depth")


def test_invalid_arguments_are_rejected(get_weights):
    for options, message in [
        ({"model": "sinet"}, "bfser, dafnet"),
        ({"quality": "ultra"}, "fast, standard, best"),
        ({"threshold": 2}, "0 to 1"),
        ({"device": "cuda:99"}, "not available"),
        ({"device": "tpu"}, "tpu"),
        ({"weights": get_weights("lite")}, "do not segment"),
        ({"weights": get_weights("bfser"), "aux_modality": "dolp"}, "not trained on 'dolp'.*depth, infrared"),
        ({"weights": get_weights("multicos"), "aux_modality": "infrared"}, "no auxiliary input"),
    ]:
        with pytest.raises(CosError, match=message):
            Segmenter(**options)
    with pytest.raises(CosError, match="no auxiliary input"):
        Segmenter(weights=get_weights("multicos"))(IMAGE, GRADIENT_MAP)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")
@pytest.mark.parametrize("name", ["multicos", "bfser", "dafnet"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1), ("auto", 12)])
def test_cuda_masks_match_cpu_masks(get_weights, name, precision, tolerance):
    images = [read_image(IMAGE), read_image(IMAGE[::-1])]
    cpu_results = Segmenter(weights=get_weights(name), device="cpu", precision="fp32").predict(images)
    cuda_results = Segmenter(weights=get_weights(name), device="cuda", precision=precision).predict(images)
    for actual, expected in zip(cuda_results, cpu_results, strict=True):
        assert cv2.absdiff(actual.mask, expected.mask).mean() < tolerance
