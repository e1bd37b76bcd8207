"""Fake models with known outputs, and a script that runs the `cos` command with them.

The segmenter detects red regions. Environment variables inject faults:

- `MAX_BATCH_SIZE`: a larger batch raises an out-of-memory error. 0 fails every inference call.
- `BLOCK_AFTER`, `UNBLOCK_PATH`: after that many images, inference blocks until that file exists.
- `FALLBACK_NOTICE`: the depth estimator has fallen back to `lite`.
- `CSV_IS_LOCKED`: replacing results.csv raises PermissionError, as when a Windows program has it open.
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image

from cos_cli.errors import CosError
from cos_cli.results.segmentation import Segmentation

REJECTED_SIZE = (13, 13)


class FakeModel:
    min_decode_size, batch_size, workers = 64, 2, 2

    def __init__(self, model=None, weights=None, device="auto", **options):
        self.notice = os.environ.get("FALLBACK_NOTICE")
        self.name = model or ("lite" if self.notice else "midas")
        self.description = f"fake {self.name}"
        self.fingerprint = repr([self.name, weights, options])
        self.image_count = 0

    def preprocess(self, images):
        if len(images) > int(os.environ.get("MAX_BATCH_SIZE", 99)):
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
        self.image_count += len(images)
        if self.image_count > int(os.environ.get("BLOCK_AFTER", 10**9)):
            while not Path(os.environ["UNBLOCK_PATH"]).exists():
                time.sleep(0.02)
        if any(image.size == REJECTED_SIZE for image in images):
            raise CosError("unsupported size")
        return [np.asarray(Image.fromarray(image.pixels).resize((48, 48)), np.float32) for image in images]


class FakeSegmenter(FakeModel):
    """The score is the foreground fraction to the power of 0.2."""

    def __init__(self, model=None, threshold=None, aux_modality=None, **options):
        super().__init__(model, **options)
        self.threshold = 0.1 if threshold is None else threshold
        self.aux_modality = aux_modality or "depth"
        self.fingerprint += self.aux_modality

    def get_description(self, has_aux):
        return f"{self.description}, auxiliary input: {self.aux_modality if has_aux else 'none'}"

    def matches_legacy_fingerprint(self, saved_fingerprint):
        return saved_fingerprint == "legacy"

    def validate_aux(self, has_aux):
        if has_aux and self.name != "bfser":
            raise CosError("For --aux, use --model bfser or dafnet.")

    def predict(self, images, aux=None):
        logits = [(pixels[..., 0] - pixels[..., 1] - 60) / 6 for pixels in self.preprocess(images)]
        if aux is not None:
            logits = [(np.asarray(Image.fromarray(values).resize((48, 48))) - 0.5) * 20 for values in aux]
        scores = [round(float((values > 0).mean() ** 0.2), 4) for values in logits]
        return [
            Segmentation(values, score, score >= self.threshold, image.size)
            for values, score, image in zip(logits, scores, images, strict=True)
        ]


class FakeEstimator(FakeModel):
    legacy_fingerprint = None

    def predict(self, images):
        """Return the red channel of each image, or NaN for a black image."""
        return [pixels[..., 0] / 255 + (0 if pixels.any() else np.nan) for pixels in self.preprocess(images)]


FAKE_MODULES = {
    "cos_cli.predictors.segmenter": SimpleNamespace(Segmenter=FakeSegmenter),
    "cos_cli.predictors.depth": SimpleNamespace(DepthEstimator=FakeEstimator),
    "cos_cli.predictors.infrared": SimpleNamespace(InfraredEstimator=FakeEstimator),
}


def deny_csv_replacement(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("results.csv"):
        raise PermissionError(13, "Access is denied")


if __name__ == "__main__":
    sys.modules.update(FAKE_MODULES)
    if "CSV_IS_LOCKED" in os.environ:
        sys.addaudithook(deny_csv_replacement)
    from cos_cli.cli import main

    main()
