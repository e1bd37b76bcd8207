"""The presets of MultiCOS's tables 6, 9 and 12, and the equations that the paper presets follow."""

import pytest
import torch
from torch.nn import functional as F

from cos_cli import CosError
from cos_cli.models.presets import load_preset, merge_config
from cos_cli.training.objective import Objective
from cos_cli.weights.loading import build_network
from tests.models.test_contract import VARIANT_PRESETS, make_random_batch, run_training_step


def load_small_preset(name, model_overrides=None):
    model = load_preset(name).model
    overrides = {"encoder": {"name": "test_convnext"}}
    if model.aux_encoder:
        overrides["aux_encoder"] = {"kind": "small"}
    if model.ckler:
        overrides["ckler"] = {"widths": [4, 4, 4, 4]}
    if name.startswith("dafnet"):
        overrides["segmentor"] = {"width": 8, "fusion": {"kind": "small"}}
    else:
        overrides["segmentor"] = {"widths": [16, 16, 16, 16], "aspp_width": 8, "states": 2}
    return load_preset(name, {"model": merge_config(overrides, model_overrides or {})})


@pytest.mark.parametrize("name", VARIANT_PRESETS)
def test_variant_trains_every_parameter(name):
    preset = load_small_preset(name)
    network = build_network(preset.model, pretrained=False)
    trained_names = run_training_step(network, preset, make_random_batch(preset.model))
    assert any(".inject." in key for key in trained_names) == (name not in ("pvt-plain", "bfser-convnext"))


@pytest.mark.parametrize(
    ("model", "reaches_ssfm"), [({}, False), ({"ckler": {"inject_into_ssfm": True}}, True)]
)
@torch.no_grad()
def test_paper_preset_injects_knowledge_into_lsfm_only(model, reaches_ssfm):
    network = build_network(load_small_preset("multicos-paper", model).model, pretrained=False).eval()
    rgb, aux = network.backbone(torch.rand(1, 3, 64, 64)), torch.rand(1, 1, 64, 64)
    (levels, fused), (other_levels, other_fused) = (
        network.segmentor.stream(rgb, aux, torch.randn(1, 4, 8, 8)) for _ in range(2)
    )
    assert not torch.equal(fused, other_fused)
    assert torch.equal(levels[3], other_levels[3]) != reaches_ssfm


@torch.no_grad()
def test_dafnet_paper_loss_is_unweighted_bce_plus_iou():
    preset = load_small_preset("dafnet-paper")
    network, batch = build_network(preset.model, pretrained=False).eval(), make_random_batch(preset.model)
    masks = batch["masks"][:, None] / 255
    output = network(batch["images"].permute(0, 3, 1, 2) / 255, batch["depth"][:, None])
    expected = F.softplus(-output.presence).mean()
    for weight, logits in zip((1, 0.5, 0.25), output.masks, strict=True):
        predicted = F.interpolate(logits, 64, mode="bilinear").sigmoid()
        intersection, total = (predicted * masks).sum((1, 2, 3)), (predicted + masks).sum((1, 2, 3))
        iou = (intersection + 1) / (total - intersection + 1)
        expected += weight * (F.binary_cross_entropy(predicted, masks) + 1 - iou.mean())
    torch.testing.assert_close(Objective(network, preset.training)(batch), expected)


@pytest.mark.parametrize(
    ("name", "model", "expected_message"),
    [
        ("multicos-dolp-depth", {"modality": "depth"}, "must differ from depth"),
        ("dafnet-ckler", {"aux_encoder": False}, "needs an aux_encoder"),
        ("bfser-paper", {"segmentor": {"kind": "custom", "name": "Net"}}, "remove encoder"),
    ],
)
def test_invalid_combination_is_rejected(name, model, expected_message):
    with pytest.raises(CosError, match=expected_message):
        load_preset(name, {"model": model})
