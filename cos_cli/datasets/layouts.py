"""Pairing of the images of a dataset with their masks and maps, for training, `check` and `prepare`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.files.discovery import MAP_SUFFIXES, Listing, find_images
from cos_cli.files.layouts import DatasetLayout, detect_image_only_layouts, detect_layouts
from cos_cli.files.pairing import MASK_STEM_SUFFIX, Pairing, get_output_stems, pair_ignoring_suffix
from cos_cli.images.masks import is_cos_output
from cos_cli.text import format_truncated_list

_MAP_STEM_SUFFIX = re.compile(r"(?<=.)[_-](mask|gt|depth|ir|dolp|edge)$", re.IGNORECASE)
_MISSING_MAP_HINTS = {
    "masks": "For COCO or LabelMe annotations, run `cos dataset prepare` first.",
    "dolp": "Create it with `cos polarization`.",
}


@dataclass(frozen=True)
class Sample:
    name: str  # the image's relative path without its extension, unique within the dataset
    image: Path
    maps: dict[str, Path] = field(default_factory=dict)  # keyed by role: masks, depth, infrared, dolp, edges


@dataclass
class Dataset:
    name: str  # see `DatasetLayout`
    directory: Path
    samples: list[Sample]
    pairings: dict[str, Pairing] = field(default_factory=dict)  # keyed by role
    excluded: list[Path] = field(default_factory=list)  # COD10K's non-camouflaged images
    skipped: list[Path] = field(default_factory=list)  # files that are not images
    unreadable: list[Path] = field(default_factory=list)  # subdirectories that could not be listed


def read_dataset(directory: str | Path, required_maps: tuple[str, ...] = ("masks",)) -> list[Sample]:
    """Return the samples of the single dataset at `directory`.

    Args:
        required_maps: The roles that every sample must have. With `()`, a directory of images is valid.
    """
    datasets = find_datasets(directory)
    if len(datasets) > 1:
        choices = format_truncated_list([dataset.directory for dataset in datasets], inline=True)
        raise CosError(f"{directory} contains several datasets. Specify one of them: {choices}.")
    _validate_maps(datasets[0], required_maps)
    return datasets[0].samples


def find_datasets(directory: str | Path, non_camouflaged: bool = False) -> list[Dataset]:
    """Return the dataset at `directory`, or the datasets below it, or else its images without maps.

    Args:
        non_camouflaged: Whether to include the `COD10K-NonCAM-*` images of COD10K's full release.
    """
    directory = Path(directory)
    layouts = detect_layouts(directory) or detect_image_only_layouts(directory)
    datasets = [_read_layout(layout, non_camouflaged) for layout in layouts]
    if not any(dataset.samples for dataset in datasets):
        raise CosError(f"{directory} contains no images.")
    if len(datasets) > 1:
        _deduplicate_unused_maps(datasets)
    return datasets


def find_shared_maps(pairing: Pairing) -> dict[Path, list[Path]]:
    """Return each map of `pairing` that matches several images, such as `a.jpg` and `a.tif`, with them."""
    images_by_map = defaultdict(list)
    for image, path in pairing.matched.items():
        images_by_map[path].append(image)
    return {path: images for path, images in images_by_map.items() if len(images) > 1}


def _validate_maps(dataset: Dataset, roles: Iterable[str]) -> None:
    """Raise CosError unless every image of `dataset` has exactly one file for each of `roles`."""
    if dataset.unreadable:
        raise CosError(f"These directories cannot be read:{format_truncated_list(dataset.unreadable)}")
    for role in roles:
        pairing = dataset.pairings.get(role)
        if pairing is None:
            hint = _MISSING_MAP_HINTS.get(role, f"Create it with `cos dataset prepare --{role}`.")
            raise CosError(
                f"{dataset.directory} has no {role}/ directory next to an images/ directory. {hint}"
            )
        if pairing.ambiguous:
            image, candidates = next(iter(pairing.ambiguous.items()))
            listing = format_truncated_list(candidates, inline=True)
            raise CosError(f"{image} matches several files in {role}: {listing}. Remove all but one.")
        if pairing.missing:
            raise CosError(
                f"{len(pairing.missing)} of the {len(dataset.samples)} images in {dataset.directory} have "
                f"no file in {role}: {format_truncated_list(pairing.missing, 5, inline=True)}."
            )


def _read_layout(layout: DatasetLayout, non_camouflaged: bool) -> Dataset:
    directories, image_root = dict(layout.directories), layout.directories["images"]
    listings = {
        role: find_images(root) if role == "images" else find_images(root, MAP_SUFFIXES)
        for role, root in directories.items()
    }
    if "masks" not in directories and (masks := _extract_sidecar_masks(listings["images"], image_root)):
        directories["masks"], listings["masks"] = image_root, Listing(masks)
    excluded = [] if non_camouflaged else _list_non_camouflaged(listings["images"].images)
    if excluded:
        for listing in listings.values():
            listing.images = [path for path in listing.images if not _is_non_camouflaged(path)]
    images = listings["images"].images
    pairings = {
        role: pair_ignoring_suffix(_MAP_STEM_SUFFIX, images, image_root, listings[role].images, root)
        for role, root in directories.items()
        if role != "images"
    }
    if "masks" in pairings:
        pairings["masks"] = _exclude_competing_predictions(
            pairings["masks"], images, image_root, listings["masks"].images, directories["masks"]
        )
    stems = get_output_stems(image.relative_to(image_root) for image in images)
    samples = [
        Sample(
            stems[image.relative_to(image_root)],
            image,
            {role: pairing.matched[image] for role, pairing in pairings.items() if image in pairing.matched},
        )
        for image in images
    ]
    return Dataset(
        name=layout.name,
        directory=layout.directory,
        samples=samples,
        pairings=pairings,
        excluded=excluded,
        skipped=[path for listing in listings.values() for path in listing.skipped],
        unreadable=[path for listing in listings.values() for path in listing.unreadable],
    )


def _exclude_competing_predictions(
    pairing: Pairing, images: list[Path], image_root: Path, masks: list[Path], mask_root: Path
) -> Pairing:
    """Pair `images` without the predictions in `masks` if any image has both a prediction and another mask.

    In that case `cos segment` wrote into the ground-truth directory. Otherwise the user chose the predictions
    as labels, for example after correcting some of them.
    """
    if not (pairing.unused or pairing.ambiguous):
        return pairing
    predictions = set(filter(is_cos_output, masks))
    ground_truth = [path for path in masks if path not in predictions]
    filtered = pair_ignoring_suffix(_MAP_STEM_SUFFIX, images, image_root, ground_truth, mask_root)
    has_conflict = any(pairing.matched.get(image) != path for image, path in filtered.matched.items())
    return filtered if has_conflict else pairing


def _is_non_camouflaged(path: Path) -> bool:
    return path.name.lower().startswith("cod10k-noncam-")


def _list_non_camouflaged(images: Sequence[Path]) -> list[Path]:
    """Return the `images` that the COD10K benchmark excludes, unless there are no camouflaged images."""
    if any(image.name.lower().startswith("cod10k-cam-") for image in images):
        return [image for image in images if _is_non_camouflaged(image)]
    return []


def _extract_sidecar_masks(listing: Listing, root: Path) -> list[Path]:
    """Remove from `listing` and return masks such as `a_mask.png` next to `a.jpg`, as Roboflow exports."""
    masks = {path for path in listing.images if MASK_STEM_SUFFIX.search(path.stem)}
    images = [path for path in listing.images if path not in masks]
    if not masks or not pair_ignoring_suffix(MASK_STEM_SUFFIX, images, root, masks, root).matched:
        return []
    listing.images = images
    return sorted(masks)


def _deduplicate_unused_maps(datasets: Sequence[Dataset]) -> None:
    """For splits with a common map directory, list a map as unused once, and only if no split uses it."""
    pairings = [pairing for dataset in datasets for pairing in dataset.pairings.values()]
    seen = {path for pairing in pairings for path in pairing.matched.values()}
    for pairing in pairings:
        pairing.unused = [path for path in pairing.unused if path not in seen]
        seen.update(pairing.unused)
