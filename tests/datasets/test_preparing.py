import json
import shutil

import numpy as np
import pytest
from PIL import ImageOps

from cos_cli.datasets import conversion, splitting
from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.edges import compute_edge_map
from cos_cli.datasets.layouts import read_dataset
from cos_cli.datasets.planning import Options
from cos_cli.datasets.preparing import prepare_dataset
from cos_cli.errors import CosError
from tests.datasets.builders import (
    make_box_mask,
    make_image,
    read_contents,
    read_pixels,
    take_snapshot,
    write_dataset,
    write_image,
)


@pytest.fixture
def source(tmp_path):
    return write_dataset(tmp_path / "source", range(6), "Imgs", "GT")


def read_sample_names(directory):
    return {sample.name for sample in read_dataset(directory)}


def test_command_writes_both_splits_without_modifying_the_source(cos, source, output):
    write_image(source / "GT/0.png", make_box_mask() // 255)
    before = take_snapshot(source)
    result = cos("dataset", "prepare", source, "-o", output, "--val", "0.33", "--edges")
    assert result.returncode == 0, result.stderr
    assert take_snapshot(source) == before
    assert json.loads((output / "manifest.json").read_text())["counts"] == {"train": 4, "val": 2}
    for sample in read_dataset(output / "train", ("masks", "edges")) + read_dataset(output / "val"):
        assert sample.image.read_bytes() == (source / "Imgs" / sample.image.name).read_bytes()
        assert not sample.image.samefile(source / "Imgs" / sample.image.name)
        assert np.array_equal(read_pixels(sample.maps["masks"]), make_box_mask())
        assert np.array_equal(read_pixels(sample.maps["edges"]) == 255, compute_edge_map(make_box_mask() > 0))
    assert check_dataset(output).problems == []


def test_invalid_samples_are_excluded_and_reported(cos, source, output):
    (source / "Imgs/0.jpg").write_bytes(b"not an image")
    write_image(source / "GT/1.png", make_box_mask((100, 100)))
    write_image(source / "GT/2.png", make_box_mask() // 100)
    write_image(source / "Imgs/new.jpg", make_image(9))
    result = cos("dataset", "prepare", source, "-o", output)
    assert result.returncode == 1
    for reason in ("0.jpg: not a readable", "1.jpg: the mask is 100x100", "no annotation"):
        assert reason in result.stderr
    assert read_sample_names(output) == {"2", "3", "4", "5"}
    assert check_dataset(output).problems == []


def test_masks_and_maps_are_rotated_and_resized_to_their_images(source, output):
    write_image(source / "Imgs/0.jpg", make_image(0), orientation=6)
    write_image(source / "depth/0.png", make_box_mask().astype(np.uint16) * 100)
    write_image(source / "GT/1.png", make_box_mask((80, 60)))
    manifest = prepare_dataset(source, output)
    assert np.array_equal(read_pixels(output / "masks/0.png"), np.rot90(make_box_mask(), -1))
    assert np.array_equal(
        read_pixels(output / "depth/0.png"), np.rot90(make_box_mask(), -1).astype(np.uint16) * 100
    )
    assert np.array_equal(read_pixels(output / "masks/1.png"), make_box_mask())
    assert [len(entry.repairs) for entry in manifest.samples] == [2, 1, 0, 0, 0, 0]


def test_images_with_the_same_stem_keep_separate_masks(tmp_path, output):
    for seed, name in enumerate(("a.jpg", "a.png")):
        write_image(tmp_path / "source/images" / name, make_image(seed))
        write_image(tmp_path / f"source/masks/{name}.png", np.roll(make_box_mask(), seed))
    prepare_dataset(tmp_path / "source", output)
    for seed, sample in enumerate(read_dataset(output)):
        assert np.array_equal(read_pixels(sample.maps["masks"]), np.roll(make_box_mask(), seed))


def test_cod10k_release_becomes_train_val_and_test(tmp_path, output):
    release = tmp_path / "COD10K-v3"
    for split, seeds in (("Train", range(4)), ("Test", [4, 5])):
        write_dataset(release / split, seeds, "Image", "GT_Object", "COD10K-CAM-{}")
        write_dataset(release / split, [6], "Image", "GT_Object", "COD10K-NonCAM-{}")
    messages = []
    assert prepare_dataset(release, output, Options(val=0.25), messages.append).counts == {
        "test": 2,
        "train": 3,
        "val": 1,
    }
    assert read_sample_names(output / "test") == {"COD10K-CAM-4", "COD10K-CAM-5"}
    assert "--non-camouflaged" in messages[0]


def test_image_directory_becomes_negatives_only_on_request(source, output):
    with pytest.raises(CosError, match="--unlabelled-as-empty"):
        prepare_dataset(source / "Imgs", output)
    assert not output.exists()
    prepare_dataset(source / "Imgs", output, Options(unlabelled_as_empty=True))
    assert np.array_equal(read_pixels(output / "masks/0.png"), 0 * make_box_mask())


def test_near_duplicates_have_the_same_split_and_the_seed_selects_it(source, tmp_path):
    for seed in range(6):
        write_image(source / f"Imgs/copy{seed}.jpg", ImageOps.mirror(make_image(seed)))
        write_image(source / f"GT/copy{seed}.png", make_box_mask())
    validation_names = []
    for run_index, seed in enumerate((0, 0, 2)):
        prepare_dataset(source, tmp_path / str(run_index), Options(val=0.5, seed=seed))
        validation_names.append(read_sample_names(tmp_path / str(run_index) / "val"))
        assert len(validation_names[-1]) == 6
        assert len({name.removeprefix("copy") for name in validation_names[-1]}) == 3
    assert validation_names[0] == validation_names[1] != validation_names[2]


def test_new_images_do_not_change_existing_splits(source, output):
    prepare_dataset(source, output, Options(val=0.5))
    train, val = read_sample_names(output / "train"), read_sample_names(output / "val")
    write_dataset(source, range(6, 10), "Imgs", "GT")
    write_dataset(source, [int(min(val))], "Imgs", "GT", "duplicate")
    prepare_dataset(source, output, Options(val=0.5))
    assert train <= read_sample_names(output / "train")
    assert val | {"duplicate"} <= read_sample_names(output / "val")


def test_interrupted_run_resumes_to_the_same_result(source, output, tmp_path, monkeypatch):
    options, write = Options(val=0.5, edges=True), conversion.write_bytes
    prepare_dataset(source, tmp_path / "uninterrupted", options)

    def write_or_raise_disk_full(path, content):
        if path.name == "3.jpg":
            raise OSError(28, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(conversion, "write_bytes", write_or_raise_disk_full)
        prepare_dataset(source, output, options)
    assert not json.loads((output / "manifest.json").read_text())["complete"]
    written = {name: state for name, state in take_snapshot(output).items() if name != "manifest.json"}
    monkeypatch.delattr(splitting, "extract_features")  # The split must not be recomputed.
    prepare_dataset(source, output, options)
    assert written.items() <= take_snapshot(output).items()
    assert read_contents(output) == read_contents(tmp_path / "uninterrupted")


def test_rerun_rewrites_only_outdated_files(source, output):
    prepare_dataset(source, output, Options(edges=True))
    before = take_snapshot(output)
    write_image(source / "GT/2.png", make_box_mask()[::-1])
    moved = shutil.move(source, source.with_name("moved"))
    prepare_dataset(moved, output)
    assert {name for name, state in take_snapshot(output).items() if state != before[name]} == {
        "masks/2.png",
        "edges/2.png",
        "manifest.json",
    }


def test_other_split_settings_or_source_require_force(source, output, tmp_path):
    prepare_dataset(source, output)
    (output / "notes.txt").write_text("user data")
    before = take_snapshot(output)
    with pytest.raises(CosError, match="prepared with no --val"):
        prepare_dataset(source, output, Options(val=0.5))
    other = write_dataset(tmp_path / "other", range(6))
    write_image(other / "images/4.jpg", make_image(9))
    with pytest.raises(CosError, match=r"remove or replace: 4\."):
        prepare_dataset(other, output)
    assert take_snapshot(output) == before
    prepare_dataset(source, output, Options(val=0.5, force=True))
    assert {path.name for path in output.iterdir()} == {"train", "val", "manifest.json", "notes.txt"}


@pytest.mark.parametrize(
    ("output_name", "options", "message"),
    [
        ("source", {}, "inside the source"),
        ("source/Imgs/output", {"force": True}, "inside the source"),
        (".", {"force": True}, "contains part of the source"),
        ("occupied", {"force": True}, "not empty"),
        ("occupied/file", {}, "not a directory"),
        ("output", {"val": 20}, "between 0 and 1"),
        ("output", {"labels": ["fish"]}, "not a class id"),
        ("output", {"images": "elsewhere"}, "only to COCO and LabelMe"),
    ],
)
def test_rejected_run_writes_nothing(source, tmp_path, output_name, options, message):
    (tmp_path / "occupied").mkdir()
    (tmp_path / "occupied/file").write_text("user data")
    before = take_snapshot(tmp_path)
    with pytest.raises(CosError, match=message):
        prepare_dataset(source, tmp_path / output_name, Options(**options))
    assert take_snapshot(tmp_path) == before


def test_single_scene_is_split_only_on_request(tmp_path, output):
    for name in "ab":
        write_dataset(tmp_path / "source", [0], name=name)
    with pytest.raises(CosError, match="two different scenes"):
        prepare_dataset(tmp_path / "source", output, Options(val=0.5))
    manifest = prepare_dataset(tmp_path / "source", output, Options(val=0.5, ignore_look_alikes=True))
    assert manifest.counts == {"train": 1, "val": 1}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade"),
        ("masks/0", "../0", "outside"),
        ("{", "", "cannot be used"),
    ],
)
def test_newer_or_damaged_manifest_is_rejected(source, output, old, new, message):
    prepare_dataset(source, output)
    (output / "manifest.json").write_text((output / "manifest.json").read_text().replace(old, new))
    with pytest.raises(CosError, match=message):
        prepare_dataset(source, output)
