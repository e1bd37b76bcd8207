"""Runs the Python code blocks of the documentation, with tiny models as the bundled weights."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.predictors.utilities import make_smooth_image

ROOT = Path(__file__).parents[2]
# Set COS_DOCS_ROOT to the checkout of an earlier release to test its examples against this code.
DOCS_ROOT = Path(os.environ.get("COS_DOCS_ROOT", ROOT))
CODE_BLOCKS = {
    path.name: blocks
    for path in [DOCS_ROOT / "README.md", *sorted(DOCS_ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.M | re.S))
}
DATASET_DIRECTORIES = ("train", "test", "labelled", "labeled", "CAMO")
MASK_DIRECTORIES = ("gt", "runs/3/preds", "results/SINet")


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_example_inputs(code):
    """Write the files that the examples read to the working directory."""
    for path in ("examples/lizard.jpg", "imgs/a.jpg"):
        write_image(path, make_smooth_image())
    for path in ("frame.png", "thermal/a.png", "pond_0.png", "pond_60.png", "pond_120.png"):
        write_image(path, make_smooth_image()[..., 0])
    mask = np.pad(np.full((32, 32), 255, np.uint8), 16)
    for index in range(5):
        image = np.random.default_rng(index).integers(0, 256, (64, 64, 3), np.uint8)
        for directory in DATASET_DIRECTORIES:
            write_image(f"{directory}/images/{index}.jpg", image)
            write_image(f"{directory}/masks/{index}.png", mask)
        # `preds` is the input of evaluation, but the output of segmentation.
        for directory in (*MASK_DIRECTORIES, *(["preds"] if "segment_folder(" not in code else [])):
            write_image(f"{directory}/{index}.png", mask)


def test_code_blocks_are_found():
    assert {"python.md", "depth.md", "polarization.md"} <= CODE_BLOCKS.keys()


@pytest.mark.filterwarnings("ignore:Using lite")
@pytest.mark.parametrize("document", CODE_BLOCKS)
def test_examples_run(document, get_weights, export_model, hub, bundled_directory, tmp_path, monkeypatch):
    for name in ("multicos", "bfser", "dafnet", "lite"):
        shutil.copy(get_weights(name), bundled_directory)
    (tmp_path / "workspace/run").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "workspace")
    code = "\n".join(CODE_BLOCKS[document])
    write_example_inputs(code)
    shutil.copy(get_weights("multicos"), "run/best.safetensors")
    shutil.copy(get_weights("bfser"), "thermal.safetensors")
    if "multicos.onnx" in code:
        shutil.copy(export_model("multicos", None), "multicos.onnx")
    exec(compile(code, document, "exec"), {})
