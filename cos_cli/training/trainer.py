"""The training loop. On a CPU, the result does not depend on interruptions or on the process count."""

import logging
import math
import os
import time
from collections.abc import Iterator
from itertools import batched

import cv2
import torch
from accelerate import Accelerator
from msgspec.structs import replace
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm import tqdm

from cos_cli.errors import CosError
from cos_cli.models.network import Network
from cos_cli.training.batches import Batch, MicroBatches
from cos_cli.training.calibration import calibrate_score
from cos_cli.training.checkpoint import RunDirectory, TensorGroups, TrainingState
from cos_cli.training.data import DatasetSplits
from cos_cli.training.history import write_history
from cos_cli.training.optimizer import get_lr_multiplier
from cos_cli.training.step import TrainingStep
from cos_cli.training.validation import PRIMARY_METRICS, Validator, compute_selection_score
from cos_cli.weights.file import read_card, read_tensors, write_weights

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 120
LOSS_READ_INTERVAL_SECONDS = 1  # reading a loss waits for the GPU
MAX_LOADER_WORKERS = 14


def _initialize_worker(_: int) -> None:
    cv2.setNumThreads(0)


class Trainer:
    def __init__(
        self,
        network: Network,
        splits: DatasetSplits,
        state: TrainingState,
        run_directory: RunDirectory,
        accelerator: Accelerator,
    ) -> None:
        self.splits, self.state, self.run_directory, self.accelerator = (
            splits,
            state,
            run_directory,
            accelerator,
        )
        self.config = config = state.preset.training
        self.training_step = TrainingStep(network, config, accelerator)
        self.ema_network = self.training_step.ema_network
        self.validator = Validator(self.ema_network, splits, accelerator, config.micro_batch_size)
        self.steps_per_epoch = math.ceil((config.epoch_samples or len(splits.train)) / config.batch_size)
        self.total_steps = config.epochs * self.steps_per_epoch

    def restore_checkpoint(self, tensors: TensorGroups) -> None:
        self.training_step.network.load_state_dict(tensors["network"])
        self.ema_network.load_state_dict(tensors["averaged"])
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in tensors.get("optimizer", {}).items():
            index, name = key.split("/")
            optimizer_state.setdefault(int(index), {})[name] = tensor
        optimizer = self.training_step.optimizer
        optimizer.load_state_dict({**optimizer.state_dict(), "state": optimizer_state})
        if self.accelerator.scaler and (scaler_state := self.state.scaler):
            counters = {key: int(scaler_state[key]) for key in ("growth_interval", "_growth_tracker")}
            self.accelerator.scaler.load_state_dict(scaler_state | counters)

    def _save_checkpoint(self) -> None:
        if not self.accelerator.is_main_process:
            return
        optimizer_state = {
            f"{index}/{name}": tensor
            for index, tensors in self.training_step.optimizer.state_dict()["state"].items()
            for name, tensor in tensors.items()
        }
        self.state.scaler = self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}
        weights = {
            "network": self.training_step.network.state_dict(),
            "averaged": self.ema_network.state_dict(),
        }
        self.run_directory.save_checkpoint(self.state, {**weights, "optimizer": optimizer_state})

    def iterate_steps(self) -> Iterator[dict[int, Batch]]:
        """Yield this process's micro-batches for each remaining step, on the device and keyed by index."""
        device, process_count = self.accelerator.device, self.accelerator.num_processes
        batches_per_step = self.config.batch_size // self.config.micro_batch_size
        first_index = self.state.step * batches_per_step + self.accelerator.process_index
        indices = range(first_index, self.total_steps * batches_per_step, process_count)
        is_cuda = device.type == "cuda"
        cpu_count = cv2.getNumberOfCPUs() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")) if is_cuda else 1
        loader = DataLoader(
            MicroBatches(self.splits, self.config),
            batch_size=None,
            sampler=indices,
            num_workers=min(MAX_LOADER_WORKERS, max(0, cpu_count - 1)),
            pin_memory=is_cuda,
            worker_init_fn=_initialize_worker,
        )
        for batches in batched(
            zip(indices, loader, strict=True), batches_per_step // process_count, strict=True
        ):
            yield {
                index: {key: tensor.to(device, non_blocking=is_cuda) for key, tensor in batch.items()}
                for index, batch in batches
            }

    def _record_losses(self, losses: list[Tensor]) -> float:
        """Add the losses of the latest steps to the epoch's total, and return the last one."""
        values = torch.stack(losses).tolist()
        for step, value in enumerate(values, self.state.step - len(values) + 1):
            if not math.isfinite(value):
                raise CosError(f"The loss is not finite at step {step}. Use a lower --learning-rate.")
            self.state.epoch_loss += value
        return float(values[-1])

    def _finish_epoch(self) -> None:
        state, metrics, directory = self.state, self.validator.compute_metrics(), self.run_directory
        is_best = all(
            compute_selection_score(metrics) > compute_selection_score(row) for row in state.history
        )
        row = {"epoch": len(state.history) + 1, "loss": state.epoch_loss / self.steps_per_epoch, **metrics}
        state.history.append(row)
        state.epoch_loss = 0.0
        if self.accelerator.is_main_process:
            card = replace(state.card, scores={"validation": metrics})
            for path in (directory.best, directory.last) if is_best else (directory.last,):
                write_weights(path, self.ema_network.state_dict(), card)
            write_history(state.history, directory.log, directory.curves)
            summary = ", ".join(f"{key} {row[key]:.4f}" for key in ("loss", *PRIMARY_METRICS) if key in row)
            logger.info("Epoch %d of %d: %s", row["epoch"], self.config.epochs, summary)

    def _calibrate_saved_weights(self) -> None:
        """Fit the score calibration of the best and of the last weights."""
        self.accelerator.wait_for_everyone()
        paths = self.run_directory.best, self.run_directory.last
        saved_weights = [(path, read_card(path), read_tensors(path, copy=True)[0]) for path in paths]
        previous_scores = calibration = None
        for path, card, tensors in saved_weights:
            if calibration is None or card.scores != previous_scores:
                self.ema_network.load_state_dict(tensors)
                calibration, previous_scores = (
                    calibrate_score(self.validator, self.state.card.calibration),
                    card.scores,
                )
            if self.accelerator.is_main_process:
                write_weights(path, tensors, replace(card, calibration=calibration))

    def run(self) -> None:
        state, losses = self.state, []
        checkpoint_time = loss_read_time = time.monotonic()
        is_hidden = None if self.accelerator.is_main_process else True
        with tqdm(total=self.total_steps, initial=state.step, unit="step", disable=is_hidden) as progress_bar:
            for batches in self.iterate_steps():
                lr_multiplier = get_lr_multiplier(self.config, state.step, self.total_steps)
                losses.append(self.training_step(batches, state.step, lr_multiplier))
                state.step += 1
                progress_bar.update()
                is_epoch_end = state.step % self.steps_per_epoch == 0
                if not is_epoch_end and time.monotonic() - loss_read_time < LOSS_READ_INTERVAL_SECONDS:
                    continue
                progress_bar.set_postfix(loss=f"{self._record_losses(losses):.3f}", refresh=False)
                losses, loss_read_time = [], time.monotonic()
                if is_epoch_end:
                    progress_bar.clear()
                    self._finish_epoch()
                if is_epoch_end or time.monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint()
                    checkpoint_time = time.monotonic()
        has_negatives = self.config.augmentation.background_crop_probability or self.splits.empty
        if self.splits.model.segmentor and has_negatives:
            self._calibrate_saved_weights()
