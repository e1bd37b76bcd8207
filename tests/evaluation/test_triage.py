import csv
import json

import numpy as np
import pytest
from typer import Typer
from typer.testing import CliRunner

from cos_cli import CosError, evaluate
from cos_cli.cli import evaluate as evaluate_command
from cos_cli.metrics.detection import compute_rate, compute_recall_threshold

# The image, its score, its event and its label.
ROWS = [
    ("a/1.jpg", 0.9, 1, "true"),
    ("a/2.jpg", 0.2, 1, "true"),
    ("a/3.jpg", 0.6, 2, "false"),
    ("a/4.jpg", 0.1, 2, "false"),
    ("b/1.jpg", 0.1, 1, "false"),
    ("b/5.jpg", 0.3, 2, "false"),
    ("b/6.jpg", 0.8, 2, ""),
]


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results").mkdir()
    lines = [
        f"{name},{str(score >= 0.5).lower()},{score},{name[0]},{event}" for name, score, event, _ in ROWS
    ]
    (tmp_path / "results/results.csv").write_text(
        "\n".join(["image,found,score,camera,event", *lines, "bad.jpg,,,,"])
    )
    return tmp_path / "results"


@pytest.fixture
def labels(tmp_path):
    (tmp_path / "labels.csv").write_text("image,present\n" + "".join(f"{row[0]},{row[3]}\n" for row in ROWS))
    return tmp_path / "labels.csv"


def get_rates(point):
    return point.recall.value, point.false_positive_rate.value


def test_rates_per_image_and_event(results, labels):
    evaluation = evaluate(results, labels=labels)
    images, events = evaluation.triage
    assert (images.present_count, images.empty_count, events.present_count, events.empty_count) == (
        2,
        4,
        1,
        2,
    )
    assert (get_rates(images.as_run), get_rates(events.as_run)) == ((0.5, 0.25), (1, 0.5))
    assert (get_rates(images.curve[20]), get_rates(images.curve[21])) == ((1, 0.5), (0.5, 0.5))
    assert (images.recall_targets[95].threshold, events.recall_targets[99].threshold) == (0.1999, 0.8999)
    assert get_rates(events.recall_targets[99]) == (1, 0)
    assert [note[:14] for note in evaluation.notes] == ["Images skipped", "Events skipped"]


def test_command_writes_reports(results, labels, tmp_path):
    app = Typer()
    app.command()(evaluate_command.evaluate)
    options = [f"--{option}={tmp_path / option}" for option in ("json", "csv", "latex", "markdown", "plots")]
    output = (
        CliRunner().invoke(app, [str(results), f"--labels={labels}", *options], catch_exceptions=False).stdout
    )
    assert "0.1999 for 95% recall" in output and "Triage per event" in (tmp_path / "latex").read_text()
    assert json.loads((tmp_path / "json").read_text())["triage"][0]["as_run"]["recall"]["value"] == 0.5
    row = list(csv.DictReader((tmp_path / "csv").read_text().splitlines()))[50]
    assert (row["level"], row["threshold"], row["false_positive_rate"]) == ("image", "0.5", "0.25")
    assert (tmp_path / "plots/triage.pdf").read_bytes().startswith(b"%PDF")
    for path in (labels, results / "results.csv"):
        with pytest.raises(CosError, match="is an input"):
            evaluate(results, labels=labels, csv=path, force=True)


def test_label_directory_matches_paths_and_unique_names(results, tmp_path):
    for name in ("animal/a/1.jpg", "animal/2.JPG"):
        (tmp_path / "sorted" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sorted" / name).write_bytes(b"image")
    point = evaluate(results, labels=tmp_path / "sorted").triage[0].as_run
    assert (point.recall.value, point.false_positive_rate) == (0.5, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1.jpg,true", "matches several images"),
        ("a/1.jpg,false", "both present and empty"),
        ("b/6.jpg,maybe", "'maybe'"),
        ("bad.jpg,true", "--allow-missing"),
        ("absent.jpg,true", "--allow-missing"),
    ],
)
def test_invalid_labels_are_rejected(results, labels, line, message):
    labels.write_text(labels.read_text() + line)
    with pytest.raises(CosError, match=message):
        evaluate(results, labels=labels)
    if message == "--allow-missing":
        assert evaluate(results, labels=labels, allow_missing=True).triage[0].present_count == 2


def test_interval_matches_scipy_and_ignores_repeated_frames():
    stats = pytest.importorskip("scipy.stats")
    for detected_count in (0, 7, 20):
        is_detected, cluster_ids = np.arange(20) < detected_count, np.arange(20)
        expected = tuple(stats.binomtest(detected_count, 20).proportion_ci(method="wilson"))
        assert compute_rate(is_detected, cluster_ids).interval == pytest.approx(expected)
        assert compute_rate(is_detected.repeat(5), cluster_ids.repeat(5)).interval == pytest.approx(expected)


def test_recall_threshold_is_highest_that_reaches_target():
    rng = np.random.default_rng(0)
    for sample_count in range(1, 220):
        scores = rng.random(sample_count).round(2)
        for percent in (95, 99):
            threshold = compute_recall_threshold(scores, percent)
            assert (
                100 * (scores >= threshold).sum() >= percent * sample_count > 100 * (scores > threshold).sum()
            )
