"""`cos dataset check` and `cos dataset prepare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cos_cli.cli.console import print_message, print_result
from cos_cli.cli.summary import handle_interrupts
from cos_cli.text import format_truncated_list

if TYPE_CHECKING:
    from cos_cli.datasets.manifest import Manifest

app = typer.Typer(no_args_is_help=True, help="Check and prepare datasets. Example: cos dataset check ./train")

_MAX_LISTED_FAILURES = 10
NonCamouflagedOption = Annotated[
    bool, typer.Option("--non-camouflaged", help="Include the NonCAM images of COD10K's full release.")
]
LabelOption = Annotated[
    list[str] | None,
    typer.Option(help="The foreground class: a name, an id, a #rrggbb color, or 'all'. Repeatable."),
]


@app.command("check")
def run_check(
    dataset: Annotated[
        Path, typer.Argument(help="A dataset, a directory of datasets, or a directory of images.")
    ],
    against: Annotated[
        list[Path] | None, typer.Option(help="Also search this dataset for duplicates. Repeatable.")
    ] = None,
    json: Annotated[Path | None, typer.Option("--json", help="Write every problem to this file.")] = None,
    report: Annotated[
        Path | None, typer.Option(help="Write an HTML page with suspected duplicates side by side.")
    ] = None,
    duplicates: Annotated[
        bool, typer.Option(help="Search for duplicates, which takes most of the time.")
    ] = True,
    allow_empty_masks: Annotated[
        bool, typer.Option("--allow-empty-masks", help="Accept masks without foreground, as negatives have.")
    ] = False,
    non_camouflaged: NonCamouflagedOption = False,
    label: LabelOption = None,
    list_all: Annotated[
        bool, typer.Option("--all", help="List every problem instead of 10 per type.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Let --json and --report replace a modified or unrelated file.")
    ] = False,
) -> None:
    """Find damaged files, invalid masks, duplicates and leaks. Read-only; exits with 1 if it finds any.

    Example: cos dataset check ./train --against ./test --report pairs.html
    """
    from cos_cli.datasets.checking import check_dataset

    result = check_dataset(
        dataset,
        against or [],
        json=json,
        report=report,
        duplicates=duplicates,
        allow_empty_masks=allow_empty_masks,
        non_camouflaged=non_camouflaged,
        label=label or [],
        all=list_all,
        force=force,
        say=print_result,
    )
    if report:
        print_message(f"Wrote the duplicate pairs to {report}.")
    elif any(problem.pairs for problem in result.problems):
        print_message("Add --report pairs.html to view the duplicates side by side.")
    raise typer.Exit(1 if result.problems else 0)


@app.command("prepare")
def run_prepare(
    source: Annotated[
        Path,
        typer.Argument(help="A directory of images and masks, a COCO file, or a directory of LabelMe files."),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The dataset to create or update.")],
    depth: Annotated[bool, typer.Option("--depth", help="Estimate depth, unless the source has it.")] = False,
    infrared: Annotated[
        bool, typer.Option("--infrared", help="Estimate infrared, unless the source has it.")
    ] = False,
    edges: Annotated[bool, typer.Option("--edges", help="Compute edge maps from the masks.")] = False,
    val: Annotated[
        float | None,
        typer.Option(metavar="FRACTION", help="The validation fraction. Writes OUTPUT/train and OUTPUT/val."),
    ] = None,
    seed: Annotated[int, typer.Option(help="The random seed of --val.")] = 0,
    ignore_look_alikes: Annotated[
        bool, typer.Option("--ignore-look-alikes", help="Let --val put near-duplicates in different splits.")
    ] = False,
    images: Annotated[Path | None, typer.Option(help="The image directory of COCO or LabelMe files.")] = None,
    label: LabelOption = None,
    unlabelled_as_empty: Annotated[
        bool,
        typer.Option("--unlabelled-as-empty", help="Write an empty mask for an image without annotation."),
    ] = False,
    unturned_masks: Annotated[
        bool, typer.Option("--unturned-masks", help="The annotation tool ignored the EXIF orientation.")
    ] = False,
    non_camouflaged: NonCamouflagedOption = False,
    depth_model: Annotated[str | None, typer.Option(help="The same as `cos depth --model`.")] = None,
    infrared_weights: Annotated[
        str | None, typer.Option(help="The same as `cos infrared --weights`.")
    ] = None,
    device: Annotated[str, typer.Option(help="For depth and infrared: auto, cpu, cuda or mps.")] = "auto",
    force: Annotated[
        bool,
        typer.Option(
            "--force", help="Make OUTPUT match the source: replace edited files, delete obsolete ones."
        ),
    ] = False,
) -> None:
    """Convert labeled images to a dataset for `cos train`. Resumes, and never modifies the source.

    Example: cos dataset prepare ./labeled -o ./dataset --val 0.2 --depth
    """
    from cos_cli.datasets.manifest import MANIFEST_NAME
    from cos_cli.datasets.preparing import prepare_dataset

    with handle_interrupts():
        manifest = prepare_dataset(
            source,
            output,
            depth=depth,
            infrared=infrared,
            edges=edges,
            val=val,
            seed=seed,
            ignore_look_alikes=ignore_look_alikes,
            images=images,
            label=label,
            unlabelled_as_empty=unlabelled_as_empty,
            unturned_masks=unturned_masks,
            non_camouflaged=non_camouflaged,
            depth_model=depth_model,
            infrared_weights=infrared_weights,
            device=device,
            force=force,
        )
    _print_sample_messages(manifest)
    for split, count in manifest.counts.items():
        print_result(f"{output / split}: {count:,} {'image' if count == 1 else 'images'}")
    if manifest.failed:
        print_message(
            f"{len(manifest.failed):,} failed; {output / MANIFEST_NAME} lists them.", style="yellow"
        )
        raise typer.Exit(1)


def _print_sample_messages(manifest: Manifest) -> None:
    """Print the failures, repairs, orientation warnings and empty masks of `manifest`."""
    for path, reason in list(manifest.failed.items())[:_MAX_LISTED_FAILURES]:
        print_message(f"Failed: {path}: {reason}", style="yellow")
    entries = [entry for entry in manifest.samples if not entry.error]
    for repair in dict.fromkeys(repair for entry in entries for repair in entry.repairs):
        names = [entry.name for entry in entries if repair in entry.repairs]
        print_message(f"Repaired {len(names):,}: {repair} ({format_truncated_list(names, 3, inline=True)}).")
    for warning in dict.fromkeys(entry.doubt for entry in entries if entry.doubt):
        sources = [entry.source for entry in entries if entry.doubt == warning]
        print_message(f"Inspect {len(sources):,}: {warning}.{format_truncated_list(sources)}", style="yellow")
    if empty_names := [entry.name for entry in entries if entry.empty]:
        listing = format_truncated_list(empty_names, 3, inline=True)
        print_message(f"{len(empty_names):,} of {len(entries):,} masks have no foreground: {listing}.")
