import json
import os
import subprocess
import sysconfig
from pathlib import Path

from tests.tiny import write_tiny_weights
from tests.training.synthetic_data import write_dataset

SCRIPT = Path(__file__).parents[2] / "examples" / "fine_tune.sh"


def test_fine_tuning_script_prepares_trains_and_evaluates(tmp_path):
    labeled = write_dataset(tmp_path / "my images", 10, visible_in_rgb=True)
    (labeled / "images").rename(labeled / "Imgs")
    (labeled / "masks").rename(labeled / "GT")
    command = ["bash", SCRIPT, labeled, tmp_path / "work", write_tiny_weights(tmp_path), "--epochs", "2"]
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    result = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    scores = {
        row["method"]: row for row in json.loads((tmp_path / "work/scores.json").read_text())["results"]
    }
    assert scores["before"]["images"] == scores["after"]["images"] == 2
    assert scores["before"]["metrics"] != scores["after"]["metrics"]
