"""Tiny models with random weights, which need no download."""

from pathlib import Path

import torch
from safetensors.torch import save_file

from cos_cli.models.presets import load_preset, merge_config
from cos_cli.weights.card import ModelCard, ScoreCalibration
from cos_cli.weights.file import write_weights
from cos_cli.weights.loading import build_network

WIDTH = 32


def write_encoder(directory):
    """Write a two-block DINOv2 checkpoint to `directory/model.safetensors`, and return `directory`."""
    generator = torch.Generator().manual_seed(0)
    tensors = {}

    def add_tensor(name, *shape, scale=1.0, shift=0.0):
        tensors[name] = torch.randn(shape, generator=generator) * scale + shift

    def add_layer(name, out_features, *input_shape):
        fan_in = torch.Size(input_shape).numel()
        add_tensor(
            f"{name}.weight",
            out_features,
            *input_shape,
            scale=fan_in**-0.5 if input_shape else 0.1,
            shift=0 if input_shape else 1,
        )
        add_tensor(f"{name}.bias", out_features, scale=0.1)

    add_tensor("embeddings.cls_token", 1, 1, WIDTH)
    add_tensor("embeddings.mask_token", 1, WIDTH)
    add_tensor("embeddings.position_embeddings", 1, 1 + 4 * 4, WIDTH, scale=0.1)
    add_layer("embeddings.patch_embeddings.projection", WIDTH, 3, 14, 14)
    add_layer("layernorm", WIDTH)
    for block in (f"encoder.layer.{index}" for index in range(2)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_layer(f"{block}.attention.{name}", WIDTH, WIDTH)
        add_layer(f"{block}.mlp.fc1", 4 * WIDTH, WIDTH)
        add_layer(f"{block}.mlp.fc2", WIDTH, 4 * WIDTH)
        for layer_number in (1, 2):
            add_layer(f"{block}.norm{layer_number}", WIDTH)
            add_tensor(f"{block}.layer_scale{layer_number}.lambda1", WIDTH, scale=0.1, shift=0.5)
    Path(directory).mkdir(parents=True, exist_ok=True)
    save_file(tensors, Path(directory) / "model.safetensors")
    return Path(directory)


def make_tiny_overrides(name, encoder):
    """Return overrides that shrink the bundled preset `name`. `encoder` is a directory or a Hub ID."""
    level_channels = [16, 16, 16, 16]
    model = {
        "sides": {"fast": 64, "standard": 96, "best": 128},
        "encoder": {"source": str(encoder), "revision": "main", "width": WIDTH, "heads": 2, "taps": [1, 2]}
        | {"adapter_rank": 2, "first_adapted_block": 0, "widths": level_channels},
    }
    if name != "lite":
        model["segmentor"] = (
            {"width": 8} if name == "dafnet" else {"widths": level_channels, "aspp_width": 8, "states": 2}
        )
    model |= {"ckler": {"widths": [8, 8, 8, 8]}} if name == "multicos" else {"depth_head": {"width": 8}}
    return {"model": model, "training": {"sides": [64], "epochs": 1, "warmup_steps": 0}}


def make_tiny_preset(name, directory, overrides=None):
    return load_preset(
        name,
        merge_config(make_tiny_overrides(name, write_encoder(Path(directory) / "encoder")), overrides or {}),
    )


def write_tiny_weights(directory, name="multicos", seed=0):
    """Write `directory/NAME.safetensors` for multicos, bfser, dafnet or lite, and return its path.

    The predicted mask depends on the image and covers about a third of it. Every image is a detection.
    """
    preset = make_tiny_preset(name, directory)
    torch.manual_seed(seed)
    network = build_network(preset.model)
    images = torch.nn.functional.interpolate(torch.rand(8, 3, 6, 6), (96, 96), mode="bilinear")
    with torch.no_grad():
        # With the initial BatchNorm statistics, every output would be nearly constant.
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
        if name == "lite":
            network.train().estimate(images)
        else:
            network.train()(images)
            logits = network.eval()(images).masks[0]
            decoder = network.segmentor.decoder
            head = decoder.heads[0] if name == "dafnet" else decoder[0].mask_head[-1]
            head.bias -= logits.quantile(0.65) / preset.model.mask_gain
    path = Path(directory) / f"{name}.safetensors"
    write_weights(
        path,
        network.state_dict(),
        ModelCard(preset=name, model=preset.model, calibration=ScoreCalibration(scale=0.1, shift=3.0)),
    )
    return path
