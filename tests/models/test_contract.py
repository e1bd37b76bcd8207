"""Contract tests for every preset and ablation."""

import pytest
import torch

from cos_cli.models.presets import list_preset_names, load_preset
from cos_cli.predictors.optimization import optimize_for_inference
from cos_cli.training.objective import Objective
from cos_cli.training.optimizer import build_optimizer
from cos_cli.weights.card import ModelCard
from cos_cli.weights.file import write_weights
from cos_cli.weights.loading import build_network, load_network
from tests.tiny import make_tiny_preset

BUNDLED_PRESETS = ("multicos", "bfser", "dafnet", "lite")
# They recombine the paper presets' modules, and test_variants.py trains them with a small backbone.
VARIANT_PRESETS = (
    "bfser-convnext",
    "dafnet-ckler",
    "multicos-depth-dolp",
    "multicos-dolp-depth",
    "pvt-ckler",
    "pvt-plain",
)
ABLATIONS = [
    *(("multicos", {"segmentor": {key: False}}) for key in ("lsfm", "ffm", "ssfm", "ssm", "cssm", "gate")),
    *(("multicos", {"ckler": {key: False}}) for key in ("inject_knowledge", "use_translation")),
    *((name, {"aux_encoder": False, "depth_head": False}) for name in ("bfser", "dafnet")),
    *(
        ("dafnet", {"segmentor": {key: False}})
        for key in (
            "dcf",
            "cross_attention",
            "fusion_branch",
            "vit",
            "rmfe",
            "fad",
            "eca",
            "fam",
            "rgb_merge",
        )
    ),
    *(("dafnet", {"segmentor": {"daw": daw}}) for daw in ("none", "stage1", "stage2", "stage3")),
]


def make_random_batch(model, batch_size=2, size=64):
    masks = torch.zeros(batch_size, size, size, dtype=torch.uint8)
    masks[..., 10:40, 20:50] = 255
    images = torch.randint(256, (batch_size + 1, size, size, 3), dtype=torch.uint8)
    batch = {"images": images[1:], "masks": masks, "has_mask": torch.ones(batch_size, dtype=torch.bool)}
    if model.segmentor and model.ckler:
        batch |= {"paired_images": images[:1], "paired_maps": torch.rand(1, size, size)}
    if model.takes_aux or not model.segmentor:
        batch[model.modality] = torch.rand(batch_size, size, size)
    return batch


def get_network_inputs(network, batch, indices=slice(None)):
    maps = batch.get(network.config.modality)
    return batch["images"][indices].permute(0, 3, 1, 2) / 255, None if maps is None else maps[indices, None]


def predict_flattened(network, batch, indices=slice(None)):
    images, aux = get_network_inputs(network, batch, indices)
    with torch.no_grad():
        if not network.config.segmentor:
            return network.estimate(images).flatten(1)
        output = network(images, aux)
    return torch.cat([output.masks[0].flatten(1), output.presence[:, None]], 1)


def run_training_step(network, preset, batch):
    objective = Objective(network, preset.training).train()
    optimizer = build_optimizer(network, preset.training)
    loss = objective(batch)
    loss.backward()
    trainable = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
    assert loss.isfinite()
    assert [
        name
        for name, parameter in trainable.items()
        if parameter.grad is None or not parameter.grad.isfinite().all()
    ] == []
    optimizer.set_lr_multiplier(1)
    optimizer.step()
    return trainable


@pytest.mark.parametrize(
    "name", sorted(set(list_preset_names()) - {"multicos-base", "multicos-large", *VARIANT_PRESETS})
)
def test_preset_trains_saves_and_reloads(name, tmp_path):
    torch.manual_seed(0)
    preset = make_tiny_preset(name, tmp_path) if name in BUNDLED_PRESETS else load_preset(name)
    network, batch = build_network(preset.model, pretrained=False), make_random_batch(preset.model)
    initial_prediction = predict_flattened(network.eval(), batch)
    run_training_step(network, preset, batch)
    network.zero_grad()

    if preset.model.segmentor:
        with torch.no_grad():
            output = network(*get_network_inputs(network, batch))
        expected_sizes = ([8, 4, 2], []) if "dafnet" in name else ([16, 8, 4, 2, 2], [32, 16, 8, 4])
        for maps, expected in zip((output.masks, output.edges), expected_sizes, strict=True):
            assert [logits.shape for logits in maps] == [(2, 1, size, size) for size in expected]
        assert output.presence.shape == (2,)

    batch_prediction = predict_flattened(network.eval(), batch)
    assert not torch.equal(batch_prediction, initial_prediction)
    tolerance = {"rtol": 0, "atol": 1e-3 * float(batch_prediction.abs().max())}
    torch.testing.assert_close(
        predict_flattened(network, batch, slice(1, 2)), batch_prediction[1:], **tolerance
    )

    write_weights(
        tmp_path / "weights.safetensors", network.state_dict(), ModelCard(preset=name, model=preset.model)
    )
    loaded = load_network(tmp_path / "weights.safetensors").network
    (tmp_path / "weights.safetensors").unlink()
    assert torch.equal(predict_flattened(loaded, batch), batch_prediction)
    optimize_for_inference(loaded)
    torch.testing.assert_close(predict_flattened(loaded, batch), batch_prediction, **tolerance)


@pytest.mark.parametrize(("name", "model"), ABLATIONS, ids=str)
def test_ablation_changes_output_and_has_no_unused_parameter(name, model, tmp_path):
    def build_and_predict(overrides):
        torch.manual_seed(0)
        preset = make_tiny_preset(name, tmp_path, {"model": overrides})
        batch = make_random_batch(preset.model)
        network = build_network(preset.model)
        return preset, network, batch, predict_flattened(network.eval(), batch)

    preset, network, batch, ablated = build_and_predict(model)
    assert not torch.equal(ablated, build_and_predict({})[-1])
    run_training_step(network, preset, batch)


def test_every_multicos_module_affects_the_mask(tmp_path):
    """The gradient of the final mask alone reaches every module but the heads of the auxiliary losses."""
    torch.manual_seed(0)
    network = build_network(make_tiny_preset("multicos", tmp_path).model)
    network(torch.rand(4, 3, 64, 64)).masks[0].square().sum().backward()
    names_with_gradient = {
        name
        for name, parameter in network.named_parameters()
        if parameter.grad is not None and parameter.grad.any()
    }
    module_names = [
        "dino",
        "pyramid",
        "ckler.head",
        "ckler.down",
        "segmentor.coarse",
        "segmentor.stream.inject",
    ]
    module_names += [f"segmentor.stream.feed_back.{level}" for level in range(3)]
    for level in range(4):
        module_names += [
            f"segmentor.stream.fuse.{level}",
            f"segmentor.decoder.{level}",
            f"segmentor.fuse.{level}.gate",
        ]
        module_names += [
            f"segmentor.fuse.{level}.{block}.scan"
            for block in ("rgb", "aux", "joint", "rgb_cross", "aux_cross")
        ]
    assert [
        prefix
        for prefix in module_names
        if not any(name.startswith(f"{prefix}.") for name in names_with_gradient)
    ] == []


def test_paper_preset_matches_published_parameter_counts():
    with torch.device("meta"):
        network = build_network(load_preset("multicos-paper").model, pretrained=False)
    bfser = network.segmentor

    def count_parameters(*modules):
        return sum(parameter.numel() for module in modules for parameter in module.parameters())

    assert count_parameters(bfser.stream.fuse) == 1_160_192
    assert count_parameters(bfser.stream.feed_back) == 1_601_536
    assert count_parameters(bfser.fuse, bfser.project_rgb, bfser.project_aux) == 7_538_752
    assert count_parameters(bfser.coarse) == 5_542_275
    assert count_parameters(bfser.stream.inject) == 3_411_968
    assert count_parameters(bfser.fuse[0].rgb.scan) == 47_616
    assert round(count_parameters(network.backbone) / 1e6, 2) == 24.85
