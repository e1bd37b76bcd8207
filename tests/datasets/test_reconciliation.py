import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.edges import compute_edge_map
from cos_cli.datasets.layouts import read_dataset
from cos_cli.datasets.manifest import read_manifest
from cos_cli.datasets.preparing import prepare_dataset
from tests.datasets.builders import (
    make_box_mask,
    make_image,
    read_contents,
    read_pixels,
    take_snapshot,
    write_dataset,
    write_image,
)

# Written by version 0.1.0 with `cos dataset prepare source -o output --val 0.34 --edges`.
RELEASED_DATASET = Path(__file__).with_name("prepared_by_0.1.0.zip")
EDITED_MASK = np.roll(make_box_mask(), 30, axis=1)


def read_sample_files(directory):
    return {
        name: state for name, state in take_snapshot(directory).items() if state and name != "manifest.json"
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("images/1.jpg", b""),
        ("images/1.jpg", None),
        ("masks/1.png", b"damaged"),
        ("masks/1.png", None),
        ("depth/1.png", b"damaged"),
        ("depth/1.png", None),
    ],
)
@pytest.mark.parametrize("options", [{"val": 0.4, "edges": True}, {"unlabelled_as_empty": True}])
def test_damaged_or_missing_source_keeps_the_prepared_copy(source, output, name, content, options):
    write_image(write_dataset(source) / "depth/1.png", make_box_mask())
    counts = prepare_dataset(source, output, **options).counts
    expected, original = read_sample_files(output), (source / name).read_bytes()
    (source / name).unlink()
    if content is not None:
        (source / name).write_bytes(content)
    for _ in range(2):
        messages = []
        manifest = prepare_dataset(source, output, say=messages.append, **options)
        assert (read_sample_files(output), manifest.counts) == (expected, counts)
        assert str(source / "images/1.jpg") in manifest.failed or "Kept the prepared files" in messages[-1]
    (source / name).write_bytes(original)
    assert prepare_dataset(source, output, **options).failed == {}
    assert read_sample_files(output) == expected


def test_second_card_at_the_same_path_replaces_images_only_with_force(source, output):
    prepare_dataset(write_dataset(source, [0, 1]), output)
    first_card = read_sample_files(output)
    shutil.rmtree(source)
    write_dataset(write_dataset(source, [2]), [5], name="0")
    manifest = prepare_dataset(source, output)
    assert (manifest.counts, list(manifest.failed)) == ({"": 3}, [str(source / "images/0.jpg")])
    assert first_card.items() < read_sample_files(output).items()
    prepare_dataset(source, output, force=True)
    assert read_contents(output / "images") == read_contents(source / "images")


def test_edited_mask_is_kept_and_determines_the_edge_map(source, output):
    prepare_dataset(write_dataset(source), output, edges=True)
    write_image(output / "masks/0.png", EDITED_MASK)
    assert prepare_dataset(source, output).failed == {}
    assert np.array_equal(read_pixels(output / "edges/0.png") > 0, compute_edge_map(EDITED_MASK > 0))
    revised_mask = np.roll(make_box_mask(), 5, axis=0)
    write_image(source / "masks/0.png", revised_mask)
    assert "--force" in prepare_dataset(source, output).failed[str(source / "images/0.jpg")]
    assert np.array_equal(read_pixels(output / "masks/0.png"), EDITED_MASK)
    prepare_dataset(source, output, force=True)
    assert np.array_equal(read_pixels(output / "masks/0.png"), revised_mask)
    assert np.array_equal(read_pixels(output / "edges/0.png") > 0, compute_edge_map(revised_mask > 0))


def test_unrecorded_file_is_not_replaced(source, output):
    prepare_dataset(write_dataset(source, [0]), output)
    content = write_image(output / "images/1.jpg", make_image(7)).read_bytes()
    assert list(prepare_dataset(write_dataset(source, [1]), output).failed) == [str(source / "images/1.jpg")]
    assert (output / "images/1.jpg").read_bytes() == content
    assert not (output / "masks/1.png").exists()


def test_renamed_image_keeps_its_split_and_its_edited_mask(source, output):
    manifest = prepare_dataset(write_dataset(source), output, val=0.4)
    (name,) = [entry.name for entry in manifest.samples if entry.split == "val"]
    write_image(output / f"val/masks/{name}.png", EDITED_MASK)
    for path in list(source.glob(f"*/{name}.*")):
        path.rename(path.with_stem("renamed"))
    assert prepare_dataset(source, output, val=0.4).counts == manifest.counts
    assert set(read_contents(output / "val")) == {"images/renamed.jpg", "masks/renamed.png"}
    assert np.array_equal(read_pixels(output / "val/masks/renamed.png"), EDITED_MASK)


@given(
    st.lists(st.tuples(st.sampled_from(["add", "delete", "truncate", "edit"]), st.integers(1, 3)), max_size=5)
)
@settings(max_examples=12)
def test_no_sequence_of_source_changes_loses_a_prepared_file(steps):
    with tempfile.TemporaryDirectory() as directory:
        source, output = write_dataset(Path(directory, "source"), [0, 1]), Path(directory, "output")
        prepare_dataset(source, output)
        for step_index, (action, name) in enumerate(steps):
            if action == "add":
                write_dataset(source, [10 + step_index], name=str(name))
            elif action == "delete":
                (source / f"images/{name}.jpg").unlink(missing_ok=True)
            elif action == "truncate":
                (source / f"masks/{name}.png").write_bytes(b"")
            else:
                write_image(output / f"masks/{name}.png", np.roll(EDITED_MASK, step_index))
            expected = read_sample_files(output)
            prepare_dataset(source, output)
            assert expected.items() <= read_sample_files(output).items()


def test_dataset_of_the_released_version_opens_and_updates(tmp_path, source, output):
    with zipfile.ZipFile(RELEASED_DATASET) as archive:
        archive.extractall(tmp_path)
    released = read_manifest(output)
    assert released.counts == {"train": 2, "val": 1}
    assert [len(read_dataset(output / split, ("masks", "edges"))) for split in released.counts] == [2, 1]
    assert check_dataset(output).problems == []
    edited_entry, revised_entry, _ = released.samples
    write_image(output / edited_entry.files["masks"].path, make_box_mask((64, 48))[::-1])
    edited_edges = edited_entry.files["edges"].path
    expected = read_sample_files(output)

    manifest = prepare_dataset(source, output, val=0.34)
    assert (manifest.counts, manifest.failed) == (released.counts, {})
    assert {name for name, state in read_sample_files(output).items() if state != expected[name]} <= {
        edited_edges
    }

    revised_mask = make_box_mask((64, 48))[:, ::-1]
    write_image(source / f"masks/{revised_entry.name}.png", revised_mask)
    assert prepare_dataset(source, output, val=0.34).failed == {}
    assert np.array_equal(read_pixels(output / revised_entry.files["masks"].path), revised_mask)
