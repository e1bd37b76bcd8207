"""One optimizer step: gradient accumulation, clipping, the update and the moving average of the weights."""

import copy
from collections.abc import Callable
from contextlib import nullcontext

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cos_cli.models.encoders.dino import Block
from cos_cli.models.layers import LayerNorm
from cos_cli.models.network import Network
from cos_cli.models.recipe import TrainingConfig
from cos_cli.training.batches import Batch
from cos_cli.training.cuda_graphs import GraphedStep
from cos_cli.training.objective import Objective
from cos_cli.training.optimizer import build_optimizer


def derive_seed(seed: int, batch_index: int) -> int:
    """Return a 32-bit seed that depends on both arguments; PyTorch's CPU generator ignores higher bits."""
    return int(np.random.SeedSequence([seed, batch_index]).generate_state(1)[0])


def compile_layers(network: Network) -> None:
    """Compile each `Block` and `LayerNorm` of `network`. Instances of a layer reuse the compiled code."""
    torch._dynamo.config.recompile_limit = 64
    for module in network.modules():
        if isinstance(module, Block | LayerNorm):
            module.compile(dynamic=isinstance(module, LayerNorm))


def _get_float_tensors(network: Network) -> list[Tensor]:
    tensors = dict.fromkeys(network.state_dict(keep_vars=True).values())  # tied weights occur once
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]


class TrainingStep:
    """Owns the network, its optimizer and `ema_network`, whose weights are validated and saved."""

    def __init__(self, network: Network, config: TrainingConfig, accelerator: Accelerator) -> None:
        self.config, self.accelerator = config, accelerator
        self.network = network.to(accelerator.device)
        self.ema_network = copy.deepcopy(network).eval().requires_grad_(False)
        objective = Objective(network, config).train()
        if config.compile == "layers":
            compile_layers(network)
        elif config.compile == "network":
            objective.forward = torch.compile(objective.forward, dynamic=False)  # type: ignore[method-assign]
        self.optimizer = build_optimizer(network, config)
        self._objective, self._scaled_optimizer = accelerator.prepare(objective, self.optimizer)
        # Collected after `prepare`, which can reallocate the tensors.
        self._tensors = _get_float_tensors(network)
        self._ema_tensors = _get_float_tensors(self.ema_network)
        self._norm_statistics = [
            buffer
            for module in network.modules()
            if isinstance(module, nn.BatchNorm2d) and module.training
            for buffer in module.buffers()
            if buffer.is_floating_point()
        ]
        self._batch_indices: list[int] = []
        self._run: Callable[[list[Batch]], Tensor] = self._update_weights
        # Loss scaling reads values on the host, and collectives are not captured.
        is_single_gpu = accelerator.device.type == "cuda" and accelerator.num_processes == 1
        if config.compile != "none" and is_single_gpu and not accelerator.scaler:
            self._run = GraphedStep(self._update_weights)

    def _set_norm_statistics(self, values: Tensor) -> None:
        if buffers := self._norm_statistics:
            torch._foreach_copy_(buffers, values.split([len(buffer) for buffer in buffers]))

    def _accumulate_gradients(self, batches: list[Batch]) -> Tensor:
        """Return the mean loss over all processes.

        Each micro-batch updates BatchNorm's running statistics from the same initial values, and the results
        are averaged, so they do not depend on which process ran which micro-batch.
        """
        accelerator = self.accelerator
        initial = torch.cat([torch.zeros(1, device=accelerator.device), *self._norm_statistics])
        results = []  # each holds the loss, then the statistics
        for batch_index, batch in zip(self._batch_indices, batches, strict=True):
            if not isinstance(self._run, GraphedStep):
                torch.manual_seed(derive_seed(self.config.seed, batch_index))
            self._set_norm_statistics(initial[1:])
            with nullcontext() if batch is batches[-1] else accelerator.no_sync(self._objective):
                loss = self._objective(batch)
                accelerator.backward(loss / len(batches))
            results.append(torch.cat([loss.detach().view(1), *self._norm_statistics]))
        means = accelerator.reduce(torch.stack(results).mean(0), "mean")
        self._set_norm_statistics(means[1:])
        return means[0]

    def _update_weights(self, batches: list[Batch]) -> Tensor:
        loss = self._accumulate_gradients(batches)
        if self.config.clip_value:
            self.accelerator.clip_grad_value_(self.network.parameters(), self.config.clip_value)
        elif self.config.clip_norm:
            self.accelerator.clip_grad_norm_(self.network.parameters(), self.config.clip_norm)
        self._scaled_optimizer.step()
        self._scaled_optimizer.zero_grad()
        return loss

    def __call__(self, batches: dict[int, Batch], step: int, lr_multiplier: float) -> Tensor:
        """Train on this process's micro-batches, keyed by index. Return the loss, a scalar on the device."""
        self._batch_indices = list(batches)
        # A CUDA graph cannot reseed between its micro-batches.
        torch.manual_seed(derive_seed(self.config.seed, self._batch_indices[0]))
        self.optimizer.set_lr_multiplier(lr_multiplier)
        loss = self._run(list(batches.values()))
        decay = min(self.config.ema_decay, step / (step + 9))
        get_ema_multi_avg_fn(decay)(self._ema_tensors, self._tensors, step)
        return loss
