"""The interface of map estimators, and its implementation for this project's weight files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.images.reading import DecodedImage, ImageSource, read_image
from cos_cli.predictors.backend import InferenceBackend
from cos_cli.predictors.preprocessing import collate_images, resize_square


class Estimator(ABC):
    """Estimates a map of an auxiliary modality from an RGB image."""

    name: str
    description: str
    fingerprint: str
    legacy_fingerprint: str | None = None  # The fingerprint in version 0.1.0, if it differs.
    min_decode_size: int
    batch_size: int
    workers: int

    @abstractmethod
    def predict(self, images: Sequence[DecodedImage]) -> list[np.ndarray]:
        """Return a map for each of `images`: (h, w) float32 in [0, 1], at the model's resolution."""

    def __call__(self, photo: ImageSource) -> np.ndarray:
        """Return the map of the image `photo` at its full size: (H, W) float32 in [0, 1]."""
        image = read_image(photo, self.min_decode_size)
        (values,) = self.predict([image])
        if not np.isfinite(values).all():
            raise CosError(f"The output of {self.name} is not finite.")
        return cv2.resize(values, image.size, interpolation=cv2.INTER_CUBIC).clip(0, 1)


class NetworkEstimator(Estimator):
    """Runs the CKLer or the depth head of the weight file `weights`."""

    def __init__(self, weights: str | Path, device: str = "auto", precision: str = "auto") -> None:
        self._backend = backend = InferenceBackend(weights, device, precision)
        config = backend.card.model
        if not (config.ckler or config.makes_aux):
            raise CosError(f"The weights {weights} have neither a CKLer nor a depth head.")
        self.card, self.modality = backend.card, backend.network.estimated_modality
        self.name = backend.card.preset
        self.description, self.fingerprint = backend.description, f"{backend.fingerprint} {precision}"
        self.legacy_fingerprint = f"{backend.digest} {precision}"
        self.min_decode_size = config.sides.standard
        self.batch_size, self.workers = backend.get_batch_size(self.min_decode_size), backend.workers

    def predict(self, images: Sequence[DecodedImage]) -> list[np.ndarray]:
        with self._backend.run_batch():
            return self.postprocess(self.run_network(self.preprocess(images)))

    def preprocess(self, images: Sequence[DecodedImage]) -> Tensor:
        """Return `images` as a (B, 3, S, S) float32 batch on the device."""
        resized_images = [resize_square(image.pixels, self.min_decode_size) for image in images]
        return collate_images(resized_images, self._backend.device)

    def run_network(self, batch: Tensor) -> Tensor:
        """Return the maps of `batch`, shape (B, 1, h, w), in [0, 1]."""
        return self._backend.network.estimate(batch)

    def postprocess(self, maps: Tensor) -> list[np.ndarray]:
        """Copy `maps` to the host, as (h, w) float32 arrays."""
        return list(maps[:, 0].float().cpu().numpy())
