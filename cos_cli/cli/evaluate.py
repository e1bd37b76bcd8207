"""`cos evaluate`: score predictions against ground truth."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from cos_cli.cli.console import print_message


def _build_output_option(description: str, metavar: str = "FILE") -> Any:
    return typer.Option(help=description, metavar=metavar, show_default=False)


def evaluate(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PREDS... GT",
            help="One directory per method, then a dataset's masks or a directory of datasets.",
        ),
    ],
    json: Annotated[
        Path | None, _build_output_option("All scores, with the protocol and the counts.")
    ] = None,
    csv: Annotated[Path | None, _build_output_option("A CSV with a row per method and dataset.")] = None,
    per_image: Annotated[Path | None, _build_output_option("A CSV with a row per image.")] = None,
    xlsx: Annotated[
        Path | None, _build_output_option("A workbook with scores by dataset, subdirectory and image.")
    ] = None,
    latex: Annotated[Path | None, _build_output_option("LaTeX tables, with the best scores in bold.")] = None,
    markdown: Annotated[
        Path | None, _build_output_option("Markdown tables, with the best scores in bold.")
    ] = None,
    plots: Annotated[
        Path | None, _build_output_option("Precision-recall, F and E curves, as PDF and PNG.", "DIR")
    ] = None,
    report: Annotated[
        Path | None, _build_output_option("An HTML page with tables, curves and worst cases.")
    ] = None,
    figure: Annotated[
        Path | None, _build_output_option("A grid of images, masks and predictions, as PDF or PNG.")
    ] = None,
    figure_images: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="An image to show in --figure. Repeatable.")
    ] = None,
    figure_rows: Annotated[
        int, typer.Option(min=1, help="Number of largest disagreements to show in --figure.")
    ] = 6,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The input images, if they are not next to the masks.")
    ] = None,
    metrics: Annotated[
        str | None,
        typer.Option(metavar="KEY,...", help="The table columns, such as s_measure,weighted_f,mae."),
    ] = None,
    published: Annotated[
        bool, typer.Option("--published", help="Add published scores, with citations, to the main table.")
    ] = False,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUPING", help="Group by size, subdirectory, class, superclass or FILE.csv. Repeatable."
        ),
    ] = None,
    translation: Annotated[
        bool, typer.Option("--translation", help="Score estimated against measured maps: PSNR, SSIM, RMSE.")
    ] = False,
    labels: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.csv|DIR",
            help="Image-level labels, in place of GT: recall and false positives by threshold.",
        ),
    ] = None,
    label: Annotated[
        str | None, typer.Option(metavar="ID|NAME", help="The foreground class of multi-class masks, or all.")
    ] = None,
    allow_missing: Annotated[
        bool, typer.Option("--allow-missing", help="Exclude missing and invalid images instead of failing.")
    ] = False,
    include_empty: Annotated[
        bool, typer.Option("--include-empty", help="Include empty masks in the means.")
    ] = False,
    one_dataset: Annotated[
        bool,
        typer.Option("--one-dataset", help="Treat the subdirectories of GT as sequences of one dataset."),
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="Random seed of the intervals and the paired test.")] = 0,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Number of threads.", show_default="all cores")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Overwrite files that are not unmodified reports.")
    ] = False,
) -> None:
    """Score predictions against ground truth with the standard benchmark metrics.

    Example: cos evaluate preds CAMO/masks

    Several methods on several datasets, from results/METHOD/DATASET/ and gt/DATASET/:

    cos evaluate results/* gt --latex table.tex --report report.html

    The triage of a `cos segment` run:

    cos evaluate results --labels labels.csv
    """
    from cos_cli.evaluation import evaluate as run_evaluation
    from cos_cli.evaluation.reports.terminal import render_terminal

    with _show_progress_bar() as progress:
        evaluation = run_evaluation(
            paths[:-1] or paths[0],
            paths[-1] if len(paths) > 1 else None,
            json=json,
            csv=csv,
            per_image=per_image,
            xlsx=xlsx,
            latex=latex,
            markdown=markdown,
            plots=plots,
            report=report,
            figure=figure,
            figure_images=figure_images or (),
            figure_rows=figure_rows,
            images=images,
            metrics=metrics,
            published=published,
            by=by or (),
            translation=translation,
            labels=labels,
            label=label,
            force=force,
            allow_missing=allow_missing,
            include_empty=include_empty,
            one_dataset=one_dataset,
            seed=seed,
            workers=workers,
            progress=progress,
        )
    typer.echo(
        render_terminal(
            evaluation, shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
        )
    )
    for note in evaluation.notes:
        print_message(note, style="yellow")


@contextmanager
def _show_progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit="mask", delay=1, leave=False) as bar:

        def update_progress(scored_count: int, total: int) -> None:
            bar.total = total
            bar.update(scored_count - bar.n)

        yield update_progress
