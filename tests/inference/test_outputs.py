"""The content of the outputs, and the Python interface."""

import inspect
from annotationlib import Format

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from cos_cli.cli import depth, infrared, segment
from cos_cli.errors import CosError
from cos_cli.images.encoding import read_metadata
from cos_cli.inference.map_folder import DepthOptions, InfraredOptions, depth_folder, infrared_folder
from cos_cli.inference.segment_folder import SegmenterOptions, segment_folder
from tests.inference.fakes import FakeSegmenter
from tests.inference.utilities import (
    make_camera_exif,
    make_image,
    read_files,
    read_pixels,
    read_png_mtimes,
    read_results_csv,
    save_image,
    write_images,
)

OUTPUT_OPTIONS = [
    "--overlays",
    "output/overlays",
    "--cutouts",
    "output/cutouts",
    "--crops",
    "output/crops",
    "--coco",
    "output/coco.json",
    "--coco-format",
    "rle",
]
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")


def test_segment_writes_every_output(run_cli, tmp_path):
    image = make_image((400, 300), [(0.25, 0.3, 0.15), (0.75, 0.7, 0.1)])
    save_image(image, tmp_path / "images/site/pair.jpg", exif=make_camera_exif(), comment=b"SECRET-NEST-SITE")
    save_image(make_image(spots=[]), tmp_path / "images/none.png", exif=make_camera_exif())
    output = run_cli(
        "segment", "images", "-o", "output/preds", *OUTPUT_OPTIONS, "--report", "output/gallery.html"
    )
    output_directory = tmp_path / "output"
    assert "with a detection: 1." in output and "images/s" in output

    empty_row, row = read_results_csv(output_directory / "preds").values()
    assert ",".join(row) == (
        "image,mask,status,found,score,area,x0,y0,x1,y1,taken_at,error,"
        "object_count,camera,event,frame_time,review,label"
    )
    assert (empty_row["found"], float(empty_row["area"]), empty_row["x0"]) == ("false", 0, "")
    assert (
        not read_pixels(output_directory / "preds/none.png").any()
        and not read_pixels(output_directory / "cutouts/none.png").any()
    )
    foreground = read_pixels(output_directory / "preds/site/pair.png") > 127
    rows, columns = foreground.nonzero()
    assert [int(row[key]) for key in ("x0", "y0", "x1", "y1")] == [
        columns.min(),
        rows.min(),
        columns.max() + 1,
        rows.max() + 1,
    ]
    assert float(row["area"]) == pytest.approx(foreground.mean(), abs=1e-6)

    pixels, cutout = (
        read_pixels(tmp_path / "images/site/pair.jpg"),
        read_pixels(output_directory / "cutouts/site/pair.png"),
    )
    assert not cutout[~foreground].any() and (cutout[foreground][:, :3] == pixels[foreground]).all()
    difference = np.abs(read_pixels(output_directory / "overlays/site/pair.jpg").astype(int) - pixels).max(
        axis=2
    )
    assert difference[foreground].mean() > 20 and difference[~foreground].mean() < 5
    assert sorted(read_files(output_directory / "crops")) == ["site/pair_1.jpg", "site/pair_2.jpg"]
    assert (
        read_pixels(output_directory / "crops/site/pair_1.jpg").size
        > read_pixels(output_directory / "crops/site/pair_2.jpg").size
    )

    coco = COCO(output_directory / "coco.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["none.png", "site/pair.jpg"]
    assert len(coco.anns) == 2 and (sum(map(coco.annToMask, coco.anns.values())) == foreground).all()
    for annotation in coco.anns.values():
        assert annotation["bbox"] == coco_masks.toBbox(annotation["segmentation"]).tolist()

    assert b"SECRET" in (tmp_path / "images/none.png").read_bytes()
    assert not any(b"SECRET" in content for content in read_files(output_directory).values())
    assert not any(
        Image.open(path).getexif()
        for path in [*output_directory.rglob("*.jpg"), *output_directory.rglob("*.png")]
    )


def test_outputs_are_added_without_inference_and_stale_crops_are_deleted(run_cli, tmp_path):
    image_path = save_image(
        make_image(spots=[(0.25, 0.3, 0.15), (0.75, 0.7, 0.1)]), tmp_path / "images/a.jpg"
    )
    run_cli("segment", "images")
    mtimes, rows = read_png_mtimes(tmp_path / "preds"), read_results_csv(tmp_path / "preds")
    run_cli("segment", "images", *OUTPUT_OPTIONS, MAX_BATCH_SIZE=0)
    assert (read_png_mtimes(tmp_path / "preds"), read_results_csv(tmp_path / "preds")) == (mtimes, rows)
    assert sorted(read_files(tmp_path / "output/crops")) == ["a_1.jpg", "a_2.jpg"]
    save_image(make_image(), image_path)
    run_cli("segment", "images", *OUTPUT_OPTIONS)
    assert list(read_files(tmp_path / "output/crops")) == ["a_1.jpg"]


def test_python_function_prints_nothing_and_returns_records(tmp_path, capsys):
    summary = segment_folder(
        write_images(tmp_path / "images", 3), tmp_path / "preds", segmenter=FakeSegmenter()
    )
    assert summary.is_complete and (summary.processed_count, summary.failed) == (3, [])
    assert {entry.name: entry.row for entry in summary.entries} == read_results_csv(tmp_path / "preds")
    assert [entry.record.found for entry in summary.entries] == [True] * 3
    assert capsys.readouterr() == ("", "")
    with pytest.raises(CosError, match="not both"):
        segment_folder(tmp_path / "images", tmp_path / "preds", segmenter=FakeSegmenter(), quality="fast")


def test_depth_formats_previews_and_non_finite_map(run_cli, tmp_path):
    red = read_pixels(save_image(make_image(), tmp_path / "images/a.png"))[..., 0] / 255
    save_image(Image.new("RGB", (80, 80)), tmp_path / "images/black.png")
    for map_format, name, scale in [("png8", "a.png", 255), ("png16", "a.png", 65535), ("npy", "a.npy", 1)]:
        assert "not finite" in run_cli(
            "depth", "images", "--format", map_format, "--previews", "previews", status=1
        )
        assert set(read_files(tmp_path / "depth")) == {name, "results.csv"}
        path = tmp_path / "depth" / name
        values = np.load(path) if map_format == "npy" else read_pixels(path)
        assert np.abs(values / scale - red).mean() < 0.01
        assert (
            read_metadata(path)["Model"] == read_results_csv(tmp_path / "depth")["a.png"]["model"] == "midas"
        )
    height, width, _ = read_pixels(tmp_path / "previews/a.jpg").shape
    assert width / height == pytest.approx(2 * 200 / 150)


def test_directory_never_mixes_maps_of_two_models(run_cli, tmp_path):
    def read_model_names():
        return [read_metadata(path)["Model"] for path in (tmp_path / "depth").glob("*.png")]

    write_images(tmp_path / "images", 3)
    run_cli("depth", "images")
    assert "Hub unavailable" in run_cli("depth", "images", FALLBACK_NOTICE="Hub unavailable", status=2)
    assert "cannot be mixed" in run_cli("depth", "images/00.jpg", "--model", "lite", status=2)
    assert "--force" in run_cli("infrared", "images", "-o", "depth", status=2)
    assert read_model_names() == ["midas"] * 3
    run_cli("depth", "images", "--model", "lite")
    assert read_model_names() == ["lite"] * 3
    run_cli("depth", "images/00.jpg", "--force")
    assert read_model_names() == ["midas"] and list(read_results_csv(tmp_path / "depth")) == ["00.jpg"]


def test_threshold_change_runs_no_model_and_matches_fresh_run(run_cli, tmp_path):
    for name, radius in (("small", 0.05), ("large", 0.3)):
        save_image(make_image(spots=[(0.5, 0.5, radius)]), tmp_path / f"images/{name}.jpg")
    arguments = [
        "segment",
        "images",
        "-o",
        "output/preds",
        *OUTPUT_OPTIONS,
        "--report",
        "output/gallery.html",
    ]
    run_cli(*arguments, "--threshold", 0.6)
    preds = tmp_path / "output/preds"
    assert (
        read_results_csv(preds)["small.jpg"]["found"] == "false"
        and read_pixels(preds / "small.png").max() > 127
    )
    for threshold, expected_count in ((0.2, 2), (1, 0), (0.6, 1)):
        mtimes = read_png_mtimes(preds)
        run_cli(*arguments, "--threshold", threshold, MAX_BATCH_SIZE=0)
        assert read_png_mtimes(preds) == mtimes
        assert sum(row["x0"] != "" for row in read_results_csv(preds).values()) == expected_count
        assert len(read_files(tmp_path / "output/crops")) == expected_count
        assert len(COCO(tmp_path / "output/coco.json").anns) == expected_count
        assert (
            sum(read_pixels(path).any() for path in tmp_path.glob("output/cutouts/*.png")) == expected_count
        )
        actual_files = read_files(tmp_path / "output")
        run_cli(*arguments, "--threshold", threshold, "--force")
        assert actual_files == read_files(tmp_path / "output")


def test_say_receives_messages_only_during_call(tmp_path):
    images, messages = write_images(tmp_path / "images", 1), []
    (images / "empty.jpg").touch()
    for say in (messages.append, None):
        segment_folder(images, tmp_path / "preds", segmenter=FakeSegmenter(), say=say)
    assert messages == ["fake midas, auxiliary input: none", "Failed: empty.jpg: the file is empty"]


@pytest.mark.parametrize(
    ("command", "function", "model_options"),
    [
        (segment.segment, segment_folder, SegmenterOptions),
        (depth.depth, depth_folder, DepthOptions),
        (infrared.infrared, infrared_folder, InfraredOptions),
    ],
)
def test_every_command_option_is_keyword_of_function(command, function, model_options):
    keywords = {
        *inspect.signature(function, annotation_format=Format.STRING).parameters,
        *model_options.__optional_keys__,
    }
    assert set(inspect.signature(command).parameters) <= keywords
