import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cos_cli import evaluate
from cos_cli.evaluation import statistics
from tests.evaluation.samples import make_mask, make_prediction, write_images


def build_table(values):
    return np.repeat(np.asarray(values, float)[:, None], statistics.COLUMN_COUNT, axis=1)


def test_interval_matches_normal_approximation():
    values = np.random.default_rng(1).normal(0.7, 0.1, 300)
    half_width = 1.96 * values.std() / np.sqrt(len(values))
    for interval in statistics.compute_intervals(build_table(values), seed=0).values():
        assert interval == pytest.approx(
            (values.mean() - half_width, values.mean() + half_width), abs=half_width / 10
        )


def test_each_resample_selects_its_optimal_threshold():
    rows = np.zeros((40, statistics.COLUMN_COUNT))
    rows[::2, -1] = rows[1::2, -2] = 1
    assert statistics.compute_intervals(rows, seed=0)["f_max"][0] == pytest.approx(0.5)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=8))
def test_p_value_matches_exact_permutation_test(differences):
    permuted_sums = np.array(list(itertools.product([1, -1], repeat=len(differences)))) @ differences
    baseline = np.linspace(0.2, 0.8, len(differences))
    tests = statistics.run_paired_test(
        build_table(baseline + np.array(differences) / 100), build_table(baseline), seed=0
    )
    for difference, p_value in tests.values():
        assert difference == pytest.approx(np.mean(differences) / 100)
        assert p_value == pytest.approx(np.mean(np.abs(permuted_sums) >= abs(sum(differences))), abs=0.04)


def test_paired_test_uses_common_images(tmp_path):
    mask_directory = write_images(tmp_path / "g", make_mask, 10)
    directories = [
        write_images(tmp_path / "poor", make_prediction, 9, shift=5),
        write_images(tmp_path / "good", make_prediction, 10),
        write_images(tmp_path / "duplicate", make_prediction, 10),
    ]
    poor, good, duplicate = evaluate(directories, mask_directory, allow_missing=True).results
    assert good.against_best == {}
    assert duplicate.against_best["s_measure"].p_value == 1
    comparison = poor.against_best["mae"]
    assert (comparison.best_method, comparison.image_count) == ("good", 9)
    assert comparison.difference > 0 and comparison.p_value < 0.02
    assert all(low <= good.metrics[key] <= high for key, (low, high) in good.intervals.items())


def test_results_depend_on_seed_but_not_on_worker_count(tmp_path):
    directories = (
        write_images(tmp_path / "p", make_prediction, 10),
        write_images(tmp_path / "g", make_mask, 10),
    )
    first_evaluation = evaluate(*directories, workers=1)
    assert first_evaluation.to_dict() == evaluate(*directories, workers=3).to_dict()
    assert first_evaluation.results[0].intervals != evaluate(*directories, seed=1).results[0].intervals
