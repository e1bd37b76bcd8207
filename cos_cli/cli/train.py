"""`cos train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def train(
    datasets: Annotated[
        list[Path], Argument(help="Directories with images/ and masks/. A repeated path is oversampled.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="The run directory.")] = Path("runs/train"),
    preset: Annotated[
        str | None, Option(help="A bundled model's name, NAME-paper, ckler or a TOML file.")
    ] = None,
    init: Annotated[
        list[str] | None,
        Option(
            help="Initial weights: a bundled name, a file or a Hub id. Fine-tuned if there is no --preset."
        ),
    ] = None,
    val: Annotated[list[Path] | None, Option(help="Validation dataset. By default 10% is held out.")] = None,
    pairs: Annotated[Path | None, Option(help="Images with infrared/ maps, to train CKLer.")] = None,
    empty: Annotated[list[Path] | None, Option(help="Training images without an object.")] = None,
    val_empty: Annotated[list[Path] | None, Option(help="Calibration images without an object.")] = None,
    present: Annotated[list[Path] | None, Option(help="Training images with an object but no mask.")] = None,
    val_present: Annotated[
        list[Path] | None, Option(help="Calibration images with an object but no mask.")
    ] = None,
    modality: Annotated[str | None, Option(help="The auxiliary modality: depth, infrared or dolp.")] = None,
    far_bright: Annotated[
        bool, Option("--far-bright", help="The datasets' depth maps are distances: far is bright.")
    ] = False,
    epochs: Annotated[int | None, Option(help="Overrides the preset.")] = None,
    batch: Annotated[int | None, Option(help="Overrides the preset. Summed over all processes.")] = None,
    micro_batch: Annotated[int | None, Option(help="Overrides the preset. Images per forward pass.")] = None,
    learning_rate: Annotated[float | None, Option(help="Overrides the preset.")] = None,
    seed: Annotated[int | None, Option(help="Overrides the preset.")] = None,
    resume: Annotated[bool, Option("--resume", help="Continue the run in the output directory.")] = False,
    device: Annotated[str, Option(help="auto, cpu, cuda or mps.")] = "auto",
    precision: Annotated[str, Option(help="auto (mixed, where the hardware supports it) or fp32.")] = "auto",
) -> None:
    """Train a model, or fine-tune existing weights on your masks.

    With no --preset, --init or --pairs, it fine-tunes the bundled multicos.

    Example: cos train my-data/train --val my-data/val --init multicos -o runs/mine
    """
    from cos_cli.training.train import train as train_model

    best_path = train_model(
        datasets,
        output,
        preset=preset,
        init=init or (),
        val=val or (),
        pairs=pairs,
        empty=empty or (),
        val_empty=val_empty or (),
        present=present or (),
        val_present=val_present or (),
        modality=modality,
        far_bright=far_bright,
        epochs=epochs,
        batch=batch,
        micro_batch=micro_batch,
        learning_rate=learning_rate,
        seed=seed,
        resume=resume,
        device=device,
        precision=precision,
    )
    if best_path:
        print(best_path)
