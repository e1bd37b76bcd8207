"""Validates report paths and writes the requested reports."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from itertools import product
from pathlib import Path

from cos_cli.errors import CosError
from cos_cli.evaluation.reports.tables import build_tables
from cos_cli.evaluation.results import Evaluation
from cos_cli.files.discovery import MAP_SUFFIXES
from cos_cli.files.overwrite import validate_distinct_outputs, validate_output_file, write_output_file

# The module and function that render each single-file report, by option name. Modules are imported on
# demand, because importing matplotlib takes longer than scoring a small dataset.
_RENDERERS = {
    "json": ("sheets", "render_json"),
    "csv": ("sheets", "render_csv"),
    "per-image": ("sheets", "render_per_image_csv"),
    "xlsx": ("sheets", "render_xlsx"),
    "latex": ("latex", "render_latex"),
    "markdown": ("markdown", "render_markdown"),
    "report": ("page", "render_html"),
}


def validate_report_paths(
    report_paths: Mapping[str, Path], datasets: Iterable[str], input_directories: Sequence[Path], force: bool
) -> None:
    """Raise CosError if `write_reports` would fail, or would overwrite an input or a user's file.

    Args:
        report_paths: Output paths by option name, such as "per-image". The path of "plots" is a directory.
        datasets: The dataset names, which determine the plot file names. Empty for triage.
        input_directories: The prediction and ground-truth directories.
        force: Whether to permit overwriting a file that is not an unmodified report.
    """
    resolved_inputs = [directory.resolve() for directory in input_directories]
    files = []
    for option, path in report_paths.items():
        resolved_path = path.resolve()
        is_inside_input = any(map(resolved_path.is_relative_to, resolved_inputs))
        if option == "plots":
            if is_inside_input:
                raise CosError(f"--plots {path} is inside an input directory, where PNG files are masks.")
            plot_paths = [file for dataset in datasets for file, _, _ in _iterate_plots(path, dataset)]
            files += [(option, file) for file in plot_paths or _list_triage_plots(path)]
        elif option == "figure":
            if path.suffix.lower() not in (".pdf", ".png"):
                raise CosError(f"--figure {path} must have the extension .pdf or .png.")
            if is_inside_input and path.suffix.lower() == ".png":
                raise CosError(f"--figure {path} is inside an input directory, where PNG files are masks.")
            files.append((option, path))
        elif path.suffix.lower() in MAP_SUFFIXES:
            raise CosError(f"--{option} does not write images, but {path} has an image extension.")
        elif is_inside_input and resolved_path.name == "results.csv" and resolved_path.exists():
            raise CosError(f"--{option} would overwrite {path}, which belongs to the predictions.")
        else:
            files.append((option, path))
    validate_distinct_outputs(
        {f"--{option}": path for option, path in report_paths.items()}
        | {f"--plots ({path.name})": path for option, path in files if option == "plots"}
    )
    for option, path in files:
        validate_output_file(path, _get_output_type(option), force)


def write_reports(evaluation: Evaluation, report_paths: Mapping[str, Path], force: bool) -> None:
    """Write a report for each entry of `report_paths`. See `validate_report_paths` for the parameters."""
    # All reports are rendered first, so that a rendering error leaves no partial set of files.
    files = {option: list(_render_files(evaluation, option, path)) for option, path in report_paths.items()}
    for option, option_files in files.items():
        for path, content in option_files:
            write_output_file(path, content, _get_output_type(option), force)


def _render_files(evaluation: Evaluation, option: str, path: Path) -> Iterator[tuple[Path, bytes]]:
    if option == "plots" and evaluation.triage:
        from cos_cli.evaluation.reports.triage import render_triage_plot

        for file in _list_triage_plots(path):
            yield file, render_triage_plot(evaluation.triage, file.suffix[1:])
    elif option == "plots":
        from cos_cli.evaluation.reports.plots import list_methods, render_plot

        methods = list_methods(evaluation)
        for table in build_tables(evaluation):
            for file, curve_type, file_format in _iterate_plots(path, table.rows[0].result.dataset):
                yield file, render_plot(table, curve_type, methods, file_format)
    elif option == "figure":
        from cos_cli.evaluation.reports.figure import render_qualitative_figure

        yield path, render_qualitative_figure(evaluation, path.suffix[1:].lower())
    else:
        module_name, function_name = _RENDERERS[option]
        content = getattr(import_module(f"{__package__}.{module_name}"), function_name)(evaluation)
        yield path, content.encode() if isinstance(content, str) else content


def _iterate_plots(directory: Path, dataset: str) -> Iterator[tuple[Path, str, str]]:
    """Yield the path, curve type and file format of each plot of `dataset`."""
    for curve_type, file_format in product(("pr", "f", "e"), ("pdf", "png")):
        yield directory / f"{dataset}-{curve_type}.{file_format}", curve_type, file_format


def _list_triage_plots(directory: Path) -> list[Path]:
    return [directory / "triage.pdf", directory / "triage.png"]


def _get_output_type(option: str) -> str:
    return f"evaluate {option}"
