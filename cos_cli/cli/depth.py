"""`cos depth`."""

from pathlib import Path
from typing import Annotated

import typer

from cos_cli.cli import options
from cos_cli.cli.summary import handle_interrupts, print_summary_and_exit
from cos_cli.weights.registry import BUNDLED_DEPTH_MODEL, DEFAULT_DEPTH_MODEL, MIDAS_REPO_IDS


def depth(
    sources: options.Sources,
    output: options.OutputDirectory = Path("depth"),
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME|HUB_ID|DIR",
            help=f"{', '.join(MIDAS_REPO_IDS)}, {BUNDLED_DEPTH_MODEL}, "
            "or any depth model that transformers loads. "
            f"The default is {DEFAULT_DEPTH_MODEL}, or {BUNDLED_DEPTH_MODEL} if that cannot be downloaded.",
        ),
    ] = None,
    map_format: options.Format = options.MapFormat.PNG8,
    previews: options.Previews = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    batch_size: options.BatchSize = None,
    force: options.Force = False,
) -> None:
    """Estimate relative depth for each image: near is bright.

    Example: cos depth ./imgs -o depth --previews depth-previews
    """
    with handle_interrupts():
        from cos_cli.inference.map_folder import depth_folder

        summary = depth_folder(
            sources,
            output,
            map_format=map_format.value,
            previews=previews,
            force=force,
            batch_size=batch_size,
            model=model,
            device=device,
            precision=precision,
        )
    print_summary_and_exit(summary, f"Depth maps: {output}")
