"""Predictions, input images and ground-truth masks must not be substituted for one another."""

import shutil
from pathlib import Path

import pytest

from cos_cli import CosError, evaluate
from cos_cli.images.encoding import write_png
from cos_cli.images.masks import MASK_METADATA
from tests.evaluation.samples import make_mask, make_prediction, write_cos_outputs, write_images

EXPECTED_METRICS = evaluate(
    [make_prediction(index) for index in range(3)], [make_mask(index) for index in range(3)]
).metrics


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_dataset(directory, image_name="images", mask_name="masks"):
    write_images(Path(directory, image_name), make_prediction, shift=20)
    return write_images(Path(directory, mask_name), make_mask)


def add_mask_suffix(directory):
    for path in list(directory.iterdir()):
        path.rename(path.with_stem(f"{path.stem}_mask"))


@pytest.mark.parametrize(
    "image_name, mask_name",
    [("images", "GTs"), ("Imgs", "GroundTruth"), ("vi", "Segmentation_labels"), ("images", "labels")],
)
@pytest.mark.parametrize("ground_truth", ["test", "test/CAMO"])
def test_input_images_are_not_ground_truth(prediction_directory, image_name, mask_name, ground_truth):
    write_dataset("test/CAMO", image_name, mask_name)
    write_images(Path("test/CAMO/depth"), make_prediction, shift=9)
    if mask_name == "labels" and ground_truth == "test":
        write_images(prediction_directory / "labels", make_prediction)
    assert evaluate(prediction_directory, ground_truth).metrics == EXPECTED_METRICS


@pytest.mark.parametrize("ground_truth", ["test", "test/CAMO", "test/CAMO/images"])
def test_dataset_without_masks_is_rejected(prediction_directory, ground_truth):
    shutil.rmtree(write_dataset("test/CAMO"))
    write_images(Path("test/CAMO/depth"), make_prediction)
    with pytest.raises(CosError, match="no ground-truth masks"):
        evaluate(prediction_directory, ground_truth)


@pytest.mark.parametrize("has_state_directory", [True, False])
@pytest.mark.parametrize("has_segmented_masks", [True, False])
def test_results_that_mirror_the_dataset_tree_are_scored(has_state_directory, has_segmented_masks):
    for dataset in "CAMO", "COD10K":
        write_dataset(f"test/{dataset}")
        write_cos_outputs(Path("naive", dataset, "images"), make_prediction)
        if has_segmented_masks:
            write_cos_outputs(Path("naive", dataset, "masks"), make_prediction, shift=9)
    if has_state_directory:
        Path("naive/.cos").mkdir()
    for predictions, ground_truth, expected_datasets in [
        ("naive", "test", ["CAMO", "COD10K"]),
        ("naive", "test/CAMO", ["CAMO"]),
        ("naive/CAMO", "test/CAMO/masks", ["CAMO"]),
        ("naive/CAMO/images", "test", ["CAMO"]),
    ]:
        results = evaluate(predictions, ground_truth).results
        assert [(result.method, result.dataset, result.metrics) for result in results] == [
            ("naive", dataset, EXPECTED_METRICS) for dataset in expected_datasets
        ]


def test_segmented_mask_does_not_replace_missing_prediction():
    write_dataset("CAMO")
    write_cos_outputs(Path("naive/images"), make_prediction).joinpath("1.png").unlink()
    write_cos_outputs(Path("naive/masks"), make_prediction)
    with pytest.raises(CosError, match="no prediction for 1 of the 3"):
        evaluate("naive", "CAMO")
    Path("naive/.cos").mkdir()
    with pytest.raises(CosError, match="no predictions"):
        evaluate("naive/masks", "CAMO")


def test_results_directory_may_be_named_masks(mask_directory):
    write_cos_outputs(Path("output/masks"), make_prediction).joinpath(".cos").mkdir()
    assert evaluate("output", mask_directory).metrics == EXPECTED_METRICS


def test_untagged_image_and_mask_directories_are_ambiguous(mask_directory):
    write_dataset("output")
    with pytest.raises(CosError, match="match the same masks"):
        evaluate("output", mask_directory)


def test_swapped_arguments_are_rejected(mask_directory):
    results_directory = write_cos_outputs(Path("results"), make_prediction)
    with pytest.raises(CosError, match="outputs of cos"):
        evaluate(mask_directory, results_directory)
    with pytest.raises(CosError, match="output of cos"):
        evaluate(mask_directory / "0.png", results_directory / "0.png")


def test_predictions_inside_mask_directory_are_not_ground_truth(prediction_directory, mask_directory):
    add_mask_suffix(mask_directory)
    write_cos_outputs(mask_directory, make_prediction)
    for predictions in prediction_directory, mask_directory:
        evaluation = evaluate(predictions, mask_directory)
        assert evaluation.metrics == EXPECTED_METRICS
        assert "Skipped 3 files" in evaluation.notes[0]


def test_two_untagged_masks_for_one_prediction_are_rejected(prediction_directory, mask_directory):
    add_mask_suffix(mask_directory)
    assert evaluate(prediction_directory, mask_directory).metrics == EXPECTED_METRICS
    write_images(mask_directory, make_prediction)
    with pytest.raises(CosError, match="Several masks"):
        evaluate(prediction_directory, mask_directory, allow_missing=True)


@pytest.mark.parametrize("predictions", ["gt/preds", "gt/preds/masks"])
def test_nested_prediction_directory_is_not_ground_truth(predictions):
    write_images(Path("gt"), make_mask)
    write_images(Path(predictions), make_prediction)
    assert evaluate("gt/preds", "gt").metrics == EXPECTED_METRICS


def test_dataset_files_are_not_predictions():
    mask_directory = write_dataset("CAMO")
    write_images(Path("CAMO"), make_prediction).joinpath("1.png").unlink()
    with pytest.raises(CosError, match="no prediction for 1 of the 3"):
        evaluate("CAMO", mask_directory)


def test_masks_written_by_dataset_prepare_are_ground_truth(prediction_directory):
    for index in range(3):
        write_png(f"prepared/masks/{index}.png", make_mask(index), MASK_METADATA)
    assert evaluate(prediction_directory, "prepared").metrics == EXPECTED_METRICS
