import hashlib
import json
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from cos_cli.errors import CosError
from cos_cli.weights.file import read_card, read_tensors, write_tensors, write_weights
from cos_cli.weights.loading import load_network
from tests.tiny import write_tiny_weights
from tests.weights.utilities import FOREIGN_WEIGHTS


@pytest.fixture(scope="module")
def valid_path(tmp_path_factory):
    return write_tiny_weights(tmp_path_factory.mktemp("valid"), "lite")


def test_tensors_and_card_round_trip(valid_path, tmp_path):
    tensors = {"b": torch.rand(3, 2).T, "a": torch.rand(4).bfloat16(), "count": torch.tensor(7)}
    write_weights(tmp_path / "copy", tensors, read_card(valid_path))
    torch.testing.assert_close(read_tensors(tmp_path / "copy")[0], tensors, rtol=0, atol=0)
    assert read_card(tmp_path / "copy") == read_card(valid_path)


def test_format_matches_the_documentation(valid_path):
    tensors, metadata = read_tensors(valid_path)
    hashed_bytes = b"".join(name.encode() + tensors[name].numpy().tobytes() for name in sorted(tensors))
    assert metadata["sha256"] == hashlib.sha256(hashed_bytes).hexdigest()
    card = json.loads(metadata["cos"])
    assert card["format_version"] == 2
    documentation = (Path(__file__).parents[2] / "docs" / "weights.md").read_text()
    assert [field for field in card if f"| `{field}` |" not in documentation] == []


def test_version_1_card_is_rewritten_as_version_2(valid_path, tmp_path):
    write_weights(tmp_path / "copy", {}, replace(read_card(valid_path), format_version=1))
    assert read_card(tmp_path / "copy").format_version == 2


@given(fraction=st.floats(0, 1, exclude_max=True))
def test_truncated_file_is_rejected(valid_path, fraction):
    content, path = valid_path.read_bytes(), valid_path.with_name("truncated")
    path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(CosError, match="is damaged"):
        load_network(path)


@given(fraction=st.floats(0, 1, exclude_max=True), bit_index=st.integers(0, 7))
def test_flipped_tensor_bit_is_rejected(valid_path, fraction, bit_index):
    content, path = bytearray(valid_path.read_bytes()), valid_path.with_name("flipped")
    data_offset = 8 + int.from_bytes(content[:8], "little")
    content[data_offset + int(fraction * (len(content) - data_offset))] ^= 1 << bit_index
    path.unlink(missing_ok=True)  # The previous example may still have the file memory-mapped.
    path.write_bytes(content)
    with pytest.raises(CosError, match=r"is damaged.*checksum"):
        load_network(path)


@pytest.mark.parametrize(
    ("edit_card", "message"),
    [
        (lambda card: {"format_version": 3, "unknown_field": True}, "newer format version 3"),
        (
            lambda card: card | {"model": card["model"] | {"depth_head": {"width": 16}}},
            "another architecture",
        ),
        (lambda card: card | {"model": "lite"}, "is damaged: its card"),
        (lambda card: [], "is damaged: its card"),
    ],
)
def test_invalid_card_error_names_the_cause(valid_path, tmp_path, edit_card, message):
    tensors, metadata = read_tensors(valid_path)
    write_tensors(tmp_path / "edited", tensors, {"cos": json.dumps(edit_card(json.loads(metadata["cos"])))})
    with pytest.raises(CosError, match=message):
        load_network(tmp_path / "edited")


def test_file_without_card_is_rejected(tmp_path):
    (tmp_path / "foreign.safetensors").write_bytes(FOREIGN_WEIGHTS)
    with pytest.raises(CosError, match="another architecture"):
        load_network(tmp_path / "foreign.safetensors")


class UnpickleMarker:
    """Creates `path` when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("save_pickle", [torch.save, pickle.dump])
def test_pickle_is_rejected_without_unpickling(tmp_path, save_pickle):
    with (tmp_path / "model.safetensors").open("wb") as file:
        save_pickle(UnpickleMarker(tmp_path / "unpickled"), file)
    with pytest.raises(CosError, match="not a safetensors file"):
        load_network(tmp_path / "model.safetensors")
    assert not (tmp_path / "unpickled").exists()
