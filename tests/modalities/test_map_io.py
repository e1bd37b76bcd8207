import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cos_cli import CosError
from cos_cli.modalities.map_io import read_map
from cos_cli.modalities.specs import MODALITY_SPECS

GRADIENT = np.tile(np.linspace(0, 1, 61), (40, 1))
HOLE = np.s_[10:20, 20:24]
NO_DATA_CASES = [
    ("u2", 0),
    ("i2", -32768),
    ("i2", -1),
    ("f4", -9999),
    ("f4", np.nan),
    ("f4", np.inf),
    ("f4", np.finfo("f4").min),
    ("f8", np.finfo("f8").max),
]


def make_map(dtype, hole_value, low=7000, high=7600):
    values = np.rint(low + (high - low) * GRADIENT).astype(dtype)
    values[HOLE] = hole_value
    return values


@pytest.mark.parametrize(("dtype", "hole_value"), [*NO_DATA_CASES, ("u2", 65535), ("f8", 0)])
def test_depth_holes_take_the_nearest_value(dtype, hole_value):
    millimeters = make_map(dtype, hole_value, low=800, high=4000)
    assert np.abs(read_map(millimeters, "depth", far_bright=True) - (1 - GRADIENT)).max() < 0.04


@pytest.mark.parametrize("far_bright", [False, True])
@pytest.mark.parametrize(("dtype", "hole_value"), NO_DATA_CASES)
def test_infrared_no_data_is_zero_and_excluded_from_the_range(dtype, hole_value, far_bright):
    expected = 1 - GRADIENT if far_bright else GRADIENT.copy()
    expected[HOLE] = 0
    actual = read_map(make_map(dtype, hole_value), "infrared", far_bright)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@given(st.integers(1000, 15000), st.integers(1, 10), st.sampled_from([16383, 65535]))
def test_narrow_range_thermal_map_ignores_dead_and_saturated_pixels(low, step, saturation_value):
    values, expected = make_map("u2", 0, low, low + 60 * step), GRADIENT.copy()
    values[0, 5], expected[0, 5], expected[HOLE] = saturation_value, 1, 0
    np.testing.assert_allclose(read_map(Image.fromarray(values), "infrared"), expected, atol=1e-6)


@pytest.mark.parametrize("modality", ["infrared", "dolp"])
def test_zeros_are_filled_only_in_depth_maps(modality):
    values = make_map("u1", 0, low=135, high=255)
    np.testing.assert_allclose(read_map(values, modality), values / 255, atol=1e-6)
    assert np.abs(read_map(values, "depth") - GRADIENT).max() < 0.04


def test_zero_is_a_valid_dolp():
    values = make_map("u2", 0)
    np.testing.assert_allclose(read_map(values, "dolp"), values / 7600, atol=1e-6)


@pytest.mark.parametrize("modality", MODALITY_SPECS)
def test_normalized_maps_are_unchanged(modality):
    sky_to_ground = np.tile(np.linspace(-0.4, 1, 200).clip(0), (40, 1))
    np.testing.assert_allclose(read_map(sky_to_ground, modality), sky_to_ground, atol=1e-6)
    for values in (sky_to_ground, sky_to_ground > 0.1, sky_to_ground > 0.9):
        actual = read_map(np.rint(values * 65535).astype("u2"), modality)
        np.testing.assert_allclose(actual, values, atol=1e-4)
    assert not read_map(np.full((4, 4), 9), modality).any()


def test_invalid_maps_and_modalities_are_rejected():
    with pytest.raises(CosError, match="no finite value"):
        read_map(np.full((4, 4), np.nan), "infrared")
    with pytest.raises(CosError, match=r"Unknown modality 'sonar'.*depth, infrared, dolp"):
        read_map(GRADIENT, "sonar")
