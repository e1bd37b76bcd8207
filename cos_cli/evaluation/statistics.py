"""Bootstrap confidence intervals and a paired permutation test.

Scores are stored in an (N, COLUMN_COUNT) table with one row per image: its metrics, then its E and F curves.
The curves let each resample select its optimal threshold for max E and max F. With other
`definitions` than `METRICS`, the table has a column per definition and no curves.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from cos_cli.metrics import METRICS, ImageScores, MetricDefinition

RESAMPLE_COUNT = 2000
SIGNIFICANCE_LEVEL = 0.05
COLUMN_COUNT = len(METRICS) + 2 * 256

_METRIC_KEYS = [metric.key for metric in METRICS]
_CURVE_COLUMNS = {
    "e": slice(COLUMN_COUNT - 512, COLUMN_COUNT - 256),
    "f": slice(COLUMN_COUNT - 256, COLUMN_COUNT),
}

type Definitions = Sequence[MetricDefinition]


def build_row(scores: ImageScores) -> np.ndarray:
    return np.concatenate(
        [[scores.metrics[key] for key in _METRIC_KEYS], scores.curves["e"], scores.curves["f"]]
    )


def compute_means(table: np.ndarray, definitions: Definitions = METRICS) -> dict[str, float]:
    return dict(
        zip(_get_keys(definitions), _reduce_to_metrics(table.mean(axis=0), definitions).tolist(), strict=True)
    )


def compute_intervals(
    table: np.ndarray, seed: int, definitions: Definitions = METRICS
) -> dict[str, tuple[float, float]]:
    """Return the 95% percentile bootstrap interval of each metric, or {} if `table` has under 2 rows."""
    image_count = len(table)
    if image_count < 2:
        return {}
    rng, resampled = np.random.default_rng(seed), []
    for batch_size in _iterate_batch_sizes(image_count):
        sample_indices = (
            rng.integers(image_count, size=(batch_size, image_count))
            + image_count * np.arange(batch_size)[:, None]
        )
        sample_counts = np.bincount(sample_indices.ravel(), minlength=sample_indices.size).reshape(
            batch_size, image_count
        )
        resampled.append(_reduce_to_metrics(sample_counts / image_count @ table, definitions))
    sorted_metrics, tail_count = (
        np.sort(np.concatenate(resampled), axis=0),
        round(RESAMPLE_COUNT * SIGNIFICANCE_LEVEL / 2),
    )
    return dict(
        zip(
            _get_keys(definitions),
            zip(sorted_metrics[tail_count].tolist(), sorted_metrics[-tail_count - 1].tolist(), strict=True),
            strict=True,
        )
    )


def run_paired_test(
    first: np.ndarray, second: np.ndarray, seed: int, definitions: Definitions = METRICS
) -> dict[str, tuple[float, float]]:
    """Return the difference (`first` - `second`) and the two-sided p-value of each metric.

    Both tables must list the same images in the same order. Each permutation swaps the two methods' scores on
    a random subset of the images.
    """
    image_count = len(first)
    first_mean, second_mean, scaled_differences = (
        first.mean(axis=0),
        second.mean(axis=0),
        (second - first) / image_count,
    )
    difference = _reduce_to_metrics(first_mean, definitions) - _reduce_to_metrics(second_mean, definitions)
    rng, extreme_counts = np.random.default_rng(seed), np.zeros(len(definitions))
    for batch_size in _iterate_batch_sizes(image_count):
        shift = (rng.random((batch_size, image_count)) < 0.5).astype(float) @ scaled_differences
        permuted_difference = _reduce_to_metrics(first_mean + shift, definitions) - _reduce_to_metrics(
            second_mean - shift, definitions
        )
        extreme_counts += (np.abs(permuted_difference) >= np.abs(difference) - 1e-12).sum(axis=0)
    p_values = (extreme_counts + 1) / (RESAMPLE_COUNT + 1)
    return dict(
        zip(_get_keys(definitions), zip(difference.tolist(), p_values.tolist(), strict=True), strict=True)
    )


def _get_keys(definitions: Definitions) -> list[str]:
    return [metric.key for metric in definitions]


def _reduce_to_metrics(mean_rows: np.ndarray, definitions: Definitions) -> np.ndarray:
    """Convert `mean_rows`, (..., COLUMN_COUNT), to metric values, (..., len(definitions))."""
    metrics = mean_rows[..., : len(definitions)].copy()
    for index, metric in enumerate(definitions):
        if metric.max_of_curve:
            metrics[..., index] = mean_rows[..., _CURVE_COLUMNS[metric.max_of_curve]].max(axis=-1)
    return metrics


def _iterate_batch_sizes(image_count: int) -> Iterator[int]:
    """Yield batch sizes that sum to `RESAMPLE_COUNT` and bound the memory use for `image_count` images."""
    size = min(max(2**19 // image_count, 16), 250)
    return (min(size, RESAMPLE_COUNT - start) for start in range(0, RESAMPLE_COUNT, size))
