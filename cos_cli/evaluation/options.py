"""Parses and validates the options of `evaluate` before scoring starts."""

from collections.abc import Sequence

from cos_cli.errors import CosError
from cos_cli.evaluation.csv_input import get_image_key
from cos_cli.evaluation.planning import Dataset
from cos_cli.metrics import MetricDefinition


def parse_metrics(
    keys: str | Sequence[str] | None, definitions: Sequence[MetricDefinition]
) -> tuple[MetricDefinition, ...]:
    """Return the `definitions` that `keys` selects, in the order of `keys`. None selects nothing."""
    if keys is None:
        return ()
    by_key = {metric.key: metric for metric in definitions}
    requested = [key.strip().lower() for key in (keys.split(",") if isinstance(keys, str) else keys)]
    if not requested or not by_key.keys() >= set(requested):
        raise CosError(f"Invalid --metrics {keys!r}. Choose from {', '.join(by_key)}.")
    return tuple(by_key[key] for key in dict.fromkeys(requested))


def resolve_figure_images(
    names: str | Sequence[str], datasets: Sequence[Dataset]
) -> tuple[tuple[str, str], ...]:
    """Return the dataset and mask name for each of `names`, given as `NAME` or `DATASET/NAME`."""
    resolved = []
    for name in [names] if isinstance(names, str) else names:
        matches = [
            (dataset.name, mask)
            for dataset in datasets
            for mask in dataset.masks
            if get_image_key(name) in (get_image_key(mask), get_image_key(f"{dataset.name}/{mask}"))
        ]
        if not matches:
            raise CosError(f"--figure-images {name} matches no mask. Use its path within the dataset.")
        if len(matches) > 1:
            raise CosError(f"--figure-images {name} is ambiguous. Use {' or '.join(map('/'.join, matches))}.")
        resolved += matches
    return tuple(resolved)


def validate_unused_options(condition: str, **options: object) -> None:
    """Raise CosError if any of `options` is set. `condition` completes the message, as in "with --labels"."""
    for name, value in options.items():
        if value is not None and value is not False and value not in ((), []):
            raise CosError(f"--{name.replace('_', '-')} cannot be used {condition}.")
