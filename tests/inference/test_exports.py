"""The COCO, MegaDetector and YOLO exports."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from cos_cli.exporters.polygons import trace_polygon
from cos_cli.results.segmentation import Segmentation
from tests.inference.utilities import (
    make_camera_exif,
    make_image,
    read_files,
    read_pixels,
    read_results_csv,
    save_image,
    write_images,
)

EXPORT_OPTIONS = ["--coco", "output/coco.json", "--megadetector", "output/md.json", "--yolo", "output/yolo"]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def rasterize_polygon(polygon, shape):
    return coco_masks.decode(coco_masks.frPyObjects([np.ravel(polygon).tolist()], *shape))[..., 0] > 0


def compute_iou(first, second):
    return (first & second).sum() / (first | second).sum()


@given(arrays(bool, (9, 11)))
def test_polygon_of_small_instance_is_exact(foreground):
    for instance in Segmentation.from_mask(foreground * np.uint8(255), 1, True).objects:
        x0, y0, x1, y1 = instance.box
        expected = np.zeros_like(foreground)
        expected[y0:y1, x0:x1] = instance.region
        assert (rasterize_polygon(trace_polygon(instance), foreground.shape) == expected).all()


def test_polygon_is_simplified_and_retains_holes():
    y, x = np.mgrid[:300, :400]
    foreground = np.hypot(x - 200, y - 150) < 140
    for center_x in (140, 260):
        foreground &= np.hypot(x - center_x, y - 150) > 40
    polygon = trace_polygon(*Segmentation.from_mask(foreground * np.uint8(255), 1, True).objects)
    assert len(polygon) < 200 and compute_iou(rasterize_polygon(polygon, foreground.shape), foreground) > 0.98


def test_exports_match_saved_masks(run_cli, tmp_path):
    image = make_image((400, 300), [(0.25, 0.3, 0.15), (0.75, 0.7, 0.1)])
    save_image(image, tmp_path / "season/site/images/pair.jpg", exif=make_camera_exif(orientation=6))
    save_image(make_image(spots=[]), tmp_path / "season/blank.tif", exif=make_camera_exif(orientation=6))
    (tmp_path / "season/corrupt.jpg").touch()
    run_cli("segment", "season", status=1)
    run_cli("segment", "season", *EXPORT_OPTIONS, MAX_BATCH_SIZE=0, status=1)
    foreground = read_pixels(tmp_path / "preds/site/images/pair.png") > 127
    assert foreground.shape == (400, 300)

    coco = COCO(tmp_path / "output/coco.json")
    assert [type(annotation["segmentation"]) for annotation in coco.anns.values()] == [list, list]
    assert compute_iou(sum(map(coco.annToMask, coco.anns.values())) > 0, foreground) > 0.96

    blank, corrupt, pair = json.loads((tmp_path / "output/md.json").read_text())["images"]
    assert blank == {"file": "blank.tif", "detections": []}
    assert corrupt == {"file": "corrupt.jpg", "failure": "the file is empty", "detections": None}
    score = float(read_results_csv(tmp_path / "preds")[pair["file"]]["score"])
    for detection, annotation in zip(pair["detections"], coco.anns.values(), strict=True):
        assert (detection["category"], detection["conf"]) == ("1", score)
        assert np.multiply(detection["bbox"], [300, 400] * 2) == pytest.approx(annotation["bbox"], abs=0.01)

    files = read_files(tmp_path / "output/yolo")
    assert {files["train.txt"], files["val.txt"]} == {
        b"./images/blank.png\n",
        b"./images/site/images/pair.jpg\n",
    }
    assert files["images/site/images/pair.jpg"] == (tmp_path / "season/site/images/pair.jpg").read_bytes()
    assert read_pixels(tmp_path / "output/yolo/images/blank.png").shape == (200, 150, 3)
    assert files["labels/blank.txt"] == b""
    lines = files["images/site/labels/pair.txt"].splitlines()
    for line, annotation in zip(lines, coco.anns.values(), strict=True):
        class_index, *coordinates = map(float, line.split())
        polygon = np.reshape(coordinates, (-1, 2)) * [300, 400]
        assert class_index == 0 and polygon.ravel() == pytest.approx(annotation["segmentation"][0], abs=0.01)


def test_rerun_reads_masks_only_after_change(run_cli, tmp_path, monkeypatch):
    write_images(tmp_path / "season", 3)
    arguments = ["segment", "season", *EXPORT_OPTIONS]
    run_cli(*arguments)
    expected_files = read_files(tmp_path / "output")
    with monkeypatch.context() as patch:
        patch.delattr("cos_cli.exporters.base.SavedResults.read_instances")
        run_cli(*arguments)
    run_cli(*arguments, "--threshold", 0.99, MAX_BATCH_SIZE=0)
    files = read_files(tmp_path / "output")
    assert files["yolo/labels/00.txt"] == b"" and json.loads(files["coco.json"])["annotations"] == []
    run_cli(*arguments, "--coco-format", "rle")
    assert b'"counts"' in (tmp_path / "output/coco.json").read_bytes()
    for name in ("md.json", "yolo/labels/01.txt", "yolo/images/02.jpg"):
        (tmp_path / "output" / name).unlink()
    run_cli(*arguments, MAX_BATCH_SIZE=0)
    assert read_files(tmp_path / "output") == expected_files


def test_exports_follow_edited_mask_and_preserve_edited_files(run_cli, tmp_path):
    write_images(tmp_path / "season", 3)
    arguments = ["segment", "season", *EXPORT_OPTIONS]
    run_cli(*arguments)
    for name in ("00", "01"):
        Image.new("L", (200, 150), 255).save(tmp_path / f"preds/{name}.png")
    (tmp_path / "output/yolo/labels/01.txt").write_text("edited")
    (tmp_path / "season/02.jpg").unlink()
    assert "01.txt was edited" in run_cli(*arguments)
    files = read_files(tmp_path / "output")
    expected_detections = [{"category": "1", "conf": 1.0, "bbox": [0, 0, 1, 1]}]
    assert json.loads(files["md.json"])["images"][0]["detections"] == expected_detections
    assert set(map(float, files["yolo/labels/00.txt"].split())) == {0, 1}
    assert files["yolo/labels/01.txt"] == b"edited"
    assert "yolo/images/02.jpg" in files and b"02.jpg" not in files["yolo/train.txt"] + files["yolo/val.txt"]
    make_image(spots=[]).save(tmp_path / "season/01.jpg")
    run_cli(*arguments)
    assert (tmp_path / "output/yolo/images/01.jpg").read_bytes() == files["yolo/images/01.jpg"]
    (tmp_path / "output/md.json").write_text("edited")
    assert "was modified" in run_cli(*arguments, status=2)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--coco-format", "rle"], "requires --coco"),
        (["--camtrap-dp", "package"], "requires --deployments"),
        (["--event-gap", "nan"], "--event-gap"),
        (["--megadetector", "preds/events.csv"], "both refer to"),
        (["--yolo", "season/yolo"], "overlaps a source"),
        (["--yolo", ".", "--force"], "overlaps a source"),
        (["--yolo", "yolo", "--overlays", "yolo/images"], "overlaps the overlay directory"),
        (["--yolo", "dataset"], "did not write"),
    ],
)
def test_invalid_export_request_writes_nothing(run_cli, tmp_path, options, expected_message):
    for directory in ("season", "dataset/images"):
        write_images(tmp_path / directory, 1)
    expected_paths = set(tmp_path.rglob("*"))
    assert expected_message in run_cli("segment", "season", *options, status=2)
    assert set(tmp_path.rglob("*")) == expected_paths
