import random
from pathlib import Path

import pytest

from cos_cli.errors import CosError
from cos_cli.files import overwrite
from cos_cli.files.overwrite import (
    stage_output_file,
    validate_distinct_outputs,
    validate_not_inputs,
    validate_output_file,
    write_output_file,
)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """The path of a report that does not exist yet, with an empty user state directory."""
    monkeypatch.setattr(overwrite, "user_state_path", lambda *_, **__: tmp_path / "state")
    (tmp_path / "reports").mkdir()
    return tmp_path / "reports/scores.csv"


def test_unmodified_output_is_replaced_and_no_other_file_is_created(path, monkeypatch):
    write_output_file(path, b"first", "csv")
    monkeypatch.chdir(path.parent)
    write_output_file(Path(path.name), b"second", "csv")
    assert {file.name: file.read_bytes() for file in path.parent.iterdir()} == {path.name: b"second"}


def test_modified_output_requires_force(path):
    write_output_file(path, b"first", "csv")
    path.write_bytes(b"first, edited")
    with pytest.raises(CosError, match=r"was modified.*--force"):
        validate_output_file(path, "csv")
    write_output_file(path, b"second", "csv", force=True)
    write_output_file(path, b"third", "csv")
    assert path.read_bytes() == b"third"


def test_copy_and_other_output_type_have_no_record(path):
    write_output_file(path, b"first", "csv")
    for existing_path, output_type in ((path.copy(path.with_stem("backup")), "csv"), (path, "coco")):
        with pytest.raises(CosError, match="no record"):
            validate_output_file(existing_path, output_type)


def test_edit_during_the_run_is_preserved(path):
    write_output_file(path, b"first", "csv")
    with pytest.raises(CosError, match="was modified"), stage_output_file(path, "csv") as temporary_path:
        temporary_path.write_bytes(b"second")
        path.write_bytes(b"edited")
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"edited"]


def test_record_moves_with_a_results_directory(path, tmp_path):
    (path.parent / ".cos").mkdir()
    write_output_file(path.parent / "exports/coco.json", b"first", "coco")
    moved_path = path.parent.rename(tmp_path / "moved") / "exports/coco.json"
    write_output_file(moved_path, b"second", "coco")
    assert moved_path.read_bytes() == b"second" and not (tmp_path / "state").exists()


def test_unwritable_state_directory_does_not_prevent_the_output(path, tmp_path):
    (tmp_path / "state").touch()
    write_output_file(path, b"first", "csv")
    with pytest.raises(CosError, match="no record"):
        write_output_file(path, b"second", "csv")
    assert path.read_bytes() == b"first"


@pytest.mark.parametrize("seed", range(5))
def test_only_user_content_blocks_a_write_after_any_sequence_of_events(path, monkeypatch, seed):
    original_replace, generator, user_content = Path.replace, random.Random(seed), None

    def interrupt_final_rename(source, target):
        if target == path:
            raise KeyboardInterrupt
        return original_replace(source, target)

    for index in range(60):
        event = generator.choice(["write", "write", "interrupt", "edit", "delete"])
        content = f"{event} {index}".encode()
        if event == "edit":
            path.write_bytes(user_content := content)
        elif event == "delete":
            path.unlink(missing_ok=True)
            user_content = None
        elif user_content:
            with pytest.raises(CosError):
                write_output_file(path, content, "csv")
            assert path.read_bytes() == user_content
        elif event == "interrupt":
            with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
                patch.setattr(Path, "replace", interrupt_final_rename)
                write_output_file(path, content, "csv")
        else:
            write_output_file(path, content, "csv")
            assert path.read_bytes() == content


def test_invalid_paths_are_rejected_even_with_force(path):
    path.touch()
    with pytest.raises(CosError, match="is a directory"):
        validate_output_file(path.parent, "csv", force=True)
    with pytest.raises(CosError, match="is not a directory"):
        validate_output_file(path / "a.csv", "csv", force=True)


def test_aliases_of_a_path_are_detected(path, tmp_path):
    path.touch()
    (tmp_path / "link").symlink_to(path.parent)
    alias = tmp_path / "link" / path.name
    with pytest.raises(CosError, match="--csv and --json"):
        validate_distinct_outputs({"--csv": path, "--json": alias})
    with pytest.raises(CosError, match="is an input"):
        validate_not_inputs([alias], [path])
