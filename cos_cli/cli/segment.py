"""`cos segment`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cos_cli.cli.options import (
    BatchSize,
    Device,
    Force,
    OutputDirectory,
    Precision,
    Sources,
    Weights,
)
from cos_cli.cli.summary import handle_interrupts, print_summary_and_exit
from cos_cli.modalities.specs import MODALITY_SPECS
from cos_cli.results.events import DEFAULT_EVENT_GAP_SECONDS, EVENTS_CSV_NAME
from cos_cli.weights.registry import AUX_MODELS, DEFAULT_SEGMENTATION_MODEL, SEGMENTATION_MODELS


class Quality(StrEnum):
    FAST = "fast"
    STANDARD = "standard"
    BEST = "best"


class CocoFormat(StrEnum):
    POLYGON = "polygon"
    RLE = "rle"


def segment(
    sources: Sources,
    output: OutputDirectory = Path("preds"),
    model: Annotated[
        str,
        typer.Option(
            metavar="|".join(SEGMENTATION_MODELS),
            help=f"{' and '.join(AUX_MODELS)} accept --aux. multicos-large is intended for a GPU.",
        ),
    ] = DEFAULT_SEGMENTATION_MODEL,
    weights: Weights = None,
    quality: Annotated[
        Quality, typer.Option(help="fast is for triage; best is slower, and more accurate on small objects.")
    ] = Quality.STANDARD,
    threshold: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, metavar="SCORE", help="Minimum score of a detection. Lower values raise recall."
        ),
    ] = None,
    aux: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Auxiliary maps, with the same relative paths as the images."),
    ] = None,
    aux_modality: Annotated[
        str | None,
        typer.Option(
            metavar="|".join(MODALITY_SPECS),
            help="Modality of the --aux maps. The default is the primary modality of the model.",
        ),
    ] = None,
    far_bright: Annotated[
        bool, typer.Option("--far-bright", help="The --aux maps store distance, so far is bright.")
    ] = False,
    device: Device = "auto",
    precision: Precision = "auto",
    batch_size: BatchSize = None,
    force: Force = False,
    overlays: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write each image with its detections outlined."),
    ] = None,
    cutouts: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the detections on a transparent background."),
    ] = None,
    crops: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a crop of each object.")] = None,
    coco: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the objects as COCO JSON.")] = None,
    coco_format: Annotated[
        CocoFormat | None,
        typer.Option(help="Mask encoding of --coco. The default is polygon; rle is lossless."),
    ] = None,
    megadetector: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="Write MegaDetector JSON, which Timelapse imports."),
    ] = None,
    camtrap_dp: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a Camtrap DP package. Requires --deployments.")
    ] = None,
    deployments: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="The position and period of each camera.")
    ] = None,
    camtrap_metadata: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="The project and contributors for --camtrap-dp.")
    ] = None,
    yolo: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a YOLO segmentation dataset, with copies of the images."),
    ] = None,
    event_gap: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="A longer interval between images starts a new event."),
    ] = DEFAULT_EVENT_GAP_SECONDS,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write a gallery, sorted by descending score."),
    ] = None,
) -> None:
    """Segment camouflaged objects: write a mask for each image, and results.csv.

    Run the command again to resume, or to process new images.

    Example: cos segment ./imgs -o preds --report gallery.html
    """
    with handle_interrupts():
        from cos_cli.inference.segment_folder import segment_folder

        summary = segment_folder(
            sources,
            output,
            aux=aux,
            aux_modality=aux_modality,
            far_bright=far_bright,
            overlays=overlays,
            cutouts=cutouts,
            crops=crops,
            coco=coco,
            coco_format=coco_format and coco_format.value,
            megadetector=megadetector,
            camtrap_dp=camtrap_dp,
            deployments=deployments,
            camtrap_metadata=camtrap_metadata,
            yolo=yolo,
            event_gap=event_gap,
            report=report,
            force=force,
            batch_size=batch_size,
            model=model,
            weights=weights,
            quality=quality.value,
            device=device,
            precision=precision,
            threshold=threshold,
        )
    detection_count = sum(entry.record.found for entry in summary.entries if entry.record)
    output_paths = {
        "Masks": output,
        "Overlays": overlays,
        "Cutouts": cutouts,
        "Crops": crops,
        "COCO": coco,
        "MegaDetector": megadetector,
        "Camtrap DP": camtrap_dp,
        "YOLO": yolo,
        "Gallery": report,
        "Events": output / EVENTS_CSV_NAME,
    }
    print_summary_and_exit(
        summary,
        f"Images with a detection: {detection_count:,}.",
        *(f"{name}: {path}" for name, path in output_paths.items() if path),
    )
