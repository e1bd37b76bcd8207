"""Replay of a training step as a CUDA graph, which removes the launch cost of its thousands of kernels."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from cos_cli.training.batches import Batch

# These compile the kernels and allocate the optimizer state, which a capture must not do.
EAGER_STEP_COUNT = 2


class GraphedStep:
    """Wraps `run_step`, which must not synchronize with the host. Each input size has a separate graph."""

    def __init__(self, run_step: Callable[[list[Batch]], Tensor]) -> None:
        self.run_step = run_step
        self.call_counts: Counter[torch.Size] = Counter()
        self.graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Batch], Tensor]] = {}
        self.memory_pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def _run_eagerly(self, batches: list[Batch]) -> Tensor:
        # Autograd records the stream of a parameter's first use, and capture needs a non-default stream.
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            loss = self.run_step(batches)
        torch.cuda.synchronize()
        return loss

    def __call__(self, batches: list[Batch]) -> Tensor:
        shape = batches[0]["images"].shape
        self.call_counts[shape] += 1
        if self.call_counts[shape] <= EAGER_STEP_COUNT:
            return self._run_eagerly(batches)
        if shape not in self.graphs:
            graph = torch.cuda.CUDAGraph()
            # The data loader's thread allocates pinned memory during the capture.
            with torch.cuda.graph(graph, self.memory_pool, self.stream, capture_error_mode="thread_local"):
                self.graphs[shape] = graph, batches, self.run_step(batches)
        graph, static_batches, loss = self.graphs[shape]
        for static_batch, batch in zip(static_batches, batches, strict=True):
            for key, tensor in batch.items():
                static_batch[key].copy_(tensor)
        graph.replay()
        return loss.clone()
