"""The `cos` command. Each subcommand defers its slow imports until it runs."""

import sys
from typing import Annotated

import typer

from cos_cli.cli import dataset, depth, evaluate, export, infrared, polarization, segment, train, weights
from cos_cli.cli.console import print_message
from cos_cli.errors import CosError
from cos_cli.messages import forward_messages
from cos_cli.version import __version__

# Otherwise typer imports pydantic, which takes 0.2 s, to validate the default of a group's `--help`.
_GROUP = {"default_map": {"help": False}}

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich would double the time that `--help` takes
    context_settings=_GROUP,
)
app.command()(segment.segment)
app.command()(depth.depth)
app.command()(infrared.infrared)
app.command()(polarization.polarization)
app.command()(evaluate.evaluate)
app.command()(train.train)
app.command()(export.export)
app.add_typer(dataset.app, name="dataset", context_settings=_GROUP)
app.add_typer(weights.app, name="weights", context_settings=_GROUP)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"cos {__version__}")
        raise typer.Exit


@app.callback()
def configure_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Find camouflaged objects in images. Example: cos segment ./imgs"""
    context.with_resource(forward_messages(print_message))


def main() -> None:
    try:
        app(prog_name="cos")
    except (CosError, OSError) as error:
        print_message(f"Error: {error}", style="red")
        sys.exit(2)
