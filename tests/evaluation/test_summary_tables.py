import csv
import io
import json
from dataclasses import replace

import numpy as np
import pytest

from cos_cli import CosError, evaluate
from cos_cli.evaluation.published import load_published_results
from cos_cli.evaluation.reports import latex, markdown, sheets, summary, terminal
from cos_cli.metrics import METRICS
from tests.evaluation.samples import make_mask, make_prediction, save_image, write_images


@pytest.fixture(scope="module")
def benchmark(tmp_path_factory):
    """Four methods in descending order of quality. The last has no predictions for NC4K."""
    directory = tmp_path_factory.mktemp("benchmark")
    for dataset in ("CAMO", "NC4K"):
        write_images(directory / "gt" / dataset, make_mask)
        for index in range(4 if dataset == "CAMO" else 3):
            write_images(directory / f"m{index}" / dataset, make_prediction, shift=3 * index)
    return [directory / f"m{index}" for index in range(4)], directory / "gt"


def test_main_table_ranks_selected_metrics_per_dataset(benchmark):
    evaluation = evaluate(*benchmark, metrics="mae,s_measure")
    table = summary.build_main_table(evaluation)
    assert table.column_groups == ["CAMO (n = 3)", "NC4K (n = 3)"]
    assert [[cell.rank for cell in row.cells] for row in table.rows] == [
        [1] * 4,
        [2] * 4,
        [3] * 4,
        [None] * 4,
    ]
    scores = evaluation.results[3].metrics
    assert [cell.value for cell in table.rows[3].cells] == [scores["mae"], scores["s_measure"], None, None]

    first, second, third = (row.cells[1].text for row in table.rows[:3])
    for text, expected_cells in [
        (
            latex.render_latex(evaluation),
            [rf"\textbf{{{first}}}", rf"\underline{{{second}}}", rf"\textit{{{third}}}"],
        ),
        (markdown.render_markdown(evaluation), [f"**{first}**", f"<ins>{second}</ins>", f" *{third}*"]),
        (terminal.render_terminal(evaluation, 200), [f"(1) {first}", f"(2) †{second}", f"(3) †{third}"]),
    ]:
        assert all(cell in text for cell in expected_cells) and "Dice" not in text
    assert "dice" in sheets.render_csv(evaluation)
    sheet = pytest.importorskip("openpyxl").load_workbook(io.BytesIO(sheets.render_xlsx(evaluation)))["Main"]
    assert sheet["D1"].value == "NC4K (n = 3)" and sheet["B6"].value == pytest.approx(scores["mae"])
    assert (sheet["B3"].font.b, sheet["B4"].font.u, sheet["B5"].font.i) == (True, "single", True)


def test_published_scores_are_ranked_only_on_full_test_set(benchmark):
    evaluation = evaluate(*benchmark, published=True, metrics=["s_measure"])
    evaluation.results = [replace(result, image_count=250) for result in evaluation.results]
    table = summary.build_main_table(evaluation)
    camo_cell, nc4k_cell = next(
        row.cells for row in table.rows if row.labels[0].startswith("FOCUS (DINOv2-G)")
    )
    assert (camo_cell.value, camo_cell.mark, nc4k_cell.value, nc4k_cell.mark) == (0.916, "", 0.918, "‡")
    assert camo_cell.rank in (2, 3) and nc4k_cell.rank is None
    assert "4121 images of NC4K" in table.format_caption() and "[a] Fan et al." in table.format_caption()
    published = json.loads(sheets.render_json(evaluation))["published"]
    assert {(row["dataset"], row["comparable"]) for row in published} == {("CAMO", True), ("NC4K", False)}


def test_published_scores_have_valid_keys_and_match_directory_names():
    results = load_published_results(["camo_test", "COD10K-v3", "NC4K", "PCOD1200", "CAMO++", "MoCA"])
    assert {(result.dataset, result.image_count) for result in results} == {
        ("camo_test", 250),
        ("COD10K-v3", 2026),
        ("NC4K", 4121),
        ("PCOD1200", 230),
    }
    for result in results:
        assert result.citation and result.metrics.keys() <= {metric.key for metric in METRICS}
        assert all(value < 0.1 if key == "mae" else 0.6 < value < 1 for key, value in result.metrics.items())
    with pytest.raises(CosError, match="not for MoCA"):
        load_published_results(["MoCA"])


def test_size_breakdown_equals_evaluation_of_each_group(tmp_path):
    masks = [np.arange(1000).reshape(20, 50) < area for area in (19, 20, 99, 250, 600, 0)]
    predictions = list(np.random.default_rng(0).integers(256, size=(6, 20, 50), dtype=np.uint8))
    (result,) = evaluate(predictions, masks, by="size", per_image=tmp_path / "images.csv").results
    groups = result.breakdowns["size"]
    assert [(group.name, group.image_count) for group in groups] == [
        ("under 2%", 1),
        ("2-10%", 2),
        ("25% or more", 2),
    ]
    (expected,) = evaluate(predictions[1:3], masks[1:3]).results
    assert groups[1].metrics == pytest.approx(expected.metrics) and groups[1].intervals == expected.intervals
    rows = csv.DictReader((tmp_path / "images.csv").read_text().splitlines())
    assert [float(row["area"]) for row in rows] == [0.019, 0.02, 0.099, 0.25, 0.6, 0]


def test_breakdowns_by_class_subdirectory_and_attributes(tmp_path):
    names = [
        "x/COD10K-CAM-1-Aquatic-1-BatFish-2",
        "x/COD10K-CAM-1-Aquatic-3-Crab-7",
        "y/other.v2",
        "y/unlisted",
    ]
    for index, name in enumerate(names):
        save_image(tmp_path / "set" / "masks" / f"{name}.png", make_mask(index))
        save_image(tmp_path / "Net" / f"{name}.png", make_prediction(index))
    attributes = tmp_path / "tags.csv"
    attributes.write_text(
        f"image,habitat,OC,MO\n{names[0]}.jpg,=a&b,1,1\n{names[1]},=a&b,1,0\n{names[2]},,0,0\n"
    )
    arguments = tmp_path / "Net", tmp_path / "set"
    evaluation = evaluate(*arguments, by=["class", "superclass", "subdirectory", attributes])
    assert {
        name: {group.name: group.image_count for group in groups}
        for name, groups in evaluation.results[0].breakdowns.items()
    } == {
        "class": {"BatFish": 1, "Crab": 1, "(unknown)": 2},
        "superclass": {"Aquatic": 2, "(unknown)": 2},
        "subdirectory": {"x": 2, "y": 2},
        "tags": {"OC": 2, "MO": 1, "(none)": 1, "(unknown)": 1},
        "habitat": {"=a&b": 2, "(unknown)": 2},
    }
    assert r"=a\&b & Net & 2" in latex.render_latex(evaluation)
    with pytest.raises(CosError, match="is an input"):
        evaluate(*arguments, by=attributes, csv=attributes, force=True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,a\n0,1", "no column 'image'"),
        ("image,a\n9,1", "no attribute of any mask"),
        ("image,a\n0,1\n0.jpg,0", "twice"),
        ("image,a\n0,1,2", "this row has 3"),
    ],
)
def test_invalid_attribute_file_is_rejected(benchmark, tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(CosError, match=message):
        evaluate(*benchmark, by=tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": "mae,psnr"}, "Choose from s_measure"),
        ({"by": "color"}, "--by must be"),
        ({"by": "class"}, "no mask has a name"),
        ({"by": "subdirectory"}, "no mask is in a subdirectory"),
        ({"figure": "a.jpg"}, ".pdf or .png"),
        ({"figure": "a.pdf", "figure_images": "0"}, "CAMO/0.png or NC4K/0.png"),
        ({"figure": "a.pdf", "figure_images": "9"}, "matches no mask"),
        ({"figure_images": "CAMO/0"}, "without --figure"),
        ({"translation": True, "by": "size"}, "--by cannot be used with --translation"),
        ({"labels": "a.csv"}, "exactly one results directory"),
    ],
)
def test_invalid_options_are_rejected_before_writing(benchmark, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CosError, match=message):
        evaluate(*benchmark, json="scores.json", **options)
    assert list(tmp_path.iterdir()) == []
