"""Parameter groups, the optimizer and the learning-rate schedule."""

import math
from collections import defaultdict
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn

from cos_cli.models.network import Network
from cos_cli.models.recipe import TrainingConfig

MUON_MOMENTUM = 0.9
NEWTON_SCHULZ_COEFFICIENTS = [(3.4445, -4.775, 2.0315)]


class MuonAdamW(torch.optim.AdamW):
    """AdamW, with Muon (Jordan et al., 2024) for the parameter groups whose `muon` entry is true.

    `torch.optim.Muon` rejects convolutions, and `timm.optim.Muon` orthogonalizes one matrix at a time.
    These models have hundreds of small matrices, so those of equal shape are passed to timm as one batch.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        all_groups = self.param_groups
        self.param_groups = [group for group in all_groups if not group["muon"]]
        super().step()
        self.param_groups = all_groups
        for group in (group for group in all_groups if group["muon"]):
            parameters_by_shape = defaultdict(list)
            for parameter in (parameter for parameter in group["params"] if parameter.grad is not None):
                parameters_by_shape[parameter.shape].append(parameter)
            for parameters in parameters_by_shape.values():
                self._apply_muon(parameters, group["lr"], group["weight_decay"])

    def _apply_muon(self, parameters: list[Any], learning_rate: Any, weight_decay: float) -> None:
        for parameter in parameters:
            if not self.state[parameter]:
                self.state[parameter].update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
        momenta = [self.state[parameter]["momentum"] for parameter in parameters]
        gradients = [parameter.grad for parameter in parameters]
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        nesterov = torch.stack(gradients).lerp(torch.stack(momenta), MUON_MOMENTUM)  # (N, out, in, ...)
        updates = zeropower_via_newtonschulz(
            nesterov.flatten(2), 5, NEWTON_SCHULZ_COEFFICIENTS, eps=1e-12, dtype=torch.float32
        )
        # Scaled to the RMS of an AdamW update, so that both use one learning rate.
        updates = 0.2 * max(updates.shape[1:]) ** 0.5 * updates.reshape(nesterov.shape)
        weights = torch.stack(parameters)
        torch._foreach_copy_(
            parameters, (weights - learning_rate * (updates + weight_decay * weights)).unbind()
        )

    def set_lr_multiplier(self, multiplier: float) -> None:
        for group in self.param_groups:
            group["lr"].fill_(group["base_lr"] * multiplier)


def build_optimizer(network: Network, config: TrainingConfig) -> MuonAdamW:
    """Weight decay applies only to linear and convolution weights, not to norms, biases or the scan."""
    linear_types = (nn.Linear, nn.Conv2d, nn.ConvTranspose2d)
    linear_weights = {module.weight for module in network.modules() if isinstance(module, linear_types)}
    grouped: dict[tuple[bool, bool, bool], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_linear = parameter in linear_weights
            uses_muon = config.optimizer == "muon" and is_linear and min(parameter.shape[:2]) >= 8
            grouped[name.startswith("dino."), is_linear, uses_muon].append(parameter)
    device = network.mean.device
    groups = [
        {
            "params": parameters,
            "lr": torch.zeros((), device=device),  # a tensor, so that a CUDA graph reads its current value
            "base_lr": config.learning_rate * (config.adapter_lr_multiplier if is_adapter else 1),
            "weight_decay": config.weight_decay * is_linear,
            "muon": uses_muon,
        }
        for (is_adapter, is_linear, uses_muon), parameters in grouped.items()
    ]
    return MuonAdamW(groups, foreach=device.type == "cuda", capturable=device.type == "cuda")


def get_lr_multiplier(config: TrainingConfig, step: int, total_steps: int) -> float:
    """Return the learning rate at `step` as a fraction of `config.learning_rate`."""
    progress = step / total_steps
    remaining = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "halfway_drop": float(progress < 0.5),
    }[config.schedule]
    warmup = min(1, (step + 1) / (config.warmup_steps + 1))
    return warmup * (config.final_lr_multiplier + (1 - config.final_lr_multiplier) * remaining)
