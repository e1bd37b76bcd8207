"""Verification of a candidate pair: an affine fit of the keypoints, then a correlation of the pixels."""

from dataclasses import dataclass

import cv2
import numpy as np

from cos_cli.datasets.duplicates.features import ImageFeatures

_RATIO_TEST_THRESHOLD = 0.85  # maximum ratio of the nearest to the second-nearest code distance
_REPROJECTION_THRESHOLD = 1.0  # in thumbnail pixels
_MIN_INLIERS = 6
_CONFIDENT_INLIERS = 20  # from this count, a lower pixel agreement is accepted
_BORDER_FRACTION = 0.15  # of the height, ignored at the top and bottom, where cameras print dates and logos


@dataclass(frozen=True)
class Similarity:
    identical: bool = False
    mirrored: bool = False
    inlier_count: int = 0
    overlap: tuple[float, float] = (1.0, 1.0)  # the fraction of each image that the other image covers
    agreement: float = 1.0  # the fraction of textured pixels in the overlap that correlate
    # For each image, the four corners of the other image as (x, y), normalized to [0, 1].
    corners: tuple[list[list[float]], ...] = ()

    def format_description(self) -> str:
        """Return the value of the `likeness` key in the check JSON."""
        if self.identical:
            return "identical"
        if self.agreement < 0.85:
            category = "same scene"
        else:
            category = "same picture" if min(self.overlap) > 0.95 else "cropped or shifted"
        return category + (", mirrored" if self.mirrored else "")


def compare_keypoints(first: ImageFeatures, second: ImageFeatures) -> Similarity | None:
    """Return the similarity if an affine transform aligns `first` with `second`, or else None."""
    if first.digest == second.digest:
        return Similarity(identical=True)
    for transform, inlier_count in _estimate_transforms(first, second):
        overlap, agreement = _compute_agreement(first.thumbnail, second.thumbnail, transform)
        if max(overlap) >= 0.3 and agreement >= (0.3 if inlier_count >= _CONFIDENT_INLIERS else 0.6):
            mirrored = bool(np.linalg.det(transform[:, :2]) < 0)
            corners = (
                _project_corners(second, first, cv2.invertAffineTransform(transform)),
                _project_corners(first, second, transform),
            )
            return Similarity(False, mirrored, inlier_count, overlap, agreement, corners)
    return None


def compare_thumbnails(first: ImageFeatures, second: ImageFeatures) -> Similarity | None:
    """Return the similarity if `second` is a resized, optionally mirrored `first`. Needs no keypoints."""
    (first_height, first_width), (second_height, second_width) = first.thumbnail.shape, second.thumbnail.shape
    scale_x, scale_y = second_width / first_width, second_height / first_height
    for sign, offset_x in ((1, (scale_x - 1) / 2), (-1, second_width - (scale_x + 1) / 2)):
        transform = np.array([[sign * scale_x, 0, offset_x], [0, scale_y, (scale_y - 1) / 2]])
        overlap, agreement = _compute_agreement(first.thumbnail, second.thumbnail, transform)
        if agreement >= 0.9:
            return Similarity(False, sign < 0, 0, overlap, agreement)
    return None


def _project_corners(
    source: ImageFeatures, target: ImageFeatures, transform: np.ndarray
) -> list[list[float]]:
    """Return the corners of `source` in the normalized coordinates of `target`."""
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * source.thumbnail.shape[::-1] - 0.5
    return ((corners @ transform[:, :2].T + transform[:, 2] + 0.5) / target.thumbnail.shape[::-1]).tolist()


def _estimate_transforms(first: ImageFeatures, second: ImageFeatures) -> list[tuple[np.ndarray, int]]:
    """Return plausible (2, 3) transforms from `first` to `second` with their inlier counts, best first."""
    if min(len(first.codes), len(second.codes)) < _MIN_INLIERS:
        return []
    first_bits, second_bits = (
        np.unpackbits(features.codes.view(np.uint8), axis=1) - np.float32(0.5) for features in (first, second)
    )
    symmetric = first_bits[:, :128] @ second_bits[:, :128].T
    antisymmetric = first_bits[:, 128:] @ second_bits[:, 128:].T
    estimates = []
    for dot_products in (symmetric + antisymmetric, symmetric - antisymmetric):
        rows, columns = _find_mutual_matches(128 - 2 * dot_products)
        if len(rows) < _MIN_INLIERS:
            continue
        source, target = first.points[rows].astype(np.float32), second.points[columns].astype(np.float32)
        transform, inliers = cv2.estimateAffine2D(
            source, target, ransacReprojThreshold=_REPROJECTION_THRESHOLD, maxIters=300
        )
        if transform is None or not np.isfinite(transform).all():
            continue
        max_scale, min_scale = np.linalg.svd(transform[:, :2], compute_uv=False)
        # SIFT emits a keypoint per dominant orientation. Count each location once.
        inlier_count = len(set(map(tuple, target[inliers.ravel() > 0].tolist())))
        if inlier_count >= _MIN_INLIERS and 0.2 < min_scale <= max_scale < min(5, 2.5 * min_scale):
            estimates.append((transform, inlier_count))
    return sorted(estimates, key=lambda estimate: -estimate[1])


def _find_mutual_matches(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the mutual nearest neighbors that pass the ratio test.

    `distances`, shape (N, M), is modified in place.
    """
    rows, columns = np.arange(len(distances)), distances.argmin(axis=1)
    nearest = distances[rows, columns]
    is_mutual = nearest <= distances.min(axis=0)[columns]
    distances[rows, columns] = np.inf
    is_match = is_mutual & (nearest < _RATIO_TEST_THRESHOLD * distances.min(axis=1))
    return rows[is_match], columns[is_match]


def _compute_agreement(
    first: np.ndarray, second: np.ndarray, transform: np.ndarray
) -> tuple[tuple[float, float], float]:
    """Return `Similarity.overlap` and `Similarity.agreement` for two (H, W) thumbnails.

    This rejects pairs whose only common content is a watermark or a timestamp: their keypoints align
    under `transform`, but the surrounding pixels do not correlate.
    """
    area_ratio = abs(np.linalg.det(transform[:, :2]))
    if area_ratio < 0.999:  # Compare at the lower resolution.
        overlap, agreement = _compute_agreement(second, first, cv2.invertAffineTransform(transform))
        return (overlap[1], overlap[0]), agreement
    size, flags = (first.shape[1], first.shape[0]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    reference = cv2.GaussianBlur(first.astype(np.float32), (0, 0), 0.7)
    warped = cv2.GaussianBlur(second.astype(np.float32), (0, 0), 0.6 * area_ratio**0.5)
    warped = cv2.warpAffine(warped, transform, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    valid = cv2.warpAffine(np.ones(second.shape, np.float32), transform, size, flags=flags) > 0.5
    overlap = float(valid.mean()), min(1.0, float(valid.sum() * area_ratio / second.size))
    border = round(_BORDER_FRACTION * len(first))
    valid[:border] = valid[len(first) - border :] = False
    reference, warped = (image - cv2.blur(image, (5, 5)) for image in (reference, warped))
    covariance, reference_variance, warped_variance = (
        cv2.blur(values * valid, (7, 7))[valid] for values in (reference * warped, reference**2, warped**2)
    )
    is_textured = np.maximum(reference_variance, warped_variance) > 0.05
    is_correlated = covariance > 0.6 * np.sqrt(np.abs(reference_variance * warped_variance))
    return overlap, float(is_correlated[is_textured].mean()) if is_textured.sum() > 0.05 * first.size else 0.0
