import numpy as np
import pytest
from PIL import Image

from cos_cli import CosError, evaluate
from tests.evaluation.samples import make_mask, make_prediction, save_image, write_images


def list_results(evaluation):
    return [(result.method, result.dataset, result.image_count) for result in evaluation.results]


@pytest.fixture
def benchmark_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for directory, image_count in ("A", 2), ("B/GT", 3), ("C/masks", 4):
        write_images(tmp_path / "gt" / directory, make_mask, image_count)
        for method in "first", "second":
            write_images(tmp_path / "results" / method / directory[0], make_prediction, image_count)
    write_images(tmp_path / "gt/B/Imgs", make_prediction, 5)
    return tmp_path


def test_multiple_methods_and_datasets_ignore_unrelated_files(benchmark_directory):
    for unrelated_file in (
        "results/results.csv",
        "results/first/A/Thumbs.db",
        "results/first/A/._0.png",
        "gt/A/._0.png",
    ):
        (benchmark_directory / unrelated_file).write_text("unrelated")
    (benchmark_directory / "results/logs").mkdir()
    evaluation = evaluate(sorted((benchmark_directory / "results").iterdir()), "gt")
    assert list_results(evaluation) == [
        (method, dataset, image_count)
        for dataset, image_count in zip("ABC", (2, 3, 4), strict=True)
        for method in ("first", "second")
    ]
    assert "logs: it contains no predictions" in evaluation.notes[0]


@pytest.mark.parametrize("ground_truth", ["gt", "gt/B", "gt/B/GT"])
def test_dataset_directory_uses_parent_as_method_name(benchmark_directory, ground_truth):
    assert list_results(evaluate(["results/first/B", "results/second/B"], ground_truth)) == [
        ("first", "B", 3),
        ("second", "B", 3),
    ]


def test_single_dataset_is_selected_from_method_directory(benchmark_directory):
    assert list_results(evaluate("results/first", "gt/C")) == [("first", "C", 4)]


def test_missing_dataset_directory_is_reported(benchmark_directory):
    write_images(benchmark_directory / "results/old/a", make_prediction, 2)
    evaluation = evaluate(["results/old", "results/first"], "gt")
    assert [row for row in list_results(evaluation) if row[0] == "old"] == [("old", "A", 2)]
    assert "B is not scored for old" in evaluation.notes[0]


def test_parent_of_method_directories_suggests_glob(benchmark_directory):
    with pytest.raises(CosError, match=r"results/\* gt"):
        evaluate("results", "gt")


def test_duplicate_method_names_are_disambiguated(tmp_path, mask_directory):
    directories = [
        write_images(tmp_path / run_name / "preds", make_prediction) for run_name in ("run1", "run2")
    ]
    assert [row[0] for row in list_results(evaluate(directories, mask_directory))] == [
        "run1/preds",
        "run2/preds",
    ]
    assert list_results(evaluate({"Baseline": directories[0]}, mask_directory)) == [("Baseline", "CAMO", 3)]


@pytest.mark.parametrize("mask_subdirectory", ["", "GT"])
def test_sequence_means_match_separate_evaluations(tmp_path, mask_subdirectory):
    for sequence, image_count, shift in ("cat", 2, 1), ("fox", 3, 6):
        write_images(tmp_path / "MoCA" / sequence / mask_subdirectory, make_mask, image_count)
        write_images(tmp_path / "Net" / sequence, make_prediction, image_count, shift=shift)
    if mask_subdirectory:
        write_images(tmp_path / "MoCA/cat/Imgs", make_prediction)
    (pooled,) = evaluate(tmp_path / "Net", tmp_path / "MoCA", one_dataset=True).results
    separate_results = evaluate(tmp_path / "Net", tmp_path / "MoCA").results
    assert [(sequence.name, sequence.image_count) for sequence in pooled.subdirectories] == [
        ("cat", 2),
        ("fox", 3),
    ]
    for subdirectory, result in zip(pooled.subdirectories, separate_results, strict=True):
        assert subdirectory.metrics == pytest.approx(result.metrics)


def test_pairing_ignores_order_extension_and_case(tmp_path):
    for index, (prediction_name, mask_name) in enumerate(
        [("B.PNG", "b.png"), ("a.bmp", "A.png"), ("c.1.tif", "c.1.png")]
    ):
        save_image(tmp_path / "p" / prediction_name, make_mask(index))
        save_image(tmp_path / "g" / mask_name, make_mask(index))
    save_image(tmp_path / "p/0-extra.png", make_mask(7))
    (result,) = evaluate(tmp_path / "p", tmp_path / "g").results
    assert (result.metrics["mae"], result.image_count, result.counts.unused_count) == (0, 3, 1)


@pytest.mark.parametrize("input_type, message", [("preds", "Several predictions"), ("gt", "Several masks")])
def test_ambiguous_pairs_are_rejected(prediction_directory, mask_directory, input_type, message):
    directory = {"preds": prediction_directory, "gt": mask_directory}[input_type]
    (directory / "0.png").rename(directory / "0.bmp")
    save_image(directory / "0.jpg", make_mask(0))
    with pytest.raises(CosError, match=message):
        evaluate(prediction_directory, mask_directory)


def test_arrays_images_and_files_score_like_directories(prediction_directory, mask_directory):
    (expected,) = evaluate(prediction_directory, mask_directory).results
    predictions, masks = (
        [make_prediction(index) for index in range(3)],
        [make_mask(index) for index in range(3)],
    )
    assert evaluate(predictions, masks).metrics == expected.metrics
    assert evaluate(np.stack(predictions) / 255, np.stack(masks) > 0).metrics == expected.metrics
    for pair in (
        (Image.fromarray(predictions[0]), masks[0]),
        (prediction_directory / "0.png", str(mask_directory / "0.png")),
    ):
        assert evaluate(*pair).metrics == expected.per_image[0].metrics


def test_invalid_arguments_are_rejected(tmp_path, prediction_directory, mask_directory):
    (tmp_path / "empty").mkdir()
    for predictions, ground_truth, message in [
        ([make_mask(0)], [make_mask(0), make_mask(1)], "Expected 2 predictions"),
        (make_mask(0), mask_directory, "at least one prediction directory"),
        (prediction_directory, mask_directory / "0.png", "requires a ground-truth directory"),
        (prediction_directory / "0.png", mask_directory, "not a directory"),
        (tmp_path / "typo", mask_directory, "does not exist"),
        (prediction_directory, tmp_path / "empty", "no ground-truth masks"),
        (tmp_path / "empty", mask_directory, "no predictions"),
    ]:
        with pytest.raises(CosError, match=message):
            evaluate(predictions, ground_truth)
