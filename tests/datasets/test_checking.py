import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from cos_cli.datasets.checking import check_dataset
from cos_cli.errors import CosError
from tests.datasets.builders import make_box_mask, make_image, take_snapshot, write_dataset, write_image


def list_problems(directory, **options):
    problems = check_dataset(directory, duplicates=False, **options).problems
    return sorted((problem.kind.value, problem.files[-1].name) for problem in problems)


def test_valid_dataset_has_no_problems(cos, tmp_path):
    result = cos("dataset", "check", write_dataset(tmp_path))
    assert result.returncode == 0
    assert "images 3, masks 3" in result.stdout
    assert "No problems" in result.stdout


def test_each_problem_is_reported_once_without_modifying_the_dataset(cos, tmp_path):
    directory = write_dataset(tmp_path / "set", range(12))
    images, masks = directory / "images", directory / "masks"
    (masks / "0.png").unlink()
    (images / "1.jpg").unlink()
    (images / "2.jpg").write_bytes((images / "2.jpg").read_bytes()[:2000])
    (masks / "3.png").write_bytes(b"")
    write_image(masks / "4.png", make_box_mask((80, 60)))
    write_image(masks / "5.png", make_box_mask().T)
    write_image(masks / "6.png", np.maximum(make_box_mask(), np.arange(160, dtype=np.uint8) // 2))
    write_image(masks / "7.png", make_box_mask() * 0)
    write_image(masks / "8.png", make_box_mask() | 255)
    write_image(images / "9.jpg", Image.new("RGB", (160, 120)))
    write_image(images / "10.jpg", ImageOps.mirror(make_image(11)))
    before = take_snapshot(directory)
    result = cos("dataset", "check", "set", "--json", "problems.json", cwd=tmp_path)
    problems = json.loads((tmp_path / "problems.json").read_text())["problems"]
    assert result.returncode == 1
    assert [(problem["kind"], *problem["files"]) for problem in problems] == [
        ("unpaired", "set/images/0.jpg"),
        ("unpaired", "set/masks/1.png"),
        ("unreadable", "set/images/2.jpg"),
        ("empty_file", "set/masks/3.png"),
        ("blank_image", "set/images/9.jpg"),
        ("empty_mask", "set/masks/7.png"),
        ("full_mask", "set/masks/8.png"),
        ("not_binary", "set/masks/6.png"),
        ("size_mismatch", "set/images/4.jpg", "set/masks/4.png"),
        ("rotation_mismatch", "set/images/5.jpg", "set/masks/5.png"),
        ("duplicate", "set/images/10.jpg", "set/images/11.jpg"),
    ]
    assert all(problem["message"] in result.stdout for problem in problems)
    assert take_snapshot(directory) == before


def test_masks_in_other_encodings_are_binary(tmp_path):
    write_dataset(tmp_path, range(5))
    mask = make_box_mask()
    write_image(tmp_path / "masks/0.png", mask // 255)
    write_image(tmp_path / "masks/1.png", mask > 0)
    write_image(tmp_path / "masks/2.png", mask.astype(np.uint16) * 257)
    write_image(tmp_path / "masks/3.png", np.dstack([mask // 2, 0 * mask, 0 * mask]))
    write_image(tmp_path / "masks/4.png", 0 * mask)
    assert list_problems(tmp_path, allow_empty_masks=True) == []


@pytest.mark.parametrize("orientation", range(2, 9))
def test_mask_that_ignores_exif_is_detected_at_any_size(tmp_path, orientation):
    stored = np.array(make_image(0)) // 3
    stored[make_box_mask() > 0] = 250
    image_path = write_image(tmp_path / "images/a.jpg", stored, orientation)
    write_image(tmp_path / "masks/a.png", make_box_mask())
    assert list_problems(tmp_path) == [("rotation_mismatch", "a.png")]
    write_image(
        tmp_path / "masks/a.png", np.array(ImageOps.exif_transpose(Image.open(image_path)).convert("L")) > 170
    )
    assert list_problems(tmp_path) == []


def test_depth_may_differ_in_resolution_but_not_in_aspect_ratio(tmp_path):
    write_dataset(tmp_path, range(2))
    write_image(tmp_path / "depth/0.png", make_box_mask((80, 60)))
    write_image(tmp_path / "depth/1.png", make_box_mask((80, 80)))
    assert list_problems(tmp_path) == [("size_mismatch", "1.png")]


def test_two_images_for_a_single_mask_are_ambiguous(tmp_path):
    write_image(write_dataset(tmp_path) / "images/0.png", make_image(5))
    assert list_problems(tmp_path) == [("ambiguous", "0.png")]


def test_splits_are_checked_against_each_other(tmp_path):
    write_dataset(tmp_path / "Train", [0, 1])
    write_dataset(tmp_path / "Test", [1, 2])
    for report in (check_dataset(tmp_path), check_dataset(tmp_path / "Test", [tmp_path])):
        (problem,) = report.problems
        assert problem.leak
        assert problem.files == [tmp_path / "Test/images/1.jpg", tmp_path / "Train/images/1.jpg"]
    with pytest.raises(CosError, match="is the checked dataset"):
        check_dataset(tmp_path / "Test", [tmp_path / "Test"])


def test_unrelated_files_are_not_overwritten(cos, tmp_path):
    write_dataset(tmp_path)
    (tmp_path / "coco.json").write_text("{}")
    before = take_snapshot(tmp_path)
    for options in (
        ["--json", "coco.json"],
        ["--report", "images/0.jpg", "--force"],
        ["--against", "absent"],
    ):
        result = cos("dataset", "check", ".", *options, cwd=tmp_path)
        assert result.returncode == 2
        assert "Traceback" not in result.stderr
    assert take_snapshot(tmp_path) == before


def test_edited_report_is_replaced_only_with_force(source, tmp_path):
    paths = {"json": tmp_path / "problems.json", "report": tmp_path / "pairs.html"}
    check_dataset(write_dataset(source), **paths)
    for keyword, path in paths.items():
        original = path.read_text()
        path.write_text(original + "edited")
        with pytest.raises(CosError, match="--force"):
            check_dataset(source, **{keyword: path})
        assert path.read_text() == original + "edited"
        check_dataset(source, force=True, **{keyword: path})
        assert path.read_text() == original
    with pytest.raises(CosError, match="both refer to"):
        check_dataset(source, json=tmp_path / "same", report=tmp_path / "same")


def test_unrecognized_layout_is_reported(source):
    lines = []
    check_dataset(write_dataset(source, images="day", masks="labels"), duplicates=False, say=lines.append)
    assert "layout was not recognized" in lines[1]
    assert lines[-1].startswith("No masks were checked")


@pytest.mark.parametrize(("list_all", "expected_count"), [(False, 10), (True, 12)])
def test_all_lists_every_problem(source, list_all, expected_count):
    for index in range(12):
        write_image(source / f"masks/orphan{index}.png", make_box_mask())
    lines = []
    check_dataset(write_dataset(source, [0]), all=list_all, say=lines.append)
    assert sum("has no image" in line for line in lines) == expected_count


def test_report_shows_pairs_side_by_side_and_escapes_names(cos, tmp_path):
    name = "<img src=x onerror=alert(1)>\x1b[31m"
    write_image(tmp_path / f"first/{name}.jpg", make_image(0))
    write_image(tmp_path / "second/b.jpg", ImageOps.mirror(make_image(0)).crop((30, 0, 160, 100)))
    for _ in range(2):  # The second run replaces the files of the first run.
        arguments = ["first", "--against", "second", "--report", "pairs.html", "--json", "pairs.json"]
        result = cos("dataset", "check", *arguments, cwd=tmp_path)
        assert result.returncode == 1
    assert "\x1b" not in result.stdout
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((tmp_path / "pairs.html").as_uri())
        left, right = (image.bounding_box() for image in page.locator("img").all())
        assert left["y"] == right["y"]
        assert left["x"] + left["width"] <= right["x"]
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        assert name in page.locator("figcaption").first.text_content()
        assert page.locator("polygon").count() == 1
