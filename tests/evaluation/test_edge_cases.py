"""Input files for which a naive scoring loop gives an incorrect result without an error."""

import cv2
import numpy as np
import pytest
from PIL import Image

from cos_cli import CosError, evaluate
from tests.evaluation.samples import make_mask, make_prediction, save_image, write_images


def make_dark_palette_image(pixels):
    image = Image.fromarray(pixels // 255)
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


@pytest.mark.parametrize(
    "encode",
    [
        lambda pixels: pixels // 255,
        lambda pixels: pixels // 255 * 60,
        lambda pixels: pixels > 0,
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: np.dstack([pixels] * 3),
        make_dark_palette_image,
    ],
)
def test_mask_encodings_score_like_8_bit_masks(tmp_path, prediction_directory, mask_directory, encode):
    encoded_directory = write_images(tmp_path / "encoded", lambda index: encode(make_mask(index)))
    assert (
        evaluate(prediction_directory, encoded_directory).metrics
        == evaluate(prediction_directory, mask_directory).metrics
    )
    assert evaluate(encoded_directory, mask_directory).metrics["mae"] == 0


def test_high_bit_depth_predictions_score_like_8_bit_predictions(prediction_directory, mask_directory):
    expected = evaluate(prediction_directory, mask_directory).metrics
    for path in prediction_directory.iterdir():
        path.unlink()
    save_image(prediction_directory / "0.png", make_prediction(0).astype(np.uint16) * 257)
    save_image(prediction_directory / "1.tif", make_prediction(1) / np.float32(255))
    np.save(prediction_directory / "2.npy", make_prediction(2)[None] / 255)
    assert evaluate(prediction_directory, mask_directory).metrics == expected


def test_mask_orientation_is_applied_without_warnings(prediction_directory, mask_directory, capfd):
    expected = evaluate(prediction_directory, mask_directory).metrics
    exif = Image.Exif()
    exif[0x0112] = 6
    save_image(mask_directory / "0.png", np.rot90(make_mask(0)), exif=exif)
    save_image(mask_directory / "1.png", make_mask(1), icc_profile=b"not a profile" * 20)
    assert evaluate(prediction_directory, mask_directory).metrics == expected
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "corrupt_file, message",
    [
        (lambda path: path.unlink(), "no prediction"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:150]), "damaged"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:90] + bytes(40) + path.read_bytes()[130:]),
            "damaged",
        ),
        (lambda path: save_image(path, make_prediction(1).T), "rotated"),
        (lambda path: save_image(path, make_prediction(1)[:15]), "aspect ratios differ"),
        (lambda path: save_image(path, make_prediction(1) - np.float32(9), format="TIFF"), "sigmoid"),
    ],
)
def test_invalid_prediction_is_rejected_or_excluded(
    prediction_directory, mask_directory, corrupt_file, message
):
    corrupt_file(prediction_directory / "1.png")
    with pytest.raises(CosError, match=message) as error_info:
        evaluate(prediction_directory, mask_directory)
    assert "1.png" in str(error_info.value)
    (result,) = evaluate(prediction_directory, mask_directory, allow_missing=True).results
    assert (result.image_count, result.counts.missing_count, list(result.excluded)) == (2, 1, ["1.png"])
    assert "1 of 3" in result.notes[0]


def test_unreadable_mask_is_rejected(prediction_directory, mask_directory):
    (mask_directory / "2.png").write_text("not an image")
    with pytest.raises(CosError, match=r"masks.2\.png"):
        evaluate(prediction_directory, mask_directory)


@pytest.mark.parametrize("foreground_level", [1, 255])
def test_empty_masks_are_excluded_and_false_positives_are_counted(tmp_path, mask_directory, foreground_level):
    prediction_directory = write_images(
        tmp_path / "binary", lambda index: make_mask(index + 1) // 255 * foreground_level
    )
    expected = evaluate(prediction_directory, mask_directory).metrics
    for index, level in enumerate([0, foreground_level // 3, foreground_level]):
        save_image(mask_directory / f"empty{index}.png", make_mask(0) * 0)
        save_image(prediction_directory / f"empty{index}.png", make_mask(0) // 255 * level)
    (result,) = evaluate(prediction_directory, mask_directory).results
    assert (result.metrics, result.image_count, result.counts.empty_count) == (expected, 3, 3)
    assert result.counts.false_positive_rate == pytest.approx(1 / 3)
    included = evaluate(prediction_directory, mask_directory, include_empty=True)
    assert included.metrics["weighted_f"] == pytest.approx(expected["weighted_f"] / 2)


@pytest.mark.parametrize("size", [(30, 20), (32, 32), (128, 80)])
def test_predictions_are_resized_in_memory(prediction_directory, mask_directory, size):
    resized_prediction = cv2.resize(make_prediction(0), size)
    original_content = save_image(prediction_directory / "0.png", resized_prediction).read_bytes()
    (result,) = evaluate(prediction_directory, mask_directory).results
    assert (
        result.per_image[0].metrics
        == evaluate(cv2.resize(resized_prediction, (60, 40)), make_mask(0)).metrics
    )
    assert result.counts.resized_count == 1
    assert (prediction_directory / "0.png").read_bytes() == original_content


@pytest.mark.parametrize(
    "prediction_size, mask_size",
    [((750, 750), (688, 681)), ((750, 745), (681, 688)), ((600, 590), (595, 605))],
)
def test_small_aspect_ratio_difference_is_not_a_rotation(prediction_size, mask_size):
    prediction = cv2.resize(make_prediction(0), prediction_size)
    mask = cv2.resize(make_mask(0), mask_size, interpolation=cv2.INTER_NEAREST)
    assert evaluate(prediction, mask).metrics == evaluate(cv2.resize(prediction, mask_size), mask).metrics


def test_transposed_size_of_nearly_square_mask_is_rejected():
    mask = cv2.resize(make_mask(0), (101, 100), interpolation=cv2.INTER_NEAREST)
    with pytest.raises(CosError, match="rotated"):
        evaluate(np.rot90(mask), mask)
