"""Conversion of an instance's mask to a polygon."""

import cv2
import numpy as np

from cos_cli.results.segmentation import Instance

_MAX_TOLERANCE_PIXELS = 1.0
_RELATIVE_TOLERANCE = 0.05  # times area / perimeter, so that small and thin objects keep their shape


def trace_polygon(instance: Instance) -> np.ndarray:
    """Return the outline of `instance` as (x, y) pixel corners in the image, shape (N, 2), with N >= 3.

    COCO and YOLO have no syntax for holes, so a zero-width channel joins each hole to the outline.
    """
    # OpenCV traces pixel centers. At twice the resolution, each center rounds to a pixel corner.
    upsampled = instance.region.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour + 1) // 2 for contour in contours]
    perimeter = sum(cv2.arcLength(ring, closed=True) for ring in rings)
    tolerance = min(_MAX_TOLERANCE_PIXELS, _RELATIVE_TOLERANCE * int(instance.region.sum()) / perimeter)
    rings = [cv2.approxPolyDP(ring, tolerance, closed=True)[:, 0] for ring in rings]
    outline = rings.pop(int(np.argmin(hierarchy[0, :, 3])))  # The outer contour has the parent index -1.
    holes = [ring for ring in rings if len(ring) >= 3]
    anchors = [int(np.linalg.norm(outline - hole[0], axis=1).argmin()) for hole in holes]
    parts, start_index = [], 0
    for anchor_index, hole in sorted(zip(anchors, holes, strict=True), key=lambda pair: pair[0]):
        parts += [outline[start_index : anchor_index + 1], hole, hole[:1]]
        start_index = anchor_index
    return np.concatenate([*parts, outline[start_index:]]) + instance.box[:2]
