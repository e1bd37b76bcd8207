"""`cos weights list`, `info`, `download`, `verify` and `push`."""

from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from cos_cli.cli.console import print_message, print_result
from cos_cli.errors import CosError
from cos_cli.weights.registry import DEFAULT_DOWNLOADS

app = typer.Typer(no_args_is_help=True, help="Manage model weights. Example: cos weights download")

ModelsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[MODEL]...", help="Names from `cos weights list`, files, or owner/name[@revision]."
    ),
]


@app.command("list")
def list_models() -> None:
    """List the models on this machine, and whether each can run offline.

    Example: cos weights list
    """
    from cos_cli.weights import inventory
    from cos_cli.weights.cache import get_cache_directory

    rows = [("NAME", "MODEL", "SIZE", "LICENSE", "STATE")]
    for status in inventory.list_models():
        size = f"{status.size_bytes / 1e6:.1f} MB" if status.size_bytes else ""
        rows.append((status.name, status.model, size, status.license, status.state))
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print_result("  ".join(map(str.ljust, row, column_widths, strict=True)).rstrip())
    print_message(f"The download cache is {get_cache_directory()}.")


@app.command("info")
def print_model_info(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A model name, a weight file, owner/name[@revision] or a preset."
        ),
    ],
) -> None:
    """Print a model's card, its parameter count and its FLOPs.

    Example: cos weights info multicos
    """
    from cos_cli.weights.description import describe_model

    for label, value in describe_model(model):
        print_result(f"{label}: {value}")


@app.command(
    "download",
    help=f"""Download or update the files that models need offline. Default: {", ".join(DEFAULT_DOWNLOADS)}.

    For a preset name or file, download the pretrained backbones for training.

    Example: cos weights download multicos midas-small
    """,
)
def download_models(models: ModelsArgument = None) -> None:
    from cos_cli.weights.inventory import Downloader

    downloader, names = Downloader(), models or DEFAULT_DOWNLOADS

    def download_model(name: str) -> str:
        downloader.download_model(name)
        return "ready to use offline"

    failures = _run_for_each_model(names, download_model)
    for message in dict.fromkeys(failures.values()):
        failed_names = [name for name in failures if failures[name] == message]
        print_message(f"Error: {', '.join(failed_names)}: {message}", style="red")
    if failures:
        raise typer.Exit(2 if set(failures) == set(names) else 1)


@app.command("verify")
def verify_models(models: ModelsArgument = None) -> None:
    """Check that weights are intact and load. Default: all models on this machine. Exits with 1 on failure.

    Example: cos weights verify run/best.safetensors
    """
    from cos_cli.weights import inventory

    names = models or [
        status.name for status in inventory.list_models() if status.state != inventory.NOT_DOWNLOADED
    ]

    def verify_model(name: str) -> str:
        download_encoder = bool(models) or name in DEFAULT_DOWNLOADS
        return f"ok ({inventory.verify_model(name, download_encoder)})"

    failures = _run_for_each_model(names, verify_model)
    for name, message in failures.items():
        print_result(f"{name}: failed. {message}")
    if failures:
        raise typer.Exit(1)


@app.command("push")
def push_weights(
    weights: Annotated[str, typer.Argument(metavar="FILE", help="A weight file that `cos train` wrote.")],
    repository: Annotated[str, typer.Argument(metavar="OWNER/NAME[@BRANCH]", help="Created if missing.")],
    public: Annotated[
        bool, typer.Option("--public", help="Create a public repository, or push to a public repository.")
    ] = False,
) -> None:
    """Upload weights to the Hugging Face Hub with a generated README. A new repository is private by default.

    Example: cos weights push run/best.safetensors my-lab/moths
    """
    from cos_cli.weights import publishing

    result = publishing.push_weights(weights, repository, public)
    print_result(
        f"{result.url} ({'private' if result.is_private else 'public'}), commit {result.commit_hash}"
    )
    if public and result.is_private:
        print_message("The existing repository remains private. Change its visibility on the Hub.", "yellow")


def _run_for_each_model(names: Sequence[str], operation: Callable[[str], str]) -> dict[str, str]:
    """Print the result of `operation` for each of `names`, and return the error messages by name."""
    failures = {}
    for name in dict.fromkeys(names):
        try:
            print_result(f"{name}: {operation(name)}")
        except CosError as error:
            failures[name] = str(error)
    return failures
