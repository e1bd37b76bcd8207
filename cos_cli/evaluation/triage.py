"""Measures the recall and the false-positive rate of a `cos segment` run against image-level labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cos_cli.errors import CosError
from cos_cli.evaluation.csv_input import BOOLEAN_VALUES, read_csv_rows
from cos_cli.evaluation.presence_labels import match_labels
from cos_cli.metrics.detection import Rate, compute_rate, compute_recall_threshold
from cos_cli.text import format_truncated_list

RECALL_PERCENTS = (95, 99)
_SCORE_DECIMALS = 4  # The precision of the `score` column of results.csv.


@dataclass(frozen=True)
class OperatingPoint:
    """A rate is None if the labels contain no sample of its class."""

    threshold: float | None
    recall: Rate | None
    false_positive_rate: Rate | None


@dataclass(frozen=True)
class TriageResult:
    level: str
    """Either "image" or "event"."""
    present_count: int
    empty_count: int
    as_run: OperatingPoint
    """The rates of the `found` column."""
    recall_targets: dict[int, OperatingPoint]
    """The highest threshold that reaches each of `RECALL_PERCENTS`."""
    curve: list[OperatingPoint]
    """Thresholds 0 to 1 in steps of 0.01."""


class _Sample(NamedTuple):
    score: float
    is_found: bool
    is_present: bool | None
    cluster_id: int


def get_results_csv_path(results: Path) -> Path:
    return results / "results.csv" if results.is_dir() else results


def score_triage(
    results_path: Path, labels_path: Path, allow_missing: bool
) -> tuple[list[TriageResult], list[str]]:
    """Return the result per image and, if `results_path` has an `event` column, per event, and notes."""
    rows = read_csv_rows(results_path, ["image", "found", "score"])
    labels, unmatched_names = match_labels(labels_path, [row["image"] for row in rows])
    missing_names = unmatched_names + [
        row["image"] for row in rows if row["image"] in labels and not row["score"]
    ]
    if len(missing_names) == len(labels) + len(unmatched_names):
        raise CosError(
            f"No label in {labels_path} matches a scored image in the `image` column of {results_path}."
        )
    if missing_names and not allow_missing:
        raise CosError(
            f"{len(missing_names)} labeled images have no score in {results_path}:"
            f"{format_truncated_list(missing_names)}\n"
            "Use --allow-missing to score the remaining images."
        )
    notes = [f"Labeled images excluded because they have no score: {len(missing_names)}."] * bool(
        missing_names
    )
    rows = [row for row in rows if row["score"]]
    samples = _parse_samples(rows, labels, results_path)
    if unlabeled_count := sum(sample.is_present is None for sample in samples):
        notes.append(f"Images skipped because they have no label: {unlabeled_count}.")
    results = [_compute_result("image", samples)]
    if any(row.get("event") for row in rows):
        events = _merge_events(samples)
        if unlabeled_count := sum(event.is_present is None for event in events):
            notes.append(
                f"Events skipped because an unlabeled image could contain an animal: {unlabeled_count}."
            )
        if unlabeled_count < len(events):
            results.append(_compute_result("event", events))
    return results, notes


def _parse_samples(
    rows: Sequence[Mapping[str, str]], labels: Mapping[str, bool], path: Path
) -> list[_Sample]:
    cluster_ids: dict[object, int] = {}
    samples = []
    for row in rows:
        try:
            score, is_found = float(row["score"]), BOOLEAN_VALUES[row["found"].lower()]
        except ValueError, KeyError:
            score, is_found = np.nan, False
        if not 0 <= score <= 1:
            raise CosError(
                f"{path}: {row['image']} has score {row['score']!r} and found {row['found']!r}; "
                "expected a number in [0, 1] and true or false."
            )
        cluster_key = (row.get("camera"), row["event"]) if row.get("event") else row["image"]
        cluster_id = cluster_ids.setdefault(cluster_key, len(cluster_ids))
        samples.append(_Sample(score, is_found, labels.get(row["image"]), cluster_id))
    return samples


def _merge_events(samples: Sequence[_Sample]) -> list[_Sample]:
    """Return a sample per event, with the maximum score. An event is empty only if every image is."""
    samples_by_event = defaultdict(list)
    for sample in samples:
        samples_by_event[sample.cluster_id].append(sample)
    events = []
    for cluster_id, event_samples in samples_by_event.items():
        scores, found_values, labels, _ = zip(*event_samples, strict=True)
        is_present = True if True in labels else None if None in labels else False
        events.append(_Sample(max(scores), any(found_values), is_present, cluster_id))
    return events


def _compute_result(level: str, samples: Sequence[_Sample]) -> TriageResult:
    labeled_samples = (sample for sample in samples if sample.is_present is not None)
    scores, is_found, is_present, cluster_ids = map(np.array, zip(*labeled_samples, strict=True))

    def compute_point(threshold: float | None) -> OperatingPoint:
        is_detected = is_found if threshold is None else scores >= threshold
        rates = (
            compute_rate(is_detected[subset], cluster_ids[subset]) for subset in (is_present, ~is_present)
        )
        return OperatingPoint(threshold, *rates)

    recall_targets = {}
    for percent in RECALL_PERCENTS if is_present.any() else ():
        # The unrounded score can be below the stored score, so `--threshold` must be one step lower.
        threshold = compute_recall_threshold(scores[is_present], percent) - 10**-_SCORE_DECIMALS
        recall_targets[percent] = compute_point(max(round(threshold, _SCORE_DECIMALS), 0.0))
    curve = [compute_point(step / 100) for step in range(101)]
    return TriageResult(
        level, int(is_present.sum()), int((~is_present).sum()), compute_point(None), recall_targets, curve
    )
