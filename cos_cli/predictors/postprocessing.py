"""Conversion of raw network outputs to calibrated scores and final mask logits."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cos_cli.errors import CosError
from cos_cli.results.segmentation import Segmentation
from cos_cli.weights.card import ScoreCalibration

MIN_PEAK_LOGIT = 1.0  # high enough to remain positive after the mask is resized


class RawPrediction(NamedTuple):
    """The network's output for an image, on the host."""

    logits: np.ndarray  # (h, w) float32
    presence_logit: float


def postprocess_logits(
    logits: Tensor, presence_logits: Tensor, calibration: ScoreCalibration
) -> tuple[Tensor, Tensor]:
    """Calibrate the presence score, and offset each mask so that its peak is consistent with that score.

    The peak logit becomes at least `MIN_PEAK_LOGIT + min(0, calibrated presence logit)`. An image with a
    score of 0.5 or more therefore always has foreground pixels, and no result depends on the threshold.

    Args:
        logits: Mask logits, shape (B, 1, h, w).
        presence_logits: Shape (B,).
        calibration: The Platt scaling parameters of the weights.

    Returns:
        The final logits (B, 1, h, w) and the scores (B,) in [0, 1].
    """
    score_logits = calibration.scale * presence_logits + calibration.shift
    min_peaks = (score_logits.clamp_max(0) + MIN_PEAK_LOGIT).reshape(-1, 1, 1, 1)
    logit_offsets = (min_peaks - logits.amax((-2, -1), keepdim=True)).clamp_min(0)
    return logits + logit_offsets, score_logits.sigmoid()


def build_segmentation(
    prediction: RawPrediction, size: tuple[int, int], calibration: ScoreCalibration, threshold: float
) -> Segmentation:
    """Return the result for an image of `size` (width, height). A score >= `threshold` is a detection."""
    if not (math.isfinite(prediction.presence_logit) and np.isfinite(prediction.logits).all()):
        raise CosError("the model's output is not finite; try --precision fp32")
    logits, scores = postprocess_logits(
        torch.from_numpy(prediction.logits)[None, None],
        torch.tensor([prediction.presence_logit]),
        calibration,
    )
    score = round(scores.item(), 4)  # the precision of results.csv, so that `found` matches the saved score
    return Segmentation(logits[0, 0].numpy(), score, score >= threshold, size)
