"""Monocular estimation of relative inverse depth."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cos_cli.devices import choose_device, choose_dtype
from cos_cli.errors import CosError
from cos_cli.images.reading import DecodedImage, ImageSource
from cos_cli.predictors.estimator import Estimator, NetworkEstimator
from cos_cli.weights.cache import HubError, TransientHubError
from cos_cli.weights.file import read_card
from cos_cli.weights.registry import BUNDLED_DEPTH_MODEL, DEFAULT_DEPTH_MODEL
from cos_cli.weights.resolution import find_model


class DepthEstimator(Estimator):
    """Maps a path, a PIL image or an array to (H, W) float32 inverse depth, from 0 (far) to 1 (near).

    Args:
        model: midas, midas-small, midas-large, lite, a weight file that estimates depth, or the Hub id or
            directory of a transformers depth model. None selects midas, and falls back to lite if midas is
            not cached and the Hub is offline or denies access. A transient Hub error is raised instead.
        device: auto, cpu, cuda, cuda:N or mps.
        precision: auto or fp32.

    Attributes:
        notice: The reason for the fallback to lite, or None.
    """

    def __init__(
        self, model: str | Path | None = None, device: str = "auto", precision: str = "auto"
    ) -> None:
        choose_dtype(precision, choose_device(device))  # validates both arguments before any download
        self.notice: str | None = None
        source = DEFAULT_DEPTH_MODEL if model is None else model
        try:
            path = find_model(source)
        except HubError as error:
            if model is not None:
                raise
            if isinstance(error, TransientHubError):
                raise TransientHubError(
                    f"{error} Retry later, or pass --model {BUNDLED_DEPTH_MODEL}."
                ) from error
            self.notice = f"Using {BUNDLED_DEPTH_MODEL}, which is much less accurate than MiDaS. {error}"
            source, path = BUNDLED_DEPTH_MODEL, find_model(BUNDLED_DEPTH_MODEL)
        # The name is stored in the metadata of each map, so it must not contain local directories.
        self.name = Path(source).absolute().name if Path(source).expanduser().exists() else str(source)
        self._estimator = estimator = _load_estimator(source, path, device, precision)
        self.description, self.fingerprint = estimator.description, estimator.fingerprint
        self.legacy_fingerprint = estimator.legacy_fingerprint
        self.min_decode_size = estimator.min_decode_size
        self.batch_size, self.workers = estimator.batch_size, estimator.workers

    def predict(self, images: Sequence[DecodedImage]) -> list[np.ndarray]:
        return self._estimator.predict(images)

    def __call__(self, photo: ImageSource) -> np.ndarray:
        if self.notice:
            warnings.warn(self.notice, stacklevel=2)
        return super().__call__(photo)


def _load_estimator(source: str | Path, path: Path, device: str, precision: str) -> Estimator:
    if path.is_dir():
        from cos_cli.predictors.transformers_depth import TransformersDepthEstimator

        return TransformersDepthEstimator(str(source), path, device, precision)
    modality = read_card(path).model.modality
    if modality != "depth":
        raise CosError(f"The weights {source} are for {modality}, not depth.")
    return NetworkEstimator(source, device, precision)
