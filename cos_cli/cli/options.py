"""Option types shared by several commands."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class MapFormat(StrEnum):
    PNG8 = "png8"
    PNG16 = "png16"
    NPY = "npy"


Sources = Annotated[
    list[Path],
    typer.Argument(metavar="SOURCE", help="Images, or directories to search recursively.", readable=False),
]
OutputDirectory = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="Directory for the results and results.csv.")
]
Weights = Annotated[
    str | None, typer.Option(metavar="FILE|HUB_ID", help="Weights to load instead of the bundled weights.")
]
Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda|mps", help="Inference device.")]
Precision = Annotated[
    str, typer.Option(metavar="auto|fp32", help="auto selects the fastest format that the device supports.")
]
BatchSize = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Images per batch. The default depends on the device.")
]
Force = Annotated[
    bool,
    typer.Option(
        "--force", help="Recompute every result, and overwrite edited files and files that cos did not write."
    ),
]
Format = Annotated[MapFormat, typer.Option("--format", help="8- or 16-bit grayscale PNG, or float32 NumPy.")]
Previews = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write color-mapped preview images.")]
