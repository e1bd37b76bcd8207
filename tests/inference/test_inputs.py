"""Input discovery, image formats, invalid images and auxiliary maps."""

import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

from cos_cli import evaluate
from tests.inference.fakes import REJECTED_SIZE
from tests.inference.image_variants import assert_masks_match_references, write_variants
from tests.inference.utilities import (
    make_image,
    read_files,
    read_pixels,
    read_results_csv,
    save_image,
    write_images,
)


def test_every_variant_has_mask_of_its_reference(run_cli, tmp_path):
    variants = write_variants(tmp_path / "images")
    run_cli("segment", "images")
    assert_masks_match_references(variants, tmp_path / "preds", lossy_tolerance=0.1)
    rows = read_results_csv(tmp_path / "preds")
    assert rows["orientation6.jpg"]["taken_at"] == rows["phone.HEIC"]["taken_at"] == "2024-05-17T04:31:09"
    assert not any(cell.startswith(("=", "-")) for row in rows.values() for cell in row.values())


def test_tree_is_mirrored_and_other_files_are_skipped(run_cli, tmp_path):
    images = tmp_path / "images"
    for name in ["cam1/IMG_0001.JPG", "cam2/IMG_0001.JPG", "a.jpg", "a.tif", ".hidden/x.jpg", "._a.jpg"]:
        save_image(make_image(), images / name)
    for name in ["a.xmp", "Thumbs.db", ".DS_Store", "notes.txt", "clip.mp4"]:
        (images / name).write_text("not an image")
    save_image(make_image(), tmp_path / "external/linked.png")
    (images / "outside").symlink_to(tmp_path / "external")
    (images / "cam1/loop").symlink_to(images)
    (images / "cam1/up").symlink_to(tmp_path)
    (images / "alias").symlink_to("cam2")
    assert "Skipped 2 " in run_cli("segment", "images")
    masks = {"cam1/IMG_0001.png", "cam2/IMG_0001.png", "a.jpg.png", "a.tif.png", "outside/linked.png"}
    assert set(read_files(tmp_path / "preds")) == {*masks, "results.csv", "events.csv"}
    assert {row["mask"] for row in read_results_csv(tmp_path / "preds").values()} == masks


def test_multiple_sources_retain_their_directory_names(run_cli, tmp_path):
    write_images(tmp_path / "cam1", 1), write_images(tmp_path / "cam2", 1)
    run_cli("segment", "cam1", "cam2", "cam2/00.jpg")
    assert list(read_results_csv(tmp_path / "preds")) == ["cam1/00.jpg", "cam2/00.jpg"]


def build_png_header(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT"


def test_invalid_image_fails_individually_with_reason(run_cli, tmp_path):
    images = write_images(tmp_path / "images", 2)
    complete = {
        suffix: save_image(make_image(), tmp_path / f"complete.{suffix}").read_bytes()
        for suffix in ("jpg", "png", "webp")
    }
    invalid_files = {
        "truncated.jpg": (complete["jpg"][:1200], "truncated"),
        "truncated png.png": (complete["png"][:900], "truncated"),
        "truncated webp.webp": (complete["webp"][:200], "damaged"),
        "empty.jpg": (b"", "empty"),
        "text\x1b[2J.jpg": (b"<html>Not found</html>", "not a readable"),
        "large.png": (build_png_header(17000, 17000), "256 megapixels"),
        "larger.png": (build_png_header(90000, 90000), "256 megapixels"),
    }
    for name, (content, _) in invalid_files.items():
        (images / name).write_bytes(content)
    (images / "broken link.jpg").symlink_to("absent.jpg")
    save_image(make_image(REJECTED_SIZE), images / "01b.png")
    reasons = {name: reason for name, (_, reason) in invalid_files.items()}
    reasons |= {"broken link.jpg": "No such file", "01b.png": "unsupported size"}
    output = run_cli("segment", "images", "--batch-size", 4, status=1)
    assert "9 failed" in output and "\x1b" not in output and "Warning" not in output
    rows = read_results_csv(tmp_path / "preds")
    for name, reason in reasons.items():
        assert (rows[name]["status"], rows[name]["mask"]) == ("failed", "")
        assert reason in rows[name]["error"]
    assert set(read_files(tmp_path / "preds")) == {"00.png", "01.png", "results.csv", "events.csv"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_non_utf8_name_succeeds_and_overlong_name_fails(run_cli, tmp_path):
    save_image(make_image(), tmp_path / "images" / os.fsdecode(b"caf\xe9.jpg"))
    save_image(make_image(), tmp_path / "images" / ("x" * 251 + ".jpg"))
    run_cli("segment", "images", "--crops", "crops", "--report", "r.html", "--coco", "c.json", status=1)
    assert (tmp_path / "preds" / os.fsdecode(b"caf\xe9.png")).exists()
    assert [row["status"] for row in read_results_csv(tmp_path / "preds").values()] == ["ok", "failed"]


@pytest.mark.parametrize("command", ["segment", "depth", "infrared"])
@pytest.mark.parametrize(
    ("source", "message"), [("absent", "absent does not exist"), ("empty", "No images found")]
)
def test_missing_or_empty_directory_is_rejected_without_importing_torch(
    cos, tmp_path, command, source, message
):
    (tmp_path / "empty").mkdir()
    result = cos(command, source, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    lines = result.stderr.splitlines()
    (error_line,) = [line for line in lines if not line.startswith("import time:")]
    assert result.returncode == 2 and message in error_line
    assert not any(line.endswith(" torch") for line in lines)
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


@pytest.mark.parametrize("command", ["segment", "depth", "infrared", "polarization"])
def test_help_has_example_and_imports_no_slow_module(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cos_cli", command, "--help"],
        capture_output=True,
        text=True,
    )
    assert f"Example: cos {command}" in result.stdout
    assert not any(line.endswith((" torch", " numpy", " cv2")) for line in result.stderr.splitlines())


def test_aux_map_formats_polarity_and_missing_map(run_cli, tmp_path):
    images, aux = write_images(tmp_path / "images", 5), tmp_path / "aux"
    depth = np.asarray(make_image((400, 300)))[..., 0]
    save_image(Image.fromarray(depth), aux / "00.png")
    save_image(Image.fromarray(depth.astype(np.float32) / 7), aux / "01.TIF")
    np.save(aux / "02.npy", depth[::2, ::2].astype(np.float64))
    (aux / "03.png").write_bytes(b"")
    output = run_cli("segment", images, "--model", "bfser", "--aux", "aux", status=1)
    rows = read_results_csv(tmp_path / "preds")
    assert "04.jpg: no matching map" in output and "aux/03.png" in rows["03.jpg"]["error"]
    areas = [float(rows[f"0{index}.jpg"]["area"]) for index in range(3)]
    assert areas == pytest.approx([np.pi * 0.15**2] * 3, rel=0.1)

    save_image(Image.fromarray(255 - depth), aux / "00.png")
    run_cli("segment", images, "--model", "bfser", "--aux", "aux", status=1)
    assert float(read_results_csv(tmp_path / "preds")["00.jpg"]["area"]) > 0.8
    run_cli("segment", images, "--model", "bfser", "--aux", "aux", "--far-bright", status=1)
    assert float(read_results_csv(tmp_path / "preds")["00.jpg"]["area"]) == pytest.approx(areas[0], rel=0.01)


def test_invalid_aux_options_are_rejected(run_cli, tmp_path):
    (
        write_images(tmp_path / "images", 1),
        write_images(tmp_path / "aux", 1),
        save_image(make_image(), tmp_path / "other/z.png"),
    )
    assert "--model bfser" in run_cli("segment", "images", "--aux", "aux", status=2)
    assert "00.jpg" in run_cli("segment", "images", "--model", "bfser", "--aux", "other", status=2)
    assert "no --aux" in run_cli("segment", "images", "--far-bright", status=2)
    assert "no --aux" in run_cli("segment", "images", "--aux-modality", "infrared", status=2)
    assert not (tmp_path / "preds").exists()


def test_aux_modality_reaches_model_and_header(run_cli, tmp_path):
    write_images(tmp_path / "images", 1)
    write_images(tmp_path / "aux", 1)
    arguments = ["segment", "images", "--model", "bfser", "--aux", "aux"]
    assert "auxiliary input: depth" in run_cli(*arguments)
    output = run_cli(*arguments, "--aux-modality", "infrared")
    assert "auxiliary input: infrared" in output and "up to date" not in output


def test_dataset_annotations_are_not_segmented(run_cli, tmp_path):
    directories = ["CAMO/images", "CAMO/masks", "CAMO/depth", "COD/Imgs", "COD/GT/sequence", "COD/Edge"]
    for directory in [*directories, "camera/images", "camera/infrared", "carnival/masks"]:
        write_images(tmp_path / "test" / directory, 1)
    assert "Skipped dataset annotations: CAMO/depth, CAMO/masks, COD/Edge, COD/GT." in run_cli(
        "segment", "test"
    )
    expected_directories = ["CAMO/images", "COD/Imgs", "camera/images", "camera/infrared", "carnival/masks"]
    assert list(read_results_csv(tmp_path / "preds")) == [f"{name}/00.jpg" for name in expected_directories]
    assert "1 of 1 done" in run_cli("segment", "test/CAMO/masks", "-o", "explicit")


@pytest.mark.parametrize("sources", [["test"], ["test/CAMO/images", "test/COD10K/images"]])
def test_predictions_for_dataset_tree_are_evaluated(run_cli, tmp_path, sources):
    for dataset, x in (("CAMO", 0.3), ("COD10K", 0.7)):
        image = make_image(spots=[(x, 0.5, 0.2)])
        save_image(image, tmp_path / "test" / dataset / "images/a.jpg")
        save_image(
            Image.fromarray(np.asarray(image)[..., 0] > 170), tmp_path / "test" / dataset / "masks/a.png"
        )
    run_cli("segment", *sources, "-o", "results/a")
    results = evaluate([tmp_path / "results/a"], tmp_path / "test").results
    assert [result.dataset for result in results] == ["CAMO", "COD10K"]
    assert all(result.metrics["s_measure"] > 0.95 for result in results)


@pytest.mark.parametrize("size", [(5000, 1), (1, 5000), (1, 1)])
def test_thin_image_has_every_output(run_cli, tmp_path, size):
    save_image(Image.new("RGB", size, "red"), tmp_path / "images/a.png")
    options = ["--overlays", "overlays", "--cutouts", "cutouts", "--crops", "crops", "--coco", "coco.json"]
    run_cli("segment", "images", *options, "--report", "gallery.html")
    run_cli("depth", "images", "--previews", "previews")
    assert read_pixels(tmp_path / "preds/a.png").shape == size[::-1]
    assert read_pixels(tmp_path / "gallery_files/overlays/a.jpg").shape[1::-1] == tuple(
        min(length, 640) for length in size
    )
