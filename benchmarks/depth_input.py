"""Measure how much `bfser` and `dafnet` depend on their depth maps, on a validation set.

python benchmarks/depth_input.py DATASET
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from cos_cli import DepthEstimator, Segmenter
from cos_cli.datasets.layouts import Sample, read_dataset
from cos_cli.images.masks import read_mask
from cos_cli.metrics import Accumulator, score_image

MAP_BUILDERS = {  # each takes lite's depth and the ground-truth mask, both (H, W)
    "estimated": lambda depth, mask: None,
    "blank": lambda depth, mask: np.zeros_like(depth),
    "misaligned by a tenth": lambda depth, mask: depth[: -len(depth) // 10, : -depth.shape[1] // 10],
    "with the ground-truth outline added": lambda depth, mask: depth + 0.15 * mask,
}


def score_sample(segmenter: Segmenter, map_type: str, sample: Sample, depth: np.ndarray):
    ground_truth = read_mask(sample.maps["masks"])
    return score_image(
        segmenter(sample.image, MAP_BUILDERS[map_type](depth, ground_truth)).mask, ground_truth
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    samples = read_dataset(parser.parse_args().dataset, ("masks",))
    print("| Model | Depth | S | Weighted F |\n|---|---|---|---|")
    with ThreadPoolExecutor(torch.get_num_threads(), None, torch.set_num_threads, (1,)) as pool:
        depth_maps = list(pool.map(DepthEstimator("lite"), (sample.image for sample in samples)))
        for model in ("bfser", "dafnet"):
            segmenter = Segmenter(model)
            for map_type in MAP_BUILDERS:
                accumulator = Accumulator()
                for scores in pool.map(partial(score_sample, segmenter, map_type), samples, depth_maps):
                    accumulator.add_scores(scores)
                means = accumulator.means()
                print(
                    f"| {model} | {map_type} | {means['s_measure']:.3f} | {means['weighted_f']:.3f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
