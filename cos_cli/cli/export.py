"""`cos export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from cos_cli.cli.console import print_message
from cos_cli.modalities.specs import MODALITY_SPECS
from cos_cli.weights.registry import DEFAULT_SEGMENTATION_MODEL, SEGMENTATION_MODELS


def export(
    output: Annotated[Path, Option("--output", "-o", metavar="FILE.onnx", help="The output file.")],
    model: Annotated[
        str, Option(metavar="|".join(SEGMENTATION_MODELS), help="A bundled model.")
    ] = DEFAULT_SEGMENTATION_MODEL,
    weights: Annotated[
        str | None, Option(metavar="FILE|HUB_ID", help="Weights to export instead of a bundled model.")
    ] = None,
    quality: Annotated[str, Option(metavar="fast|standard", help="Selects the input size.")] = "standard",
    aux: Annotated[
        bool, Option("--aux", help="Make the auxiliary map a graph input instead of estimating it.")
    ] = False,
    aux_modality: Annotated[
        str | None,
        Option(metavar="|".join(MODALITY_SPECS), help="The modality of the auxiliary map. Implies --aux."),
    ] = None,
    force: Annotated[bool, Option("--force", help="Replace the output file if it exists.")] = False,
) -> None:
    """Export a model to ONNX, with its preprocessing in the metadata.

    Example: cos export --model multicos -o multicos.onnx
    """
    from cos_cli.predictors.onnx_export import export_onnx

    print_message("Exporting. This takes one to two minutes.")
    export_onnx(output, model, weights, quality, aux, force, aux_modality)
    print(output)
