"""Calibration of the presence score by Platt scaling."""

from collections.abc import Iterator

import numpy as np
import torch
from accelerate.utils import gather_object
from torch.nn import functional as F

from cos_cli.datasets.layouts import Sample
from cos_cli.training.augmentation import (
    FULL_IMAGE,
    TIGHT_CROP_FRACTIONS,
    TrainingSample,
    sample_background_region,
    sample_object_region,
)
from cos_cli.training.validation import Validator
from cos_cli.weights.card import ScoreCalibration

MAX_IMAGES_PER_SPLIT = 200


def _subsample_split(samples: list[Sample]) -> list[Sample]:
    return samples[:: 1 + len(samples) // MAX_IMAGES_PER_SPLIT]


def _iterate_crops(validator: Validator, samples: list[Sample]) -> Iterator[TrainingSample]:
    """Yield each full image and a background crop of it, and an object crop of every fourth image."""
    for index, sample in validator.load_shard(_subsample_split(samples)):
        rng = np.random.default_rng(index)
        regions = [FULL_IMAGE, sample_background_region(rng, sample.mask)]
        if index % 4 == 0 and sample.mask.any():
            regions.append(sample_object_region(rng, sample.mask, *TIGHT_CROP_FRACTIONS))
        yield from (sample.crop_and_resize(region, validator.input_size) for region in regions if region)


def calibrate_score(validator: Validator, prior: ScoreCalibration) -> ScoreCalibration:
    """Fit the calibration on the `val`, `val_empty` and `val_present` splits."""
    splits = validator.splits
    observations = [
        (logit, float(crop.mask.any()))
        for samples in (splits.val, splits.val_empty)
        for crop, _, logit in validator.predict_samples(_iterate_crops(validator, samples))
    ]
    positives = (sample for _, sample in validator.load_shard(_subsample_split(splits.val_present)))
    observations += [(logit, 1.0) for _, _, logit in validator.predict_samples(positives)]
    logits, labels = np.array(sorted(gather_object(observations))).T
    return fit_calibration(logits, labels, prior)


def fit_calibration(logits: np.ndarray, labels: np.ndarray, prior: ScoreCalibration) -> ScoreCalibration:
    """Fit Platt scaling with balanced class weights and an L2 penalty towards `prior`.

    Args:
        logits: Presence logits, (N,) float64.
        labels: 1 where an object is present and 0 elsewhere, (N,) float64.
        prior: Returned unchanged if `labels` has one class, or if the fitted scale is not positive.
    """
    if labels.min() == labels.max():
        return prior
    class_weights = torch.from_numpy(0.5 / np.where(labels, labels.mean(), 1 - labels.mean()))
    initial = torch.tensor([prior.scale, prior.shift], dtype=torch.float64)
    parameters = initial.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([parameters], max_iter=100, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        scaled_logits = parameters[0] * torch.from_numpy(logits) + parameters[1]
        entropy = F.binary_cross_entropy_with_logits(scaled_logits, torch.from_numpy(labels), class_weights)
        loss = entropy * len(labels) + (parameters - initial).square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    scale, shift = parameters.tolist()
    return ScoreCalibration(round(scale, 4), round(shift, 4), prior.threshold) if scale > 0 else prior
