import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from cos_cli.datasets.edges import compute_edge_map
from cos_cli.datasets.layouts import find_datasets, read_dataset
from cos_cli.errors import CosError
from cos_cli.images.encoding import encode_png, write_png
from tests.datasets.builders import make_box_mask, make_image, write_dataset, write_image


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("images", "masks"),
        ("Imgs", "GT"),
        ("Image", "GT_Object"),
        ("IMAGES", "GroundTruth"),
        ("JPEGImages", "SegmentationClass"),
        ("vi", "Segmentation_labels"),
    ],
)
def test_directory_aliases_are_equivalent(tmp_path, images, masks):
    samples = read_dataset(write_dataset(tmp_path, images=images, masks=masks, name="site/{}"))
    assert [sample.name for sample in samples] == ["site/0", "site/1", "site/2"]
    assert samples[1].image == tmp_path / images / "site/1.jpg"
    assert samples[1].maps == {"masks": tmp_path / masks / "site/1.png"}


def test_missing_map_is_an_error_only_if_required(tmp_path):
    write_dataset(tmp_path)
    write_image(tmp_path / "Depth/0.png", make_box_mask())
    assert [sorted(sample.maps) for sample in read_dataset(tmp_path)] == [
        ["depth", "masks"],
        ["masks"],
        ["masks"],
    ]
    with pytest.raises(CosError, match=r"2 of the 3 images.*depth.*1\.jpg.*2\.jpg"):
        read_dataset(tmp_path, ("masks", "depth"))
    with pytest.raises(CosError, match="prepare --infrared"):
        read_dataset(tmp_path, ("infrared",))


def test_image_directory_requires_no_maps(tmp_path):
    write_image(tmp_path / "a.jpg", make_image(0))
    write_image(tmp_path / "images/b.jpg", make_image(1))
    assert [sample.name for sample in read_dataset(tmp_path, ())] == ["a", "images/b"]
    with pytest.raises(CosError, match="no masks"):
        read_dataset(tmp_path)


def test_mask_stem_may_have_a_suffix(tmp_path):
    write_image(tmp_path / "images/a.jpg", make_image(0))
    mask = write_image(tmp_path / "masks/a_mask.png", make_box_mask())
    assert read_dataset(tmp_path)[0].maps == {"masks": mask}


def test_image_stem_keeps_a_suffix_that_resembles_a_map_suffix(tmp_path):
    for name in "forest_edge", "pond_ir":
        write_image(tmp_path / f"images/{name}.jpg", make_image(0))
    for name in "forest_edge_mask", "pond":
        write_image(tmp_path / f"masks/{name}.png", make_box_mask())
    maps = [sample.maps for sample in read_dataset(tmp_path, ())]
    assert maps == [{"masks": tmp_path / "masks/forest_edge_mask.png"}, {}]


def test_cod10k_release_is_two_datasets_of_camouflaged_images(tmp_path):
    for split in ("Train", "Test"):
        write_dataset(tmp_path / split, [0, 1], "Image", "GT_Object", "COD10K-CAM-{}")
        write_dataset(tmp_path / split, [2], "Image", "GT_Object", "COD10K-NonCAM-{}")
    with pytest.raises(CosError, match=r"several datasets.*Test.*Train"):
        read_dataset(tmp_path)
    assert [sample.name for sample in read_dataset(tmp_path / "Train")] == ["COD10K-CAM-0", "COD10K-CAM-1"]
    assert [len(dataset.samples) for dataset in find_datasets(tmp_path, non_camouflaged=True)] == [3, 3]


def test_camo_splits_are_separate_despite_a_common_mask_directory(tmp_path):
    write_dataset(tmp_path, [0, 1], "Images/Train", "GT")
    write_dataset(tmp_path, [2], "Images/Test", "GT")
    datasets = find_datasets(tmp_path)
    assert {dataset.name: len(dataset.samples) for dataset in datasets} == {"Test": 1, "Train": 2}
    assert not any(dataset.pairings["masks"].unused for dataset in datasets)
    assert read_dataset(tmp_path / "Images/Test")[0].maps == {"masks": tmp_path / "GT/2.png"}


def test_ambiguous_and_empty_directories_are_rejected(tmp_path):
    with pytest.raises(CosError, match="does not exist"):
        read_dataset(tmp_path / "absent")
    with pytest.raises(CosError, match="no images"):
        read_dataset(tmp_path)
    write_dataset(tmp_path)
    (tmp_path / "GT").mkdir()
    with pytest.raises(CosError, match="several directories of masks"):
        read_dataset(tmp_path)


@given(arrays(bool, st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_edge_pixel_has_a_neighbor_of_the_other_value(mask):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1, "edge"), (3, 3))
    assert np.array_equal(compute_edge_map(mask), windows.any((2, 3)) & ~windows.all((2, 3)))


@pytest.mark.parametrize("ground_truth_name", ["a_mask.png", "a.bmp", "unrelated.png"])
def test_predictions_never_replace_or_supplement_ground_truth(tmp_path, ground_truth_name):
    mask = np.eye(8, dtype=np.uint8) * 255
    for stem in "ab":
        write_png(tmp_path / f"images/{stem}.png", mask)
        (tmp_path / "masks").mkdir(exist_ok=True)
        (tmp_path / f"masks/{stem}.png").write_bytes(encode_png(mask, {"Software": "cos segment"}))
    Image.fromarray(mask).save(tmp_path / "masks" / ground_truth_name)
    actual = [sample.maps["masks"].name for sample in read_dataset(tmp_path, ()) if "masks" in sample.maps]
    assert actual == (["a.png", "b.png"] if ground_truth_name == "unrelated.png" else [ground_truth_name])
