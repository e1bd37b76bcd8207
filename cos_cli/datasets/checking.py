"""`cos dataset check`: validate a dataset without modifying it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from json import dumps
from pathlib import Path

import numpy as np

from cos_cli.datasets.alignment import Alignment, classify_alignment, format_sizes
from cos_cli.datasets.classes import (
    Labels,
    join_labels,
    normalize_labels,
    validate_mask_label,
)
from cos_cli.datasets.duplicates.features import MIN_DECODE_SIZE, ImageFeatures, extract_features
from cos_cli.datasets.duplicates.search import Match, UnionFind, find_duplicates
from cos_cli.datasets.duplicates_page import render_duplicates_page
from cos_cli.datasets.layouts import Dataset, Sample, find_datasets, find_shared_maps
from cos_cli.datasets.problems import CheckReport, DuplicatePair, Problem, ProblemType
from cos_cli.errors import CosError
from cos_cli.files.discovery import MAP_SUFFIXES
from cos_cli.files.overwrite import validate_distinct_outputs, validate_output_file, write_output_file
from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import read_metadata
from cos_cli.images.labels import ALL_CLASSES, LabelRequiredError, MaskClass, find_class_conflict
from cos_cli.images.masks import MASK_METADATA, decode_mask
from cos_cli.images.reading import DecodedImage, read_grayscale, read_image
from cos_cli.messages import MessageCallback
from cos_cli.parallel import map_files

_MAX_LISTED_PROBLEMS = 10  # per problem type
_OUTPUT_TYPES = {"--json": "dataset check json", "--report": "dataset check report"}


@dataclass
class _SampleResult:
    problems: list[Problem] = field(default_factory=list)
    mask_classes: Sequence[MaskClass] = ()
    features: ImageFeatures | None = None


def check_dataset(
    directory: str | Path,
    against: str | Path | Sequence[str | Path] = (),
    *,
    json: str | Path | None = None,
    report: str | Path | None = None,
    duplicates: bool = True,
    allow_empty_masks: bool = False,
    non_camouflaged: bool = False,
    label: Labels = (),
    all: bool = False,
    force: bool = False,
    say: MessageCallback | None = None,
) -> CheckReport:
    """Check the dataset at `directory`, or each dataset below it, like `cos dataset check`.

    Args:
        against: Other datasets in which to search for duplicates of these images.
        json: The output file for the list of problems.
        report: The output file for an HTML page of the duplicate pairs.
        duplicates: Whether to search for duplicates.
        allow_empty_masks: Whether a mask without foreground is valid.
        non_camouflaged: Whether to include COD10K's non-camouflaged images.
        label: The foreground classes of multi-class masks.
        all: Whether the text summary lists every problem. The returned report always does.
        force: Whether `json` and `report` may replace a modified or unrelated file.
        say: Receives each line of the text summary.
    """
    against = [against] if isinstance(against, str | Path) else against
    outputs = {option: Path(path) for option, path in (("--json", json), ("--report", report)) if path}
    if not duplicates and (against or report):
        raise CosError(f"{'--against' if against else '--report'} cannot be combined with --no-duplicates.")
    validate_distinct_outputs(outputs)
    for option, path in outputs.items():
        if path.suffix.lower() in MAP_SUFFIXES:
            raise CosError(
                f"{option} {path} has an image extension. --json writes JSON and --report writes HTML."
            )
        validate_output_file(path, _OUTPUT_TYPES[option], force)
    datasets = find_datasets(directory, non_camouflaged)
    references = _find_references(against, datasets, non_camouflaged)
    problems = _find_problems(datasets, references, duplicates, join_labels(normalize_labels(label)))
    if allow_empty_masks:
        problems = [problem for problem in problems if problem.kind is not ProblemType.EMPTY_MASK]
    result = CheckReport(datasets, references, problems)
    if say:
        for line in result.format_lines(None if all else _MAX_LISTED_PROBLEMS):
            say(line)
    for option, path in outputs.items():
        text = (
            dumps(result.to_json(), indent=1) + "\n" if option == "--json" else render_duplicates_page(result)
        )
        write_output_file(path, text.encode(errors="backslashreplace"), _OUTPUT_TYPES[option], force)
    return result


def _find_references(
    against: Sequence[str | Path], datasets: list[Dataset], non_camouflaged: bool
) -> list[Dataset]:
    """Return the distinct datasets in `against`, except `datasets`, so that `against` may be their parent."""
    checked = {dataset.directory.resolve() for dataset in datasets}
    references: dict[Path, Dataset] = {}
    for directory in against:
        candidates = {
            dataset.directory.resolve(): dataset for dataset in find_datasets(directory, non_camouflaged)
        }
        if candidates.keys() <= checked:
            raise CosError(
                f"--against {directory} is the checked dataset. Its duplicates are found without it."
            )
        references |= {path: dataset for path, dataset in candidates.items() if path not in checked}
    return list(references.values())


def _find_problems(
    datasets: list[Dataset], references: list[Dataset], duplicates: bool, label: str | None
) -> list[Problem]:
    """Return the problems of `datasets`, sorted by type. Only the images of `references` are read."""
    if label is not None:
        samples = [sample for dataset in datasets for sample in dataset.samples]
        validate_mask_label([sample.maps["masks"] for sample in samples if "masks" in sample.maps], label)
    problems = [
        Problem(ProblemType.UNREADABLE, [directory], "the directory cannot be listed")
        for dataset in datasets + references
        for directory in dataset.unreadable
    ]
    problems += [problem for dataset in datasets for problem in _find_pairing_problems(dataset)]
    tasks = [
        (index, sample) for index, dataset in enumerate(datasets + references) for sample in dataset.samples
    ]

    def check_sample(task: tuple[int, Sample]) -> _SampleResult:
        dataset_id, sample = task
        try:
            image = read_image(sample.image, MIN_DECODE_SIZE)
        except ImageError as error:
            return _SampleResult([_describe_read_error(sample.image, error)])
        result = _check_sample_files(sample, image, label) if dataset_id < len(datasets) else _SampleResult()
        result.features = extract_features(image) if duplicates else None
        return result

    paths, features, dataset_ids = [], [], []
    classes_by_path: dict[Path, Sequence[MaskClass]] = {}
    for (dataset_id, sample), result in zip(tasks, map_files(check_sample, tasks, "Reading"), strict=True):
        problems += result.problems
        if result.mask_classes:
            classes_by_path[sample.maps["masks"]] = result.mask_classes
        if result.features is not None:
            paths.append(sample.image)
            features.append(result.features)
            dataset_ids.append(dataset_id)
    if conflict := find_class_conflict(classes_by_path):
        problems.append(Problem(ProblemType.MULTIPLE_CLASSES, *conflict))
    problems += _group_duplicates(find_duplicates(features, dataset_ids, len(datasets)), paths, dataset_ids)
    return sorted(problems, key=lambda problem: list(ProblemType).index(problem.kind))


def _find_pairing_problems(dataset: Dataset) -> Iterator[Problem]:
    for role, pairing in dataset.pairings.items():
        for image in pairing.missing:
            yield Problem(ProblemType.UNPAIRED, [image], f"the image has no file in {role}")
        for path in pairing.unused:
            yield Problem(ProblemType.UNPAIRED, [path], f"this file in {role} has no image")
        for image, candidates in pairing.ambiguous.items():
            yield Problem(
                ProblemType.AMBIGUOUS, [image, *candidates], f"the image matches several files in {role}"
            )
        for path, images in find_shared_maps(pairing).items():
            yield Problem(
                ProblemType.AMBIGUOUS, [*images, path], f"several images match the same file in {role}"
            )


def _describe_read_error(path: Path, error: ImageError) -> Problem:
    if isinstance(error, LabelRequiredError):
        return Problem(ProblemType.MULTIPLE_CLASSES, [path], error.reason)
    is_empty = path.is_file() and path.stat().st_size == 0
    return Problem(ProblemType.EMPTY_FILE if is_empty else ProblemType.UNREADABLE, [path], error.reason)


def _check_sample_files(sample: Sample, image: DecodedImage, label: str | None) -> _SampleResult:
    result = _SampleResult()
    # The first row is tested first, because it excludes nearly every image.
    if (image.pixels[0] == image.pixels[0, 0]).all() and (image.pixels == image.pixels[0]).all():
        result.problems.append(
            Problem(ProblemType.BLANK_IMAGE, [sample.image], "all pixels have the same color")
        )
    for role, path in sample.maps.items():
        try:
            array = _check_mask(path, label, result) if role == "masks" else read_grayscale(path)
        except ImageError as error:
            result.problems.append(_describe_read_error(path, error))
        else:
            result.problems += _find_alignment_problems(sample, role, array, image)
    return result


def _check_mask(path: Path, label: str | None, result: _SampleResult) -> np.ndarray:
    """Return the (H, W) bool mask at `path`, and add its problems and classes to `result`."""
    mask = decode_mask(path, label or ALL_CLASSES)
    result.mask_classes = mask.classes if label is None else ()
    if label is None and not mask.class_ids and len(result.mask_classes) < 2:
        levels = read_grayscale(path)
        minimum, maximum = levels.min(), levels.max()
        if intermediate_count := np.count_nonzero((levels != minimum) & (levels != maximum)):
            decode_mask(path)  # Raises LabelRequiredError if the levels are class colors.
            message = (
                f"the mask has {len(np.unique(levels))} levels; {intermediate_count / levels.size:.2%} of "
                f"its pixels are between {minimum} and {maximum}"
            )
            result.problems.append(Problem(ProblemType.NOT_BINARY, [path], message))
    if not mask.foreground.any():
        result.problems.append(Problem(ProblemType.EMPTY_MASK, [path], "the mask has no foreground"))
    elif mask.foreground.all():
        result.problems.append(Problem(ProblemType.FULL_MASK, [path], "the mask has no background"))
    return mask.foreground


def _find_alignment_problems(
    sample: Sample, role: str, array: np.ndarray, image: DecodedImage
) -> Iterator[Problem]:
    alignment, files = classify_alignment(array, image, sample.image), [sample.image, sample.maps[role]]
    # `prepare` has already aligned the masks that it wrote, or has warned about them.
    if alignment is Alignment.EXIF_UNVERIFIED and read_metadata(sample.maps[role]) == MASK_METADATA:
        return
    subject = "the mask" if role == "masks" else f"the {role} map"
    if alignment in (Alignment.EXIF_IGNORED, Alignment.EXIF_LIKELY_IGNORED, Alignment.EXIF_UNVERIFIED):
        verb = "ignores" if alignment is Alignment.EXIF_IGNORED else "may ignore"
        yield Problem(ProblemType.ROTATION_MISMATCH, files, f"{subject} {verb} the image's EXIF orientation")
    elif alignment is Alignment.ROTATED_90:
        message = f"{subject} is rotated by 90 degrees: it is {format_sizes(array, image)}"
        yield Problem(ProblemType.ROTATION_MISMATCH, files, message)
    # Sensors and depth models may have a different resolution than the image.
    elif alignment is Alignment.ASPECT_MISMATCH or (
        alignment is Alignment.SCALED and role in ("masks", "edges")
    ):
        yield Problem(ProblemType.SIZE_MISMATCH, files, f"{subject} is {format_sizes(array, image)}")


def _group_duplicates(matches: list[Match], paths: list[Path], dataset_ids: list[int]) -> Iterator[Problem]:
    """Yield a problem for each image that occurs in another dataset, then for each group within a dataset."""
    internal_matches = [match for match in matches if dataset_ids[match.first] == dataset_ids[match.second]]
    groups = UnionFind(len(paths), internal_matches)
    pairs_by_key: dict[tuple[bool, int], list[DuplicatePair]] = defaultdict(list)
    for match in matches:
        is_leak = dataset_ids[match.first] != dataset_ids[match.second]
        key = is_leak, match.first if is_leak else groups.find_root(match.first)
        pairs_by_key[key].append(DuplicatePair(paths[match.first], paths[match.second], match.similarity))
    for (is_leak, _), pairs in sorted(pairs_by_key.items(), key=lambda item: not item[0][0]):
        files = list(dict.fromkeys(path for pair in pairs for path in (pair.first, pair.second)))
        details = "; ".join(sorted({pair.similarity.format_description() for pair in pairs}))
        summary = (
            "the image also occurs in another dataset" if is_leak else f"{len(files)} near-duplicate images"
        )
        yield Problem(ProblemType.DUPLICATE, files, f"{summary} ({details})", pairs, is_leak)
