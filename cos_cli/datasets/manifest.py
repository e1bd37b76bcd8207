"""`manifest.json`: the origin and the digest of each file of a prepared dataset."""

import json
from pathlib import Path, PureWindowsPath

import msgspec

from cos_cli.errors import CosError
from cos_cli.files.atomic import write_bytes
from cos_cli.files.digests import compute_sha256

MANIFEST_NAME = "manifest.json"
FORMAT = "cos dataset"
VERSION = 1
GENERATED_PREFIX = "generated from "
ESTIMATED_ROLES = ("depth", "infrared")  # the roles that a model can generate


class ManifestFile(msgspec.Struct, frozen=True, omit_defaults=True):
    path: str  # relative to the manifest's directory
    made_from: str  # the SHA-256 of the source file, or of all inputs
    sha256: str | None = None  # of the content as written; None if no write was recorded

    @property
    def is_generated(self) -> bool:
        return self.made_from.startswith(GENERATED_PREFIX)

    def exists_in(self, directory: Path) -> bool:
        """Return whether the file exists below `directory`. A power failure can leave an empty file."""
        path = directory / self.path
        return path.is_file() and path.stat().st_size > 0

    def is_unmodified_in(self, directory: Path) -> bool:
        """Return whether the file below `directory` has the recorded content. A copy matches `made_from`."""
        return self.exists_in(directory) and compute_sha256(directory / self.path) == (
            self.sha256 or self.made_from
        )


class ManifestEntry(msgspec.Struct, omit_defaults=True):
    name: str
    source: str
    part: str  # the source's subdivision, such as "train"
    split: str  # the output subdirectory
    files: dict[str, ManifestFile]  # keyed by directory role
    group: str | None = None  # equal for near-duplicates
    repairs: list[str] = []
    doubt: str | None = None  # the reason to inspect the mask
    empty: bool = False  # whether the mask has no foreground
    error: str | None = None

    def is_generated(self, role: str) -> bool:
        return role in self.files and self.files[role].is_generated


class GeneratorInfo(msgspec.Struct):
    model: str | None = None  # the requested model; None selects the default
    made_by: str = ""  # the model or algorithm that was used


class SplitConfig(msgspec.Struct, frozen=True):
    fraction: float
    seed: int
    groups_near_duplicates: bool = msgspec.field(name="groups_look_alikes")


class Manifest(msgspec.Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    complete: bool = False
    source: str
    layout: str
    labels: list[str] = []
    split: SplitConfig | None = None
    generated: dict[str, GeneratorInfo] = {}  # keyed by directory role
    counts: dict[str, int] = {}  # the number of images per split
    failed: dict[str, str] = {}  # an error message per source file
    samples: list[ManifestEntry] = []


def read_manifest(directory: Path) -> Manifest | None:
    """Return the manifest in `directory`, or None if there is none."""
    path = directory / MANIFEST_NAME
    if not path.exists():
        return None
    try:
        # Unlike msgspec, the standard library decodes file names that are not valid Unicode.
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError("it was not written by `cos dataset prepare`")
        if isinstance(content.get("version"), int) and content["version"] > VERSION:
            raise CosError(f"{path} has format version {content['version']}. Upgrade cos to use it.")
        manifest = msgspec.convert(content, Manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise CosError(f"{path} cannot be used: {error}. Choose another output directory.") from error
    for entry in manifest.samples:
        for file in entry.files.values():
            # A rerun can move or delete these paths.
            if PureWindowsPath(file.path).root or ".." in PureWindowsPath(file.path).parts:
                raise CosError(f"{path} lists a file outside its directory: {file.path}.")
    return manifest


def write_manifest(directory: Path, manifest: Manifest) -> None:
    content = json.dumps(msgspec.to_builtins(manifest), indent=1)
    write_bytes(directory / MANIFEST_NAME, content.encode() + b"\n")
