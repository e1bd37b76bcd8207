"""Estimation of the depth and infrared maps of a prepared dataset."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cos_cli.datasets.manifest import Manifest
from cos_cli.files.digests import compute_sha256

if TYPE_CHECKING:
    from cos_cli.predictors.depth import DepthEstimator
    from cos_cli.predictors.infrared import InfraredEstimator
    from cos_cli.runner.job import RunSummary


class MapGenerator:
    """Loads the estimator on construction, so that an invalid `model` or `device` fails before any write."""

    def __init__(self, role: str, model: str | None, device: str) -> None:
        from cos_cli.inference.map_folder import depth_folder, infrared_folder

        self._role = role
        self._estimator: DepthEstimator | InfraredEstimator
        self._estimate_directory: Callable[..., RunSummary]
        if role == "depth":
            from cos_cli.predictors import depth

            self._estimator, self._estimate_directory = depth.DepthEstimator(model, device), depth_folder
        else:
            from cos_cli.predictors import infrared

            self._estimator, self._estimate_directory = (
                infrared.InfraredEstimator(model, device),
                infrared_folder,
            )

    def generate_maps(self, manifest: Manifest, output: Path, force: bool) -> None:
        """Write the maps below `output`, and record the model, digests and failures in `manifest`."""
        role = self._role
        entries = [
            entry
            for entry in manifest.samples
            if entry.is_generated(role) and entry.files["images"].exists_in(output)
        ]
        previous_times = [_get_modification_time(output / entry.files[role].path) for entry in entries]
        # The runner's `force` recomputes every map. Only a fallback model needs it, to replace other maps.
        force = force and bool(getattr(self._estimator, "notice", None))
        for split in sorted({entry.split for entry in entries}):
            images = output / split / "images"
            summary = self._estimate_directory(
                images, output / split / role, estimator=self._estimator, force=force
            )
            if summary.stopped_by:
                raise summary.stopped_by
            for failure in summary.failed:
                manifest.failed[str(images / failure.name)] = f"no {role} map: {failure.error}"
        for entry, previous_time in zip(entries, previous_times, strict=True):
            path = output / entry.files[role].path
            if _get_modification_time(path) not in (None, previous_time):
                entry.files[role] = replace(entry.files[role], sha256=compute_sha256(path))
        manifest.generated[role].made_by = self._estimator.name


def _get_modification_time(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
