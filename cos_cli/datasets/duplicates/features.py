"""Per-image features for duplicate detection: keypoints and a thumbnail, about 13 kB in total.

A code is 256 bits, the signs of random projections of a descriptor. Mirroring the image preserves the
first 128 bits and inverts the rest, so a single code matches both the image and its mirror image.
"""

import functools
import hashlib
from dataclasses import dataclass

import cv2
import numpy as np

from cos_cli.images.reading import DecodedImage

MIN_DECODE_SIZE = 224  # `min_decode_size` for `read_image`
CODE_BITS = 256
THUMBNAIL_SCALE = 0.25
_WORKING_AREA = 256 * 192
_MAX_KEYPOINTS = 300

# Permutations that mirror a 128-element descriptor. A SIFT descriptor has 4 x 4 cells of 8 orientation
# bins, aligned with the keypoint's orientation. The global descriptor is the image in 8 x 16 cells.
_SIFT_MIRROR = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8) % 8].ravel()
_GLOBAL_MIRROR = np.arange(128).reshape(8, 16)[:, ::-1].ravel()


@dataclass(frozen=True)
class ImageFeatures:
    digest: bytes  # SHA-256 of the size and the decoded pixels
    size: tuple[int, int]  # (width, height) at full resolution
    points: np.ndarray  # (N, 2) float16, keypoint x and y in thumbnail pixels
    angles: np.ndarray  # (N,) uint8, keypoint orientation in units of 360/256 degrees
    codes: np.ndarray  # (N, 4) uint64, a code per keypoint
    global_code: np.ndarray  # (1, 4) uint64, for images with too little texture for keypoints
    thumbnail: np.ndarray  # (H, W) uint8 grayscale, about 48 x 64


def extract_features(image: DecodedImage) -> ImageFeatures:
    """Compute the features of `image` after resizing it to about `_WORKING_AREA` pixels."""
    gray = cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY)
    scale = (_WORKING_AREA / gray.size) ** 0.5
    width, height = (4 * max(2, round(length * scale / 4)) for length in gray.shape[::-1])
    gray = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    # Without normalization, underwater and night images have too little contrast for the detector.
    normalized = cv2.normalize(gray, gray.copy(), 0, 255, cv2.NORM_MINMAX)
    keypoints, descriptors = _detect_keypoints(normalized, _MAX_KEYPOINTS)
    points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
    cells = cv2.resize(gray.astype(np.float32), (16, 8), interpolation=cv2.INTER_AREA)
    return ImageFeatures(
        digest=hashlib.sha256(repr(image.size).encode() + image.pixels.tobytes()).digest(),
        size=image.size,
        points=((points + 0.25) * THUMBNAIL_SCALE - 0.5).astype(np.float16),
        angles=np.array([int(keypoint.angle * 256 / 360) % 256 for keypoint in keypoints], np.uint8),
        codes=_encode_descriptors(descriptors - _compute_mean_descriptor(), _SIFT_MIRROR),
        global_code=_encode_descriptors((cells - cv2.blur(cells, (5, 3))).reshape(1, 128), _GLOBAL_MIRROR),
        thumbnail=cv2.resize(gray, (width // 4, height // 4), interpolation=cv2.INTER_AREA),
    )


def _detect_keypoints(gray: np.ndarray, limit: int) -> tuple[list[cv2.KeyPoint], np.ndarray]:
    """Return at most `limit` keypoints of `gray` and their RootSIFT descriptors, (N, 128) float32."""
    keypoints, descriptors = cv2.SIFT.create(limit, contrastThreshold=0.015).detectAndCompute(gray, None)
    if not keypoints:
        return [], np.zeros((0, 128), np.float32)
    descriptors = descriptors[:limit]  # The detector exceeds `limit` when responses tie.
    return list(keypoints[:limit]), np.sqrt(descriptors / descriptors.sum(1, keepdims=True).clip(1))


@functools.cache
def _compute_mean_descriptor() -> np.ndarray:
    """Return the (128,) mean descriptor of multiscale noise. Subtracting it balances each code bit."""
    generator = np.random.default_rng(0)
    octaves = [generator.standard_normal((size, size), np.float32) for size in (8, 16, 32, 64, 128)]
    noise = np.sum([cv2.resize(octave, (256, 256), interpolation=cv2.INTER_CUBIC) for octave in octaves], 0)
    mean = _detect_keypoints((noise * 20 + 128).clip(0, 255).astype(np.uint8), 1000)[1].mean(0)
    return (mean + mean[_SIFT_MIRROR]) / 2


@functools.cache
def _build_projection() -> np.ndarray:
    """Return a seeded random orthogonal matrix, (128, 128) float32."""
    return np.linalg.qr(np.random.default_rng(0).standard_normal((128, 128)))[0].astype(np.float32)


def _encode_descriptors(descriptors: np.ndarray, mirror_permutation: np.ndarray) -> np.ndarray:
    """Convert (N, 128) float32 `descriptors` to (N, 4) uint64 codes."""
    mirrored = descriptors[:, mirror_permutation]
    halves = [(descriptors + sign * mirrored) @ _build_projection() for sign in (1, -1)]
    return np.packbits(np.hstack(halves) > 0, axis=1).view(np.uint64)
