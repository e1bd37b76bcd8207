"""The properties of a Camtrap DP descriptor that images and deployments do not determine."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from cos_cli.errors import CosError
from cos_cli.exporters.base import DETECTOR_NAME


class _Project(msgspec.Struct, rename="camel"):
    title: str = "Camera trap survey"
    sampling_design: Literal[
        "simpleRandom", "systematicRandom", "clusteredRandom", "experimental", "targeted", "opportunistic"
    ] = "opportunistic"
    capture_method: tuple[Literal["activityDetection", "timeLapse"], ...] = ("activityDetection",)
    individual_animals: bool = False


class _Contributor(msgspec.Struct):
    title: str
    role: Literal["contact", "principalInvestigator", "rightsHolder", "publisher", "contributor"] = (
        "contributor"
    )


class _Metadata(msgspec.Struct):
    project: _Project = msgspec.field(default_factory=_Project)
    contributors: Annotated[tuple[_Contributor, ...], msgspec.Meta(min_length=1)] = msgspec.field(
        default_factory=lambda: (_Contributor(DETECTOR_NAME),)
    )


def read_package_metadata(path: Path | None) -> tuple[dict[str, Any], list[str]]:
    """Return the JSON object in `path`, completed with defaults, and the names of its placeholders."""
    try:
        metadata = {} if path is None else msgspec.json.decode(path.read_text("utf-8-sig"))
        defaults = msgspec.to_builtins(msgspec.convert(metadata, _Metadata))
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise CosError(f"Cannot read --camtrap-metadata {path}: {error}") from error
    project = metadata.get("project", {})
    placeholders = [f"project.{name}" for name in ("title", "samplingDesign") if name not in project]
    placeholders += ["contributors"] * ("contributors" not in metadata)
    project = defaults["project"] | project | {"observationLevel": ["media", "event"]}
    return defaults | metadata | {"project": project}, placeholders
