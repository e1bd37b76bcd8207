"""Format detection for the source of `cos dataset prepare`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from cos_cli.datasets.annotations.coco import read_coco
from cos_cli.datasets.annotations.labelme import LabelMeReader
from cos_cli.datasets.annotations.path_resolution import ImageResolver
from cos_cli.datasets.annotations.types import DIRECTORY_LAYOUT, Source, SourceSample, build_part_names
from cos_cli.datasets.classes import join_labels, validate_mask_label
from cos_cli.datasets.layouts import Dataset, find_datasets, find_shared_maps
from cos_cli.errors import CosError
from cos_cli.files.discovery import find_images
from cos_cli.files.layouts import detect_layouts
from cos_cli.images.labels import ALL_CLASSES
from cos_cli.text import format_truncated_list

logger = logging.getLogger(__name__)


def read_source(
    path: Path,
    output: Path,
    temporary_directory: Path,
    image_directory: Path | None = None,
    labels: Sequence[str] = (),
    non_camouflaged: bool = False,
) -> Source:
    """Read a dataset directory, a COCO or LabelMe file, a directory of such files or a directory of images.

    Args:
        output: The output directory, which is excluded from the search for images.
        temporary_directory: Receives the images that exist only inside an annotation file.
        image_directory: The location of the annotated images, if they are not next to the annotations.
        labels: The names or ids of the foreground classes.
    """
    if not path.exists():
        raise CosError(f"{path} does not exist.")
    has_masks = any("masks" in layout.directories for layout in detect_layouts(path))
    if not has_masks and (
        source := _read_annotations(path, output, temporary_directory, image_directory, labels)
    ):
        return source
    if path.is_file():
        raise CosError(f"{path} is neither a COCO nor a LabelMe file.")
    if image_directory:
        raise CosError(
            f"--images applies only to COCO and LabelMe annotations, and {path} is a directory layout."
        )
    return _convert_datasets(find_datasets(path, non_camouflaged), labels)


def _convert_datasets(datasets: list[Dataset], labels: Sequence[str]) -> Source:
    source = Source(DIRECTORY_LAYOUT)
    label = join_labels(labels)
    for dataset, part in zip(datasets, build_part_names([dataset.name for dataset in datasets]), strict=True):
        source.failures |= {
            str(directory): "the directory cannot be listed" for directory in dataset.unreadable
        }
        for role, pairing in dataset.pairings.items():
            for image, candidates in pairing.ambiguous.items():
                listing = format_truncated_list(candidates, inline=True)
                source.failures[str(image)] = f"the image matches several files in {role}: {listing}"
            for path, images in find_shared_maps(pairing).items():
                reason = f"{len(images)} images match the single file {path}"
                source.failures |= dict.fromkeys(map(str, images), reason)
            if pairing.unused:
                listing = format_truncated_list(pairing.unused, 5, inline=True)
                logger.warning("Skipped files in %s that have no image: %s.", role, listing)
        source.samples += [
            SourceSample(sample.name, sample.image, sample.image, part, sample.maps, label=label)
            for sample in dataset.samples
            if str(sample.image) not in source.failures
        ]
    if label is not None:
        validate_mask_label([sample.maps["masks"] for sample in source.samples if sample.is_labeled], label)
    if excluded_count := sum(len(dataset.excluded) for dataset in datasets):
        logger.info(
            "Excluded %d non-camouflaged COD10K images, as the benchmark does. "
            "--non-camouflaged includes them.",
            excluded_count,
        )
    return source


def _read_annotations(
    path: Path, output: Path, temporary_directory: Path, image_directory: Path | None, labels: Sequence[str]
) -> Source | None:
    """Return the COCO or LabelMe source at `path`, or None if `path` has neither format."""
    root = path if path.is_dir() else path.parent
    files = find_images(path, {".json"}).images if path.is_dir() else [path]
    if not files:
        return None
    labels = [] if list(labels) == [ALL_CLASSES] else labels
    image_root = image_directory or (root.parent if root.name.lower() == "annotations" else root)
    images = find_images(image_root, exclude=[output]).images
    resolver = ImageResolver(image_root, images, files)
    labelme_reader, has_labelme = LabelMeReader(images, resolver, temporary_directory), False
    coco_contents, failures = {}, labelme_reader.failures
    for file in files:
        try:
            content = json.loads(file.read_bytes())
        except UnicodeDecodeError:
            failures[str(file)] = "not encoded in UTF-8, which JSON requires"
            continue
        except (ValueError, OSError, RecursionError) as error:
            failures[str(file)] = f"not readable as JSON: {error}"
            continue
        if isinstance(content, dict) and "shapes" in content:
            labelme_reader.add_file(file, content)
            has_labelme = True
        elif isinstance(content, dict) and {"images", "annotations"} <= content.keys():
            coco_contents[file] = content
    if coco_contents and has_labelme:
        raise CosError(
            f"{path} contains both LabelMe and COCO files. "
            f"Specify the COCO file, {next(iter(coco_contents))}, or move it out of the directory."
        )
    if has_labelme:
        return labelme_reader.build_source(labels, include_unlabeled=path.is_dir())
    if coco_contents:
        source = read_coco(coco_contents, root, resolver, labels)
        source.failures |= failures
        return source
    if failures:
        raise CosError("{} is {}.".format(*min(failures.items())))
    return None
