"""The segmentation predictor: preprocessing, the network call and postprocessing."""

import re
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any, cast, overload

import numpy as np
from msgspec.structs import astuple
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.images.reading import DecodedImage, ImageSource, read_image
from cos_cli.modalities.map_io import read_map
from cos_cli.models.config import Modality
from cos_cli.predictors.backend import InferenceBackend
from cos_cli.predictors.postprocessing import RawPrediction, build_segmentation
from cos_cli.predictors.preprocessing import InputBatch, View, preprocess_views
from cos_cli.predictors.tensor_inputs import convert_image_tensor, convert_map_tensor
from cos_cli.predictors.tta import predict_with_tta
from cos_cli.results.segmentation import Segmentation
from cos_cli.weights.registry import AUX_MODELS, DEFAULT_SEGMENTATION_MODEL, SEGMENTATION_MODELS

QUALITIES = ("fast", "standard", "best")
_AUX_MODEL_HINT = f"--model {' or '.join(AUX_MODELS)}"

type SourceList = list[Any] | tuple[Any, ...]  # of image sources or tensors


class Segmenter:
    """Segments camouflaged objects.

    >>> result = Segmenter()("image.jpg")
    >>> result.found, result.score, result.box

    Args:
        model: The name of a bundled model. It is ignored if `weights` is set.
        weights: A weight file, or `owner/name[@revision]` on the Hugging Face Hub.
        quality: fast, standard or best.
        device: auto, cpu, cuda, cuda:N or mps.
        threshold: The minimum presence score of a detection. The default comes from the weight file.
        precision: auto for the fastest number format of the device, or fp32.
        aux_modality: The modality of the supplied maps. The default is the model's primary modality.
    """

    def __init__(
        self,
        model: str = DEFAULT_SEGMENTATION_MODEL,
        weights: str | Path | None = None,
        quality: str = "standard",
        device: str = "auto",
        threshold: float | None = None,
        precision: str = "auto",
        aux_modality: str | None = None,
    ) -> None:
        for name, value, choices in (("model", model, SEGMENTATION_MODELS), ("quality", quality, QUALITIES)):
            if value not in choices:
                raise CosError(f"Unknown {name} {value!r}. Choose from {', '.join(choices)}.")
        if threshold is not None and not 0 <= threshold <= 1:
            raise CosError(f"The threshold must be a score from 0 to 1, not {threshold}.")
        self.backend = InferenceBackend(weights or model, device, precision)
        self.card, config = self.backend.card, self.backend.card.model
        if not config.segmentor:
            raise CosError(f"The weights {weights} estimate {config.modality}; they do not segment.")
        self.quality, self.precision = quality, precision
        self.threshold = self.card.calibration.threshold if threshold is None else threshold
        self.takes_aux = config.takes_aux
        self.needs_aux = config.takes_aux and not config.makes_aux
        self.aux_modality = self._resolve_aux_modality(aux_modality)
        self.input_size: int = getattr(config.sides, quality)
        self.batch_size, self.workers = self.backend.get_batch_size(self.input_size), self.backend.workers
        # The crops of test-time augmentation require a higher resolution than the full view.
        self.min_decode_size = 2 * self.input_size if quality == "best" else self.input_size

    @overload
    def __call__(
        self, photo: ImageSource, aux: ImageSource | Tensor | None = None, far_bright: bool = False
    ) -> Segmentation: ...

    @overload
    def __call__(
        self, photo: SourceList, aux: SourceList | Tensor | None = None, far_bright: bool = False
    ) -> list[Segmentation]: ...

    @overload
    def __call__(
        self, photo: Tensor, aux: ImageSource | SourceList | Tensor | None = None, far_bright: bool = False
    ) -> Segmentation | list[Segmentation]: ...

    def __call__(
        self, photo: Any, aux: Any = None, far_bright: bool = False
    ) -> Segmentation | list[Segmentation]:
        """Segment an image, or return a list with the result of each image of a list or batch.

        Args:
            photo: A path, a PIL image, an RGB array or a (3, H, W) tensor; a list or tuple of those; or a
                (B, 3, H, W) tensor. A tensor is uint8, or float in [0, 1].
            aux: A map of `aux_modality` that shows the same view, at any size. For several images, a list
                or a (B, 1, H, W) tensor with one map for each.
            far_bright: Whether `aux` has inverted polarity, as a map of distances does.
        """
        if not (isinstance(photo, list | tuple) or (isinstance(photo, Tensor) and photo.ndim == 4)):
            return self([photo], None if aux is None else [aux], far_bright)[0]
        has_map_sequence = isinstance(aux, list | tuple) or (isinstance(aux, Tensor) and aux.ndim > 2)
        if aux is not None and not (has_map_sequence and len(aux) == len(photo)):
            raise CosError(f"aux must be a list or a batch with one map for each of the {len(photo)} images.")
        results = []
        for indices in batched(range(len(photo)), self.batch_size, strict=False):
            images = [read_image(convert_image_tensor(photo[i]), self.min_decode_size) for i in indices]
            maps = None
            if aux is not None:
                maps = [read_map(convert_map_tensor(aux[i]), self.aux_modality, far_bright) for i in indices]
            results += self.predict(images, maps)
        return results

    def predict(
        self, images: Sequence[DecodedImage], aux: Sequence[np.ndarray] | None = None
    ) -> list[Segmentation]:
        """Segment a batch of `images`. Each map in `aux` is (H, W) in [0, 1]. This method is thread-safe."""
        self.validate_aux(aux is not None)
        views = [
            View(image.pixels, None if aux is None else aux[index]) for index, image in enumerate(images)
        ]
        if self.quality == "best":
            predictions = [
                predict_with_tta(self._predict_logits, view, self.card.model.sides) for view in views
            ]
        else:
            predictions = self._predict_logits(views, self.input_size)
        return self.postprocess(predictions, images)

    def preprocess(self, views: Sequence[View], input_size: int) -> InputBatch:
        """Resize `views` to `input_size` and copy them to the device."""
        return preprocess_views(views, input_size, self.backend.device)

    def run_network(self, batch: InputBatch) -> list[RawPrediction]:
        """Run the network on `batch` and copy its outputs to the host. Requires `backend.run_batch()`."""
        output = self.backend.network(batch.images, batch.aux, self.aux_modality)
        logits = output.masks[0][:, 0].float().cpu().numpy()
        return list(map(RawPrediction, logits, output.presence.tolist(), strict=True))

    def postprocess(
        self, predictions: Sequence[RawPrediction], images: Sequence[DecodedImage]
    ) -> list[Segmentation]:
        """Apply the score calibration and the threshold to the `predictions` for `images`."""
        return [
            build_segmentation(prediction, image.size, self.card.calibration, self.threshold)
            for prediction, image in zip(predictions, images, strict=True)
        ]

    def validate_aux(self, has_aux: bool) -> None:
        """Raise CosError if `has_aux` and the model takes no maps, or if it requires maps and has none."""
        if has_aux and not self.takes_aux:
            raise CosError(f"{self.card.preset} takes no auxiliary input. For --aux, use {_AUX_MODEL_HINT}.")
        if self.needs_aux and not has_aux:
            raise CosError(
                f"These weights require a {self.card.model.modality} map for each image. Pass --aux DIR."
            )

    @property
    def description(self) -> str:
        """The model, device, number format, quality and auxiliary input."""
        return self.get_description()

    def get_description(self, has_aux: bool | None = None) -> str:
        """Return `description` for a run with or without maps. If `has_aux` is None, cover both cases."""
        config = self.card.model
        supplied, estimated = f"supplied {self.aux_modality} maps", f"estimated {config.modality}"
        if not config.uses_aux:
            aux_input = "none"
        elif has_aux or self.needs_aux:
            aux_input = f"{supplied} and estimated {config.ckler_modality}" if config.ckler else supplied
        elif has_aux is None and self.takes_aux:
            aux_input = f"{self.aux_modality} maps if supplied, otherwise {estimated}"
        else:
            aux_input = estimated
        return f"{self.backend.description}, quality: {self.quality}, auxiliary input: {aux_input}"

    @property
    def fingerprint(self) -> str:
        """Identifies the settings that determine masks and scores, which excludes the threshold.

        Journals store this string, so a change of its format invalidates every saved result.
        """
        calibration = self.card.calibration
        fields = [
            self.backend.fingerprint,
            self.quality,
            self.precision,
            calibration.scale,
            calibration.shift,
        ]
        if self.aux_modality != self.card.model.modality:
            fields.append(f"aux_modality={self.aux_modality}")
        return " ".join(map(str, fields))

    def matches_legacy_fingerprint(self, saved_fingerprint: str) -> bool:
        """Return whether version 0.1.0 wrote `saved_fingerprint` for these settings, at any threshold.

        That version saved an all-zero mask for an image below the threshold. Its other masks are reusable.
        """
        calibration = "Verdict(scale={}, shift={}, threshold={})".format(*astuple(self.card.calibration))
        prefix, suffix = f"{self.backend.digest} {self.quality}", f"{self.precision} {calibration}"
        match = re.fullmatch(rf"{re.escape(prefix)} \S+ {re.escape(suffix)}", saved_fingerprint)
        return match is not None and self.aux_modality == self.card.model.modality

    def _resolve_aux_modality(self, requested: str | None) -> Modality:
        config = self.card.model
        if requested is None:
            return config.modality
        if not config.takes_aux:
            raise CosError(
                f"{self.card.preset} takes no auxiliary input. "
                f"For --aux-modality {requested}, use {_AUX_MODEL_HINT}."
            )
        if requested not in config.supplied_modalities:
            raise CosError(
                f"{self.card.preset} was not trained on {requested!r} maps. "
                f"For --aux-modality, choose from {', '.join(config.supplied_modalities)}."
            )
        if requested != config.modality and self.needs_aux:
            raise CosError(
                f"These weights cannot estimate {config.modality}, so --aux-modality must be "
                f"{config.modality}, not {requested}."
            )
        return cast(Modality, requested)

    def _predict_logits(self, views: Sequence[View], input_size: int) -> list[RawPrediction]:
        with self.backend.run_batch():
            return self.run_network(self.preprocess(views, input_size))
