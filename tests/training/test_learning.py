import csv

import numpy as np
import pytest
import torch

from cos_cli import CosError, InfraredEstimator, Segmenter
from cos_cli.images.encoding import write_png
from cos_cli.images.masks import read_mask
from cos_cli.images.reading import read_grayscale
from cos_cli.metrics.maps import compute_psnr
from cos_cli.training.train import train
from cos_cli.weights.file import read_card, read_tensors
from cos_cli.weights.loading import load_network
from tests.tiny import write_tiny_weights
from tests.training.synthetic_data import write_dataset, write_preset

MINIMAL_AUGMENTATION = {"object_free": 0.0, "close_ups": 0.0, "aux_damage": 0.0, "smallest_crop": 0.9}


@pytest.mark.parametrize(("name", "modality"), [("bfser", "dolp"), ("dafnet", "depth")])
def test_model_segments_an_object_visible_only_in_the_auxiliary_map(name, modality, tmp_path):
    dataset, test_set = (
        write_dataset(tmp_path / str(seed), count, seed, modality) for seed, count in ((0, 48), (1, 8))
    )
    training = {
        "epoch_samples": 240,
        "batch": 4,
        "learning_rate": 0.01,
        "average": 0.0,
        "augmentation": MINIMAL_AUGMENTATION,
    }
    preset = write_preset(tmp_path, name, {"modality": modality, "optional_modalities": []}, **training)
    segmenter = Segmenter(
        weights=train([dataset], tmp_path / "run", preset=preset, device="cpu"), threshold=0
    )

    def compute_mean_iou(blank_aux):
        scores = []
        for image_path in sorted((test_set / "images").iterdir()):
            aux, ground_truth = (
                read_grayscale(test_set / modality / image_path.name),
                read_mask(test_set / "masks" / image_path.name),
            )
            predicted = segmenter(image_path, aux * (not blank_aux)).mask > 127
            scores.append((predicted & ground_truth).sum() / (predicted | ground_truth).sum())
        return np.mean(scores)

    assert compute_mean_iou(blank_aux=False) > 0.7
    assert compute_mean_iou(blank_aux=True) < 0.25
    with pytest.raises(CosError, match=f"require a {modality} map"):
        segmenter(test_set / "images" / "0.png")


def test_ckler_trains_without_a_segmentor(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", 20, modality="dolp", visible_in_rgb=True)
    model = {"modality": "dolp", "ckler": {"widths": [8] * 4, "patch": 2}, "sides": {"standard": 64}}
    training = {"sides": [64], "epochs": 2, "epoch_samples": 120, "batch": 4, "learning_rate": 0.01}
    best_path = train(
        [dataset], tmp_path / "run", preset="ckler", overrides={"model": model, "training": training}
    )
    ground_truth = read_grayscale(dataset / "dolp" / "0.png") / 255
    estimate = InfraredEstimator(best_path)(dataset / "images" / "0.png")
    assert (
        compute_psnr(estimate, ground_truth)
        > compute_psnr(np.full_like(ground_truth, ground_truth.mean()), ground_truth) + 3
    )
    with (tmp_path / "run" / "log.csv").open() as log:
        rows = list(csv.DictReader(log))
    assert [row["epoch"] for row in rows] == ["1", "2"]
    assert read_card(best_path).scores["validation"]["psnr"] == pytest.approx(
        max(float(row["psnr"]) for row in rows), 1e-4
    )
    assert read_grayscale(tmp_path / "run" / "curves.png").std() > 0


@pytest.mark.parametrize(
    ("name", "frozen_prefix"), [("multicos", "ckler."), ("bfser", "depth_head."), ("dafnet", "dino.")]
)
def test_fine_tuning_needs_only_masks_and_freezes_the_aux_estimator(name, frozen_prefix, tmp_path):
    dataset, initial_path = (
        write_dataset(tmp_path / "dataset", 10, modality="other"),
        write_tiny_weights(tmp_path, name),
    )
    best_path = train(
        [dataset], tmp_path / "run", init=[initial_path], overrides={"training": {"epochs": 1, "sides": [64]}}
    )
    before, after = read_tensors(initial_path)[0], read_tensors(best_path)[0]
    changed = [key for key in before if not before[key].equal(after[key])]
    assert any(key.startswith("segmentor.") for key in changed)
    assert not any(key.startswith(frozen_prefix) for key in changed)
    assert read_card(best_path).training_data[-1] == "9 images from dataset"


def test_invalid_requests_are_rejected_before_anything_is_written(tmp_path):
    dataset, run = write_dataset(tmp_path / "dataset", 4, modality="other"), tmp_path / "run"
    initial_path, truncated_dataset = (
        write_tiny_weights(tmp_path),
        write_dataset(tmp_path / "truncated", 4, seed=1),
    )
    (truncated_dataset / "masks/3.png").write_bytes((truncated_dataset / "masks/3.png").read_bytes()[:60])
    for options, expected_message in [
        ({"preset": "multicos"}, "--pairs"),
        ({"preset": write_preset(tmp_path, "dafnet")}, "no depth/ directory"),
        ({"preset": "bfser-paper"}, "no depth/ directory"),
        ({"preset": "bfser", "pairs": dataset}, "--pairs is for"),
        ({"preset": "lite", "overrides": {"model": {"modality": "dolp"}}}, "learns only depth"),
        ({"init": [initial_path], "overrides": {"model": {"modality": "dolp"}}}, "dolp maps to --pairs"),
        ({"init": [initial_path], "val": [truncated_dataset]}, "3.png"),
        ({"init": [initial_path], "val": [dataset]}, "both the training and the validation set"),
        (
            {"preset": write_preset(tmp_path, "bfser"), "init": [tmp_path / "none.safetensors"]},
            "none.safetensors",
        ),
    ]:
        with pytest.raises(CosError, match=expected_message):
            train([dataset], run, **options)
    assert not run.exists()


def test_simulated_thermal_maps_train_an_optional_modality(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", 32)
    augmentation = MINIMAL_AUGMENTATION | {"simulated_infrared": 1.0}
    for path in (dataset / "depth").iterdir():
        write_png(path, np.zeros((64, 64), np.uint8))
    training = {"epoch_samples": 320, "batch": 4, "learning_rate": 0.01, "average": 0.0}
    preset = write_preset(tmp_path, "dafnet", augmentation=augmentation, **training)
    best_path = train([dataset], tmp_path / "run", preset=preset, device="cpu")
    assert read_card(best_path).model.modalities == ("depth", "infrared")

    mask = read_mask(dataset / "masks/0.png")
    image, thermal = torch.full((1, 3, 64, 64), 0.25), torch.from_numpy(mask).float()[None, None]
    with torch.no_grad():
        maps = {"depth": torch.zeros_like(thermal), "infrared": thermal}
        logits = load_network(best_path).network.segment_images(image, maps).masks[0]
    predicted = torch.nn.functional.interpolate(logits, 64, mode="bilinear")[0, 0].numpy() > 0
    assert (predicted & mask).sum() / (predicted | mask).sum() > 0.5
