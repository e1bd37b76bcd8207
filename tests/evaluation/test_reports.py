import csv
import html
import io
import json
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from cos_cli import evaluate
from cos_cli.evaluation.reports import latex, markdown, page, plots, sheets, tables, terminal
from tests.evaluation.samples import make_mask, make_prediction, write_images

METHOD_NAMES = ["a_b&<i>", "=x", "_$y^2$|*z*"]


@pytest.fixture(scope="module")
def evaluation(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scores")
    for shift in range(len(METHOD_NAMES)):
        write_images(directory / f"method{shift}" / "seq", make_prediction, shift=2 * shift)
    write_images(directory / "set_1" / "masks" / "seq", make_mask)
    return evaluate(
        {name: directory / f"method{index}" for index, name in enumerate(METHOD_NAMES)}, directory / "set_1"
    )


def rename_methods(evaluation, names):
    return replace(evaluation, results=[replace(evaluation.results[0], method=name) for name in names])


def test_terminal_output_fits_width_and_escapes_control_characters(evaluation):
    text = terminal.render_terminal(evaluation, 200)
    assert all(name in text for name in METHOD_NAMES)
    assert f"*{evaluation.results[0].metrics['s_measure']:.3f}" in text
    narrow_text = terminal.render_terminal(rename_methods(evaluation, ["\x1b[2Jx\udcff"]), 60)
    assert r"\x1b[2Jx\udcff" in narrow_text and "Dice" in narrow_text
    assert max(map(len, narrow_text.splitlines())) <= 60 + len("\x1b[1m\x1b[0m")


def test_json_contains_results_and_protocol(evaluation):
    content = json.loads(sheets.render_json(evaluation))
    assert [result["method"] for result in content["results"]] == METHOD_NAMES
    assert content["results"][1]["metrics"] == evaluation.results[1].metrics
    assert content["results"][1]["against_best"]["mae"]["best"] == METHOD_NAMES[0]
    assert (content["version"], content["protocol"]["seed"]) == (1, 0)


def test_csv_escapes_formulas(evaluation):
    rows = list(csv.DictReader(io.StringIO(sheets.render_csv(evaluation))))
    assert [row["method"] for row in rows] == [METHOD_NAMES[0], "'=x", METHOD_NAMES[2]]
    assert float(rows[1]["mae"]) == evaluation.results[1].metrics["mae"]
    assert float(rows[1]["mae_high"]) == evaluation.results[1].intervals["mae"][1]
    images = list(csv.DictReader(io.StringIO(sheets.render_per_image_csv(evaluation))))
    assert (len(images), images[0]["image"], images[0]["counted"]) == (9, "seq/0.png", "true")


def test_xlsx_stores_names_as_text_and_marks_best_scores(evaluation):
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.load_workbook(io.BytesIO(sheets.render_xlsx(evaluation)))
    assert workbook.sheetnames == ["Scores", "Subfolders", "Images", "Protocol"]
    assert [(cell.value, cell.data_type) for cell in workbook["Scores"]["A"][1:]] == [
        (name, "s") for name in METHOD_NAMES
    ]
    assert [cell.font.b for cell in workbook["Scores"]["D"][1:]] == [True, False, False]
    assert workbook["Scores"]["D2"].value == pytest.approx(evaluation.results[0].metrics["s_measure"])


def test_markdown_escapes_names_and_marks_best_scores(evaluation):
    markdown_it = pytest.importorskip("markdown_it")
    rendered = markdown_it.MarkdownIt().enable("table").render(markdown.render_markdown(evaluation))
    assert all(f">{html.escape(name)}</td>" in rendered for name in METHOD_NAMES)
    assert f"<strong>{evaluation.results[0].metrics['mae']:.3f}</strong>" in rendered


def compile_latex(directory, source):
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex or pdftotext is not installed")
    (directory / "main.tex").write_text(source, encoding="utf-8")
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "main.tex"], cwd=directory, capture_output=True
    )
    assert process.returncode == 0, process.stdout[-2000:]
    return subprocess.check_output(["pdftotext", "main.pdf", "-"], cwd=directory, text=True)


def test_latex_compiles_as_input_file(evaluation, tmp_path):
    second_dataset = [replace(result, dataset="set_2") for result in evaluation.results]
    source = latex.render_latex(replace(evaluation, results=evaluation.results + second_dataset))
    assert rf"\textbf{{{evaluation.results[0].metrics['mae']:.3f}}}" in source
    (tmp_path / "scores.tex").write_text(source, encoding="utf-8")
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern}"
    text = compile_latex(tmp_path, preamble + r"\begin{document}\input{scores}Afterwards\end{document}")
    assert METHOD_NAMES[0] in text and METHOD_NAMES[1] in text and "Afterwards" in text
    assert "Main results" in text


def test_latex_compiles_standalone_with_arbitrary_names(evaluation, tmp_path):
    names = ["".join(map(chr, range(start, start + 32))) for start in range(0, 384, 32)]
    text = compile_latex(
        tmp_path, latex.render_latex(rename_methods(evaluation, ["[1]", "*", "网🦎", *names]))
    )
    assert "U+7F51" in text


def test_plot_legend_lists_every_method(evaluation):
    (table,) = tables.build_tables(evaluation)
    svg = plots.render_plot(table, "pr", METHOD_NAMES, "svg").decode()
    assert all(f">{html.escape(name)}</text>" in svg for name in METHOD_NAMES)


def test_error_map_distinguishes_error_types():
    colors = page.render_error_map(
        np.array([[90, 10, 90, 10]], np.uint8), np.array([[True, True, False, False]])
    )
    assert colors[0].tolist() == [[236, 236, 236], [60, 150, 240], [240, 120, 20], [0, 0, 0]]


def test_html_report_renders_without_network_requests(evaluation, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    path = tmp_path / "report.html"
    path.write_text(page.render_html(evaluation), encoding="utf-8")
    with api.sync_playwright() as playwright:
        browser_page = playwright.chromium.launch(executable_path=chromium).new_page()
        requests, messages = [], []
        browser_page.on("request", lambda request: requests.append(request.url))
        browser_page.on("console", lambda message: messages.append(message.text))
        browser_page.goto(path.as_uri())
        assert browser_page.locator(".scores tbody th").all_inner_texts() == METHOD_NAMES
        assert (
            browser_page.locator(".best b").first.inner_text()
            == f"{evaluation.results[0].metrics['s_measure']:.3f}"
        )
        assert browser_page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [
            True
        ] * (3 + 9)
        worst_image = min(evaluation.results[0].per_image, key=lambda image: image.metrics["s_measure"])
        assert browser_page.locator("figcaption").first.inner_text().startswith(worst_image.name)
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert messages == []


def test_json_has_every_key_of_format_version_1(evaluation):
    document = json.loads(sheets.render_json(evaluation))
    result = document["results"][1]
    for mapping, expected_keys in [
        (document, "version protocol notes results published triage"),
        (
            document["protocol"],
            "software truth prediction resizing curves adaptive_threshold beta_squared s_measure "
            "iou_and_dice intervals test seed include_empty allow_missing label",
        ),
        (
            result,
            "method dataset images metrics intervals against_best counts left_out notes subfolders "
            "curves per_image breakdowns",
        ),
        (result["against_best"]["mae"], "best images difference p_value"),
        (result["counts"], "masks missing unused resized empty false_alarms false_alarm_rate"),
        (result["subfolders"][0], "name images metrics"),
        (result["curves"], "precision recall f e"),
        (result["per_image"][0], "image has_object counted resized metrics area"),
    ]:
        assert list(mapping) == expected_keys.split()
