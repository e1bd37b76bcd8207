"""Depth estimation with MiDaS or any other depth model that transformers loads."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import (
    MODEL_FOR_DEPTH_ESTIMATION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForDepthEstimation,
    PreTrainedConfig,
    PreTrainedModel,
)
from transformers.utils import logging

from cos_cli.devices import autocast, choose_device, tune_cpu
from cos_cli.errors import CosError
from cos_cli.files.digests import compute_sha256
from cos_cli.images.reading import DecodedImage
from cos_cli.models.heads import normalize_min_max
from cos_cli.predictors.estimator import Estimator
from cos_cli.predictors.midas import MidasTransform
from cos_cli.weights.cache import list_weight_files
from cos_cli.weights.checksums import get_hub_sha256
from cos_cli.weights.resolution import CONFIG_FILENAME, TRANSFORMERS_FILENAMES

_LOAD_OPTIONS: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
# DPT's first fusion layer never runs this module, and some checkpoints omit its tensors.
_UNUSED_MODULE = "fusion_stage.layers.0.residual_layer1."


class TransformersDepthEstimator(Estimator):
    """Runs the checkpoint in `directory`. Messages refer to it as `name`."""

    def __init__(self, name: str, directory: Path, device: str = "auto", precision: str = "auto") -> None:
        tune_cpu()
        self.name, self.device = name, choose_device(device)
        with _translate_load_errors(name):
            network = _load_network(name, directory)
            self._transform = MidasTransform.from_config(network.config) or _ProcessorTransform(directory)
        self._network = network.to(self.device).eval()  # type: ignore[arg-type]
        self.dtype = select_depth_dtype(network.config, self.device, precision)
        self._outputs_distance = outputs_distance(network.config)
        self.min_decode_size = self._transform.input_size
        is_cuda = self.device.type == "cuda"
        self.batch_size, self.workers = (8, 2) if is_cuda else (1, 1)
        number_format = str(self.dtype).removeprefix("torch.")
        self.description = f"{network.config.model_type} on {self.device} in {number_format}, weights: {name}"
        # Saved float16 maps of a model that requires float32 are not reusable.
        effective_precision = "fp32" if is_cuda and self.dtype == torch.float32 else precision
        self.fingerprint = f"{_compute_checkpoint_digest(directory)} {effective_precision}"

    @torch.inference_mode()
    def predict(self, images: Sequence[DecodedImage]) -> list[np.ndarray]:
        inputs = self.preprocess(images)
        indices_by_shape = defaultdict(list)
        for index, pixel_values in enumerate(inputs):
            indices_by_shape[pixel_values.shape].append(index)
        depths: dict[int, Tensor] = {}
        for indices in indices_by_shape.values():
            batch = torch.stack([inputs[index] for index in indices])
            depths.update(zip(indices, self.run_network(batch), strict=True))
        return self.postprocess([depths[index] for index in range(len(images))], images)

    def preprocess(self, images: Sequence[DecodedImage]) -> list[Tensor]:
        """Return a (3, h, w) float32 tensor for each of `images`. The shapes can differ."""
        return [self._transform.preprocess_image(image.pixels) for image in images]

    def run_network(self, batch: Tensor) -> Tensor:
        """Map `batch` (B, 3, h, w) to (B, h', w') on the host. An overflowed image is rerun in float32."""
        batch = batch.to(self.device)
        with autocast(self.device, self.dtype):
            depths = self._network(pixel_values=batch).predicted_depth.float()
        overflowed = ~depths.isfinite().flatten(1).all(1)
        if self.dtype != torch.float32 and overflowed.any():
            depths[overflowed] = self._network(pixel_values=batch[overflowed]).predicted_depth
        return depths.cpu()

    def postprocess(self, depths: Sequence[Tensor], images: Sequence[DecodedImage]) -> list[np.ndarray]:
        """Convert the raw `depths` of `images` to unpadded inverse depth in [0, 1]."""
        return [
            normalize_depth(
                self._transform.remove_padding(depth, image.pixels), self._outputs_distance
            ).numpy()
            for depth, image in zip(depths, images, strict=True)
        ]


class _ProcessorTransform:
    """The preprocessing of the image processor that is saved in the checkpoint `directory`."""

    def __init__(self, directory: Path) -> None:
        self._processor = AutoImageProcessor.from_pretrained(directory, **_LOAD_OPTIONS)
        size = self._processor.size if self._processor.do_resize else None
        # Some processors do not resize. Their models were trained at about 480 px.
        self.input_size = max((length for length in dict(size or {}).values() if length), default=480)

    def _compute_input_shape(self, pixels: np.ndarray) -> tuple[int, int]:
        """Return (height, width), reduced to `input_size` and rounded so that the processor does not pad."""
        scale = min(1, self.input_size / min(pixels.shape[:2]))
        multiple = getattr(self._processor, "size_divisor", None) or 1
        height, width = (max(1, round(scale * length / multiple)) * multiple for length in pixels.shape[:2])
        return height, width

    def preprocess_image(self, pixels: np.ndarray) -> Tensor:
        """Convert `pixels` (H, W, 3) uint8 to (3, h, w) float32."""
        resized = cv2.resize(pixels, self._compute_input_shape(pixels)[::-1], interpolation=cv2.INTER_AREA)
        return self._processor(resized, return_tensors="pt", input_data_format="channels_last").pixel_values[
            0
        ]

    def remove_padding(self, depth: Tensor, pixels: np.ndarray) -> Tensor:
        """Crop from `depth` the reflection padding that ZoeDepth's processor adds to `pixels`."""
        if not type(self._processor).__name__.startswith("ZoeDepth"):
            return depth
        output, sizes = SimpleNamespace(predicted_depth=depth[None]), [self._compute_input_shape(pixels)]
        return self._processor.post_process_depth_estimation(output, source_sizes=sizes)[0]["predicted_depth"]


def select_depth_dtype(config: PreTrainedConfig, device: torch.device, precision: str) -> torch.dtype:
    """Return float16 on CUDA if `precision` is auto and the model supports it, otherwise float32.

    The 8-bit significand of bfloat16 would cause banding. MiDaS documents that Swin models require float32.
    """
    backbone_type = getattr(getattr(config, "backbone_config", None), "model_type", "")
    use_half = device.type == "cuda" and precision == "auto" and not backbone_type.startswith("swin")
    return torch.float16 if use_half else torch.float32


def outputs_distance(config: PreTrainedConfig) -> bool:
    """Return whether the raw output of the model is distance rather than inverse depth."""
    if config.model_type == "dpt":
        # DPT with DINOv2 was trained on the metric depth of NYU and KITTI. The other DPT models are MiDaS.
        return config.backbone_config is not None and config.backbone_config.model_type.startswith("dinov2")
    if hasattr(config, "depth_estimation_type"):
        return config.depth_estimation_type == "metric"
    # Depth Pro outputs inverse depth, and CHMv2 outputs canopy height from an aerial view.
    return config.model_type not in ("depth_pro", "chmv2")


def normalize_depth(depth: Tensor, is_distance: bool) -> Tensor:
    """Convert `depth` (h, w) to inverse depth in [0, 1]. A non-finite map is returned unchanged."""
    if not depth.isfinite().all():
        return depth
    if is_distance and len(positive_distances := depth[depth > 0]):
        # The reciprocals of a few near-zero outliers would compress all other values to 0.
        min_distance = positive_distances.kthvalue(1 + len(positive_distances) // 1000).values
        depth = min_distance / depth.clamp_min(min_distance)
    return normalize_min_max(depth[None, None])[0, 0]


def _load_network(name: str, directory: Path) -> PreTrainedModel:
    if not (directory / CONFIG_FILENAME).is_file():
        raise CosError(
            f"{name} is neither a cos model nor a transformers checkpoint: it has no {CONFIG_FILENAME}."
        )
    config = AutoConfig.from_pretrained(directory, **_LOAD_OPTIONS)
    if type(config) not in MODEL_FOR_DEPTH_ESTIMATION_MAPPING:
        raise CosError(f"{name} is a {config.model_type} model, which does not estimate depth.")
    # `transformers_weights` could name a pickle, and `attn_implementation` a kernel to download and run.
    config.transformers_weights = None
    network, loading_info = AutoModelForDepthEstimation.from_pretrained(
        directory,
        config=config,
        attn_implementation=None,
        use_safetensors=True,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **_LOAD_OPTIONS,
    )
    # transformers initializes these tensors randomly, which would make the maps noise.
    unloaded_keys = {*loading_info["missing_keys"], *(key for key, *_ in loading_info["mismatched_keys"])}
    if required_keys := sorted(key for key in unloaded_keys if _UNUSED_MODULE not in key):
        raise CosError(
            f"{name} is an incomplete depth model: {required_keys[0]} is missing or has the wrong shape."
        )
    return network


@contextmanager
def _translate_load_errors(name: str) -> Iterator[None]:
    """Suppress the logging of transformers, and raise its exceptions as a CosError that contains `name`."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    previous_hook = logging.set_tqdm_hook(
        lambda factory, args, options: factory(*args, **{**options, "disable": True})
    )
    try:
        yield
    except CosError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CosError(f"transformers cannot load {name} as a depth model: {reason}") from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(previous_hook)


def _compute_checkpoint_digest(directory: Path) -> str:
    paths = [*list_weight_files(directory), *(directory / name for name in TRANSFORMERS_FILENAMES)]
    digests = "".join(get_hub_sha256(path) or compute_sha256(path) for path in paths if path.is_file())
    return hashlib.sha256(digests.encode()).hexdigest()[:16]
