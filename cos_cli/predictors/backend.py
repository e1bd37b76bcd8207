"""A network loaded from a weight file and optimized for inference on a device."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch

from cos_cli.devices import autocast, choose_device, choose_dtype, has_fast_int8, tune_cpu
from cos_cli.kernels import LANES
from cos_cli.models.config import DinoConfig
from cos_cli.predictors.optimization import optimize_for_inference
from cos_cli.weights.loading import load_network
from cos_cli.weights.resolution import find_weights

# Large enough to amortize the overhead of each layer call; on a CPU, small enough to fit in the cache.
PIXELS_PER_BATCH = {"cpu": 4 * 320**2, "mps": 4 * 512**2, "cuda": 32 * 512**2}


class InferenceBackend:
    """Selects the device, dtype, batch size and worker count for the network in `weights`."""

    def __init__(self, weights: str | Path, device: str = "auto", precision: str = "auto") -> None:
        tune_cpu()
        self.device = choose_device(device)
        self.dtype = choose_dtype(precision, self.device)
        self.network, self.card, digest, encoder_sha256 = load_network(find_weights(weights))
        encoder = self.card.model.encoder
        is_quantizable = isinstance(encoder, DinoConfig) and encoder.width % LANES == 0
        int8 = precision == "auto" and is_quantizable and has_fast_int8(self.device)
        optimize_for_inference(self.network, self.dtype, int8)
        self.network.to(self.device)
        number_format = "int8 and " * int8 + str(self.dtype).removeprefix("torch.")
        self.description = f"{self.card.preset} on {self.device} in {number_format}, weights: {weights}"
        self.digest = digest[:16]
        # The weight file excludes the frozen encoder, which can change independently.
        self.fingerprint = f"{self.digest} encoder={encoder_sha256[:16]}" if encoder_sha256 else self.digest
        # A CPU is fastest with one batch per core: the layers are too small for intra-op parallelism.
        self.workers = {"cpu": min(torch.get_num_threads(), 8), "cuda": 2, "mps": 1}[self.device.type]
        # The MPS backend is not thread-safe.
        self._device_lock = threading.Lock() if self.device.type == "mps" else nullcontext()

    def get_batch_size(self, input_size: int) -> int:
        """Return the default batch size for inputs of `input_size` x `input_size` pixels."""
        return max(1, PIXELS_PER_BATCH[self.device.type] // input_size**2)

    @contextmanager
    def run_batch(self) -> Iterator[None]:
        """Enter inference mode and autocast. All device operations of a batch belong in this context."""
        with self._device_lock, torch.inference_mode(), autocast(self.device, self.dtype):
            yield
