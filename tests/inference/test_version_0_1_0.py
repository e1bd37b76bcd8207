"""Compatibility with results directories of version 0.1.0.

That version wrote `fixtures/version_0_1_0` with the fake models, a threshold of 0.5 and `ARGUMENTS`
without `--coco-format`.
"""

import json
import os
import shutil
from pathlib import Path

import pytest
from PIL import Image

from tests.inference.utilities import read_files, read_pixels, read_png_mtimes, read_results_csv

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures/version_0_1_0"
ARGUMENTS = ["segment", "images", "-o", "results", "--overlays", "overlays", "--crops", "crops"]
ARGUMENTS += ["--coco", "coco.json", "--coco-format", "rle", "--report", "gallery.html"]


@pytest.fixture(autouse=True)
def copy_fixture(tmp_path):
    """Copy the fixture and restore the modification times of its images, which Git does not store."""
    shutil.copytree(FIXTURE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    for record in map(json.loads, (tmp_path / "results/.cos/journal.jsonl").read_text().splitlines()):
        os.utime(tmp_path / "images" / record["name"], ns=(record["inputs"][1],) * 2)


def test_rerun_retains_every_row_and_runs_no_model(run_cli, tmp_path):
    expected_files = read_files(tmp_path)
    old_gallery = expected_files.pop("gallery.html")
    (tmp_path / "images/large.jpg").rename(tmp_path / "large.jpg")
    assert "3 already up to date" in run_cli(*ARGUMENTS[:4], "--threshold", 0.5, MAX_BATCH_SIZE=0, status=1)
    (tmp_path / "large.jpg").rename(tmp_path / "images/large.jpg")
    for _ in range(2):
        assert "4 already up to date" in run_cli(*ARGUMENTS, "--threshold", 0.5, MAX_BATCH_SIZE=0, status=1)
    assert "4 already up to date" in run_cli("depth", "images", MAX_BATCH_SIZE=0, status=1)

    for directory in ("results", "depth"):
        expected_rows, actual_rows = (
            read_results_csv(root / directory) for root in (FIXTURE_DIRECTORY, tmp_path)
        )
        assert (
            actual_rows.pop("broken.jpg")["status"] == expected_rows.pop("broken.jpg")["status"] == "failed"
        )
        assert actual_rows.keys() == expected_rows.keys() and len(actual_rows) == 4
        for name, expected_row in expected_rows.items():
            assert list(actual_rows[name].items())[: len(expected_row)] == list(expected_row.items())
        del expected_files[f"{directory}/results.csv"]
    rows = read_results_csv(tmp_path / "results")
    assert [rows[name]["object_count"] for name in ("small.jpg", "large.jpg", "site/pair.jpg")] == [
        "0",
        "1",
        "2",
    ]
    assert expected_files.items() <= read_files(tmp_path).items()
    assert [path.read_bytes() for path in tmp_path.glob("*-previous-*")] == [old_gallery]


def test_only_zeroed_mask_that_reaches_threshold_is_recomputed(run_cli, tmp_path):
    results = tmp_path / "results"
    mtimes = read_png_mtimes(results)
    assert not read_pixels(results / "small.png").any()
    run_cli(*ARGUMENTS, "--cutouts", "cutouts", "--threshold", 0.9, MAX_BATCH_SIZE=0, status=1)
    assert "true" not in {row["found"] for row in read_results_csv(results).values()}
    assert not read_files(tmp_path / "crops")
    run_cli(*ARGUMENTS, "--threshold", 0.2, status=1)
    assert [name for name, mtime in read_png_mtimes(results).items() if mtime != mtimes[name]] == [
        "small.png"
    ]
    assert read_pixels(results / "small.png").max() > 127
    expected_crops = ["large_1.jpg", "site/pair_1.jpg", "site/pair_2.jpg", "small_1.jpg"]
    assert sorted(read_files(tmp_path / "crops")) == expected_crops


def test_other_weights_replace_only_unedited_files(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.inference.fakes.FakeSegmenter.matches_legacy_fingerprint", lambda *_: False)
    Image.new("L", (64, 48), 255).save(tmp_path / "results/large.png")
    (tmp_path / "coco.json").write_text(edited_coco := (tmp_path / "coco.json").read_text() + "\n")
    run_cli(*ARGUMENTS[:4], status=1)
    assert "was edited" not in run_cli(*ARGUMENTS, status=1)
    assert float(read_results_csv(tmp_path / "results")["large.jpg"]["area"]) == 1
    assert read_pixels(tmp_path / "results/small.png").max() > 127
    assert (
        read_files(tmp_path / "overlays")["small.jpg"]
        != read_files(FIXTURE_DIRECTORY / "overlays")["small.jpg"]
    )
    assert [path.read_text() for path in tmp_path.glob("coco-previous-*")] == [edited_coco]
