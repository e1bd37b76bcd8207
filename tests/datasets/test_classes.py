import numpy as np
import pytest

from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.preparing import prepare_dataset
from cos_cli.errors import CosError
from tests.datasets.builders import (
    make_box_mask,
    make_image,
    read_pixels,
    write_dataset,
    write_image,
)


def write_class_dataset(directory, class_ids_per_mask):
    """Write MSRS's layout. Class `n` is a band of 20 rows that starts at row `20 * n`."""
    for index, class_ids in enumerate(class_ids_per_mask):
        mask = np.zeros((120, 160), np.uint8)
        for class_id in class_ids:
            mask[20 * class_id : 20 * class_id + 20, 40:80] = class_id
        write_image(directory / f"vi/{index}.png", make_image(index))
        write_image(directory / f"ir/{index}.png", make_image(index).convert("L"))
        write_image(directory / f"Segmentation_labels/{index}.png", mask)
    return directory


@pytest.mark.parametrize("class_ids_per_mask", [[(1, 2), (2,)], [(1,), (2,)]])
def test_several_classes_require_a_label(source, output, class_ids_per_mask):
    write_class_dataset(source, class_ids_per_mask)
    with pytest.raises(CosError, match=r"2 classes \(1, 2\).*--label"):
        prepare_dataset(source, output)
    assert not output.exists()
    report = check_dataset(source)
    assert [problem.kind for problem in report.problems] == ["multiple_classes"]
    assert sorted(report.datasets[0].pairings) == ["infrared", "masks"]
    assert check_dataset(source, label=2, allow_empty_masks=True).problems == []


def test_label_selects_classes_by_id_or_name(source, output):
    write_class_dataset(source, [(1, 2, 3), (1,)])
    (source / "class_names.txt").write_text("unlabeled\ncar\nperson\nbike\n")
    class_ids = read_pixels(source / "Segmentation_labels/0.png")
    for label, expected_ids in ((2, [2]), ("bike", [3]), (["car", 3], [1, 3]), ("all", [1, 2, 3])):
        assert prepare_dataset(source, output, label=label).failed == {}
        assert np.array_equal(read_pixels(output / "masks/0.png") > 0, np.isin(class_ids, expected_ids))
    with pytest.raises(CosError, match="--label"):
        prepare_dataset(source, output)


@pytest.mark.parametrize(("label", "message"), [(9, "No mask contains"), ("person", "not a class id")])
def test_unknown_label_is_rejected(source, output, label, message):
    with pytest.raises(CosError, match=message):
        prepare_dataset(write_class_dataset(source, [(1, 2)]), output, label=label)
    assert not output.exists()


def test_different_colors_across_masks_require_a_label(source, output):
    write_dataset(source)
    for index, color in enumerate([(128, 0, 0), (130, 2, 0), (0, 128, 0)]):
        write_image(source / f"masks/{index}.png", (make_box_mask() > 0)[..., None] * np.uint8(color))
    with pytest.raises(CosError, match=r"2 classes \(#800000, #008000\)"):
        prepare_dataset(source, output)
    assert [problem.kind for problem in check_dataset(source).problems] == ["multiple_classes"]
    manifest = prepare_dataset(source, output, label="#800000")
    assert [entry.empty for entry in manifest.samples] == [False, False, True]


def test_instance_levels_are_all_foreground(source, output):
    mask = make_box_mask()
    mask[70:110, 90:150] = 128
    write_image(write_dataset(source, [0]) / "masks/0.png", mask)
    prepare_dataset(source, output)
    assert np.array_equal(read_pixels(output / "masks/0.png") > 0, mask > 0)
