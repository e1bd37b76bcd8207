import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from cos_cli import CosError, evaluate
from cos_cli.evaluation.reports import figure, page, plots
from tests.evaluation.samples import make_mask, make_prediction, save_image, write_images
from tests.tiny import write_tiny_weights

SCRIPT = Path(__file__).parents[2] / "examples" / "paper_page.sh"


def make_image(index):
    return np.dstack([make_mask(index), np.full((40, 60, 2), 10 * index, np.uint8)])


@pytest.fixture
def inputs(tmp_path):
    """Two methods whose predictions differ most on image 1, and not at all on image 0."""
    for role, make_file in {"images": make_image, "masks": make_mask, "depth": make_prediction}.items():
        write_images(tmp_path / "test sets" / "CAMO" / role, make_file)
    write_images(tmp_path / "A" / "CAMO", make_prediction)
    write_images(tmp_path / "B_2" / "CAMO", lambda index: make_prediction(index, shift=(2, 15, 6)[index]))
    return [tmp_path / "A", tmp_path / "B_2"], tmp_path / "test sets"


def test_figure_shows_largest_disagreements_with_their_inputs(inputs):
    axes_list = figure.build_qualitative_figure(evaluate(*inputs, figure_rows=2)).axes
    assert [axes.get_title() for axes in axes_list] == [
        "Image",
        "Depth",
        "Ground truth",
        "A",
        "B_2",
        *[""] * 5,
    ]
    expected_cells = [
        cell
        for index, shift in [(1, 15), (2, 6)]
        for cell in (
            make_image(index),
            make_prediction(index),
            make_mask(index),
            make_prediction(index),
            make_prediction(index, shift),
        )
    ]
    for axes, expected in zip(axes_list, expected_cells, strict=True):
        np.testing.assert_array_equal(axes.images[0].get_array(), expected)


def test_figure_uses_named_images_and_separate_image_directory(inputs, tmp_path):
    shutil.rmtree(inputs[1] / "CAMO" / "images")
    write_images(tmp_path / "originals" / "CAMO", make_image)
    path = tmp_path / "figure.png"
    evaluation = evaluate(
        *inputs, figure=path, figure_images=["CAMO/2.jpg", "0"], images=tmp_path / "originals"
    )
    assert path.read_bytes().startswith(b"\x89PNG")
    image_cells = [
        axes.images[0].get_array() for axes in figure.build_qualitative_figure(evaluation).axes[::5]
    ]
    np.testing.assert_array_equal(image_cells, [make_image(2), make_image(0)])
    with pytest.raises(CosError, match="inside an input directory"):
        evaluate(*inputs, figure=inputs[1] / "CAMO" / "masks" / "0.png", force=True)


def test_worst_cases_show_each_readable_image(inputs, caplog):
    (inputs[1] / "CAMO" / "images" / "0.png").write_bytes(b"corrupt")
    html = page.render_html(evaluate(inputs[0][0], inputs[1]))
    assert [html.count(f'alt="{index}.png"') for index in range(3)] == [0, 1, 1]
    assert html.count('alt="Error map') == 3 and "0.png is not displayed" in caplog.text


def test_pr_limits_exclude_extreme_thresholds():
    curve = {
        "recall": [1, *np.linspace(0.9, 0.8, 254), 0],
        "precision": [0.1, *np.linspace(0.6, 0.7, 254), 0],
    }
    np.testing.assert_allclose(plots.compute_pr_limits([curve]), [(0.79, 0.91), (0.59, 0.71)], atol=1e-3)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_script_segments_evaluates_and_compiles_pdf(inputs, tmp_path):
    methods, datasets = inputs
    save_image(datasets / "my_set 2" / "images" / "0.png", make_image(0))
    save_image(datasets / "my_set 2" / "masks" / "0.png", make_mask(0))
    weights = write_tiny_weights(tmp_path)
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    command = ["bash", SCRIPT, datasets, "work", weights.relative_to(tmp_path), methods[1]]
    process = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert (tmp_path / "work/paper.pdf").read_bytes().startswith(b"%PDF")
    tables = (tmp_path / "work/tables.tex").read_text()
    assert all(text in tables for text in ("Main results", "SINet-V2", "CAMO by size", f"\n{weights.stem} &"))
    log = (tmp_path / "work/paper.log").read_text(errors="replace").replace("\n", "")
    assert all(name in log for name in ("(./tables.tex", "CAMO-pr.pdf", "my_set 2-pr.pdf", "figure.pdf"))
    assert "Overfull" not in log
