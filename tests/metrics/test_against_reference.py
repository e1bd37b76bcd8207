import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from cos_cli.metrics import score_image, weighted
from cos_cli.metrics.distance import MAX_DISTANCE, compute_squared_distances
from tests.metrics.reference import compute_reference_scores


def assert_matches_reference(prediction, ground_truth):
    metrics, curves = compute_reference_scores(prediction, ground_truth)
    scores = score_image(prediction, ground_truth)
    assert scores.metrics.keys() == metrics.keys()
    for key, expected in metrics.items():
        assert np.isfinite(scores.metrics[key]), key
        if np.isfinite(expected):
            assert scores.metrics[key] == pytest.approx(expected, abs=1e-6), key
    for name, expected in curves.items():
        np.testing.assert_allclose(scores.curves[name], expected, atol=1e-9, err_msg=name)


@st.composite
def draw_small_pair(draw):
    shape = draw(array_shapes(min_dims=2, max_dims=2, max_side=12))
    palette = draw(st.lists(st.integers(0, 255), min_size=1, max_size=6))
    return draw(arrays(np.uint8, shape, elements=st.sampled_from(palette))), draw(arrays(bool, shape))


def make_random_pair(seed, shape, noise_density):
    """Return a noisy prediction and a mask of random disks of `shape`. Disks may cross the image border."""
    rng = np.random.default_rng(seed)
    ground_truth = np.zeros(shape, np.uint8)
    for _ in range(rng.integers(1, 4)):
        row, column = rng.integers(shape).tolist()
        cv2.circle(ground_truth, (column, row), int(rng.integers(0, 40)), 1, -1)
    predicted_mask = np.roll(ground_truth, rng.integers(-6, 7, 2), (0, 1)) | (
        rng.random(shape) < noise_density
    )
    return (predicted_mask * rng.integers(0, 200, shape) + rng.integers(0, 56)).astype(
        np.uint8
    ), ground_truth > 0


@settings(max_examples=300)
@given(draw_small_pair())
def test_small_images_match_reference(pair):
    assert_matches_reference(*pair)


@given(
    st.integers(0, 2**32), st.tuples(st.integers(1, 260), st.integers(1, 260)), st.sampled_from([0, 0.01, 1])
)
def test_random_disks_match_reference(seed, shape, noise_density):
    assert_matches_reference(*make_random_pair(seed, shape, noise_density))


@given(st.integers(0, 2**32), st.sampled_from([0.01, 0.05, 0.3]))
def test_nearest_pixel_ties_match_reference(seed, density):
    rng = np.random.default_rng(seed)
    assert_matches_reference(rng.integers(0, 256, (40, 50), np.uint8), rng.random((40, 50)) < density)


@pytest.mark.parametrize("level", [0, 1, 77, 128, 200, 255])
@pytest.mark.parametrize(
    "foreground_index",
    [
        np.s_[:0],
        np.s_[:],
        np.s_[0, 0],
        np.s_[-1, -1],
        np.s_[50, 60],
        np.s_[-1],
        np.s_[:, -1],
        np.s_[:30, :30],
    ],
)
def test_constant_predictions_match_reference(level, foreground_index):
    ground_truth = np.zeros((110, 130), bool)
    ground_truth[foreground_index] = True
    assert_matches_reference(np.full(ground_truth.shape, level, np.uint8), ground_truth)


@pytest.mark.parametrize("seed", range(6))
def test_strip_processing_matches_reference(seed, monkeypatch):
    monkeypatch.setattr(weighted, "_STRIP_PIXEL_COUNT", 1)
    prediction, ground_truth = make_random_pair(seed, (1700, 40), [0, 0.02, 1][seed % 3])
    ground_truth[[0, 397 + seed, -1], [3, 20, 30]] = True
    assert_matches_reference(prediction, ground_truth)


@given(st.integers(0, 2**32), st.sampled_from([0.01, 1]))
def test_distances_are_exact_up_to_max_distance(seed, query_fraction):
    ndimage = pytest.importorskip("scipy.ndimage")
    _, ground_truth = make_random_pair(seed, (230, 500), 0)
    query_indices = np.flatnonzero(np.random.default_rng(seed).random(ground_truth.shape) < query_fraction)
    expected = np.rint(ndimage.distance_transform_edt(~ground_truth).take(query_indices) ** 2)
    actual = compute_squared_distances(ground_truth.view(np.uint8), query_indices)
    np.testing.assert_array_equal(
        actual.clip(max=MAX_DISTANCE**2 + 1), expected.clip(max=MAX_DISTANCE**2 + 1)
    )


@pytest.mark.parametrize("dataset, method, mask_count", [("CAMO", "AINet", 250), ("matlab", "SINet", 3)])
def test_published_predictions_match_reference(data, dataset, method, mask_count):
    directory = data / "scoring" / dataset
    mask_paths = sorted((directory / "masks").iterdir())
    assert len(mask_paths) == mask_count
    for mask_path in mask_paths:
        prediction = next((directory / method).glob(f"{mask_path.stem}.*"))
        assert_matches_reference(cv2.imread(str(prediction), 0), cv2.imread(str(mask_path), 0) > 128)
