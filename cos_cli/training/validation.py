"""Metrics of a network on the validation set."""

from collections.abc import Iterable, Iterator
from itertools import batched, groupby

import cv2
import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object

from cos_cli.datasets.layouts import Sample
from cos_cli.metrics import Accumulator, score_image
from cos_cli.metrics.maps import compute_psnr, compute_rank_correlation
from cos_cli.models.network import Network
from cos_cli.predictors.preprocessing import collate_images
from cos_cli.results.segmentation import Segmentation
from cos_cli.training.augmentation import FULL_IMAGE, TrainingSample
from cos_cli.training.data import DatasetSplits

PRIMARY_METRICS = ("s_measure", "weighted_f", "psnr", "rank_correlation")


def compute_selection_score(metrics: dict[str, float]) -> float:
    """Return the mean of the `PRIMARY_METRICS` in `metrics`. The epoch with the highest value is the best."""
    return float(np.mean([metrics[name] for name in PRIMARY_METRICS if name in metrics]))


class Validator:
    """Each process evaluates its shard of the samples, and every process receives the combined result."""

    def __init__(
        self, network: Network, splits: DatasetSplits, accelerator: Accelerator, batch_size: int
    ) -> None:
        self.network, self.splits, self.accelerator = network, splits, accelerator
        self.input_size = network.config.sides.standard
        # Batches are no faster on a CPU, and their rounding would depend on the process count.
        self.batch_size = 1 if accelerator.device.type == "cpu" else batch_size

    def load_shard(self, samples: list[Sample]) -> Iterator[tuple[int, TrainingSample]]:
        """Yield this process's samples with their indices in `samples`."""
        for index in range(self.accelerator.process_index, len(samples), self.accelerator.num_processes):
            yield index, self.splits.load_sample(samples[index])

    @torch.no_grad()
    def predict_samples(
        self, samples: Iterable[TrainingSample]
    ) -> Iterator[tuple[TrainingSample, np.ndarray, float]]:
        """Yield each sample with its mask logits, (h, w) float32, and its presence logit."""
        network, device = self.network, self.accelerator.device
        for modalities, group in groupby(samples, lambda sample: tuple(sample.maps)):
            for batch in batched(group, self.batch_size, strict=False):
                views = [sample.crop_and_resize(FULL_IMAGE, self.input_size) for sample in batch]
                maps = {
                    name: collate_images([view.maps[name] for view in views], device) for name in modalities
                }
                with self.accelerator.autocast():
                    output = network.segment_images(
                        collate_images([view.image for view in views], device), maps
                    )
                logits = output.masks[0][:, 0].float().cpu().numpy()
                yield from zip(batch, logits, output.presence.tolist(), strict=True)

    def compute_metrics(self) -> dict[str, float]:
        samples = (sample for _, sample in self.load_shard(self.splits.val))
        if not self.network.config.segmentor:
            name = "psnr" if self.network.ckler else "rank_correlation"
            return {name: float(np.mean(gather_object([self._score_estimate(sample) for sample in samples])))}
        image_scores = []
        for sample, logits, _ in self.predict_samples(samples):
            height, width = sample.mask.shape
            prediction = Segmentation(logits, 1.0, True, (width, height)).mask
            image_scores.append(score_image(prediction, sample.mask > 127))
        accumulator = Accumulator()
        for scores in gather_object(image_scores):
            accumulator.add_scores(scores)
        return accumulator.means()

    @torch.no_grad()
    def _score_estimate(self, sample: TrainingSample) -> float:
        target = sample.maps[self.network.config.modality]
        image = sample.crop_and_resize(FULL_IMAGE, self.input_size).image
        with self.accelerator.autocast():
            estimate = (
                self.network.estimate(collate_images([image], self.accelerator.device))[0, 0]
                .float()
                .cpu()
                .numpy()
            )
        estimate = cv2.resize(estimate, target.shape[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)
        return (compute_psnr if self.network.ckler else compute_rank_correlation)(estimate, target)
