import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask as reference

from cos_cli.datasets.annotations.rasterization import fill_polygon
from cos_cli.datasets.preparing import prepare_dataset
from cos_cli.errors import CosError
from tests.datasets.builders import (
    BOX_POLYGON,
    make_box_mask,
    make_coco,
    make_image,
    read_pixels,
    write_image,
    write_json,
)


def encode_reference_rle(mask):
    rle = reference.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


@given(st.integers(0, 1000))
def test_polygon_fill_matches_pycocotools(seed):
    angles = np.linspace(0, 2 * np.pi, 9)[:-1]
    radii = np.random.default_rng(seed).uniform(25, 70, (8, 1))
    vertices = radii * np.stack([np.cos(angles), np.sin(angles)], 1) + (60, 50)
    mask = np.zeros((100, 120), bool)
    fill_polygon(mask, vertices)
    expected = reference.frPyObjects([vertices.ravel().tolist()], 100, 120)
    assert reference.iou([encode_reference_rle(mask)], expected, [0]).item() > 0.99


def test_all_segmentation_encodings_produce_the_same_mask(tmp_path, output):
    plain_rle = {"size": [120, 160], "counts": [16 * 120 + 12, *[48, 72] * 31, 48, 60 + 112 * 120]}
    segmentations = [
        [[BOX_POLYGON]],
        [BOX_POLYGON],
        [encode_reference_rle(make_box_mask() > 0)],
        [plain_rle],
        [],
    ]
    for index in range(5):
        write_image(tmp_path / f"data/{index}.jpg", make_image(index))
    document = make_coco(segmentations, [f"C:\\export\\{index}.jpg" for index in range(5)])
    path = write_json(tmp_path / "labels.json", document, "utf-8-sig")
    assert prepare_dataset(path, output).failed == {}
    for index in range(4):
        assert np.array_equal(read_pixels(output / f"masks/{index}.png"), make_box_mask())
    assert not read_pixels(output / "masks/4.png").any()
    # The output is next to the COCO file, and must be excluded from the search for images.
    assert prepare_dataset(path, output).failed == {}


@pytest.mark.parametrize("label", ["fish", 1])
def test_splits_are_separate_and_label_selects_a_category(source, output, label):
    for seed, split in enumerate(("train2017", "val2017")):
        write_image(source / split / "0.jpg", make_image(seed))
        document = make_coco([[[BOX_POLYGON], [[90, 9, 120, 9, 99, 50]]]])
        write_json(source / f"annotations/instances_{split}.json", document)
    with pytest.raises(CosError, match="The source has: fish, rock"):
        prepare_dataset(source, output, label="fsh")
    assert prepare_dataset(source, output, label=label).counts == {"train": 1, "val": 1}
    assert (output / "val/images/0.jpg").read_bytes() == (source / "val2017/0.jpg").read_bytes()
    assert np.array_equal(read_pixels(output / "val/masks/0.png"), make_box_mask())
    prepare_dataset(source, output)
    assert read_pixels(output / "val/masks/0.png")[15, 100] == 255


def test_label_matches_a_supercategory_and_names_match_across_unicode_forms(source, output):
    document = make_coco([[BOX_POLYGON]], ["épine.jpg"])
    document["categories"] = [{"id": 0, "name": "fauna"}, {"id": 1, "name": "fish", "supercategory": "fauna"}]
    write_image(source / unicodedata.normalize("NFD", "épine.jpg"), make_image(0))
    write_json(source / "a.json", document)
    prepare_dataset(source, output, label="fauna")
    assert np.array_equal(read_pixels(next((output / "masks").iterdir())), make_box_mask())


def test_images_option_locates_the_images(tmp_path, output):
    write_image(tmp_path / "data/0.jpg", make_image(0))
    path = write_json(tmp_path / "elsewhere/labels.json", make_coco([[BOX_POLYGON]] * 2))
    with pytest.raises(CosError, match="--images"):
        prepare_dataset(path, output)
    manifest = prepare_dataset(path, output, images=tmp_path / "data")
    assert manifest.counts == {"": 1}
    assert "not found" in manifest.failed["1.jpg"]


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"segmentation": [], "bbox": [1, 2, 30, 40]}, "only a bounding box"),
        ({"segmentation": [[]], "bbox": [1, 2, 30, 40]}, "only a bounding box"),
        ({"segmentation": None}, "only a category"),
        ({"segmentation": {"size": [120, 160], "counts": [5]}}, "add up"),
        ({"segmentation": [[1, 2, 3]]}, "pairs"),
        ({"segmentation": [[0.1, 0.1, 0.9, 0.1, 0.9, 0.9]]}, "no area"),
    ],
)
def test_invalid_annotation_fails_only_its_image(source, output, fields, expected_reason):
    document = make_coco([[BOX_POLYGON], [BOX_POLYGON]])
    document["annotations"][0] |= fields
    for index in range(2):
        write_image(source / f"{index}.jpg", make_image(index))
    write_json(source / "a.json", document)
    assert expected_reason in prepare_dataset(source, output).failed[str(source / "0.jpg")]
    assert [path.name for path in (output / "masks").iterdir()] == ["1.png"]


def test_annotation_with_an_unknown_image_id_is_reported(source, output):
    document = make_coco([[BOX_POLYGON]])
    document["annotations"].append({"image_id": 77, "segmentation": [BOX_POLYGON]})
    write_image(source / "0.jpg", make_image(0))
    write_json(source / "a.json", document)
    assert list(prepare_dataset(source, output).failed) == ["image 77 of a.json"]


@pytest.mark.parametrize(
    "placeholder",
    [
        {"segmentation": [], "bbox": [0, 0, 0, 0], "area": 0},
        {"segmentation": [[0] * 8], "bbox": []},
        {"segmentation": {}, "area": 0},
    ],
)
def test_placeholder_annotations_are_ignored(source, output, placeholder):
    document = make_coco([[BOX_POLYGON], []])
    for index in range(2):
        write_image(source / f"{index}.jpg", make_image(index))
        document["annotations"].append({"image_id": index, "category_id": 1, **placeholder})
    write_json(source / "a.json", document)
    assert prepare_dataset(source, output).failed == {}
    assert np.array_equal(read_pixels(output / "masks/0.png"), make_box_mask())
    assert not read_pixels(output / "masks/1.png").any()


def test_declared_size_that_ignores_exif_requires_evidence_of_the_orientation(source, output):
    displayed = np.zeros((160, 120), np.uint8)
    displayed[100:150, 10:30] = 255
    segmentations = [
        [BOX_POLYGON],
        [[10, 100, 30, 100, 30, 150, 10, 150]],
        [encode_reference_rle(displayed > 0)],
    ]
    for index in range(3):
        write_image(source / f"{index}.jpg", make_image(index), orientation=6)
    write_json(source / "a.json", make_coco(segmentations))
    (reason,) = prepare_dataset(source, output).failed.values()
    assert "ambiguous" in reason
    for name in "12":
        assert np.array_equal(read_pixels(output / f"masks/{name}.png"), displayed)
    prepare_dataset(source, output, unturned_masks=True)
    assert np.array_equal(read_pixels(output / "masks/0.png"), np.rot90(make_box_mask(), -1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not readable as JSON"),
        ("[]", "neither"),
        ('{"images": [{}], "annotations": []}', "not valid COCO"),
    ],
)
def test_other_json_is_rejected(tmp_path, output, text, message):
    (tmp_path / "labels.json").write_text(text)
    with pytest.raises(CosError, match=message):
        prepare_dataset(tmp_path / "labels.json", output)
