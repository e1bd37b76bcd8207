"""Selection of the foreground class in class-id masks."""

import numpy as np
import pytest

from cos_cli import CosError, evaluate
from cos_cli.evaluation.reports import page
from tests.evaluation.samples import make_mask, write_images


def make_class_mask(index):
    """Return `make_mask(index)` as class 2. Masks after the first also have a region of class 1."""
    mask = make_mask(index) // 255 * 2
    mask[30:38, 48:58] = index > 0
    return mask


@pytest.fixture
def class_mask_directory(tmp_path):
    directory = write_images(tmp_path / "MSRS/Segmentation_labels", make_class_mask)
    (directory.parent / "class_names.txt").write_text("background\ncar\nperson\n")
    return directory


@pytest.mark.parametrize("label", [2, "2", "person"])
def test_label_selects_foreground_class(prediction_directory, mask_directory, class_mask_directory, label):
    evaluation = evaluate(prediction_directory, class_mask_directory, label=label)
    assert evaluation.metrics == evaluate(prediction_directory, mask_directory).metrics
    assert evaluation.protocol["label"] == label


def test_label_all_merges_classes(tmp_path, class_mask_directory):
    prediction_directory = write_images(tmp_path / "merged", lambda index: make_class_mask(index) > 0)
    assert evaluate(prediction_directory, class_mask_directory, label="all").metrics["iou"] == 1


@pytest.mark.parametrize("allow_missing", [False, True])
def test_multi_class_masks_require_label(prediction_directory, class_mask_directory, allow_missing):
    with pytest.raises(CosError, match=r"1\.png.*2 classes.*--label"):
        evaluate(prediction_directory, class_mask_directory, allow_missing=allow_missing)


def test_different_classes_in_separate_masks_require_label(tmp_path, prediction_directory):
    mask_directory = write_images(tmp_path / "ids", lambda index: make_mask(index) // 255 * (index + 1))
    with pytest.raises(CosError, match=r"2 classes \(1, 2\).*--label"):
        evaluate(prediction_directory, mask_directory)


@pytest.mark.parametrize("label, message", [(7, "--label 7"), ("bike", "background, car, person")])
def test_unknown_label_is_rejected(prediction_directory, class_mask_directory, label, message):
    with pytest.raises(CosError, match=message):
        evaluate(prediction_directory, class_mask_directory, label=label)


def test_error_maps_use_label(prediction_directory, mask_directory, class_mask_directory, monkeypatch):
    monkeypatch.setattr(page.plots, "render_plot", lambda *arguments: b"")
    actual, expected = (
        [line for line in page.render_html(evaluation).splitlines() if "image/webp" in line]
        for evaluation in (
            evaluate(prediction_directory, class_mask_directory, label="person"),
            evaluate(prediction_directory, mask_directory),
        )
    )
    assert len(actual) == 3 and actual == expected


def test_different_colors_in_separate_masks_require_label(tmp_path, prediction_directory, mask_directory):
    def write_color_masks(name, colors):
        return write_images(
            tmp_path / name, lambda index: make_mask(index)[..., None] // 255 * np.uint8(colors[index])
        )

    two_classes = write_color_masks("two", [(200, 0, 0), (0, 200, 0), (200, 0, 0)])
    with pytest.raises(CosError, match=r"2 classes \(#c80000, #00c800\).*--label"):
        evaluate(prediction_directory, two_classes)

    expected = evaluate(prediction_directory, mask_directory).metrics
    assert evaluate(prediction_directory, two_classes, label="all").metrics == expected
    one_class = write_color_masks("one", [(200, 0, 0), (205, 3, 0), (200, 0, 0)])
    assert evaluate(prediction_directory, one_class).metrics == expected
