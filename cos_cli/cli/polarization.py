"""`cos polarization`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option

from cos_cli.cli import options
from cos_cli.cli.summary import handle_interrupts, print_summary_and_exit
from cos_cli.errors import CosError


class InputType(StrEnum):
    AUTO = "auto"
    ANGLES = "angles"
    MOSAIC = "mosaic"


def polarization(
    sources: options.Sources,
    output: options.OutputDirectory = Path("dolp"),
    aolp: Annotated[
        Path | None, Option(metavar="DIR", help="The directory for AoLP maps. The default is OUTPUT/aolp.")
    ] = None,
    input_type: Annotated[
        InputType, Option("--input", help="auto treats files as views if their names differ by an angle.")
    ] = InputType.AUTO,
    angles: Annotated[
        str | None, Option(metavar="A,B,C...", help="The polarizer angles of the views, in degrees.")
    ] = None,
    layout: Annotated[
        str, Option(metavar="A,B,C,D", help="The angles in a mosaic's 2 x 2 cell, row by row.")
    ] = "90,45,135,0",
    is_color: Annotated[
        bool, Option("--color", "--colour", help="The mosaic is from a color sensor.")
    ] = False,
    black_level: Annotated[float, Option(min=0, metavar="VALUE", help="The sensor value in darkness.")] = 0,
    srgb: Annotated[
        bool | None,
        Option("--srgb/--linear", help="The transfer function. By default, the file header determines it."),
    ] = None,
    map_format: options.Format = options.MapFormat.PNG8,
    previews: options.Previews = None,
    force: options.Force = False,
) -> None:
    """Measure the degree and angle of linear polarization.

    The inputs are raw sensor mosaics, or three or more views with names such as pond_0, pond_60 and pond_120.

    Example: cos polarization ./frames -o dolp --previews dolp-previews
    """
    with handle_interrupts():
        from cos_cli.inference.polarization_folder import polarization_folder

        summary = polarization_folder(
            sources,
            output,
            aolp=aolp,
            previews=previews,
            kind=input_type.value,
            angles=None if angles is None else _parse_numbers("--angles", angles, float),
            layout=_parse_numbers("--layout", layout, int),
            colour=is_color,
            black_level=black_level,
            srgb=srgb,
            map_format=map_format.value,
            force=force,
        )
    print_summary_and_exit(summary, f"Degree: {output}", f"Angle: {summary.outputs['aolp'].directory}")


def _parse_numbers[Number: (int, float)](option: str, text: str, number_type: type[Number]) -> list[Number]:
    try:
        return [number_type(number) for number in text.split(",")]
    except ValueError as error:
        raise CosError(f"{option} must be comma-separated angles in degrees, not {text!r}.") from error
