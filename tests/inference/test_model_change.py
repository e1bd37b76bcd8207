"""A run with other weights deletes no result that it cannot replace."""

import pytest

from tests.inference.utilities import read_files, read_results_csv, write_images


@pytest.mark.parametrize("force_option", [[], ["--force"]])
@pytest.mark.parametrize("command", ["segment", "depth", "infrared"])
def test_failed_input_retains_result_of_previous_model(run_cli, tmp_path, command, force_option):
    images, output_directory = write_images(tmp_path / "images", 2), tmp_path / "output"
    arguments = [command, "images", "-o", "output"]
    run_cli(*arguments)
    expected_files, expected_rows = read_files(output_directory, "*.png"), read_results_csv(output_directory)
    arguments += ["--model" if command == "depth" else "--weights", "other", *force_option]
    run_cli(*arguments, MAX_BATCH_SIZE=0, status=1)
    assert read_files(output_directory, "*.png") == expected_files
    (images / "00.jpg").write_bytes(b"corrupt")
    assert "retain their previous results: 00.jpg" in run_cli(*arguments, status=1)
    assert (output_directory / "00.png").read_bytes() == expected_files["00.png"]
    assert read_results_csv(output_directory)["00.jpg"] == expected_rows["00.jpg"]


@pytest.mark.parametrize("command", ["segment", "depth", "infrared"])
def test_result_of_missing_image_survives_model_change(run_cli, tmp_path, command):
    images, output_directory = write_images(tmp_path / "images", 2), tmp_path / "output"
    arguments = [command, "images", "-o", "output"]
    run_cli(*arguments)
    expected_content = (output_directory / "00.png").read_bytes()
    (images / "00.jpg").unlink()
    arguments += ["--model" if command == "depth" else "--weights", "other"]
    run_cli(*arguments, status=0 if command == "segment" else 2)
    assert (output_directory / "00.png").read_bytes() == expected_content
    run_cli(*arguments, "--force")
    assert [path.read_bytes() for path in output_directory.rglob("00.png")] == [expected_content]
