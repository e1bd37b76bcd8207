"""Test-time augmentation for `--quality best`: two scales with a flip, then a crop of each candidate."""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np

from cos_cli.models.config import InputSizes
from cos_cli.predictors.postprocessing import RawPrediction
from cos_cli.predictors.preprocessing import View

MAX_CANDIDATES = 3
CANDIDATE_LOGIT = -2.0
BOX_MARGIN = 0.35  # padding on each edge, relative to the longer edge of the candidate
MIN_BOX_EXTENT = 0.3  # relative to the image; a smaller crop lacks the context that the model requires
MAX_BOX_AREA = 0.7  # relative to the image; a larger crop adds no resolution
CROP_WEIGHT = 0.75

NormalizedBox = tuple[float, float, float, float]  # x0, y0, x1, y1 in [0, 1]
PredictFunction = Callable[[Sequence[View], int], list[RawPrediction]]  # (views, input_size)


def predict_with_tta(predict_views: PredictFunction, view: View, input_sizes: InputSizes) -> RawPrediction:
    """Merge the outputs of `predict_views` on augmented copies of `view`.

    Returns:
        Mask logits of shape (input_sizes.best, input_sizes.best), and the presence logit of the unaugmented
        view at `input_sizes.standard`, which is the size used for score calibration.
    """
    predict_view, output_size = partial(_predict_view, predict_views), (input_sizes.best, input_sizes.best)
    standard_logits, presence_logit = predict_view(view, input_sizes.standard, output_size)
    logits = (standard_logits + predict_view(view, input_sizes.best, output_size, flipped=True).logits) / 2
    for box in _propose_regions(logits):
        region = _crop_region(logits, box)
        height, width = region.shape
        crop = view.apply_transform(partial(_crop_region, box=box))
        crop_logits = [
            predict_view(crop, input_sizes.standard, (width, height), flipped).logits
            for flipped in (False, True)
        ]
        weights = np.outer(
            _compute_blend_weights(height, *box[1::2]), _compute_blend_weights(width, *box[::2])
        )
        region += CROP_WEIGHT * weights * (np.mean(crop_logits, axis=0) - region)
    return RawPrediction(logits, presence_logit)


def _predict_view(
    predict_views: PredictFunction,
    view: View,
    input_size: int,
    output_size: tuple[int, int],
    flipped: bool = False,
) -> RawPrediction:
    """Predict `view`, mirrored if `flipped`. Return unmirrored logits of `output_size` (w, h)."""
    if flipped:
        view = view.apply_transform(lambda array: cv2.flip(array, 1))
    ((logits, presence_logit),) = predict_views([view], input_size)
    return RawPrediction(cv2.resize(cv2.flip(logits, 1) if flipped else logits, output_size), presence_logit)


def _crop_region(array: np.ndarray, box: NormalizedBox) -> np.ndarray:
    """Return the slice of `array` (H, W[, C]) inside `box`. It is at least 1 x 1 and shares memory."""
    height, width = array.shape[:2]
    left, top = min(round(box[0] * width), width - 1), min(round(box[1] * height), height - 1)
    return array[top : max(round(box[3] * height), top + 1), left : max(round(box[2] * width), left + 1)]


def _propose_regions(logits: np.ndarray) -> list[NormalizedBox]:
    """Return padded boxes for the `MAX_CANDIDATES` largest foreground components of `logits` (S, S).

    A component inside an earlier box is skipped, as is a box with an area above `MAX_BOX_AREA`.
    """
    foreground = (logits > min(0.0, float(logits.max())) + CANDIDATE_LOGIT).astype(np.uint8)
    components = cv2.connectedComponentsWithStats(foreground)[2][1:]
    boxes: list[NormalizedBox] = []
    for component in components[np.argsort(-components[:, cv2.CC_STAT_AREA], kind="stable")[:MAX_CANDIDATES]]:
        corner, size = component[:2] / len(logits), component[2:4] / len(logits)
        if any((corner >= box[:2]).all() and (corner + size <= box[2:]).all() for box in boxes):
            continue
        extent = np.clip(size + 2 * BOX_MARGIN * size.max(), MIN_BOX_EXTENT, 1)
        start = np.clip(corner + size / 2 - extent / 2, 0, 1 - extent)
        boxes.append((*start, *(start + extent)))
    return [(x0, y0, x1, y1) for x0, y0, x1, y1 in boxes if (x1 - x0) * (y1 - y0) <= MAX_BOX_AREA]


def _compute_blend_weights(length: int, start: float, end: float) -> np.ndarray:
    """Return `length` weights that ramp to 0 at `start` and `end`, unless these lie on the image border."""
    ramp = np.minimum((np.arange(length, dtype=np.float32) + 0.5) / (0.1 * length), 1)
    return (ramp if start > 1e-6 else 1) * (ramp[::-1] if end < 1 - 1e-6 else np.ones_like(ramp))
