import json

import pytest

from cos_cli import evaluate

PUBLISHED_METRICS = [
    "s_measure",
    "weighted_f",
    "mae",
    "e_adaptive",
    "e_mean",
    "e_max",
    "f_adaptive",
    "f_mean",
    "f_max",
]


def test_command_writes_every_report_and_preserves_inputs(
    cos, tmp_path, prediction_directory, mask_directory
):
    original_contents = {path: path.read_bytes() for path in tmp_path.rglob("*.png")}
    report_options = ["json", "csv", "per-image", "xlsx", "latex", "markdown", "report", "plots"]
    process = cos(
        "evaluate",
        prediction_directory,
        mask_directory,
        *(f"--{option}=out/{option}" for option in report_options),
        cwd=tmp_path,
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert "weighted" in process.stdout and "\x1b" not in process.stdout
    output_directory = tmp_path / "out"
    assert sorted(path.name for path in output_directory.iterdir()) == sorted(report_options)
    assert (output_directory / "plots/CAMO-pr.pdf").read_bytes().startswith(b"%PDF")
    assert len(list((output_directory / "plots").iterdir())) == 6
    (result,) = json.loads((output_directory / "json").read_text())["results"]
    assert (result["method"], result["dataset"], result["images"]) == ("Net", "CAMO", 3)
    assert result["metrics"] == evaluate(prediction_directory, mask_directory).metrics
    assert {
        path: path.read_bytes()
        for directory in (prediction_directory, mask_directory)
        for path in directory.iterdir()
    } == original_contents


def test_missing_prediction_fails_unless_allowed(cos, tmp_path, prediction_directory, mask_directory):
    (prediction_directory / "1.png").unlink()
    process = cos("evaluate", prediction_directory, mask_directory, "--json", tmp_path / "scores.json")
    assert (process.returncode, process.stdout) == (2, "")
    assert "1.png" in process.stderr and "Traceback" not in process.stderr
    assert not (tmp_path / "scores.json").exists()

    process = cos(
        "evaluate",
        prediction_directory,
        mask_directory,
        "--allow-missing",
        env={"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert process.returncode == 0 and "1 of 3 images are missing" in process.stdout
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "cv2" in imported and not imported & {"torch", "numba", "scipy", "matplotlib"}


def test_scores_match_matlab_toolbox(data):
    metrics = evaluate(data / "scoring/matlab/SINet", data / "scoring/matlab").metrics
    expected = [0.960, 0.956, 0.023, 0.983, 0.972, 0.985, 0.978, 0.960, 0.982]
    assert [round(metrics[key], 3) for key in PUBLISHED_METRICS] == expected


def test_scores_match_reference_on_camo(data):
    metrics = evaluate(data / "scoring/CAMO/AINet", data / "scoring/CAMO/masks").metrics
    expected = [0.838036, 0.789609, 0.056676, 0.910358, 0.908032, 0.911565, 0.814913, 0.814427, 0.825004]
    assert [metrics[key] for key in PUBLISHED_METRICS] == pytest.approx(expected, abs=1e-6)
