"""Assembly of a new or resumed training run."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs

from cos_cli.devices import choose_device, choose_dtype, tune_cpu
from cos_cli.errors import CosError, is_out_of_memory
from cos_cli.files.discovery import Sources, list_source_paths
from cos_cli.files.overwrite import validate_writable_directory
from cos_cli.models.custom import CustomAdapter
from cos_cli.models.encoders.features import FeatureEncoder
from cos_cli.models.presets import ConfigDict, merge_config
from cos_cli.training.checkpoint import CHECKPOINT_VERSION, RunDirectory, TrainingState
from cos_cli.training.data import (
    DataSources,
    build_dataset_splits,
    find_unused_modalities,
    measure_object_areas,
    repeat_small_objects,
)
from cos_cli.training.initialization import (
    InitialWeights,
    build_model_card,
    load_matching_weights,
    remove_untrained_modalities,
    resolve_initialization,
    resolve_resumed_preset,
)
from cos_cli.training.trainer import Trainer
from cos_cli.weights.loading import build_network

logger = logging.getLogger(__name__)

MIXED_PRECISION_NAMES = {torch.float32: "no", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass
class _DistributedOptions(DistributedDataParallelKwargs):
    """Adds an argument of `DistributedDataParallel` that Accelerate does not expose."""

    forward_sync_buffers: bool | None = None


def create_accelerator(device_name: str, precision: str) -> Accelerator:
    device = choose_device(device_name)
    mixed_precision = MIXED_PRECISION_NAMES[choose_dtype(precision, device)]
    if device.type == "cuda":
        torch.cuda.set_device(device)
    accelerator = Accelerator(cpu=device.type == "cpu", mixed_precision=mixed_precision)
    accelerator.ddp_handler = _DistributedOptions(forward_sync_buffers=False)
    if not accelerator.is_main_process:
        logging.getLogger(__package__).setLevel(logging.ERROR)
    return accelerator


def build_trainer(
    sources: DataSources,
    run_directory: RunDirectory,
    preset_name: str | Path | None,
    init: Sequence[str | Path],
    overrides: ConfigDict,
    accelerator: Accelerator,
) -> Trainer:
    """Return a trainer at the state of the checkpoint in `run_directory`, or at step 0 if there is none."""
    state, tensors = run_directory.load_checkpoint() if run_directory.checkpoint.exists() else (None, None)
    initial_weights: list[InitialWeights] = []
    if state:
        preset = resolve_resumed_preset(state, preset_name, overrides, sources)
    else:
        preset, initial_weights = resolve_initialization(preset_name, init, overrides, sources)
    config, process_count = preset.training, accelerator.num_processes
    if config.batch_size % (min_batch_size := config.micro_batch_size * process_count):
        raise CosError(f"With {process_count} processes, --batch must be a multiple of {min_batch_size}.")
    splits = build_dataset_splits(preset, sources, check_leaks=state is None)
    if state is None:
        preset = remove_untrained_modalities(preset, splits, initial_weights)
        splits = replace(splits, model=preset.model)
        card = build_model_card(preset, splits, sources.datasets, initial_weights)
        state = TrainingState(preset=preset, card=card, data_digest=splits.compute_digest())
    elif state.data_digest != splits.compute_digest():
        raise CosError("This run was started with other images. Repeat its command with --resume added.")
    state.preset, state.version = preset, CHECKPOINT_VERSION
    splits = repeat_small_objects(splits, measure_object_areas(splits), config.small_object_repeats)
    for modality in find_unused_modalities(
        preset.model, [path for path in sources.datasets if path != sources.pairs]
    ):
        logger.warning(
            "%s does not read the dataset's %s maps. To use them, train with --init bfser --modality %s.",
            *(preset.name, modality, modality),
        )

    torch.manual_seed(config.seed)
    network = build_network(
        preset.model, pretrained=not tensors and (bool(preset_name) or not initial_weights)
    )
    load_matching_weights(network, initial_weights)
    # Unlike the built-in modules, these can have parameters that do not affect the loss.
    accelerator.ddp_handler.find_unused_parameters = any(
        isinstance(module, CustomAdapter | FeatureEncoder) for module in network.children()
    )
    trainer = Trainer(network, splits, state, run_directory, accelerator)
    if tensors:
        trainer.restore_checkpoint(tensors)
        logger.info("Resuming at step %d of %d.", state.step, trainer.total_steps)
    return trainer


def train(
    datasets: Sources,
    output: str | Path = "runs/train",
    *,
    preset: str | Path | None = None,
    init: Sources = (),
    val: Sources = (),
    pairs: str | Path | None = None,
    empty: Sources = (),
    val_empty: Sources = (),
    present: Sources = (),
    val_present: Sources = (),
    modality: str | None = None,
    far_bright: bool = False,
    epochs: int | None = None,
    batch: int | None = None,
    micro_batch: int | None = None,
    learning_rate: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    device: str = "auto",
    precision: str = "auto",
    overrides: ConfigDict | None = None,
) -> Path | None:
    """Train a model. The keywords are the options of `cos train`; `overrides` sets any other preset key.

    Returns:
        The path of the best weights in the main process, and None in the other processes.
    """
    tune_cpu()
    run_directory = RunDirectory(Path(output))
    validate_writable_directory(run_directory.path)
    if not (resume and run_directory.checkpoint.exists()):
        run_directory.validate_unused()
        if resume:
            logger.info("%s contains no checkpoint, so training starts at step 0.", output)
    options = {"epochs": epochs, "batch": batch, "micro_batch": micro_batch, "learning_rate": learning_rate}
    options |= {"seed": seed, "far_bright": far_bright or None}
    option_overrides: ConfigDict = {
        "training": {key: value for key, value in options.items() if value is not None}
    }
    if modality:
        option_overrides["model"] = {"modality": modality}
        # An optional map is usable only if the model can estimate the primary map, which requires depth.
        if modality != "depth":
            option_overrides["model"]["optional_modalities"] = []
    sources = DataSources(
        list_source_paths(datasets),
        list_source_paths(val),
        Path(pairs) if pairs else None,
        *map(list_source_paths, (empty, val_empty, present, val_present)),
    )
    init = [init] if isinstance(init, str | Path) else init  # a model name must remain a string
    accelerator = create_accelerator(device, precision)
    trainer = build_trainer(
        sources, run_directory, preset, init, merge_config(overrides or {}, option_overrides), accelerator
    )
    logger.info(
        "Training %s on %d samples and validating on %d, with %d x %s, mixed precision: %s.",
        *(trainer.state.preset.name, len(trainer.splits.train), len(trainer.splits.val)),
        *(accelerator.num_processes, accelerator.device.type, accelerator.mixed_precision),
    )
    try:
        trainer.run()
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        size = trainer.config.micro_batch_size
        raise CosError(f"Out of memory with --micro-batch {size}. Use a smaller value.") from error
    accelerator.end_training()
    return run_directory.best if accelerator.is_main_process else None
