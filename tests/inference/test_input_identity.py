"""Results of images that are moved, deleted, corrupted or replaced between runs."""

import csv
import os
import shutil

import pytest

from tests.inference.utilities import (
    make_camera_exif,
    make_image,
    read_files,
    read_results_csv,
    save_image,
    write_images,
)


def test_second_source_adds_rows_and_replaces_none(run_cli, tmp_path):
    write_images(tmp_path / "card1", 2)
    save_image(make_image(), tmp_path / "card2/new.jpg")
    save_image(make_image(), tmp_path / "card3/00.jpg")
    run_cli("segment", "card1")
    assert "2 of those had other weights or options" in run_cli("segment", "card2", "--quality", "fast")
    assert list(read_results_csv(tmp_path / "preds")) == ["00.jpg", "01.jpg", "new.jpg"]
    assert "card1" in run_cli("segment", "card3", status=2)
    shutil.copytree(tmp_path / "card1", tmp_path / "copy")
    assert "2 already up to date" in run_cli("segment", "copy")


def test_result_of_unmounted_card_is_not_replaced(run_cli, tmp_path):
    write_images(tmp_path / "first", 1)
    save_image(make_image(spots=()), tmp_path / "second/00.jpg")
    run_cli("segment", "first")
    expected_files = read_files(tmp_path / "preds")
    (tmp_path / "first").rename(tmp_path / "archive")
    assert "would replace it" in run_cli("segment", "second", status=2)
    assert read_files(tmp_path / "preds") == expected_files
    assert "already up to date" in run_cli("segment", "archive")


def test_same_path_with_other_capture_time_is_rejected(run_cli, tmp_path):
    path = save_image(make_image(), tmp_path / "card/IMG_0001.JPG", exif=make_camera_exif())
    run_cli("segment", "card")
    save_image(make_image(), path, exif=make_camera_exif(), quality=50)
    run_cli("segment", "card")
    save_image(make_image(spots=()), path, exif=make_camera_exif().replace(b"2024:05:17", b"2024:06:01"))
    assert "taken at 2024-05-17" in run_cli("segment", "card", status=2)
    assert read_results_csv(tmp_path / "preds")["IMG_0001.JPG"]["found"] == "true"


def test_replaced_image_with_same_size_and_mtime_has_its_result_archived(run_cli, tmp_path):
    preds, path = tmp_path / "preds", save_image(make_image(), tmp_path / "card/a.bmp")
    run_cli("segment", "card", "--crops", "crops")
    status, first_row = path.stat(), read_results_csv(preds)["a.bmp"]
    first_mask, first_crop = (preds / "a.png").read_bytes(), (tmp_path / "crops/a_1.jpg").read_bytes()
    save_image(make_image(spots=()), path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    run_cli("segment", "card")
    run_cli("segment", "card", "--crops", "crops")

    assert read_results_csv(preds)["a.bmp"]["found"] == "false" and not read_files(tmp_path / "crops")
    (archived_row,) = csv.DictReader((preds / "results-replaced.csv").read_text().splitlines())
    assert archived_row | {"mask": "a.png"} == first_row
    assert (preds / archived_row["mask"]).read_bytes() == first_mask
    assert [path.read_bytes() for path in tmp_path.glob("crops/.cos/replaced/*/a_1.jpg")] == [first_crop]


@pytest.mark.parametrize("command", ["segment", "depth"])
def test_missing_or_corrupt_image_retains_its_result(run_cli, tmp_path, command):
    images = write_images(tmp_path / "images", 3)
    run_cli(command, "images", "-o", "output")
    expected_files, content = read_files(tmp_path / "output"), (images / "01.jpg").read_bytes()
    (images / "00.jpg").unlink()
    (images / "01.jpg").write_bytes(content[:900])
    for options in ([], ["--force"]):
        output = run_cli(command, "images", "-o", "output", *options, status=1)
        assert "retain their previous results: 01.jpg" in output and "earlier runs: 1." in output
        assert read_files(tmp_path / "output") == expected_files
    (images / "01.jpg").write_bytes(content)
    assert "2 already up to date" in run_cli(command, "images", "-o", "output")
    (tmp_path / "output/00.png").unlink()
    run_cli(command, "images", "-o", "output")
    assert list(read_results_csv(tmp_path / "output")) == ["01.jpg", "02.jpg"]


@pytest.mark.parametrize("parent_name", ["trip", "season"])
def test_image_with_new_name_has_one_row(run_cli, tmp_path, parent_name):
    write_images(tmp_path / "trip/pond", 1)
    run_cli("segment", "trip/pond")
    (tmp_path / "trip").rename(tmp_path / parent_name)
    run_cli("segment", parent_name)
    assert list(read_results_csv(tmp_path / "preds")) == ["pond/00.jpg"]
