import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import write_png
from cos_cli.images.labels import LabelRequiredError
from cos_cli.images.masks import MASK_METADATA, decode_mask, read_mask, read_prediction
from tests.images.utilities import encode_image, make_pixels

FIRST = np.zeros((120, 160), bool)
FIRST[30:70, 20:70] = True
SECOND = np.roll(FIRST, 80, axis=1)
IDS = FIRST.astype(np.uint8)
LEVELS = IDS * 255
OUTLINE = (cv2.dilate(IDS, np.ones((13, 13), np.uint8)) > 0) & ~FIRST
TWO_CLASSES = (FIRST + 2 * SECOND).astype(np.uint8)
VOC_PALETTE = [0, 0, 0, 128, 0, 0, *[0, 128, 0] * 253, 224, 224, 192]


def make_palette_image(indices, palette):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(palette)
    return image


def compress_as_jpeg(pixels):
    return Image.open(io.BytesIO(encode_image(pixels.astype(np.uint8), "JPEG", quality=85)))


BINARY_MASKS = {
    "0/255": Image.fromarray(LEVELS),
    "0/1": Image.fromarray(IDS),
    "0/128": Image.fromarray(IDS * 128),
    "128/129": Image.fromarray(IDS + 128),
    "1-bit": Image.fromarray(FIRST),
    "16-bit": Image.fromarray(IDS * np.uint16(65535)),
    "16-bit id": Image.fromarray(IDS * np.uint16(1001)),
    "16-bit 0/255": Image.fromarray(LEVELS.astype(np.uint16)),
    "dark red palette": make_palette_image(IDS, [0, 0, 0, 128, 0, 0]),
    "black palette": make_palette_image(IDS, [0] * 6),
    "rgb": Image.fromarray(LEVELS).convert("RGB"),
    "blue": Image.fromarray(np.dstack([0 * LEVELS, 0 * LEVELS, LEVELS])),
    "opaque": Image.fromarray(LEVELS).convert("RGBA"),
    "white on transparent": Image.fromarray(np.dstack([np.full_like(LEVELS, 255)] * 3 + [LEVELS])),
    "black on transparent": Image.fromarray(np.dstack([0 * LEVELS, LEVELS])),
    "cutout": Image.fromarray(np.dstack([make_pixels(), LEVELS])),
    "black on white": Image.fromarray(~LEVELS),
    "black on white 1-bit": Image.fromarray(~FIRST),
    "black on white 16-bit": Image.fromarray(~LEVELS * np.uint16(257)),
    "black on white palette": make_palette_image(IDS, [255, 255, 255, 0, 0, 0]),
    "white on black palette with white first": make_palette_image(~FIRST, [255, 255, 255, 0, 0, 0]),
    "red on white": Image.fromarray(np.dstack([np.full_like(LEVELS, 255), ~LEVELS, ~LEVELS])),
}


@pytest.mark.parametrize("encoding", BINARY_MASKS)
def test_binary_encodings_decode_identically(tmp_path, encoding):
    BINARY_MASKS[encoding].save(tmp_path / "a.png")
    assert np.array_equal(read_mask(tmp_path / "a.png"), FIRST)


@pytest.mark.parametrize("value", [1, 255, 65535])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("color", [(1, 1, 1), (0, 0, 1)])
def test_16_bit_rgb_mask(tmp_path, value, suffix, color):
    cv2.imwrite(tmp_path / f"a{suffix}", (FIRST[..., None] * color * value).astype(np.uint16))
    assert np.array_equal(read_mask(tmp_path / f"a{suffix}"), FIRST)


@pytest.mark.parametrize(
    "stored", [FIRST, IDS, LEVELS, IDS * np.uint16(1), LEVELS * np.uint16(257), ~FIRST, ~LEVELS]
)
def test_min_is_white_tiff_mask(tmp_path, stored):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite")
    assert np.array_equal(read_mask(tmp_path / "a.tif"), FIRST)


def test_white_object_that_covers_the_border_can_be_preserved(tmp_path):
    write_png(tmp_path / "tagged.png", ~FIRST, MASK_METADATA)
    write_png(tmp_path / "untagged.png", ~FIRST)
    assert decode_mask(tmp_path / "untagged.png").is_inverted
    for source, label in ((tmp_path / "tagged.png", None), (tmp_path / "untagged.png", 255), (~LEVELS, None)):
        assert np.array_equal(read_mask(source, label), ~FIRST)


@pytest.mark.parametrize("first_row", [0, 50])
def test_large_white_object_is_not_inverted(first_row):
    expected = np.indices(FIRST.shape)[0] >= first_row
    assert np.array_equal(read_mask(Image.fromarray(expected)), expected)


@given(st.integers(1, 31))
def test_void_border_is_background(class_id):
    ids = (class_id * FIRST + 255 * OUTLINE).astype(np.uint8)
    assert np.array_equal(read_mask(ids), FIRST)
    assert np.array_equal(read_mask(make_palette_image(ids, VOC_PALETTE)), FIRST)


@pytest.mark.parametrize(
    "background",
    [
        np.random.default_rng(0).integers(0, 3, FIRST.shape),
        ~SECOND,
        16 * ~SECOND,
        SECOND,
        OUTLINE,
        128 * OUTLINE,
    ],
    ids=["noise", "level 1", "level 16", "patch", "outline", "trimap"],
)
def test_background_artifacts_are_not_foreground(background):
    assert np.array_equal(read_mask(np.where(FIRST, 255, background).astype(np.uint8)), FIRST)


@pytest.mark.parametrize("sigma", [1, 3, 10])
def test_blurred_mask_uses_the_published_threshold(sigma):
    levels = cv2.GaussianBlur(LEVELS, (0, 0), sigma)
    assert np.array_equal(read_mask(levels), levels > 128)


@given(st.integers(16, 254), st.sampled_from([np.uint8(1), np.uint16(257)]))
def test_every_instance_level_is_foreground(level, scale):
    levels = (255 * FIRST + level * SECOND).astype(np.uint8)
    levels[100:106, 10:16] = level
    assert np.array_equal(read_mask(levels * scale), levels > 0)


@given(st.integers(2, 20))
def test_evenly_spaced_instance_levels_are_foreground(instance_count):
    levels = np.zeros((120, 160), np.uint8)
    levels[30:70, 20 : 20 + 6 * instance_count] = np.linspace(0, 255, instance_count + 1)[1:].repeat(6)
    assert np.array_equal(read_mask(levels), levels > 0)


@given(st.integers(64, 128))
def test_gray_object_in_jpeg(level):
    assert np.mean(read_mask(compress_as_jpeg(level * FIRST)) != FIRST) < 0.002


def test_instance_levels_and_colormap_in_jpeg():
    for first_level, second_level in ((38, 113), (255, 100)):
        mask = read_mask(compress_as_jpeg(first_level * FIRST + second_level * SECOND))
        assert np.mean(mask != (FIRST | SECOND)) < 0.002
    viridis = np.where(FIRST[..., None], (253, 231, 36), (68, 1, 84))
    assert np.mean(read_mask(compress_as_jpeg(viridis)) != FIRST) < 0.01


@pytest.mark.parametrize(
    ("source", "label"),
    [
        (TWO_CLASSES, 2),
        (TWO_CLASSES.astype(float), "2"),
        (TWO_CLASSES * np.uint16(1000), 2000),
        ((5 * FIRST + 200 * SECOND).astype(np.uint8), 200),
        ((3 * FIRST + 150 * SECOND).astype(np.uint8), 150),
        ((TWO_CLASSES + 255 * OUTLINE).astype(np.uint8), 2),
        (np.dstack([TWO_CLASSES] * 3), 2),
        (make_palette_image(TWO_CLASSES, VOC_PALETTE), 2),
        (make_palette_image(TWO_CLASSES, VOC_PALETTE[:9]), 2),
        (make_palette_image(TWO_CLASSES, [0] * 9), 2),
        (make_palette_image(TWO_CLASSES, VOC_PALETTE).convert("RGB"), "#008000"),
    ],
)
def test_several_classes_require_a_label(source, label):
    with pytest.raises(LabelRequiredError, match=rf"2 classes \(.*{label}.*--label"):
        read_mask(source)
    assert np.array_equal(read_mask(source, label), SECOND)
    assert np.array_equal(read_mask(source, "all"), FIRST | SECOND)


def test_label_selects_several_or_absent_classes():
    assert np.array_equal(read_mask(TWO_CLASSES, "1, 2"), FIRST | SECOND)
    assert not read_mask(TWO_CLASSES, 3).any()
    assert decode_mask(IDS * 7).class_ids == (7,)


def test_class_name_is_resolved_from_a_parent_directory(tmp_path):
    path = tmp_path / "masks/a.png"
    path.parent.mkdir()
    make_palette_image(TWO_CLASSES, VOC_PALETTE).save(path)
    with pytest.raises(ImageError, match=r"no class_names\.txt"):
        read_mask(path, "frog")
    (tmp_path / "labelmap.txt").write_text("# label:color_rgb:parts:actions\nfrog:128,0,0::\n")
    assert np.array_equal(read_mask(path, "frog"), FIRST)
    (tmp_path / "class_names.txt").write_bytes(b"\xef\xbb\xbf_background_\r\nmoth\r\nFrog\r\n")
    assert np.array_equal(read_mask(path, "frog"), SECOND)
    with pytest.raises(ImageError, match="defines _background_, moth, frog"):
        read_mask(path, "owl")


@given(st.integers(64, 255), st.integers(64, 255))
def test_merging_includes_dark_class_colors(red, yellow):
    colors = np.dstack([red * FIRST + yellow * SECOND, yellow * SECOND, 0 * FIRST]).astype(np.uint8)
    assert np.array_equal(read_mask(colors, "all"), FIRST | SECOND)


def test_merging_includes_single_pixel_classes():
    ids = (FIRST * (1 + np.arange(len(FIRST))[:, None] // 8 * 8)).astype(np.uint8)
    ids[-1, -3:] = 2, 3, 100
    assert np.array_equal(read_mask(ids, "all"), ids > 0)


def test_ambiguous_input_is_rejected():
    with pytest.raises(LabelRequiredError, match=r"\(1, 2\)"):
        read_mask(1 + IDS)
    with pytest.raises(ImageError, match="no dark or white background"):
        read_mask(np.where(FIRST[..., None], (255, 0, 0), (0, 255, 0)).astype(np.uint8))
    with pytest.raises(ImageError, match="natural image"):
        read_mask(compress_as_jpeg(make_pixels()))


@pytest.mark.parametrize("levels", [LEVELS, 0 * LEVELS])
def test_transparent_margin_of_a_prediction_is_zero(levels):
    pixels = np.dstack([levels] * 3 + [np.full_like(levels, 255)])
    pixels[0] = 255, 255, 255, 0
    assert np.array_equal(read_prediction(pixels), levels)


@pytest.mark.parametrize("color", ["white", "black", "texture", "alpha"])
def test_prediction_in_the_alpha_channel(color):
    alpha = (200 * FIRST + 60 * SECOND).astype(np.uint8)
    channels = {"white": 255, "black": 0, "texture": make_pixels(), "alpha": alpha[..., None]}[color]
    pixels = np.dstack([np.broadcast_to(channels, (*alpha.shape, 3)), alpha]).astype(np.uint8)
    assert np.array_equal(read_prediction(pixels), alpha)
    assert np.array_equal(read_prediction(Image.fromarray(pixels)), alpha)


def test_predictions_are_quantized_and_logits_are_rejected():
    levels = make_pixels()[..., 0]
    for values in (levels / 255, levels.astype(float), levels * np.uint16(257)):
        assert np.array_equal(read_prediction(values), levels)
    with pytest.raises(ImageError, match="sigmoid"):
        read_prediction(levels - 100.0)
