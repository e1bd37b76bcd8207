"""Synthetic datasets and tiny preset files."""

import json

import cv2
import numpy as np

from cos_cli.images.encoding import write_png
from cos_cli.models.presets import merge_config
from tests.tiny import make_tiny_overrides, write_encoder


def write_dataset(directory, image_count, seed=0, modality="depth", visible_in_rgb=False):
    """Write noise images with an ellipse that is visible in the auxiliary map, and optionally in RGB."""
    rng = np.random.default_rng(seed)
    for index in range(image_count):
        mask = np.zeros((64, 64), np.uint8)
        center, axes = rng.integers(14, 50, 2).tolist(), rng.integers(9, 15, 2).tolist()
        cv2.ellipse(mask, center, axes, 0, 0, 360, 255, -1)
        image = cv2.resize(rng.integers(0, 128, (8, 8, 3), np.uint8), (64, 64))
        write_png(directory / "images" / f"{index}.png", image + visible_in_rgb * (mask[..., None] // 2))
        write_png(directory / "masks" / f"{index}.png", mask)
        write_png(
            directory / modality / f"{index}.png", mask // 2 + rng.integers(20, 80, mask.shape, np.uint8)
        )
    return directory


def _format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_format_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value)


def write_preset(directory, name, model=None, **training):
    config = make_tiny_overrides(name, write_encoder(directory / "encoder"))
    config = merge_config(config, {"model": {"sides": {"standard": 64}}, "training": training})
    config["model"] |= model or {}
    path = directory / f"tiny-{name}.toml"
    path.write_text(
        "".join(f"{key} = {_format_toml(value)}\n" for key, value in {"base": name, **config}.items())
    )
    return path
