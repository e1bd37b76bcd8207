"""The result types of `cos dataset check`, and their JSON and text formats."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from cos_cli.datasets.duplicates.verification import Similarity
from cos_cli.datasets.layouts import Dataset
from cos_cli.files.directory_names import DIRECTORY_ALIASES

FORMAT_VERSION = 1


class ProblemType(StrEnum):
    UNPAIRED = "unpaired"
    AMBIGUOUS = "ambiguous"
    UNREADABLE = "unreadable"
    EMPTY_FILE = "empty_file"
    BLANK_IMAGE = "blank_image"
    EMPTY_MASK = "empty_mask"
    FULL_MASK = "full_mask"
    NOT_BINARY = "not_binary"
    MULTIPLE_CLASSES = "multiple_classes"
    SIZE_MISMATCH = "size_mismatch"
    ROTATION_MISMATCH = "rotation_mismatch"
    DUPLICATE = "duplicate"


@dataclass(frozen=True)
class DuplicatePair:
    first: Path
    second: Path
    similarity: Similarity


@dataclass(frozen=True)
class Problem:
    kind: ProblemType  # named like its JSON key
    files: list[Path]
    message: str
    pairs: list[DuplicatePair] = field(default_factory=list)  # for a duplicate, the matched pairs
    leak: bool = False  # whether a duplicate spans two datasets

    def to_json(self) -> dict[str, object]:
        content: dict[str, object] = {
            "kind": self.kind.value,
            "files": list(map(str, self.files)),
            "message": self.message,
        }
        if self.kind is not ProblemType.DUPLICATE:
            return content
        pairs = [
            {"files": [str(pair.first), str(pair.second)], "likeness": pair.similarity.format_description()}
            for pair in self.pairs
        ]
        return content | {"leak": self.leak, "pairs": pairs}


@dataclass(frozen=True)
class CheckReport:
    datasets: list[Dataset]
    references: list[Dataset]  # the datasets of `against`
    problems: list[Problem]

    def to_json(self) -> dict[str, object]:
        return {
            "format": "cos dataset check",
            "version": FORMAT_VERSION,
            "datasets": [
                {"folder": str(dataset.directory), **_count_files(dataset)} for dataset in self.datasets
            ],
            "against": [
                {"folder": str(dataset.directory), "images": len(dataset.samples)}
                for dataset in self.references
            ],
            "counts": dict(Counter(problem.kind.value for problem in self.problems)),
            "problems": [problem.to_json() for problem in self.problems],
        }

    def format_lines(self, max_count: int | None) -> Iterator[str]:
        """Yield the text summary, with at most `max_count` problems of each type. None lists them all."""
        for dataset in self.datasets:
            yield from _format_dataset(dataset)
        for reference in self.references:
            yield f"Against {reference.directory}: images {len(reference.samples):,}"
        for heading in dict.fromkeys((problem.kind, problem.leak) for problem in self.problems):
            problems = [problem for problem in self.problems if (problem.kind, problem.leak) == heading]
            yield ""
            yield f"{problems[0].kind}{' across datasets' if problems[0].leak else ''}: {len(problems):,}"
            for problem in problems[:max_count]:
                yield f"  {problem.files[0]}: {problem.message}"
                yield from (f"    {path}" for path in problem.files[1:max_count])
            if max_count and len(problems) > max_count:
                yield f"  and {len(problems) - max_count:,} more; --all or --json lists them"
        yield ""
        if self.problems:
            yield f"Problems found: {len(self.problems):,}."
        elif any("masks" in dataset.pairings for dataset in self.datasets):
            yield "No problems found."
        else:
            yield "No masks were checked. The images have no problems."


def _count_files(dataset: Dataset) -> dict[str, int]:
    return {
        "images": len(dataset.samples),
        **{role: len(pairing.matched) for role, pairing in dataset.pairings.items()},
        "left_out": len(dataset.excluded),
        "other_files": len(dataset.skipped),
    }


def _format_dataset(dataset: Dataset) -> Iterator[str]:
    labels = {"left_out": "excluded", "other_files": "other files"}
    counts = [f"{labels.get(key, key)} {count:,}" for key, count in _count_files(dataset).items() if count]
    yield f"{dataset.directory}: {', '.join(counts)}"
    if "masks" in dataset.pairings:
        return
    yield (
        "  The layout was not recognized as a dataset with masks. Expected images/ next to one of: "
        f"{', '.join(f'{name}/' for name in DIRECTORY_ALIASES['masks'])}."
    )
    if any(path.suffix.lower() == ".json" for path in dataset.skipped):
        yield "  JSON files were not read. `cos dataset prepare` validates COCO and LabelMe annotations."
