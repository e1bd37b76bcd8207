"""Protection of inputs, foreign files and edited outputs."""

import json

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tests.inference.utilities import (
    make_image,
    read_files,
    read_pixels,
    read_results_csv,
    save_image,
    write_images,
)


def write_edited_mask(path, mode="L"):
    """Replace the mask at `path` with the box (10, 20, 50, 40), and preserve its `Software` tag."""
    pixels = np.zeros((150, 200), np.uint8)
    pixels[20:40, 10:50] = 255
    metadata = PngInfo()
    metadata.add_text("Software", "cos mask")
    image = (
        Image.fromarray(pixels * np.uint16(257)) if mode == "I;16" else Image.fromarray(pixels).convert(mode)
    )
    image.save(path, pnginfo=metadata)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["images", "-o", "alias"], "also an input directory"),
        (["images/a.png", "-o", "alias"], "never overwritten"),
        (["images", "--coco", "images/a.png"], "never overwritten"),
        (["images", "-o", "images/a.png/x"], "not a directory"),
        (["images", "--cutouts", "preds"], "both refer to"),
        (["images", "--cutouts", "preds/site"], "both refer to"),
        (["images", "--coco", "preds/results.csv"], "both refer to"),
        (["images", "--coco", "preds/a.png"], "both refer to"),
        (["images", "--coco", "x.html", "--report", "x.html"], "both refer to"),
        (["images", "--coco", "x", "--crops", "x/crops"], "cannot contain"),
        (["images", "--coco", "preds/.cos/journal.jsonl"], "reserved"),
        (["images", "--crops", "images/site"], "site/a.png, which would not be processed"),
    ],
)
def test_conflicting_paths_are_rejected_even_with_force(run_cli, tmp_path, arguments, message):
    for name in ("a.png", "site/a.png"):
        save_image(make_image(), tmp_path / "images" / name)
    (tmp_path / "alias").symlink_to("images")
    expected_files, expected_paths = read_files(tmp_path), set(tmp_path.rglob("*"))
    assert message in run_cli("segment", *arguments, "--force", status=2)
    assert (read_files(tmp_path), set(tmp_path.rglob("*"))) == (expected_files, expected_paths)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gt/00.png", ["-o", "gt"]),
        ("gt/results.csv", ["-o", "gt"]),
        ("gt/00.jpg", ["--overlays", "gt"]),
        ("gt/labels.json", ["--coco", "gt/labels.json"]),
        ("gt/index.html", ["--report", "gt/index.html"]),
    ],
)
def test_foreign_file_requires_force(run_cli, tmp_path, name, options):
    write_images(tmp_path / "images", 2)
    foreign_path = save_image(make_image(), tmp_path / name, format="PNG")
    content, paths = foreign_path.read_bytes(), set(tmp_path.rglob("*"))
    assert name in run_cli("segment", "images", *options, status=2)
    assert (foreign_path.read_bytes(), set(tmp_path.rglob("*"))) == (content, paths)
    run_cli("segment", "images", *options, "--force")
    assert foreign_path.read_bytes() != content


@pytest.mark.parametrize("option", ["--overlays", "--crops", "--cutouts"])
def test_shared_directory_accepts_only_same_images(run_cli, tmp_path, option):
    write_images(tmp_path / "camera_a", 1)
    save_image(make_image(), tmp_path / "camera_b/00.jpg")
    run_cli("segment", "camera_a", "-o", "a", option, "shared")
    expected_files = read_files(tmp_path / "shared")
    assert "no record" in run_cli("segment", "camera_b", "-o", "b", option, "shared", status=2)
    run_cli("segment", "camera_a", "-o", "a_again", option, "shared")
    assert read_files(tmp_path / "shared") == expected_files


@pytest.mark.parametrize("mode", ["L", "1", "P", "RGB", "RGBA", "LA", "I;16"])
def test_edited_mask_determines_row_and_exports(run_cli, tmp_path, mode):
    save_image(make_image(spots=()), tmp_path / "images/a.jpg")
    arguments = ["segment", "images", "--crops", "crops", "--coco", "coco.json"]
    run_cli(*arguments)
    content = write_edited_mask(tmp_path / "preds/a.png", mode)
    for options in ([], ["--threshold", 0.9], ["--weights", "other"]):
        assert "Preserved the edited results of a.jpg" in run_cli(*arguments, *options, MAX_BATCH_SIZE=0)
        row = read_results_csv(tmp_path / "preds")["a.jpg"]
        assert [row[key] for key in ("found", "x0", "y0", "x1", "y1")] == ["true", "10", "20", "50", "40"]
        assert (tmp_path / "preds/a.png").read_bytes() == content
    assert read_pixels(tmp_path / "crops/a_1.jpg").shape == (32, 52, 3)
    (annotation,) = json.loads((tmp_path / "coco.json").read_text())["annotations"]
    assert (annotation["bbox"], annotation["area"]) == ([10, 20, 40, 20], 800)
    run_cli(*arguments, "--force")
    assert read_results_csv(tmp_path / "preds")["a.jpg"]["found"] == "false"


def test_erased_mask_removes_detection(run_cli, tmp_path):
    write_images(tmp_path / "images", 1)
    run_cli("segment", "images", "--crops", "crops")
    Image.new("L", (200, 150)).save(tmp_path / "preds/00.png")
    run_cli("segment", "images", "--crops", "crops")
    assert read_results_csv(tmp_path / "preds")["00.jpg"]["found"] == "false"
    assert not read_files(tmp_path / "crops")


def test_reencoded_mask_still_follows_threshold(run_cli, tmp_path):
    write_images(tmp_path / "images", 1)
    run_cli("segment", "images", "--threshold", 0.9)
    path = tmp_path / "preds/00.png"
    Image.fromarray(read_pixels(path)).save(path)
    for threshold, expected_found in ((0.9, "false"), (0.1, "true"), (0.9, "false")):
        run_cli("segment", "images", "--threshold", threshold, MAX_BATCH_SIZE=0)
        assert read_results_csv(tmp_path / "preds")["00.jpg"]["found"] == expected_found


def test_invalid_edited_mask_fails_only_its_image(run_cli, tmp_path):
    write_images(tmp_path / "images", 3)
    run_cli("segment", "images")
    Image.new("L", (20, 15)).save(tmp_path / "preds/00.png")
    (tmp_path / "preds/01.png").write_text("not an image")
    expected_files = read_files(tmp_path / "preds")
    output = run_cli("segment", "images", "--coco", "coco.json", status=1)
    assert "is 20x15 and the image is 200x150" in output and "cannot read the mask" in output
    assert read_files(tmp_path / "preds") == expected_files
    assert [image["file_name"] for image in json.loads((tmp_path / "coco.json").read_text())["images"]] == [
        "02.jpg"
    ]


def test_edited_mask_retains_its_name_when_stems_collide(run_cli, tmp_path):
    save_image(make_image(), tmp_path / "images/a.jpg")
    run_cli("segment", "images")
    write_edited_mask(tmp_path / "preds/a.png")
    save_image(make_image(), tmp_path / "images/a.tif")
    run_cli("segment", "images")
    rows = read_results_csv(tmp_path / "preds")
    assert [row["mask"] for row in rows.values()] == ["a.png", "a.tif.png"] and rows["a.jpg"]["x0"] == "10"


def test_edited_secondary_outputs_and_maps_are_preserved(run_cli, tmp_path):
    write_images(tmp_path / "images", 2)
    arguments = ["segment", "images", "--overlays", "overlays", "--crops", "crops"]
    run_cli(*arguments)
    run_cli("depth", "images")
    edited_files = {}
    for name in ("overlays/00.jpg", "crops/00_1.jpg", "depth/00.png"):
        edited_files[name] = (tmp_path / name).read_bytes() + b"edit"
        (tmp_path / name).write_bytes(edited_files[name])
    assert "overlays/00.jpg was edited" in run_cli(*arguments, "--threshold", 0.9)
    run_cli("depth", "images", "--model", "lite")
    assert edited_files.items() <= read_files(tmp_path).items()
    assert list(read_files(tmp_path / "crops")) == ["00_1.jpg"]


@pytest.mark.parametrize(("option", "name"), [("--coco", "coco.json"), ("--report", "gallery.html")])
def test_edited_document_requires_force(run_cli, tmp_path, option, name):
    write_images(tmp_path / "images", 1)
    for _ in range(2):
        run_cli("segment", "images", option, name)
    content = (tmp_path / name).read_bytes() + b"\n"
    (tmp_path / name).write_bytes(content)
    assert "was modified" in run_cli("segment", "images", option, name, status=2)
    assert (tmp_path / name).read_bytes() == content


def test_edited_csv_is_renamed(run_cli, tmp_path):
    write_images(tmp_path / "images", 1)
    run_cli("segment", "images")
    path = tmp_path / "preds/results.csv"
    content = path.read_bytes().replace(b",", b";") + b"a toad\r\n"
    path.write_bytes(content)
    assert "had been edited" in run_cli("segment", "images")
    run_cli("segment", "images")
    assert [backup.read_bytes() for backup in path.parent.glob("results-edited-*")] == [content]


def test_outputs_inside_source_are_not_inputs(run_cli, tmp_path):
    write_images(tmp_path, 2)
    run_cli("segment", ".", "--overlays", "overlays", "--report", "gallery.html")
    Image.new("L", (200, 150)).save(tmp_path / "preds/00.png")
    run_cli("depth", ".")
    run_cli("segment", ".")
    for directory in ("preds", "depth"):
        assert list(read_results_csv(tmp_path / directory)) == ["00.jpg", "01.jpg"]
