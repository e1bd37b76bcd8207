import torch
from torch.nn import functional as F

from cos_cli.models.config import DinoConfig
from cos_cli.models.encoders import dino
from cos_cli.weights.file import read_tensors
from tests.tiny import WIDTH, write_encoder

CONFIG = DinoConfig(width=WIDTH, heads=2, taps=(2,), adapter_rank=2, first_adapted_block=0)


def test_dino_matches_transformers(tmp_path, monkeypatch):
    from transformers import Dinov2Config, Dinov2Model

    directory = write_encoder(tmp_path)
    Dinov2Config(
        hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=2, image_size=56
    ).save_pretrained(directory)
    monkeypatch.setattr(dino, "STRIDE", 14)
    encoder = dino.Dino(CONFIG, read_tensors(directory / "model.safetensors")[0])
    image = torch.randn(2, 3, 84, 70)
    expected = Dinov2Model.from_pretrained(directory)(image).last_hidden_state
    tokens = encoder(image)
    torch.testing.assert_close(tokens.class_token, expected[:, 0], atol=1e-4, rtol=0)
    torch.testing.assert_close(tokens.patches.flatten(2).mT, expected[:, 1:], atol=1e-4, rtol=0)


def test_resampled_patch_embedding_equals_embedding_of_resized_patch():
    kernel, patch = torch.randn(5, 3, 14, 14), torch.randn(1, 3, 16, 16)
    resized_patch = F.interpolate(patch, (14, 14), mode="bicubic", antialias=True)
    torch.testing.assert_close(
        F.conv2d(patch, dino._resample_patch_embedding(kernel)),
        F.conv2d(resized_patch, kernel),
        atol=1e-3,
        rtol=0,
    )
