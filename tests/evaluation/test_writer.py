import inspect

import pytest

from cos_cli import CosError, evaluate
from cos_cli.cli.evaluate import evaluate as evaluate_command
from cos_cli.evaluation.reports import page, plots


@pytest.fixture(autouse=True)
def fake_slow_renderers(monkeypatch):
    monkeypatch.setattr(plots, "render_plot", lambda *arguments: b"plot")
    monkeypatch.setattr(page, "render_html", lambda evaluation: "page")


def test_every_command_option_is_a_keyword_of_evaluate():
    options = list(inspect.signature(evaluate_command).parameters)[1:]
    assert options == list(inspect.signature(evaluate).parameters)[2:-1]


@pytest.mark.parametrize(
    "option", ["json", "csv", "per_image", "xlsx", "latex", "markdown", "report", "plots"]
)
def test_edited_report_is_overwritten_only_with_force(option, tmp_path, prediction_directory, mask_directory):
    options = {option: str(tmp_path / "output")}
    path = tmp_path / ("output/CAMO-e.png" if option == "plots" else "output")
    evaluate(prediction_directory, mask_directory, **options)
    evaluate(prediction_directory, mask_directory, seed=1, **options)
    edited_content = path.read_bytes() + b"added by the user"
    path.write_bytes(edited_content)
    with pytest.raises(CosError, match="--force"):
        evaluate(prediction_directory, mask_directory, **options)
    assert path.read_bytes() == edited_content
    evaluate(prediction_directory, mask_directory, force=True, **options)
    assert b"added by the user" not in path.read_bytes()


def test_unrecorded_plot_is_detected_before_scoring(tmp_path, prediction_directory, mask_directory):
    output_directory = tmp_path / "output"
    output_directory.mkdir()
    (output_directory / "CAMO-f.pdf").write_text("a figure by the user")
    with pytest.raises(CosError, match=r"CAMO-f\.pdf"):
        evaluate(
            prediction_directory,
            mask_directory,
            json=output_directory / "scores.json",
            plots=output_directory,
            progress=lambda *counts: pytest.fail("Scoring started before the outputs were validated."),
        )
    assert [path.name for path in output_directory.iterdir()] == ["CAMO-f.pdf"]


def test_invalid_options_are_rejected_even_with_force(tmp_path, prediction_directory, mask_directory):
    results_path = prediction_directory / "results.csv"
    results_path.write_text("image,mask")
    for options, message in [
        ({"json": mask_directory / "0.png"}, "does not write images"),
        ({"plots": prediction_directory / "plots"}, "inside an input"),
        ({"csv": results_path}, "would overwrite"),
        ({"csv": tmp_path}, "is a directory"),
        ({"csv": results_path / "a.csv"}, "not a directory"),
        ({"csv": tmp_path / "a", "json": tmp_path / "a"}, "both refer to"),
        ({"latex": tmp_path / "p/CAMO-f.pdf", "plots": tmp_path / "p"}, "both refer to"),
        ({"seed": -1}, "seed must be"),
        ({"workers": 0}, "workers must be"),
    ]:
        with pytest.raises(CosError, match=message):
            evaluate(prediction_directory, mask_directory, force=True, **options)
