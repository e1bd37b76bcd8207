"""timm backbones, user-defined modules and the MultiCOS variants, from training to inference and export."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from cos_cli import CosError, InfraredEstimator, Segmenter
from cos_cli.images.reading import read_image
from cos_cli.predictors.onnx_export import export_onnx
from cos_cli.predictors.preprocessing import collate_images
from cos_cli.training.train import train
from cos_cli.weights.file import read_card, read_tensors
from tests.training.synthetic_data import write_dataset

EXAMPLE_PRESET = Path(__file__).parents[2] / "examples" / "custom_model.toml"
TINY_CONVNEXT = {"name": "test_convnext", "pretrained": False}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """Training and validation sets with dolp maps, and a set of depth pairs."""
    directory = tmp_path_factory.mktemp("datasets")
    return {
        name: write_dataset(directory / name, 4, seed, modality, visible_in_rgb=True)
        for seed, (name, modality) in enumerate((("train", "dolp"), ("val", "dolp"), ("pairs", "depth")))
    }


def train_two_steps(datasets, output_directory, model=None, **options):
    overrides = {
        "model": {"sides": {"fast": 64, "standard": 64, "best": 96}, **(model or {})},
        "training": {"sides": [64], "batch": 2, "micro_batch": 2, "pairs": 1, "epochs": 1},
    }
    options |= {"val": [datasets["val"]], "device": "cpu", "precision": "fp32", "overrides": overrides}
    return train([datasets["train"]], output_directory, **options)


@pytest.mark.parametrize(
    ("preset", "model"),
    [
        (
            "bfser-convnext",
            {"encoder": TINY_CONVNEXT, "aux_encoder": False}
            | {"segmentor": {"widths": [8, 8, 8, 8], "decoder": "plain"}},
        ),
        (EXAMPLE_PRESET, {"segmentor": {"options": {"width": 4}}}),
    ],
    ids=["convnext", "user-defined"],
)
def test_model_trains_segments_and_exports(preset, model, datasets, tmp_path):
    weights = train_two_steps(datasets, tmp_path / "run", model, preset=preset)
    image = read_image(datasets["val"] / "images" / "0.png").pixels
    expected = Segmenter(weights=weights, device="cpu", precision="fp32")(image)
    assert expected.mask.shape == (64, 64) and np.ptp(expected.logits) > 0
    assert Segmenter(weights=weights, device="cpu", quality="best")(image).mask.shape == (64, 64)

    export_onnx(tmp_path / "model.onnx", weights=weights)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    logits, score = session.run(None, {"photo": collate_images([image]).numpy()})
    np.testing.assert_allclose(logits[0, 0], expected.logits, atol=1e-3)
    assert score[0] == pytest.approx(expected.score, abs=1e-4)


def test_three_modalities_train_with_supplied_and_estimated_maps(datasets, tmp_path):
    model = {
        "modality": "dolp",
        "segmentor": {"aux": True, "options": {"width": 4, "aux_channels": 2}},
        "ckler": {"modality": "depth", "widths": [4, 4, 4, 4], "inject_knowledge": False},
    }
    with pytest.raises(CosError, match="depth maps to --pairs"):
        train_two_steps(datasets, tmp_path / "run", model, preset=EXAMPLE_PRESET)
    weights = train_two_steps(
        datasets, tmp_path / "run", model, preset=EXAMPLE_PRESET, pairs=datasets["pairs"]
    )
    assert read_card(weights).modality_source == "files, with depth from its own CKLer"

    image, dolp = (datasets["val"] / name / "0.png" for name in ("images", "dolp"))
    segmenter = Segmenter(weights=weights, device="cpu")
    assert segmenter.description.endswith("supplied dolp maps and estimated depth")
    assert not np.array_equal(segmenter(image, dolp).logits, segmenter(image, dolp, far_bright=True).logits)
    with pytest.raises(CosError, match="require a dolp map"):
        segmenter(image)
    with pytest.raises(CosError, match="choose from dolp"):
        Segmenter(weights=weights, aux_modality="depth")
    assert InfraredEstimator(weights, "cpu").modality == "depth"

    # Fine-tuning without pairs freezes CKLer and trains the segmentor.
    tuned_weights = train_two_steps(datasets, tmp_path / "tuned", init=[weights])
    initial, tuned = (read_tensors(path)[0] for path in (weights, tuned_weights))
    changed = {name.split(".")[0] for name in initial if not torch.equal(initial[name], tuned[name])}
    assert changed == {"segmentor", "presence"}
