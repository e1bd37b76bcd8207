"""Aggregates per-image scores into the result of a method on a dataset."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cos_cli.errors import CosError
from cos_cli.evaluation import statistics
from cos_cli.evaluation.breakdowns import Grouping
from cos_cli.evaluation.planning import Dataset, MethodPredictions
from cos_cli.evaluation.results import (
    Comparison,
    Counts,
    GroupResult,
    Result,
    ScoredImage,
    SubdirectoryResult,
)
from cos_cli.metrics import METRICS, Accumulator, ImageScores
from cos_cli.text import format_truncated_list

ALLOW_MISSING_HINT = "Excluding images changes the scores. Use --allow-missing to score the remaining images."


@dataclass(frozen=True)
class ImageEvaluation:
    scores: ImageScores
    is_resized: bool
    area: float


class ResultAggregator:
    """Collects the per-image scores of one method on one dataset, in the order of the dataset's masks."""

    def __init__(self, dataset: Dataset, predictions: MethodPredictions, include_empty: bool) -> None:
        self.dataset, self.predictions = dataset, predictions
        self.accumulator = Accumulator(include_empty)
        self.images: list[ScoredImage] = []
        self.excluded = dict.fromkeys(predictions.missing_names, "no prediction")
        self.table = np.empty((len(predictions.sources), statistics.COLUMN_COUNT))
        self.row_indices: dict[str, int] = {}

    def add_image(self, name: str, image_evaluation: ImageEvaluation) -> None:
        scores = image_evaluation.scores
        is_included = self.accumulator.add_scores(scores)
        if is_included:
            self.table[self.row_indices.setdefault(name, len(self.row_indices))] = statistics.build_row(
                scores
            )
        sources = self.predictions.sources[name], self.dataset.masks[name]
        self.images.append(
            ScoredImage(
                name,
                scores.metrics,
                scores.has_object,
                is_included,
                image_evaluation.is_resized,
                scores.max_level,
                *sources,
                image_evaluation.area,
            )
        )

    def compute_counts(self) -> Counts:
        # Predictions saved as 0 and 1, or in a dark color, use their maximum level for the foreground.
        foreground_level = max((image.max_level for image in self.images if image.has_object), default=255)
        threshold = foreground_level if 0 < foreground_level < 128 else 128
        return Counts(
            mask_count=len(self.dataset.masks),
            missing_count=len(self.excluded),
            unused_count=self.predictions.unused_count,
            resized_count=sum(image.is_resized for image in self.images),
            empty_count=self.accumulator.empty_count,
            false_positive_count=sum(
                image.max_level >= threshold for image in self.images if not image.has_object
            ),
        )

    def build_notes(self) -> list[str]:
        return self.compute_counts().build_notes(len(self.images), self.accumulator.include_empty)

    def build_result(self, seed: int, groupings: Sequence[Grouping]) -> Result:
        return Result(
            method=self.predictions.method,
            dataset=self.dataset.name,
            image_count=self.accumulator.image_count,
            metrics=self.accumulator.means(),
            counts=self.compute_counts(),
            intervals=statistics.compute_intervals(self.table[: len(self.row_indices)], seed),
            curves={name: curve.tolist() for name, curve in self.accumulator.compute_mean_curves().items()},
            subdirectories=self._compute_subdirectory_results(),
            per_image=self.images,
            excluded=self.excluded,
            notes=self.build_notes(),
            breakdowns={grouping.name: self._compute_breakdown(grouping, seed) for grouping in groupings},
        )

    def _compute_breakdown(self, grouping: Grouping, seed: int) -> list[GroupResult]:
        names_by_group = defaultdict(list)
        for image in self.images:
            for group in grouping.get_groups(image) if image.is_included else ():
                names_by_group[group].append(image.name)
        results = []
        for group in dict.fromkeys([*grouping.group_order, *sorted(names_by_group)]):
            if len(rows := self.get_rows(names_by_group[group])):
                intervals = statistics.compute_intervals(rows, seed)
                results.append(GroupResult(group, len(rows), statistics.compute_means(rows), intervals))
        return results

    def get_rows(self, names: Sequence[str]) -> np.ndarray:
        return self.table[[self.row_indices[name] for name in names]]

    def _compute_subdirectory_results(self) -> list[SubdirectoryResult]:
        groups = defaultdict(list)
        for image in self.images:
            if image.is_included:
                groups[image.subdirectory].append(image.name)
        if not any(groups):
            return []
        return [
            SubdirectoryResult(
                subdirectory or ".", len(names), statistics.compute_means(self.get_rows(names))
            )
            for subdirectory, names in groups.items()
        ]


def add_comparisons(
    results: Sequence[Result],
    tables: Sequence[np.ndarray],
    seed: int,
    definitions: statistics.Definitions = METRICS,
) -> None:
    """Fill `against_best` of a dataset's `results`. Their `tables` have a row per included image."""
    row_indices = [
        {
            name: index
            for index, name in enumerate(image.name for image in result.per_image if image.is_included)
        }
        for result in results
    ]
    keys_by_best_index = defaultdict(list)
    for metric in definitions:
        values = [result.metrics[metric.key] for result in results]
        keys_by_best_index[values.index(metric.select_best(values))].append(metric.key)
    for best_index, keys in keys_by_best_index.items():
        for index, result in enumerate(results):
            common_names = [name for name in row_indices[index] if name in row_indices[best_index]]
            if index != best_index and common_names:
                rows, best_rows = (
                    tables[i][[row_indices[i][name] for name in common_names]] for i in (index, best_index)
                )
                tests = statistics.run_paired_test(rows, best_rows, seed, definitions)
                for key in keys:
                    result.against_best[key] = Comparison(
                        results[best_index].method, len(common_names), *tests[key]
                    )


def validate_exclusions(reasons: Iterable[str], allow_missing: bool) -> None:
    """Raise CosError if there are `reasons` for excluded images, unless `allow_missing` is true."""
    if not allow_missing and (unique_reasons := list(dict.fromkeys(reasons))):
        raise CosError(
            f"These images cannot be scored:{format_truncated_list(unique_reasons)}\n{ALLOW_MISSING_HINT}"
        )
