import base64

import numpy as np
import pytest

from cos_cli.datasets.preparing import prepare_dataset
from tests.datasets.builders import (
    BOX_CORNERS,
    BOX_SHAPE,
    make_box_mask,
    make_image,
    make_labelme,
    read_contents,
    read_pixels,
    write_image,
    write_json,
)


def encode_file(path):
    return base64.b64encode(path.read_bytes()).decode()


def test_shape_types_and_image_locations(source, output):
    for name in ("polygon", "renamed", "ring", "data/distant"):
        write_image(source / f"{name}.jpg", make_image(0))
    rectangle = ("fish", "rectangle", BOX_CORNERS[::-1])
    polygon = ("fish", "polygon", [[16, 12], [47, 12], [47, 59], [16, 59]])
    ring = [("fish", "circle", [[80, 60], [110, 60]]), ("_background_", "circle", [[80, 60], [90, 60]])]
    write_json(source / "polygon.json", make_labelme("polygon.jpg", polygon))
    write_json(source / "renamed.json", make_labelme("old name.jpg", rectangle))
    write_json(source / "labels/distant.json", make_labelme("..\\data\\distant.jpg", rectangle))
    write_json(source / "ring.json", make_labelme("ring.jpg", *ring))
    write_json(
        source / "embedded.json",
        make_labelme("missing.jpg", rectangle, imageData=encode_file(source / "ring.jpg")),
    )
    assert prepare_dataset(source, output).failed == {}
    for name in ("polygon", "renamed", "embedded", "data/distant"):
        assert np.array_equal(read_pixels(output / f"masks/{name}.png"), make_box_mask()), name
        assert (output / f"images/{name}.jpg").read_bytes() == (source / "ring.jpg").read_bytes()
    assert read_pixels(output / "masks/ring.png")[60, [80, 100, 120]].tolist() == [0, 255, 0]


@pytest.mark.parametrize("origin", [[16, 12], [15.6, 11.7], [16.4, 12.3]])
def test_mask_shape_origin_is_rounded(source, output, tmp_path, origin):
    write_image(source / "a.jpg", make_image(0))
    document = make_labelme("a.jpg", ("fish", "mask", [origin, BOX_CORNERS[1]]))
    document["shapes"][0]["mask"] = encode_file(
        write_image(tmp_path / "patch.png", np.ones((48, 32), np.uint8))
    )
    write_json(source / "a.json", document)
    prepare_dataset(source, output)
    assert np.array_equal(read_pixels(output / "masks/a.png"), make_box_mask())


def test_embedded_image_replaces_a_different_file_but_not_a_reencoded_copy(source, output, tmp_path):
    next_frame = make_image(0).copy()
    next_frame.paste("white", (100, 60, 115, 75))
    embedded = write_image(tmp_path / "embedded.jpg", make_image(0))
    for name, image in (("other", make_image(1)), ("frame", next_frame), ("copy", make_image(0))):
        write_image(source / f"{name}.png", image)
        write_json(
            source / f"{name}.json", make_labelme(f"{name}.png", BOX_SHAPE, imageData=encode_file(embedded))
        )
    messages = []
    assert prepare_dataset(source, output, say=messages.append, unlabelled_as_empty=True).failed == {}
    assert read_contents(output / "images") == {
        "other.jpg": embedded.read_bytes(),
        "frame.jpg": embedded.read_bytes(),
        "copy.png": (source / "copy.png").read_bytes(),
    }
    assert sum("is not the image embedded" in message for message in messages) == 2


def test_image_with_a_damaged_annotation_does_not_become_a_negative(source, output):
    for name in ("valid", "truncated", "no_points", "unlabeled"):
        write_image(source / f"{name}.jpg", make_image(0))
    write_json(source / "valid.json", make_labelme("valid.jpg", BOX_SHAPE))
    write_json(source / "no_points.json", make_labelme("no_points.jpg", ("fish", "polygon", [])))
    (source / "truncated.json").write_text('{"shapes": [')
    manifest = prepare_dataset(source, output, unlabelled_as_empty=True)
    assert set(manifest.failed) == {str(source / "truncated.json"), str(source / "no_points.jpg")}
    assert {path.stem for path in (output / "masks").iterdir()} == {"valid", "unlabeled"}


@pytest.mark.parametrize("x", [float("nan"), float("inf")])
def test_non_finite_point_fails_the_sample(source, output, x):
    write_image(source / "a.jpg", make_image(0))
    write_json(source / "a.json", make_labelme("a.jpg", ("fish", "rectangle", [[x, 12], [47, 59]])))
    assert "invalid points" in prepare_dataset(source, output).samples[0].error


def test_single_file_produces_a_single_sample(source, output):
    for name in "ab":
        write_image(source / f"{name}.jpg", make_image(0))
    manifest = prepare_dataset(write_json(source / "a.json", make_labelme("a.jpg", BOX_SHAPE)), output)
    assert (manifest.counts, manifest.failed) == ({"": 1}, {})


def test_annotation_is_not_applied_to_the_image_of_another_camera(source, output):
    for name in "12":
        write_image(source / f"images/pond/{name}.jpg", make_image(0))
    write_json(source / "labels/pond/1.json", make_labelme("1.jpg", BOX_SHAPE))
    orphan = write_json(source / "labels/ridge/2.json", make_labelme("2.jpg", BOX_SHAPE))
    manifest = prepare_dataset(source, output)
    assert "not found" in manifest.failed[str(orphan)]
    assert [entry.name for entry in manifest.samples] == ["1"]


@pytest.mark.parametrize(
    ("images", "annotations"), [("pics", "anns"), ("images/a", "jsons"), ("a/raw", "a/labels")]
)
def test_annotations_and_images_may_be_in_separate_directories(source, output, images, annotations):
    write_image(source / images / "1.jpg", make_image(0))
    write_json(source / annotations / "1.json", make_labelme("1.jpg", BOX_SHAPE))
    assert prepare_dataset(source, output).counts == {"": 1}


@pytest.mark.parametrize("tool", ["LabelMe", "Roboflow"])
def test_split_directories_stay_separate(source, output, tool):
    for seed, name in enumerate(["train/a", "train/b", "valid/a"]):
        write_image(source / f"{name}.jpg", make_image(seed))
        if tool == "LabelMe":
            write_json(source / f"{name}.json", make_labelme(f"{name[-1]}.jpg", BOX_SHAPE))
        else:
            write_image(source / f"{name}_mask.png", make_box_mask())
    assert prepare_dataset(source, output).counts == {"train": 2, "val": 1}
    assert np.array_equal(read_pixels(output / "val/masks/a.png"), make_box_mask())
