import json

import numpy as np
import pytest

from cos_cli.datasets.checking import check_dataset
from cos_cli.datasets.layouts import read_dataset
from cos_cli.datasets.planning import Options
from cos_cli.datasets.preparing import prepare_dataset
from cos_cli.errors import CosError
from tests.datasets.builders import make_box_mask, read_pixels, take_snapshot, write_dataset, write_image


def test_complete_source_maps_are_kept(tmp_path):
    source = write_dataset(tmp_path / "source", [0])
    source_map = write_image(source / "Depth/0.png", make_box_mask().astype(np.uint16) * 100)
    messages = []
    prepare_dataset(source, tmp_path / "output", Options(depth=True), messages.append)
    assert (tmp_path / "output/depth/0.png").read_bytes() == source_map.read_bytes()
    assert "kept" in messages[0]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    from tests.tiny import write_tiny_weights

    directory = tmp_path_factory.mktemp("weights")
    return {name: str(write_tiny_weights(directory, name)) for name in ("multicos", "lite")}


@pytest.mark.parametrize("role", ["infrared", "depth"])
def test_estimated_maps_are_updated_on_reruns(tmp_path, weights, role):
    source, output = write_dataset(tmp_path / "source", range(3), name="site/{}"), tmp_path / "output"
    write_image(source / role / "site/0.png", make_box_mask())
    model = {"depth_model": weights["lite"]} if role == "depth" else {"infrared_weights": weights["multicos"]}
    assert prepare_dataset(source, output, Options(**model)).failed == {}
    maps = [read_pixels(sample.maps[role]) for sample in read_dataset(output, ("masks", role))]
    assert [values.shape for values in maps] == [(120, 160)] * 3
    assert not np.array_equal(maps[0], make_box_mask())
    assert not np.array_equal(maps[1], maps[2])
    assert json.loads((output / "manifest.json").read_text())["generated"][role]["made_by"]

    # Without the option, the recorded model estimates the new map. Existing maps are not rewritten.
    before = take_snapshot(output / role / "site")
    prepare_dataset(write_dataset(source, [3], name="site/{}"), output)
    assert before.items() < take_snapshot(output / role / "site").items()

    manifest = prepare_dataset(source, output, Options(val=0.5, force=True))
    assert {path.name for path in output.iterdir()} == {"train", "val", "manifest.json"}
    assert all((output / entry.files[role].path).is_file() for entry in manifest.samples)
    assert check_dataset(output).problems == []


def test_missing_weights_are_rejected_before_any_write(tmp_path):
    options = Options(infrared_weights=str(tmp_path / "absent.safetensors"))
    with pytest.raises(CosError, match="absent"):
        prepare_dataset(write_dataset(tmp_path / "source"), tmp_path / "output", options)
    assert not (tmp_path / "output").exists()
