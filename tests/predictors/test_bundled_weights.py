"""Tests of the bundled weights on the example images."""

from pathlib import Path

import pytest
from msgspec.structs import replace
from PIL import Image

from cos_cli import DepthEstimator, InfraredEstimator, Segmenter
from cos_cli.images.reading import read_image
from cos_cli.models.presets import load_preset
from cos_cli.weights.card import NON_COMMERCIAL
from cos_cli.weights.file import read_card, read_tensors
from cos_cli.weights.registry import BUNDLED_NAMES, get_bundled_path
from tests.inference.utilities import make_camera_exif, save_image

EXAMPLES = Path(__file__).parents[2] / "examples"
requires_encoder = pytest.mark.usefixtures("data")  # only the full suite may download it


def compute_iou(first, second):
    first, second = first.mask > 127, second.mask > 127
    return (first & second).sum() / (first | second).sum()


def test_files_are_small_and_match_their_presets():
    sizes = [get_bundled_path(name).stat().st_size for name in BUNDLED_NAMES]
    assert max(sizes) < 15e6 and sum(sizes) < 40e6
    for name in BUNDLED_NAMES:
        card = read_card(get_bundled_path(name))
        # The bundled weights were not trained on their presets' optional modalities.
        expected_model = replace(load_preset(name).model, optional_modalities=())
        assert (card.preset, card.model, card.licence) == (name, expected_model, NON_COMMERCIAL)
        assert any("COD10K" in line for line in card.training_data)


def test_all_files_contain_the_same_adapters():
    first, *others = (read_tensors(get_bundled_path(name))[0] for name in BUNDLED_NAMES)
    adapters = [key for key in first if key.startswith("dino.")]
    assert adapters and all(first[key].equal(other[key]) for other in others for key in adapters)


@requires_encoder
@pytest.mark.parametrize(
    ("model", "quality"),
    [("multicos", "standard"), ("multicos", "best"), ("bfser", "fast"), ("dafnet", "fast")],
)
def test_lizard_is_detected_and_gravel_is_not(model, quality):
    segmenter = Segmenter(model, quality=quality)
    lizard, gravel = (segmenter(EXAMPLES / name) for name in ("lizard.jpg", "gravel.jpg"))
    assert lizard.found and 0.01 < lizard.area < 0.4
    assert not gravel.found and gravel.box is None


@requires_encoder
def test_auto_precision_matches_float32():
    actual, expected = (
        Segmenter(quality="fast", precision=precision)(EXAMPLES / "crocodile.jpg")
        for precision in ("auto", "fp32")
    )
    assert compute_iou(actual, expected) > 0.95


@requires_encoder
def test_estimated_maps_depend_on_the_image():
    depth = DepthEstimator("lite")(EXAMPLES / "jaguars.jpg")
    quarter_height = len(depth) // 4
    assert (
        depth[-quarter_height:].mean() > depth[:quarter_height].mean()
    )  # the ground is farther away at the top
    assert InfraredEstimator()(EXAMPLES / "jaguars.jpg").std() > 0.01


@requires_encoder
def test_reduced_jpeg_decoding_preserves_the_mask(tmp_path):
    image = Image.open(EXAMPLES / "lizard.jpg").resize((4003, 3001))
    unrotated_path = save_image(image, tmp_path / "a.jpg", quality=92)
    rotated_path = save_image(
        image.transpose(Image.Transpose.ROTATE_90), tmp_path / "b.jpg", quality=92, exif=make_camera_exif(6)
    )
    segmenter = Segmenter()
    (unreduced,) = segmenter.predict([read_image(image)])
    assert all(compute_iou(segmenter(path), unreduced) > 0.95 for path in (unrotated_path, rotated_path))
