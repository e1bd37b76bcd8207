"""PSNR, SSIM and RMSE between an estimated map and a measured map."""

import math

import cv2
import numpy as np

from cos_cli.errors import CosError

MAX_VALUE = 255
MAX_PSNR = 100.0  # Identical maps have an infinite PSNR, which would make a dataset's mean infinite.
SSIM_WINDOW_SIZE = 11
_SSIM_SIGMA = 1.5


def score_translation(estimate: np.ndarray, reference: np.ndarray) -> dict[str, float]:
    """Return `psnr`, `ssim` and `rmse` of `estimate` against `reference`, both (H, W) in [0, 255]."""
    estimate, reference = np.asarray(estimate, np.float64), np.asarray(reference, np.float64)
    if estimate.shape != reference.shape or estimate.ndim != 2 or min(estimate.shape) < SSIM_WINDOW_SIZE:
        raise CosError(
            f"estimate and reference must have the same shape (H, W), with H and W at least "
            f"{SSIM_WINDOW_SIZE}. Got {estimate.shape} and {reference.shape}."
        )
    rmse = math.sqrt(np.mean((estimate - reference) ** 2))
    psnr = min(20 * math.log10(MAX_VALUE / rmse), MAX_PSNR) if rmse else MAX_PSNR
    return {"psnr": psnr, "ssim": _compute_ssim(estimate, reference), "rmse": rmse}


def _compute_ssim(x: np.ndarray, y: np.ndarray) -> float:
    """Return the SSIM of Wang et al. (2004), averaged over the windows that lie inside the maps."""
    margin = SSIM_WINDOW_SIZE // 2
    mean_x, mean_y, mean_squares, mean_product = (
        cv2.GaussianBlur(values, (SSIM_WINDOW_SIZE,) * 2, _SSIM_SIGMA)[margin:-margin, margin:-margin]
        for values in (x, y, x * x + y * y, x * y)
    )
    c1, c2 = (0.01 * MAX_VALUE) ** 2, (0.03 * MAX_VALUE) ** 2
    squared_means = mean_x**2 + mean_y**2
    luminance = (2 * mean_x * mean_y + c1) / (squared_means + c1)
    contrast_structure = (2 * (mean_product - mean_x * mean_y) + c2) / (mean_squares - squared_means + c2)
    return float(np.mean(luminance * contrast_structure))
