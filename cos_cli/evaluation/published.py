"""Loads the bundled scores of published methods."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cos_cli.errors import CosError


@dataclass(frozen=True)
class PublishedResult:
    method: str
    dataset: str
    """The name of the evaluated dataset that corresponds to the benchmark."""
    image_count: int
    """The size of the benchmark's full test set."""
    metrics: dict[str, float]
    citation: str


def load_published_results(datasets: Sequence[str]) -> list[PublishedResult]:
    """Return the published results for the `datasets` whose name contains a benchmark's, as `CAMO-test` does.

    Raises:
        CosError: None of `datasets` is a known benchmark.
    """
    catalog = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    image_counts = catalog["image_counts"]
    benchmarks = {}
    for dataset in datasets:
        matches = image_counts.keys() & set(re.split("[^A-Z0-9+]+", dataset.upper()))
        if len(matches) == 1:
            benchmarks[dataset] = matches.pop()
    if not benchmarks:
        raise CosError(
            f"--published has scores for {', '.join(image_counts)}, but not for "
            f"{', '.join(datasets)}. Name each dataset directory after its benchmark."
        )
    return [
        PublishedResult(
            method["name"], dataset, image_counts[name], method["scores"][name], method["citation"]
        )
        for method in catalog["methods"]
        for dataset, name in benchmarks.items()
        if name in method["scores"]
    ]
