import numpy as np
import polanalyser
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cos_cli.errors import CosError
from cos_cli.images.reading import read_grayscale
from cos_cli.modalities.polarization import ANGLES, from_angles, from_mosaic
from cos_cli.modalities.polarization_inputs import has_smooth_structure
from tests.modalities.utilities import render_mosaic, render_view


def assert_polarization(actual, dolp, aolp, tolerance=1e-3):
    assert np.abs(actual.dolp - dolp).max() < tolerance
    assert np.abs((actual.aolp - aolp + 90) % 180 - 90).max() < 100 * tolerance


@given(st.floats(0.05, 1), st.floats(0, 180), st.permutations(ANGLES))
def test_known_polarization_is_recovered(dolp, aolp, layout):
    assert_polarization(from_angles([render_view(polarizer, dolp, aolp) for polarizer in ANGLES]), dolp, aolp)
    assert_polarization(from_mosaic(render_mosaic(dolp, aolp, layout), layout), dolp, aolp)


@given(st.integers(2, 50), st.booleans(), st.integers(0, 99))
def test_banded_result_matches_polanalyser(cell_count, is_color, seed):
    frame = np.random.default_rng(seed).integers(1, 65535, (4 * cell_count, 12), np.uint16)
    code = polanalyser.COLOR_PolarRGB if is_color else polanalyser.COLOR_PolarMono
    views = [
        read_grayscale(view[..., ::-1]) if is_color else view for view in polanalyser.demosaicing(frame, code)
    ]
    stokes = polanalyser.calcLinearStokes(np.array(views, float), np.deg2rad(ANGLES))
    actual = from_mosaic(frame, colour=is_color)
    assert actual.intensity == pytest.approx(stokes[..., 0])
    dolp, aolp = polanalyser.cvtStokesToDoLP(stokes).clip(0, 1), polanalyser.cvtStokesToAoLP(stokes)
    assert_polarization(actual, dolp, np.rad2deg(aolp), tolerance=1e-5)


def test_black_level_color_mosaic_and_srgb():
    assert_polarization(
        from_mosaic(render_mosaic(0.6, 30, peak=240, dtype=np.uint8) + 10, black_level=10),
        0.6,
        30,
        tolerance=0.01,
    )
    bayer = np.tile(np.kron([[1, 0.6], [0.6, 0.2]], np.ones((2, 2))), (4, 6))
    assert_polarization(from_mosaic((render_mosaic(0.6, 30) * bayer).astype(np.uint16), colour=True), 0.6, 30)
    srgb_views = [
        1.055 * (render_view(polarizer, 0.6, 30) / 65535) ** (1 / 2.4) - 0.055 for polarizer in ANGLES
    ]
    assert_polarization(
        from_angles([np.rint(view * 65535).astype(np.uint16) for view in srgb_views], srgb=True), 0.6, 30
    )


@pytest.mark.parametrize("pixel_value", [0, 200])
def test_darkness_and_unpolarized_light_give_zero(pixel_value):
    actual = from_angles([np.full((4, 4), pixel_value, np.uint8)] * 4)
    assert actual.dolp.max() < 1e-6 and not actual.aolp.any()


def test_inconsistent_inputs_are_rejected():
    with pytest.raises(CosError, match="differ in size"):
        from_angles([np.ones((4, 4))] * 3 + [np.ones((4, 5))])
    with pytest.raises(CosError, match="black level"):
        from_mosaic(render_mosaic(0.5, 0, peak=4095), black_level=5000)
    with pytest.raises(CosError, match="once each"):
        from_mosaic(render_mosaic(0.5, 0), (0, 0, 90, 135))


@given(st.floats(0.05, 1), st.floats(0, 180), st.integers(3, 9), st.integers(0, 99))
def test_any_three_or_more_angles_are_solved(dolp, aolp, count, seed):
    angles = np.arange(count) * 180 / count + np.random.default_rng(seed).uniform(-9, 9, count)
    views = [render_view(polarizer, dolp, aolp) for polarizer in angles]
    actual = from_angles(views, angles=angles)
    assert_polarization(actual, dolp, aolp)
    assert actual.intensity == pytest.approx(60000, rel=1e-4)


def test_overdetermined_views_give_the_least_squares_solution():
    angles, views = [0, 20, 70, 100, 150], np.random.default_rng(0).uniform(1, 2, (5, 6, 7))
    stokes = polanalyser.calcLinearStokes(views, np.deg2rad(angles))
    actual = from_angles(list(views), angles=angles).dolp
    np.testing.assert_allclose(actual, polanalyser.cvtStokesToDoLP(stokes), atol=1e-5)


@pytest.mark.parametrize(
    ("angles", "message"),
    [((0, 90, 180), "at least three"), ((0, 1, 2), "too close"), ((0, 45, 90, 135), "4 views, not 3")],
)
def test_insufficient_angles_are_rejected(angles, message):
    with pytest.raises(CosError, match=message):
        from_angles([np.ones((4, 4))] * 3, angles=angles)


def test_real_mosaic_has_higher_dolp_in_water_than_on_fish(data):
    actual = from_mosaic(data / "polarization/mosaic/carps.png")
    is_fish = actual.intensity > np.percentile(actual.intensity, 95)
    assert np.median(actual.dolp[~is_fish]) > 1.5 * np.median(actual.dolp[is_fish])


def test_only_correlated_pixels_are_smooth_structure():
    assert has_smooth_structure(np.tile(np.arange(100), (10, 1)))
    assert not has_smooth_structure(np.full((260, 15000), 90, np.uint8))
    assert not has_smooth_structure(np.random.default_rng(0).integers(0, 256, (64, 64)))
