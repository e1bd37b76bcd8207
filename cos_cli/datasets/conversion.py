"""Conversion of a single sample to the output layout."""

import hashlib
import io
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image

from cos_cli.datasets.alignment import (
    Alignment,
    classify_alignment,
    format_sizes,
    resize_mask,
    transpose_to_display,
)
from cos_cli.datasets.annotations.types import SourceSample
from cos_cli.datasets.duplicates.features import MIN_DECODE_SIZE
from cos_cli.datasets.edges import compute_edge_map
from cos_cli.datasets.manifest import GENERATED_PREFIX, ManifestFile
from cos_cli.datasets.planning import SamplePlan
from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256
from cos_cli.images.decoding import ImageError
from cos_cli.images.encoding import encode_png
from cos_cli.images.masks import MASK_METADATA, decode_mask, read_mask
from cos_cli.images.reading import DecodedImage, read_grayscale, read_image

_EXIF_HINT = "add --unturned-masks if the annotation tool ignores EXIF"
_ORIENTATION_WARNINGS = {
    Alignment.EXIF_LIKELY_IGNORED: f"the mask probably ignores the image's EXIF orientation; {_EXIF_HINT}",
    Alignment.EXIF_UNVERIFIED: f"the mask is assumed to follow the image's EXIF orientation; {_EXIF_HINT}",
}


def convert_sample(plan: SamplePlan, output: Path, force: bool) -> list[Path]:
    """Write the missing and outdated files of `plan`, except estimated maps, and update `plan.entry`.

    Returns:
        The files that the user has modified. They are replaced only if `force` is true.

    Raises:
        CosError: The source is unusable, or it changed and the prepared file is modified too.
    """
    entry, modified_paths = plan.entry, []
    source_roles = _list_source_roles(plan)
    roles = [role for role in source_roles if _is_pending(plan, role, output, force)]
    if roles:
        # All inputs are decoded before the first write, so that a failure leaves no partial sample.
        contents = _encode_files(plan, source_roles)
        conflicts = {
            role for role in roles if _has_conflict(entry.files[role], contents[role], output, force)
        }
        outdated = [role for role in conflicts if entry.files[role].made_from != plan.files[role].made_from]
        if "images" in conflicts or outdated:
            path = output / entry.files[min(outdated, default="images")].path
            raise CosError(f"{path} differs from the source and may contain edits; --force replaces it")
        # The image is written last, because its presence marks the sample as prepared.
        for role in sorted(set(roles) - conflicts, key=lambda role: role == "images"):
            entry.files[role] = _write_file(role, plan.files[role], contents[role], output)
    mask = entry.files.get("masks")
    is_mask_modified = mask is not None and mask.exists_in(output) and not mask.is_unmodified_in(output)
    if mask is not None and is_mask_modified:
        modified_paths.append(output / mask.path)
        entry.empty = not read_mask(output / mask.path).any()
    if mask is not None and "edges" in plan.files and plan.files["edges"].is_generated:
        input_digest = compute_sha256(output / mask.path) if is_mask_modified else mask.made_from
        plan.files["edges"] = replace(plan.files["edges"], made_from=GENERATED_PREFIX + input_digest)
        if _is_pending(plan, "edges", output, force):
            content = encode_png(compute_edge_map(read_mask(output / mask.path)))
            if _has_conflict(entry.files["edges"], content, output, force):
                modified_paths.append(output / entry.files["edges"].path)
            else:
                entry.files["edges"] = _write_file("edges", plan.files["edges"], content, output)
    return modified_paths


def _list_source_roles(plan: SamplePlan) -> list[str]:
    """Return the roles of `plan` that are copied or converted from a source file."""
    if plan.is_retained or plan.entry.error:
        return []
    sample = plan.sample
    available = {"images", *sample.maps, *(["masks"] if sample.is_labeled else [])}
    return [role for role, file in plan.files.items() if role in available and not file.is_generated]


def _is_pending(plan: SamplePlan, role: str, output: Path, force: bool) -> bool:
    """Return whether the file for `role` is missing, outdated, unrecorded or, with `force`, modified."""
    file = plan.entry.files[role]
    if file.made_from != plan.files[role].made_from or file.sha256 is None or not file.exists_in(output):
        return True
    return force and not file.is_unmodified_in(output)


def _has_conflict(file: ManifestFile, content: bytes, output: Path, force: bool) -> bool:
    """Return whether writing `content` to `file` would discard data that no run has recorded."""
    if force or not file.exists_in(output) or file.is_unmodified_in(output):
        return False
    return not _has_same_content(output / file.path, content)


def _has_same_content(path: Path, content: bytes) -> bool:
    """Return whether `path` contains `content`, or the same pixels in another PNG encoding."""
    if path.read_bytes() == content:
        return True
    if path.suffix != ".png":
        return False
    try:
        return np.array_equal(read_grayscale(path), np.asarray(Image.open(io.BytesIO(content))))
    except ImageError, OSError:
        return False


def _write_file(role: str, file: ManifestFile, content: bytes, output: Path) -> ManifestFile:
    """Write `content` unless `file` already contains it, and return the record with its digest."""
    path = output / file.path
    is_current = file.exists_in(output) and _has_same_content(path, content)
    # Without `MASK_METADATA`, a mask whose foreground covers the border would be read as inverted.
    if is_current and not (role == "masks" and decode_mask(path).is_inverted):
        return replace(file, sha256=compute_sha256(path))
    write_bytes(path, content)
    return replace(file, sha256=hashlib.sha256(content).hexdigest())


def _encode_files(plan: SamplePlan, roles: list[str]) -> dict[str, bytes]:
    """Return the file content for each of `roles`, and record the applied repairs in `plan.entry`."""
    sample, entry, repairs = plan.sample, plan.entry, list[str]()
    image = read_image(sample.image, MIN_DECODE_SIZE)
    contents = {"images": sample.image.read_bytes()}
    for role in sorted(set(roles) - {"images"}, key=lambda role: (role == "masks", role)):
        if role == "masks":
            mask, entry.doubt = _read_aligned_mask(sample, image, repairs)
            contents[role], entry.empty = encode_png(mask, MASK_METADATA), not mask.any()
        else:
            contents[role] = _encode_aligned_map(sample, role, image, repairs)
    entry.repairs = repairs
    return contents


def _read_aligned_mask(
    sample: SourceSample, image: DecodedImage, repairs: list[str]
) -> tuple[np.ndarray, str | None]:
    """Return the (H, W) bool mask at the displayed size of `image`, and any warning about its orientation."""
    if sample.rasterize:
        mask = sample.rasterize(image.size, sample.ignores_exif)
    else:
        decoded = decode_mask(sample.maps["masks"], sample.label)
        mask = decoded.foreground
        if decoded.is_inverted:
            repairs.append("mask inverted, because its background is white")
    alignment = classify_alignment(mask, image, sample.image, sample.ignores_exif)
    if alignment in (Alignment.ROTATED_90, Alignment.ASPECT_MISMATCH):
        raise CosError(f"the mask is {format_sizes(mask, image)}")
    # EXIF_LIKELY_IGNORED is not repaired: about 1 in 40 correct masks receives that classification.
    if alignment is Alignment.EXIF_IGNORED:
        mask = transpose_to_display(mask, sample.image)
        repairs.append("mask rotated to the image's EXIF orientation")
    if mask.shape[::-1] != image.size:
        mask = resize_mask(mask, image.size)
        repairs.append("mask resized to the image")
    return mask, _ORIENTATION_WARNINGS.get(alignment)


def _encode_aligned_map(sample: SourceSample, role: str, image: DecodedImage, repairs: list[str]) -> bytes:
    """Return the content of the map for `role`. It is re-encoded only if it ignores the EXIF orientation."""
    path = sample.maps[role]
    values = read_grayscale(path)
    if classify_alignment(values, image, sample.image) is not Alignment.EXIF_IGNORED:
        return path.read_bytes()
    repairs.append(f"{role} map rotated to the image's EXIF orientation")
    values, buffer = transpose_to_display(values, sample.image), io.BytesIO()
    if path.suffix.lower() == ".npy":
        np.save(buffer, values)
    else:
        Image.fromarray(values).save(buffer, Image.registered_extensions()[path.suffix.lower()])
    return buffer.getvalue()
