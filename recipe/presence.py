"""Refit and calibrate the presence head of a segmentor on cached features. Its masks do not change.

    python recipe/presence.py DATA WEIGHTS OUTPUT

DATA contains the groups of `TRAINING_GROUPS` and `val`, each with an images/ directory.
"""

import random
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from msgspec.structs import replace
from split import TEST_SCENE_DUPLICATE
from torch import Tensor, nn
from torch.nn import functional as F

from cos_cli import Segmenter
from cos_cli.images.reading import read_image
from cos_cli.models.heads import PresenceHead
from cos_cli.predictors.preprocessing import View
from cos_cli.training.calibration import fit_calibration
from cos_cli.weights.card import ScoreCalibration
from cos_cli.weights.file import read_card, read_tensors, write_weights

# By group: whether its images contain an animal, and how many are sampled.
TRAINING_GROUPS = {
    "camo": (True, 90),
    "cod10k": (True, 245),
    "wild": (True, 223),
    "camtrap": (True, 278),
    "camtrap_empty": (False, 221),
    "negatives": (False, 551),
}
# Every Nth image of these groups is held out for calibration.
HOLDOUT_INTERVALS = {"negatives": 34, "camtrap_empty": 10, "camtrap": 10}
UNVERIFIED_PREFIX = "animl"  # camera-trap frames whose source has no labels
TRAINING_INPUT_SIZE = 320  # the features are pooled, so the head transfers to other input sizes
# Longer training lowers the recall on the camouflaged validation images.
STEP_COUNT, LEARNING_RATE, WEIGHT_DECAY = 100, 1e-3, 1.0


class CachedFeatures(NamedTuple):
    descriptors: Tensor  # (N, 3 * embed_dim), the input of `PresenceHead.classify`
    mask_statistics: Tensor  # (N, 2), the input of `PresenceHead.from_mask`
    labels: Tensor  # (N,), 1 if an animal is present


def extract_features(segmenter: Segmenter, labels: dict[Path, bool], input_size: int) -> CachedFeatures:
    head, inputs = segmenter.backend.network.presence, []
    hooks = [
        module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0].float().cpu()))
        for module in (head.classify, head.from_mask)
    ]
    for path in labels:
        view = View(read_image(path, input_size).pixels, None)
        with segmenter.backend.run_batch():
            segmenter.run_network(segmenter.preprocess([view], input_size))
    for hook in hooks:
        hook.remove()
    return CachedFeatures(
        torch.cat(inputs[::2]), torch.cat(inputs[1::2]), torch.tensor([*labels.values()]).float()
    )


def compute_logits(head: PresenceHead, features: CachedFeatures) -> Tensor:
    return (head.classify(features.descriptors) + 4 * head.from_mask(features.mask_statistics))[:, 0]


def fit_head(head: PresenceHead, features: CachedFeatures) -> None:
    torch.manual_seed(0)
    optimizer = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    head.train()
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        # Smoothed, because some image-level labels are wrong.
        F.binary_cross_entropy_with_logits(
            compute_logits(head, features), 0.02 + 0.96 * features.labels
        ).backward()
        optimizer.step()
    head.eval()


def refit_weights(weights: Path, output: Path, training: CachedFeatures, validation: CachedFeatures) -> None:
    tensors, head = read_tensors(weights, copy=True)[0], PresenceHead(training.descriptors.shape[1] // 3)
    wrapper = nn.ModuleDict({"presence": head})
    wrapper.load_state_dict({name: tensors[name] for name in wrapper.state_dict()})
    fit_head(head, training)
    logits = compute_logits(head, validation).detach().double().numpy()
    calibration = fit_calibration(logits, validation.labels.double().numpy(), ScoreCalibration())
    write_weights(
        output, tensors | wrapper.state_dict(), replace(read_card(weights), calibration=calibration)
    )


def main(data: Path, weights: Path, output: Path) -> None:
    rng, training = random.Random(0), {}
    validation = {path: True for path in (data / "val/images").iterdir() if path.stem != TEST_SCENE_DUPLICATE}
    for group, (is_present, count) in TRAINING_GROUPS.items():
        paths = sorted((data / group / "images").iterdir())
        holdout = set(paths[:: HOLDOUT_INTERVALS[group]] if group in HOLDOUT_INTERVALS else ())
        paths = [path for path in paths if not path.name.startswith(UNVERIFIED_PREFIX)]
        validation |= {path: is_present for path in paths if path in holdout}
        candidates = [path for path in paths if path not in holdout]
        training |= dict.fromkeys(rng.sample(candidates, min(count, len(candidates))), is_present)
    segmenter = Segmenter(weights=weights, precision="fp32")
    training_features = extract_features(segmenter, training, TRAINING_INPUT_SIZE)
    refit_weights(
        weights, output, training_features, extract_features(segmenter, validation, segmenter.input_size)
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
