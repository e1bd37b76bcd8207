import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from cos_cli import CosError
from cos_cli.inference.polarization_folder import polarization_folder
from cos_cli.inference.polarization_views import group_views
from cos_cli.modalities.polarization import ANGLES
from tests.inference.utilities import make_image, read_files, read_pixels, read_results_csv, save_image
from tests.modalities.utilities import render_mosaic, render_view

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_views(template, angles):
    for angle in angles:
        save_image(Image.fromarray(render_view(angle, 0.4, 120)), Path("frames", template.format(angle)))


def write_mosaics(template, numbers):
    for number in numbers:
        save_image(Image.fromarray(render_mosaic(0.4, 120)), Path("frames", template.format(number)))


def run_polarization(**options):
    """Return the mean DoLP, or the error message, of each scene in `frames`."""
    summary = polarization_folder("frames", **options)
    return {entry.name: entry.error or round(entry.record.mean_dolp, 2) for entry in summary.entries}


def test_command_distinguishes_views_from_mosaics(cos, tmp_path):
    for template in ("pond2_{:03}deg.tif", "reef/{}.png", "lab/{}/a.png"):
        write_views(template, ANGLES)
    write_views("short_{}deg.png", (0, 90))
    write_mosaics("video/{}.png", (*ANGLES, 46))
    save_image(make_image(), Path("frames/color.png"))
    save_image(make_image().convert("L"), Path("frames/gray.png"))
    process = cos("polarization", "frames", "--previews", "previews", cwd=tmp_path)
    assert process.returncode == 1, process.stderr
    rows = read_results_csv(Path("dolp"))
    assert "at least three angles" in rows.pop("short.png")["error"]
    assert all("not a raw mosaic" in rows.pop(name)["error"] for name in ("color.png", "gray.png"))
    view_set_names = [name for name, row in rows.items() if row["input"] == "angles"]
    assert view_set_names == ["lab/a.png", "pond2.tif", "reef.png"]
    assert len(rows) == len(read_files(Path("previews"))) == 8
    for row in rows.values():
        assert read_pixels(Path("dolp", row["map"])) / 255 == pytest.approx(0.4, abs=0.01)
        assert read_pixels(Path("dolp/aolp", row["map"])) / 255 * 180 == pytest.approx(120, abs=1)


@pytest.mark.parametrize(
    ("angles", "options"), [(ANGLES, ["--input", "angles"]), ((100, 7.5, 40), ["--angles", "100,7.5,40"])]
)
def test_argument_order_assigns_the_angles(cos, tmp_path, angles, options):
    names = [f"frames/view{number}.png" for number in (3, 1, 2, 4)[: len(angles)]]
    for name, angle in zip(names, angles, strict=True):
        write_views(Path(name).name, [angle])
    assert cos("polarization", *names, *options, "--format", "npy", cwd=tmp_path).returncode == 0
    assert np.load("dolp/view3.npy") == pytest.approx(0.4, abs=1e-3)
    assert np.load("dolp/aolp/view3.npy") == pytest.approx(120, abs=0.1)


@pytest.mark.parametrize(
    ("template", "angles", "options"),
    [
        ("pond_{}.png", (0, 60, 120), {}),
        ("pond_{}.png", (0, 45, 135), {}),
        ("pond_{}.png", (-45, 0, 45, 90), {}),
        ("pond_{}.png", range(0, 181, 30), {}),
        ("pond_{:g}.png", np.arange(8) * 22.5, {}),
        ("pond_{}deg.png", (3, 50, 111), {}),
        ("pond_{}.png", (3, 50, 111), {"kind": "angles"}),
        ("pond_{}.png", (3, 50, 111), {"angles": (111, 3, 50)}),
    ],
)
def test_angles_are_read_from_the_names(template, angles, options):
    write_views(template, angles)
    assert run_polarization(**options) == {"pond.png": 0.4}
    assert read_pixels(Path("dolp/aolp/pond.png")) == pytest.approx(170, abs=1)


def test_declared_angles_are_assigned_in_numeric_order():
    for scene_number in (1, 2, 3):
        for view_number, angle in enumerate((120, 0, 50), start=9):
            write_views(f"scene{scene_number}_{view_number}.png", [angle])
    assert run_polarization(angles=(120, 0, 50)) == {"scene1.png": 0.4, "scene2.png": 0.4, "scene3.png": 0.4}
    with pytest.raises(CosError, match="at least three"):
        run_polarization(angles=(0, 90))


@pytest.mark.parametrize("angles", [(3, 50, 111), (0, 90)])
def test_views_with_ambiguous_numbers_are_not_read_as_mosaics(angles):
    write_views("pond_{}.png", angles)
    assert ["--input angles" in error for error in run_polarization().values()] == [True] * len(angles)


@pytest.mark.parametrize(
    ("template", "numbers"),
    [
        ("a_{}.png", range(0, 140, 5)),
        ("frame_{}.png", ANGLES),
        ("a_{:05}.png", ANGLES),
        ("a_{}.png", (12, 90)),
    ],
)
def test_frame_numbers_are_not_read_as_angles(template, numbers):
    write_mosaics(template, numbers)
    assert run_polarization() == {template.format(number): 0.4 for number in numbers}


def test_mosaics_named_like_views_require_an_input_type():
    write_mosaics("a_{}.png", ANGLES)
    assert "--input mosaic" in run_polarization()["a.png"]
    assert run_polarization(output="mosaics", kind="mosaic") == {f"a_{angle}.png": 0.4 for angle in ANGLES}


@given(st.sets(st.integers(0, 400), min_size=1, max_size=6), st.sampled_from([ANGLES, (0, 60, 120)]))
def test_scene_numbers_do_not_affect_the_grouping(scene_numbers, angles):
    names = [f"scene{number}_{angle}.png" for number in scene_numbers for angle in angles]
    view_sets, ambiguous_names = group_views(names, Path("frames"), False, None)
    actual = {view_set.name.name: view_set.angles for view_set in view_sets}
    assert actual == {f"scene{number}.png": angles for number in scene_numbers} and not ambiguous_names


@pytest.mark.parametrize(
    ("suffix", "save_options", "is_encoded", "srgb"),
    [
        ("jpg", {}, True, None),
        ("png", {"icc_profile": SRGB_PROFILE}, True, None),
        ("png", {}, False, None),
        ("png", {}, True, True),
        ("jpg", {}, False, False),
    ],
)
def test_transfer_function_follows_the_header_or_the_option(suffix, save_options, is_encoded, srgb):
    for angle in ANGLES:
        linear = render_view(angle, 0.5, 20) / 65535
        pixels = np.rint(255 * (1.055 * linear ** (1 / 2.4) - 0.055 if is_encoded else linear))
        image = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
        save_image(image, Path(f"frames/pond_{angle}.{suffix}"), **save_options)
    assert run_polarization(srgb=srgb) == {f"pond.{suffix}": pytest.approx(0.5, abs=0.011)}


def test_memory_is_bounded(monkeypatch):
    save_image(Image.fromarray(render_mosaic(0.4, 120, shape=(8000, 500))), Path("frames/a.png"))
    tracemalloc.start()
    try:
        assert run_polarization() == {"a.png": 0.4}
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * 8000 * 500  # less than two float32 maps
    monkeypatch.setattr("cos_cli.inference.polarization_folder.MAX_SCENE_BYTES", 30_000_000)
    assert "4 megapixels as npy require" in run_polarization(output="float", map_format="npy")["a.png"]


def test_real_inputs_are_classified(data):
    summary = polarization_folder(data / "polarization")
    assert [entry.record.input_type for entry in summary.entries] == ["angles", "mosaic"]
